import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import yoloface
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.io.images import DecodedImage, read_image
from yoloface.models import load_checkpoint

from helpers import STORED_CHECKPOINT, write_file
from video_helpers import write_video


@pytest.fixture(scope="module")
def detector():
    return yoloface.load(STORED_CHECKPOINT, device="cpu", conf_thres=0.25)


def test_upstream_weights_reproduce_upstream_detections(
    reference_data_directory, upstream_checkpoint_path
):
    detector = yoloface.load(upstream_checkpoint_path, img_size=0, conf_thres=0.5, device="cpu")
    reference_path = reference_data_directory / "reference" / "yolov5n-0.5_detections.jsonl"
    for expected in map(json.loads, reference_path.read_text().splitlines()):
        actual = detector(reference_data_directory / "wider" / expected["source"]).to_dict()
        assert actual.keys() == expected.keys()
        for key, tolerance in (("box", 0.1), ("landmarks", 0.1), ("score", 1e-3)):
            np.testing.assert_allclose(
                [face[key] for face in actual["faces"]],
                [face[key] for face in expected["faces"]],
                atol=tolerance,
            )


def test_every_input_type_and_threading_returns_the_same_boxes(detector, image_paths):
    expected_boxes = [detector(path).boxes for path in image_paths]
    assert sum(map(len, expected_boxes)) > 5
    arrays = [read_image(path)[0] for path in image_paths]
    with ThreadPoolExecutor(4) as pool:
        threaded_results = list(pool.map(detector, image_paths))
    for results in (
        threaded_results,
        detector([str(path) for path in image_paths]),
        detector([Image.fromarray(array) for array in arrays]),
        detector(arrays),
        [detector(DecodedImage(*read_image(path), str(path))) for path in image_paths],
        detector([array[..., ::-1] for array in arrays], bgr=True),
    ):
        for actual, expected in zip(results, expected_boxes, strict=True):
            np.testing.assert_allclose(actual.boxes, expected, atol=1e-3)


def test_coordinates_are_in_source_pixels(detector, image_paths):
    small = max(detector(image_paths), key=len)
    large = detector(cv2.resize(small.image, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST))
    np.testing.assert_allclose(large.boxes, 4 * small.boxes, atol=0.1)
    np.testing.assert_allclose(large.landmarks, 4 * small.landmarks, atol=0.1)


@pytest.mark.parametrize("shape", [(100, 200, 3), (1, 1), (2, 3000, 4)])
def test_image_without_faces_returns_empty_arrays(shape):
    faces = yoloface.load(STORED_CHECKPOINT, conf_thres=1)(np.zeros(shape, np.uint8))
    assert faces.boxes.shape == (0, 4)
    assert faces.scores.shape == (0,)
    assert faces.landmarks.shape == (0, 5, 2)
    assert faces.crops().shape == (0, 112, 112, 3)
    assert faces.draw().shape == (*shape[:2], 3)
    assert json.loads(faces.to_json())["faces"] == []


def test_unreadable_file_raises_in_call_and_is_yielded_by_attempt(detector, image_paths):
    with pytest.raises(yoloface.ImageError, match="missing.jpg"):
        detector([image_paths[0], "missing.jpg"])
    result_types = [type(result) for result in detector.attempt(["missing.jpg", image_paths[0]])]
    assert result_types == [yoloface.ImageError, yoloface.Detections]


def test_stream_accepts_a_path_a_directory_a_glob_and_a_video(detector, image_paths):
    expected = max(detector(image_paths), key=len)
    write_file("in/a.jpg", Path(expected.source).read_bytes())
    write_video("in/clip.mkv", [expected.image] * 3, "ffv1", fps=10)
    image, frames = [("in/a.jpg", None, None)], [("in/clip.mkv", i, i / 10) for i in range(3)]
    for source, expected_keys in {
        "in/a.jpg": image,
        "in/*.jpg": image,
        "in/clip.mkv": frames,
        Path("in"): image + frames,
    }.items():
        results = list(detector.stream(source))
        assert [(faces.source, faces.frame, faces.time) for faces in results] == expected_keys
        assert all(np.array_equal(faces.boxes, expected.boxes) for faces in results)


def test_stream_yields_the_frames_of_a_truncated_video_before_it_raises(detector, image_paths):
    content = Path(write_video("a.avi", [read_image(image_paths[0])[0]] * 20, "mjpeg")).read_bytes()
    write_file("a.avi", content[: len(content) // 2])
    results = []
    with pytest.raises(yoloface.ImageError, match="a.avi: is truncated"):
        results.extend(detector.stream("a.avi"))
    assert len(results) >= 6


def test_thresholds_can_be_overridden_per_call(detector, image_paths):
    faces = max(detector(image_paths), key=len)
    threshold = float(faces.scores[-2:].mean())
    assert np.array_equal(detector(faces.source, conf_thres=threshold).boxes, faces.boxes[:-1])
    assert len(next(detector.stream(faces.source, iou_thres=1))) > len(faces)
    assert len(detector(faces.source)) == len(faces)
    with pytest.raises(yoloface.YolofaceError, match=r"iou_thres must be in \[0, 1\], got 2"):
        detector(faces.source, iou_thres=2)


def test_pickled_detector_returns_the_same_boxes(detector, image_paths):
    backend = TorchBackend(load_checkpoint(STORED_CHECKPOINT), torch.device("cpu"))
    expected = max(detector(image_paths), key=len)
    restored = pickle.loads(pickle.dumps(yoloface.Detector(backend, 256, 0.25)))
    np.testing.assert_allclose(restored(expected.source).boxes, expected.boxes, atol=0.01)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (actual,) = pool.map(detector, [expected.source])
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)


def test_save_writes_the_drawing_and_never_overwrites_the_source(detector, image_paths):
    faces = detector(shutil.copy(max(detector(image_paths), key=len).source, "a.jpg"))
    assert np.array_equal(Image.open(faces.save("out/a.png")), faces.draw())
    assert not np.array_equal(faces.draw(), faces.image)
    for path, message in (("./a.jpg", "is the source image"), ("a.txt", "suffix must be")):
        with pytest.raises(yoloface.YolofaceError, match=message):
            faces.save(path)


def test_stream_of_one_image_in_memory_yields_one_result(detector, image_paths):
    pixels, size = read_image(image_paths[0])
    decoded = DecodedImage(pixels, size, "a.jpg")
    for image in (pixels, pixels[..., 0], pixels[None], Image.fromarray(pixels), decoded):
        assert [faces.size for faces in detector.stream(image)] == [size]
