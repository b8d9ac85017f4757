import colorsys
import itertools
import multiprocessing
from contextlib import closing

import numpy as np
import pytest
import torch

from yoloface import YolofaceError
from yoloface.config import load_config
from yoloface.data import FaceDataset, collate
from yoloface.data.dataset import SampleKey
from yoloface.data.loader import iter_step_batches
from yoloface.data.sampler import DistributedStepSampler
from yoloface.data.synthetic import EYE_COLOR, MOUTH_COLOR, generate_sample, write_synthetic_dataset
from yoloface.data.transforms.mixup import blend_samples
from yoloface.data.transforms.photometric import scale_hsv
from yoloface.io.images import write_image
from yoloface.labels import load_dataset

from helpers import ANCHORS, write_file


def make_dataset(path, *overrides, cfg=None, anchors=ANCHORS):
    config = load_config(cfg, ["data.image_size=256", "augment.hsv=[0,0,0]", *overrides])
    return FaceDataset(load_dataset(path), config, np.array(anchors))


@pytest.mark.parametrize(
    ("cfg", "extra_settings"),
    [
        (None, "mirror=0.5"),
        ("published", "mirror=0.5"),
        (None, "flip_vertical=0.5"),
        (None, "perspective=0.001"),
        ("published", "perspective=0.001"),
        (None, "multi_scale=0.5 mosaic=0"),
    ],
)
def test_warped_landmarks_stay_on_the_synthetic_eyes_and_mouth(
    synthetic_dataset_path, cfg, extra_settings
):
    settings = ["mosaic=0.5", "degrees=30", "rotate=1", "zoom=[1,2]", "shear=5", "close_up=0.2"]
    overrides = [f"augment.{setting}" for setting in (*settings, *extra_settings.split())]
    dataset = make_dataset(synthetic_dataset_path, *overrides, cfg=cfg)
    checked_count = 0
    for image_index in range(len(dataset)):
        key = SampleKey(image_index, 0, 256, dataset.sample_output_size(step=image_index))
        batch = collate([dataset[key]])
        faces = batch.get_annotations(0)
        selected_mask = faces.landmark_mask.all(axis=1) & (faces.sizes.min(axis=1) > 50)
        for landmarks in faces.landmarks[selected_mask]:
            x, y = landmarks[[0, 1, 3, 4]].astype(int).T
            expected_colors = [EYE_COLOR, EYE_COLOR, MOUTH_COLOR, MOUTH_COLOR]
            np.testing.assert_allclose(batch.images[0, :, y, x].T, expected_colors, atol=70)
            # Under any rotation, the mouth is clockwise from the left-to-right eye direction.
            assert np.linalg.det(landmarks[[1, 3]] - landmarks[0]) > 0
            assert np.dot(landmarks[1] - landmarks[0], landmarks[4] - landmarks[3]) > 0
            checked_count += 1
    assert checked_count > 10


