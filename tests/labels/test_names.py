"""Class names, landmark names and flip indices."""

import numpy as np
import pytest

from yoloface.config import load_config, load_table
from yoloface.data import FaceDataset
from yoloface.labels import load_dataset
from yoloface.labels.landmarks import derive_flip_indices

from helpers import write_file
from label_helpers import (
    FACE_POINTS,
    collect_errors,
    format_coco,
    format_voc,
    load_source,
    write_image,
    write_labeled_images,
)

FACE_LINE = "0 0.2 0.3 0.2 0.4 " + " ".join(f"{x / 200} {y / 100}" for x, y in FACE_POINTS)
THREE_CLASSES = "0 .1 .5 .1 .1\n1 .3 .5 .1 .1\n2 .5 .5 .1 .1\n"


def get_classes(dataset, split="train"):
    return dataset.class_names, dataset.splits[split].annotations.classes.tolist()


def load_keypoints(names, points=FACE_POINTS, extra=""):
    write_image("a.jpg")
    write_file("c.json", format_coco([{"id": 1, "name": "face", "keypoints": names}], (1, points)))
    return load_source("c.json", extra)


@pytest.mark.parametrize("splits", [["train", "val"], ["val"]])
def test_coco_classes_are_named_across_splits_without_the_roboflow_root(splits):
    root = {"id": 0, "name": "project", "supercategory": "none"}
    bare, masked = ({"name": name, "supercategory": "project"} for name in ("bare", "masked"))
    write_file("train/c.json", format_coco([root, bare | {"id": 1}, masked | {"id": 2}], 2))
    write_file("val/c.json", format_coco([root, masked | {"id": 1}], 1))
    for split in ("train", "val"):
        write_image(f"{split}/a.jpg")
    dataset = load_dataset(write_file("d.yaml", "train: train/c.json\nval: val/c.json"), splits)
    assert get_classes(dataset, "val") == (["bare", "masked"], [1])


def test_each_split_uses_its_own_class_file():
    for split, names in {"train": "bare\nmasked\n", "val": "masked\r\nbare"}.items():
        write_labeled_images(split, split)
        write_file(f"{split}/classes.txt", names)
    dataset = load_dataset(".")
    assert get_classes(dataset) == (["bare", "masked"], [0, 0])
    assert get_classes(dataset, "val")[1] == [1, 1]


def test_directory_without_names_has_the_classes_that_its_labels_use():
    write_labeled_images("set", "set", "a", THREE_CLASSES)
    dataset = load_dataset("set", None)
    assert (dataset.class_names, dataset.has_class_names) == (["0", "1", "2"], False)
    assert get_classes(load_dataset("set", None, [1, 2])) == (["face"], [0, -1, -1])


@pytest.mark.parametrize("ignored", ["Statue", 1])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (["bare", "masked"], [0, -1, 1])),
        ({"single_class": True}, (["face"], [0, -1, 0])),
        ({"keep_ignored_names": True}, (["bare", "statue", "masked"], [0, -1, 2])),
    ],
)
def test_ignored_class_becomes_an_ignore_region(ignored, options, expected):
    write_labeled_images("images", "labels", "a", THREE_CLASSES)
    names = "names: [bare, statue, masked]"
    assert (
        get_classes(load_source("images", names, ignored_classes=[ignored], **options)) == expected
    )


@pytest.mark.parametrize("extra", ["", "names: [face]"])
def test_ignored_name_need_not_be_in_the_dataset_yaml(extra):
    write_image("images/a.jpg")
    write_file("images/a.xml", format_voc(("crowd", (1, 1, 9, 9), 0), ("face", (9, 9, 20, 20), 0)))
    assert get_classes(load_source("images", extra, ignored_classes=["crowd"])) == (
        ["face"],
        [-1, 0],
    )
    assert "did you mean 'crowd'" in collect_errors("images", extra, ignored_classes=["crwod"])[0]
    assert "leaves none" in collect_errors("images", extra, ignored_classes=["crowd", "face"])[0]


@pytest.mark.parametrize(("ignored_at_load", "expected"), [([], [0, -1, 2]), ([1], [0, -1, 1])])
def test_face_dataset_applies_ignored_classes_exactly_once(ignored_at_load, expected):
    write_labeled_images("images", "labels", "a", THREE_CLASSES)
    dataset = load_source("images", "nc: 3", ignored_classes=ignored_at_load)
    config = load_config(overrides=["ignore.classes=[1]"])
    samples = FaceDataset(dataset, config, load_table("yolov5n-0.5").anchor_sizes)
    assert samples.load_sample(0).annotations.classes.tolist() == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("nose left_eye right_eye left_ear right_ear", [0, 2, 1, 4, 3]),
        ("topLeft topRight bottomRight bottomLeft", [1, 0, 3, 2]),
        ("tl tr br bl", [1, 0, 3, 2]),
        ("eye_l chin eye-R", [2, 1, 0]),
        ("左眼 右眼 鼻子", [1, 0, 2]),
        ("left_eye nose", None),
        ("left_eye right_eye mouth1 mouth2", None),
        ("thumb index middle ring little", None),
    ],
)
def test_flip_indices_pair_left_and_right_names(names, expected):
    assert derive_flip_indices(names.split()) == expected


