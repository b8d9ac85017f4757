"""Exports of annotation tools, loaded by their directory."""

from pathlib import Path

import pytest

from yoloface import YolofaceError
from yoloface.labels import load_dataset

from helpers import write_file
from label_helpers import (
    format_coco,
    format_cvat,
    format_voc,
    get_file_names,
    write_image,
    write_labeled_images,
)

STEMS = {"train": "ab", "valid": "c"}
CATEGORIES = [{"id": 1, "name": "mask"}]
VOC = format_voc(("mask", (20, 10, 60, 50), 0))


def write_roboflow_yolo(root):
    for split, stems in STEMS.items():
        write_labeled_images(root / split / "images", root / split / "labels", stems)
        write_labeled_images(root.parent / split / "images", root.parent / split / "labels", "z")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write_file(root / "data.yaml", splits + "nc: 1\nnames: ['mask']\nroboflow:\n  version: 1\n")


def write_roboflow_coco(root):
    for split, stems in STEMS.items():
        names = [f"{stem}.jpg" for stem in stems]
        for name in names:
            write_image(root / split / name)
        write_file(
            root / split / "_annotations.coco.json", format_coco(CATEGORIES, 1, file_names=names)
        )


def write_roboflow_voc(root):
    write_file(root / "README.roboflow.txt", "Exported via roboflow.com")
    for split, stems in STEMS.items():
        for stem in stems:
            write_image(root / split / f"{stem}.jpg")
            write_file(root / split / f"{stem}.xml", VOC)


def write_cvat_darknet(root):
    for split, stems in STEMS.items():
        directory = f"obj_{split}_data"
        write_labeled_images(root / directory, root / directory, stems)
        write_file(root / f"{split}.txt", "".join(f"data/{directory}/{s}.jpg\n" for s in stems))
    write_file(root / "obj.names", "mask\n")
    write_file(root / "obj.data", "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n")


def write_cvat_ultralytics(root):
    for split, stems in {"Train": "ab", "Validation": "c"}.items():
        write_labeled_images(root / "images" / split, root / "labels" / split, stems)
        write_file(root / f"{split}.txt", "".join(f"data/images/{split}/{s}.jpg\n" for s in stems))
    text = "Train: Train.txt\nValidation: Validation.txt\nnames:\n  0: mask\npath: .\n"
    write_file(root / "data.yaml", text)


def write_cvat_coco(root):
    for split, stems in {"Train": "ab", "Validation": "c"}.items():
        names = [f"{stem}.jpg" for stem in stems]
        for name in names:
            write_image(root / "images" / split / name)
        text = format_coco(CATEGORIES, 1, file_names=names)
        write_file(root / "annotations" / f"instances_{split}.json", text)


def write_cvat_project(root):
    subsets = ["Train", "Train", "Validation"]
    for stem, subset in zip("abc", subsets, strict=True):
        write_image(root / "images" / subset / f"{stem}.jpg")
    box = '<box label="mask" xtl="20" ytl="10" xbr="60" ybr="50"/>'
    write_file(root / "annotations.xml", format_cvat(box, box, box, subsets=subsets))


def write_voc_devkit(root):
    root = root / "VOCdevkit" / "VOC2012"
    for stem in "abc":
        write_image(root / "JPEGImages" / f"{stem}.jpg")
        write_image(root / "SegmentationClass" / f"{stem}.png")
        write_file(root / "Annotations" / f"{stem}.xml", VOC)
    for name, text in {"train": "a\nb\n", "val": "c\n", "trainval": "a\nb\nc\n"}.items():
        write_file(root / "ImageSets" / "Main" / f"{name}.txt", text)


def write_ultralytics(root):
    for split, stems in {"train": "ab", "val": "c"}.items():
        write_labeled_images(root / "images" / split, root / "labels" / split, stems)
    text = "path: /content/datasets/masks\ntrain: images/train\nvalidation: images/val\ntest:\n"
    write_file(root / "masks.yml", text + "names:\n  0: mask\ndownload: |\n  import os\n")


def write_zipped_on_macos(root):
    for split, stems in {"train": "ab", "val": "c"}.items():
        write_labeled_images(root / "x/images" / split, root / "x/labels" / split, stems)
    write_file(root / "x/classes.txt", "mask\n")
    write_file(root / "__MACOSX/x/images/train/._a.jpg", "")
    write_image(root / "x/runs/check/exp/train.jpg")


@pytest.mark.parametrize(
    "write_export",
    [
        write_roboflow_yolo,
        write_roboflow_coco,
        write_roboflow_voc,
        write_cvat_darknet,
        write_cvat_ultralytics,
        write_cvat_coco,
        write_cvat_project,
        write_voc_devkit,
        write_ultralytics,
        write_zipped_on_macos,
    ],
)
def test_export_loads_with_its_own_splits(write_export):
    write_export(Path("export"))
    dataset = load_dataset("export", None)
    file_names = {split: get_file_names(table) for split, table in dataset.splits.items()}
    assert file_names == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}
    assert (dataset.class_names, dataset.warnings) == (["mask"], [])
    assert [len(table.annotations) for table in dataset.splits.values()] == [2, 1]


def test_flat_directory_excludes_run_outputs():
    write_labeled_images(".", ".", "abc")
    write_image("runs/check/exp/train.jpg")
    assert sum(map(len, load_dataset(".").splits.values())) == 3


def test_test_split_without_labels_is_left_out_unless_requested():
    write_roboflow_voc(Path("export"))
    write_image("export/test/d.jpg")
    assert list(load_dataset("export", None).splits) == ["train", "val"]
    with pytest.raises(YolofaceError, match="no label file was found"):
        load_dataset("export", ["test"])


def test_two_label_files_for_one_split_are_rejected():
    write_image("export/a.jpg")
    for name in ("monday", "tuesday"):
        write_file(f"export/{name}.json", format_coco(CATEGORIES, 1))
    with pytest.raises(YolofaceError, match="monday.json, tuesday.json"):
        load_dataset("export")
    assert load_dataset("export/monday.json", None).class_names == ["mask"]