def write_square_dataset(face_sizes, class_id=0):
    """Write one black 256x256 image per size, with a white square face at its center."""
    for index, size in enumerate(face_sizes):
        image = np.zeros((256, 256, 3), np.uint8)
        image[128 - size // 2 : 128 + size // 2, 128 - size // 2 : 128 + size // 2] = 255
        row = f"{class_id} 0.5 0.5 {size / 256} {size / 256}"
        write_image(write_file(f"images/{index}.txt", row).with_suffix(".png"), image)
    return write_file("d.yaml", "train: images\nval: images")


def iter_samples(dataset, count, input_size=256):
    return (dataset[SampleKey(index % len(dataset), index, input_size)] for index in range(count))


def test_close_ups_reach_their_probability_when_most_faces_are_too_small():
    settings = ["close_up=0.5", "face_focus=0.8", "mosaic=0", "zoom=[0.5,0.5]"]
    path = write_square_dataset([10, 10, 10, 44])
    dataset = make_dataset(path, *(f"augment.{setting}" for setting in settings))
    sizes = [sample.annotations.sizes.max() for sample in iter_samples(dataset, 400, 128)]
    assert np.mean(np.array(sizes) >= 0.4 * 128) == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize("setting", ["flip_vertical=1", "perspective=0.001", "multi_scale=0.5"])
def test_ignore_regions_move_with_the_pixels(setting):
    path = write_square_dataset([60], class_id=-1)
    settings = [setting, "mosaic=0", "zoom=[1,1.3]", "degrees=20"]
    dataset = make_dataset(path, *(f"augment.{setting}" for setting in settings))
    for step in range(10):
        sample = dataset[SampleKey(0, step, 256, dataset.sample_output_size(step))]
        y, x = np.nonzero(sample.image[..., 0] > 180)
        expected_box = [x.min(), y.min(), x.max() + 1, y.max() + 1]
        assert sample.annotations.classes.tolist() == [-1]
        np.testing.assert_allclose(sample.annotations.boxes[0], expected_box, atol=3)


def test_mixup_blends_two_mosaics_and_keeps_the_labels_of_both():
    settings = ["mosaic=1", "zoom=[1,1]", "face_focus=1", "close_up=0"]
    overrides = [f"augment.{setting}" for setting in settings]
    path = write_square_dataset([30])
    plain = make_dataset(path, *overrides)[SampleKey(0, 0, 256)]
    mixed = make_dataset(path, *overrides, "augment.mixup=1")[SampleKey(0, 0, 256)]
    assert (len(plain.annotations), len(mixed.annotations)) == (4, 8)
    np.testing.assert_array_equal(mixed.annotations.boxes[:4], plain.annotations.boxes)
    box_mask = np.zeros((256, 256), bool)
    for x1, y1, x2, y2 in mixed.annotations.boxes.round().astype(int):
        assert mixed.image[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].min() > 40
        box_mask[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
    assert not mixed.image[~box_mask].any()


def test_mixup_keeps_landmarks_on_their_pixels_and_keeps_ignore_regions():
    rng = np.random.default_rng(0)
    checked_count = region_count = 0
    for _ in range(30):
        first, second = generate_sample(rng), generate_sample(rng)
        mixed, offset = blend_samples(first, second, 0.6), 0
        for source, other, ratio in ((first, second, 0.6), (second, first, 0.4)):
            faces = mixed.annotations[offset : offset + len(source.annotations)]
            offset += len(faces)
            np.testing.assert_array_equal(faces.boxes, source.annotations.boxes)
            np.testing.assert_array_equal(faces.classes, source.annotations.classes)
            region_count += faces.ignore_mask.sum()
            for landmarks in faces.landmarks[faces.sizes.min(axis=1) > 50]:
                x, y = landmarks[[0, 1, 3, 4]].astype(int).T
                colors = np.array([EYE_COLOR, EYE_COLOR, MOUTH_COLOR, MOUTH_COLOR])
                expected = ratio * colors + (1 - ratio) * other.image[y, x]
                np.testing.assert_allclose(mixed.image[y, x], expected, atol=10)
                checked_count += 1
    assert checked_count > 10 and region_count > 3


def test_occlusion_covers_part_of_a_face_and_keeps_its_label():
    overrides = ["augment.mosaic=0", "augment.zoom=[1,1]", "augment.close_up=0"]
    dataset = make_dataset(write_square_dataset([60]), *overrides, "augment.occlusion=0.5")
    covered_fractions = []
    for sample in iter_samples(dataset, 200):
        assert sample.annotations.boxes.tolist() == [[98, 98, 158, 158]]
        covered_fractions.append((sample.image[98:158, 98:158] < 255).any(axis=2).mean())
    assert np.mean(np.array(covered_fractions) > 0) == pytest.approx(0.5, abs=0.12)
    assert 0.25 < max(covered_fractions) < 0.5


def test_multi_scale_sizes_are_stride_multiples_in_the_range(synthetic_dataset_path):
    dataset = make_dataset(synthetic_dataset_path, "augment.crop=128", "augment.multi_scale=0.5")
    assert {dataset.sample_output_size(step) for step in range(100)} == {64, 96, 128, 160, 192}
    assert dataset.max_output_size == 192


def test_hsv_gains_match_colorsys():
    colors = np.random.default_rng(0).integers(0, 256, (1, 200, 3), np.uint8)
    hsv_colors = [colorsys.rgb_to_hsv(*color / 255) for color in colors[0]]
    expected = [
        colorsys.hsv_to_rgb(h * 1.1 % 1, s * 0.6, min(v * 1.2, 1)) for h, s, v in hsv_colors
    ]
    actual = scale_hsv(colors, 1.1, 0.6, 1.2)[0]
    np.testing.assert_allclose(actual, np.array(expected) * 255, atol=8)


def test_loader_yields_the_same_steps_after_its_workers_are_terminated(synthetic_dataset_path):
    dataset = make_dataset(synthetic_dataset_path, "augment.crop=64")
    sampler = DistributedStepSampler(50, 8)
    expected = list(itertools.islice(iter_step_batches(dataset, sampler, 0, 0), 8))
    other_processes = set(multiprocessing.active_children())
    with closing(iter_step_batches(dataset, sampler, 0, 1)) as steps:
        actual = [next(steps)]
        (worker,) = set(multiprocessing.active_children()) - other_processes
        worker.terminate()
        actual.extend(itertools.islice(steps, 7))
    assert set(multiprocessing.active_children()) == other_processes
    for (actual_batch,), (expected_batch,) in zip(actual, expected, strict=True):
        torch.testing.assert_close(actual_batch[:2], expected_batch[:2], rtol=0, atol=0)


def test_faces_that_match_no_anchor_become_ignore_regions(synthetic_dataset_path):
    dataset = make_dataset(synthetic_dataset_path, anchors=[[[1000, 1000]]])
    classes = np.concatenate([dataset[index].annotations.classes for index in range(10)])
    assert len(classes) > 0
    assert (classes == -1).all()


def test_batches_do_not_depend_on_workers_or_on_the_cache(synthetic_dataset_path):
    overrides = ["augment.photometric=[{name: GaussNoise, p: 0.5}]", "augment.crop={0: 64, 2: 96}"]
    streams = []
    for worker_count, max_bytes, cached_count in ((0, 0, 0), (2, 3e6, 20), (0, 1e9, 50)):
        dataset = make_dataset(synthetic_dataset_path, *overrides)
        assert dataset.image_cache.preload_images(max_bytes) == cached_count
        steps = iter_step_batches(dataset, DistributedStepSampler(50, 8), 0, worker_count)
        streams.append([batch[:2] for (batch,) in itertools.islice(steps, 4)])
    assert [images.shape[-1] for images, _ in streams[0]] == [64, 64, 96, 96]
    for stream in streams[1:]:
        torch.testing.assert_close(stream, streams[0], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("{name: HorizontalFlip}", "image-only"),
        ("{name: GausianBlur}", "did you mean 'GaussianBlur'"),
        ("{name: Blur, blur_limt: 3}", "blur_limt"),
    ],
)
def test_invalid_photometric_transform_is_rejected(synthetic_dataset_path, transform, message):
    with pytest.raises(YolofaceError, match=message):
        make_dataset(synthetic_dataset_path, f"augment.photometric=[{transform}]")


def test_flip_of_custom_landmarks_requires_flip_indices(tmp_path):
    path = write_synthetic_dataset(tmp_path, train_count=4, val_count=1, landmark_count=4)
    write_file(path, "train: images/train\nval: images/val\nkpt_shape: [4, 2]")
    with pytest.raises(YolofaceError, match="flip_idx"):
        make_dataset(path)
    assert collate([make_dataset(path, "augment.mirror=0")[0]]).targets.shape[1] == 14


def test_images_are_resized_to_the_long_side_before_augmentation():
    label_path = write_file("images/a.txt", "0 0.5 0.5 0.1 0.2")
    write_image(label_path.with_suffix(".jpg"), np.zeros((1500, 3000, 3), np.uint8))
    sample = make_dataset(write_file("d.yaml", "train: images\nval: images")).load_sample(0)
    assert sample.image.shape == (128, 256, 3)
    np.testing.assert_allclose(sample.annotations.sizes, [[25.6, 25.6]], atol=1e-3)