def test_coco_keypoint_names_set_the_count_and_the_flip_indices():
    dataset = load_keypoints(["tl", "tr", "br", "bl"], FACE_POINTS[:4])
    assert (dataset.landmark_count, dataset.flip_indices) == (4, [1, 0, 3, 2])
    assert load_keypoints(["thumb", "index", "middle", "ring", "little"]).flip_indices is None
    assert load_keypoints(list("12345"), FACE_POINTS[::-1]).flip_indices is None


def test_face_landmarks_are_reordered_and_sided_as_in_the_image():
    names = ["nose", "leftEye", "rightEye", "mouthLeft", "mouthRight"]  # the subject's sides
    points = [FACE_POINTS[index] for index in (2, 1, 0, 4, 3)]
    dataset = load_keypoints(names, points)
    assert dataset.splits["train"].annotations.landmarks.tolist() == [FACE_POINTS]
    assert dataset.flip_indices == [1, 0, 2, 4, 3]

    dataset = load_keypoints(names, points, f"kpt_names: {names}")
    assert dataset.splits["train"].annotations.landmarks.tolist() == [points]
    assert dataset.flip_indices == [0, 2, 1, 4, 3]


@pytest.mark.parametrize(
    ("extra", "line", "expected"),
    [
        ("nc: 1", FACE_LINE, [1, 0, 2, 4, 3]),
        ("kpt_shape: [5, 2]\nnames: [mask, bare]", FACE_LINE, [1, 0, 2, 4, 3]),
        ("kpt_shape: [5, 3]\nnames: {0: face}", "", [1, 0, 2, 4, 3]),
        ("kpt_shape: [5, 3]\nnames: [hand]", "", None),
        ("kpt_shape: [4, 2]", "", None),
        ("kpt_shape: [4, 2]\nflip_idx: [1, 0, 3, 2]", "", [1, 0, 3, 2]),
        ("kpt_shape: [0, 2]", FACE_LINE, []),
    ],
)
def test_face_flip_indices_are_used_only_for_faces(extra, line, expected):
    write_labeled_images("images", "labels", "a", line)
    assert load_source("images", extra).flip_indices == expected


def test_identity_flip_idx_is_corrected_for_a_face_and_reported_otherwise():
    write_labeled_images("images", "labels", "a", FACE_LINE)
    dataset = load_source("images", "flip_idx: [0, 1, 2, 3, 4]")
    assert dataset.flip_indices == [1, 0, 2, 4, 3]
    assert "is used instead" in dataset.warnings[0]
    write_file("labels/a.txt", "0 .5 .5 .4 .2 .3 .4 .7 .4")
    dataset = load_source("images", "kpt_shape: [2, 2]\nflip_idx: [0, 1]")
    assert "list each landmark's flip index" in dataset.warnings[0]


def test_box_only_dataset_accepts_missing_landmarks():
    write_labeled_images("images", "labels", "a")
    dataset = load_source()
    assert (dataset.landmark_count, dataset.has_landmark_labels) == (0, False)
    landmarks = (
        dataset.with_landmark_count(5, [1, 0, 2, 4, 3]).splits["train"].annotations.landmarks
    )
    assert landmarks.shape == (1, 5, 2)
    assert np.isnan(landmarks).all()


NOSE_EYES_EARS_LINE = "0 .5 .5 .4 .4 .5 .55 .58 .42 .42 .42 .68 .48 .32 .48"
PLATE_LINE = "0 .5 .5 .4 .2 .3 .4 .7 .41 .7 .6 .3 .59"


@pytest.mark.parametrize(
    ("line", "extra", "expected"),
    [
        (NOSE_EYES_EARS_LINE, "names: [face]", [0, 2, 1, 4, 3]),
        (NOSE_EYES_EARS_LINE, "names: [face]\nflip_idx: [0, 1, 2, 3, 4]", [0, 2, 1, 4, 3]),
        (PLATE_LINE, "kpt_shape: [4, 2]\nflip_idx: [0, 1, 2, 3]", [1, 0, 3, 2]),
    ],
)
def test_symmetric_landmarks_replace_default_flip_indices(line, extra, expected):
    write_labeled_images("images", "labels", "a", line)
    dataset = load_source("images", extra)
    assert dataset.flip_indices == expected
    assert str(expected) in dataset.warnings[0]


def test_identity_flip_idx_is_kept_for_asymmetric_landmarks():
    write_labeled_images("images", "labels", "a", "0 .5 .5 .4 .2 .3 .4 .4 .45 .55 .5 .7 .6")
    dataset = load_source("images", "kpt_shape: [4, 2]\nflip_idx: [0, 1, 2, 3]")
    assert dataset.flip_indices == [0, 1, 2, 3]


def test_ignored_index_without_a_class_is_reported():
    write_labeled_images("images", "labels", "a")
    assert "the index 5, which no label has" in load_source(ignored_classes=[5]).warnings[0]
