import shutil
from pathlib import Path

import numpy as np
import pytest

import yoloface
from yoloface.cli import main
from yoloface.labels import load_dataset

from helpers import write_file
from label_helpers import format_coco, format_voc, write_image


@pytest.fixture
def run_autolabel(checkpoint_path):
    return lambda *arguments: main(["autolabel", *arguments, "--weights", str(checkpoint_path)])


@pytest.fixture
def copy_images(image_paths, checkpoint_path):
    """A function that copies images in which the model detects a face."""
    detector = yoloface.load(checkpoint_path)
    face_paths = [path for path in image_paths if len(detector(path))]

    def copy(directory, stems="abcd"):
        for stem in stems:
            write_file(f"{directory}/{stem}.jpg", face_paths[ord(stem) - ord("a")].read_bytes())

    return copy


def load_all_annotations(path):
    """Return the annotations of every split by image file name."""
    return {
        Path(table.get_image_path(index)).name: table.get_annotations(index)
        for table in load_dataset(path, None).splits.values()
        for index in range(len(table))
    }


def test_uncertain_detections_become_ignore_regions(run_autolabel, copy_images, checkpoint_path):
    copy_images("unlabeled", "a")
    detections = yoloface.load(checkpoint_path, conf_thres=0.01)("unlabeled/a.jpg")
    threshold = str(detections.scores[:2].mean())
    assert run_autolabel("unlabeled", "--conf-thres", threshold, "--ignore-thres", "0.01") == 0
    annotations = load_all_annotations("unlabeled")["a.jpg"]
    assert annotations.classes.tolist() == [0] + [-1] * (len(detections) - 1)
    np.testing.assert_allclose(annotations.boxes, detections.boxes, atol=0.01)
    np.testing.assert_allclose(annotations.landmarks[0], detections.landmarks[0], atol=0.01)
    assert not annotations.landmark_mask[1:].any()


@pytest.mark.parametrize(
    ("directory", "argument", "label_directory"),
    [("set", "set", "set"), ("set/images/train", "set/images", "set/labels/train")],
)
def test_repeating_labels_only_new_images(
    run_autolabel, copy_images, directory, argument, label_directory
):
    copy_images(directory, "ab")
    assert run_autolabel(argument) == 0
    correction = write_file(f"{label_directory}/a.txt", "")
    Path(label_directory, "b.txt").rename(f"{label_directory}/B.JPG.txt")
    copy_images(directory, "cd")
    shutil.copy(f"{directory}/c.jpg", f"{directory}/c.jpeg")
    assert run_autolabel(argument, "--augment") == 0
    assert correction.read_text() == ""
    names = sorted(path.name for path in Path(label_directory).glob("*.txt"))
    assert names == ["B.JPG.txt", "a.txt", "c.jpeg.txt", "c.jpg.txt", "d.txt"]
    counts = {name: len(annotations) for name, annotations in load_all_annotations("set").items()}
    assert counts["a.jpg"] == 0
    assert counts["c.jpg"] == counts["c.jpeg"] > 0


def test_labels_follow_the_dataset_yaml(run_autolabel, copy_images):
    copy_images("set/train/images", "a")
    write_file("set/data.yaml", "train: train/images\nnames: [plate, Face]\nkpt_shape: [5, 3]")
    assert run_autolabel("set/train/images", "--ignore-thres", "0.5", "--conf-thres", "0.5") == 0
    annotations = load_all_annotations("set")["a.jpg"]
    assert set(annotations.classes) == {1}
    assert annotations.landmark_mask.any()


def test_labels_join_the_classes_of_existing_voc_files(run_autolabel, copy_images):
    copy_images("set", "a")
    write_image("set/z.jpg")
    write_file("set/z.xml", format_voc(("face", (1, 1, 9, 9), 0), ("cat", (9, 9, 20, 20), 0)))
    assert run_autolabel("set") == 0
    assert not Path("set/z.txt").exists()
    assert load_dataset("set").class_names == ["cat", "face"]
    assert load_all_annotations("set")["a.jpg"].classes[0] == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", format_coco([{"id": 1, "name": "face"}], 1), "yoloface convert"),
        ("data.yaml", "train: .\nnames: [cat, dog]", "are not among the dataset's"),
    ],
    ids=["coco", "classes"],
)
def test_labels_that_training_would_misread_are_not_written(
    run_autolabel, copy_images, capsys, name, text, message
):
    copy_images("set", "ab")
    write_file(f"set/{name}", text)
    assert run_autolabel("set") == 1
    assert message in capsys.readouterr().err
    assert not list(Path("set").glob("*.txt"))


def test_unreadable_image_does_not_stop_the_others(run_autolabel, copy_images):
    copy_images("set", "b")
    write_file("set/a.jpg", "not an image")
    assert run_autolabel("set") == 1
    assert [path.name for path in Path("set").glob("*.txt")] == ["b.txt"]


def test_unlabeled_directory_reaches_a_model_in_two_commands(
    run_autolabel, copy_images, checkpoint_path
):
    copy_images("unlabeled", "abcdef")
    assert run_autolabel("unlabeled") == 0
    arguments = ["--weights", str(checkpoint_path), "--epochs", "1", "--workers", "0"]
    assert main(["train", "--data", "unlabeled", *arguments]) == 0
    assert len(yoloface.load("runs/train/exp/weights/best.pt")("unlabeled/a.jpg"))
