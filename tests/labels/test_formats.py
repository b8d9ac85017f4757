import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yoloface.cli import main
from yoloface.data import collate
from yoloface.labels import load_dataset
from yoloface.labels.formats.wider import read_wider
from yoloface.labels.image_paths import ImageLocator
from yoloface.labels.records import ParseContext
from yoloface.structures import Sample

from helpers import write_file
from label_helpers import (
    collect_errors,
    format_cvat,
    format_label_studio,
    format_labelme,
    format_voc,
    load_train_split,
    make_region,
    make_shape,
    write_image,
)

# One 200x100 image: a face with four of its landmarks, one without any, and an ignore region.
BOXES = [[20, 10, 60, 50], [100, 20, 120, 60], [150, 50, 190, 90]]
LANDMARKS = [[30, 20], [50, 20], [np.nan, np.nan], [32, 40], [48, 40]]
FACE = "0 0.2 0.3 0.2 0.4 0.15 0.2 0.25 0.2 -0.005 -0.01 0.16 0.4 0.24 0.4\n"
OTHERS = "0 0.55 0.4 0.1 0.4\n-1 0.85 0.7 0.2 0.4\n"
TRIPLES = "30 20 0 50 20 1 -1 -1 -1 32 40 0 48 40 0"
COCO = {
    "images": [
        {"id": 7, "file_name": "a.jpg", "width": 200, "height": 100},
        {"id": 8, "file_name": "b.jpg"},
    ],
    "categories": [{"id": 1, "name": "face"}],
    "annotations": [
        {
            "image_id": 7,
            "category_id": 1,
            "bbox": [20, 10, 40, 40],
            "keypoints": [30, 20, 2, 50, 20, 1, 0, 0, 0, 32, 40, 2, 48, 40, 2],
        },
        {"image_id": 7, "category_id": 1, "bbox": [100, 20, 20, 40]},
        {"image_id": 7, "category_id": 1, "bbox": [150, 50, 40, 40], "iscrowd": 1},
    ],
}
POSE = "0 0.2 0.3 0.2 0.4 0.15 0.2 2 0.25 0.2 1 0 0 0 0.16 0.4 2 0.24 0.4 2\n"
NAMED_POINTS = {
    "right_eye": (50, 20),
    "left_eye": (30, 20),
    "mouth_left": (32, 40),
    "mouth_right": (48, 40),
}
VOC = format_voc(("face", BOXES[0], 0), ("face", BOXES[1], 0), ("face", BOXES[2], 1))
LABELME = format_labelme(
    *(make_shape(name, "point", point, group_id=1) for name, point in NAMED_POINTS.items()),
    make_shape("face", "rectangle", (60, 50), (20, 10), group_id=1),
    make_shape("face", "rectangle", (100, 20), (120, 60)),
    make_shape("face", "rectangle", (150, 50), (190, 90), flags={"ignore": True}),
)
CVAT = format_cvat(
    """<box label="face" xtl="20.00" ytl="10.00" xbr="60.00" ybr="50.00" group_id="1"></box>
    <box label="face" xtl="100" ytl="20" xbr="120" ybr="60">
      <attribute name="ignore">false</attribute></box>
    <box label="face" xtl="150" ytl="50" xbr="190" ybr="90">
      <attribute name="ignore">true</attribute></box>
    <skeleton label="landmarks" group_id="1">
      <points label="left_eye" outside="0" occluded="0" points="30.00,20.00"></points>
      <points label="right_eye" outside="0" occluded="1" points="50.00,20.00"></points>
      <points label="nose" outside="1" occluded="0" points="40.00,30.00"></points>
      <points label="left_mouth" outside="0" occluded="0" points="32.00,40.00"></points>
      <points label="right_mouth" outside="0" occluded="0" points="48.00,40.00"></points>
    </skeleton>""",
    "",
)
LABEL_STUDIO = format_label_studio(
    [
        make_region("r1", "rectanglelabels", "face", x=10, y=10, width=20, height=40),
        make_region("r2", "rectanglelabels", "face", x=50, y=20, width=10, height=40),
        make_region("r3", "rectanglelabels", "face", x=75, y=50, width=20, height=40),
        {"id": "r3", "type": "choices", "value": {"choices": ["ignore"]}},
        *(
            make_region(name, "keypointlabels", name, x=x / 2, y=y, width=0.5) | {"parentID": "r1"}
            for name, (x, y) in NAMED_POINTS.items()
        ),
    ],
    [],
)
FORMATS = {  # the file, its text, the source in the YAML
    "face": ("labels/a.txt", FACE + OTHERS, "images"),
    "beside": ("images/a.txt", FACE + OTHERS, "images"),
    "pose": ("labels/a.txt", POSE + OTHERS, "images"),
    "boxes": ("labels/a.txt", "0 0.2 0.3 0.2 0.4\n" + OTHERS, "images"),
    "retinaface": (
        "label.txt",
        f"# a.jpg\n20 10 40 40 {TRIPLES} 0.9\n100 20 20 40\n150 50 40 40\n# b.jpg\n",
        "label.txt",
    ),
    "scrfd": (
        "labelv2.txt",
        f"# a.jpg 200 100\n20 10 60 50 {TRIPLES}\n100 20 120 60 "
        f"0\n150 50 190 90 1\n# b.jpg 200 100\n",
        "labelv2.txt",
    ),
    "wider": (
        "wider_bbx_gt.txt",
        "a.jpg\n3\n20 10 40 40 0 0 0 0 0 0\n100 20 20 40 2 0 0 0 1 0\n150 50 40 40 0 0 0 1 0 0\n"
        "b.jpg\n0\n0 0 0 0 0 0 0 0 0 0\n",
        "wider_bbx_gt.txt",
    ),
    "voc": ("images/a.xml", VOC, "images"),
    "labelme": ("images/a.json", LABELME, "images"),
    "cvat": ("annotations.xml", CVAT, "annotations.xml"),
    "label_studio": ("project-1.json", LABEL_STUDIO, "project-1.json"),
    "coco": ("coco.json", json.dumps(COCO, indent=1), "coco.json"),
}
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "loose": lambda text: "\n" + text.replace(" ", " \t").replace("\n", " \n\n").rstrip(),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_yields_the_same_annotations(name, variant):
    file, text, source = FORMATS[name]
    write_image("images/a.jpg")
    write_image("images/b.jpg")
    write_file(file, TEXT_VARIANTS[variant](text))
    table = load_train_split(source)
    assert table.annotation_counts.tolist() == [3, 0]
    annotations = table.get_annotations(0)
    np.testing.assert_allclose(annotations.boxes, BOXES, atol=1e-4)
    assert annotations.classes.tolist() == [
        0,
        0,
        0 if name == "retinaface" else -1,
    ]  # it has no flag
    if name in ("boxes", "wider", "voc"):
        assert table.landmark_count == 0
    else:
        np.testing.assert_allclose(annotations.landmarks[0], LANDMARKS, atol=1e-4)
        assert not annotations.landmark_mask[1:].any()


@pytest.mark.parametrize("output_format", [None, "coco", "yolo"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_yields_the_same_targets_from_its_directory(name, output_format):
    file, text, _ = FORMATS[name]
    write_image("set/images/a.jpg")
    write_image("set/images/b.jpg")
    write_file(Path("set", file), text)
    if output_format:
        assert main(["convert", "--data", "set", "--to", output_format, "--output", "out"]) == 0
    dataset = load_dataset("out" if output_format else "set", None)
    assert dataset.class_names == ["face"]
    table = dataset.splits["train"]
    assert table.annotation_counts.tolist() == [3, 0]
    targets = collate([Sample(np.zeros((100, 200, 3), np.uint8), table.get_annotations(0))]).targets
    expected = np.full((3, 16), -1.0)
    expected[:, :6] = [
        [0, 0, 0.2, 0.3, 0.2, 0.4],
        [0, 0, 0.55, 0.4, 0.1, 0.4],
        [0, -1, 0.85, 0.7, 0.2, 0.4],
    ]
    expected[0, 6:] = [0.15, 0.2, 0.25, 0.2, -1, -1, 0.16, 0.4, 0.24, 0.4]
    if name == "retinaface":  # it has no ignore flag
        expected[2, 1] = 0
    has_landmarks = name not in ("boxes", "wider", "voc")
    np.testing.assert_allclose(targets, expected[:, : 16 if has_landmarks else 6], atol=1e-5)
    assert dataset.flip_indices == ([1, 0, 2, 4, 3] if has_landmarks else [])


def test_unicode_paths_and_number_spellings_are_parsed():
    write_image("images/set 1/images/我的 照片.v2.JPG")
    write_file("images/set 1/labels/我的 照片.v2.TXT", "0.0 2e-1 3E-1 .2 +0.4")
    write_file("list.txt", ".\\images\\set 1\\images\\我的 照片.v2.JPG\r\n")
    table = load_train_split("[list.txt, images]")
    np.testing.assert_allclose(table.annotations.boxes, [BOXES[0]] * 2, atol=1e-4)


def test_coordinates_refer_to_the_exif_oriented_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image("images/a.jpg", (100, 200), exif=exif)
    write_file("labels/a.txt", FACE)
    np.testing.assert_allclose(load_train_split().annotations.boxes, BOXES[:1], atol=1e-4)
    write_file("v2.txt", "# a.jpg 100 200\n1 1 5 5")
    assert "is (200, 100) after EXIF orientation" in collect_errors("v2.txt")[0]


def test_all_invalid_lines_are_reported_together():
    rows = {
        FACE.rsplit(" ", 1)[0]: "expected 5, 15 or 20 values, got 14",
        "0 0,5 0,5 0,1 0,1": "decimal commas",
        "0,0.5,0.5,0.1,0.1": "separated by spaces",
        "0 40 30 40 40": "look like pixels",
        "1 0.5 0.5 0.1 0.1": "class index must be below 1",
        "0.5 0.5 0.5 0.1 0.1": "must be an integer",
        "face 0.5 0.5 0.1 0.1": "expected only numbers",
        "0 nan 0.5 0.1 0.1": "not finite",
        "0 0.5 0.5 -0.1 0.1": "negative width",
        "0 1.5 0.5 0.1 0.1": "outside the image",
    }
    write_image("images/a.jpg")
    write_file("images/b.jpg", "not an image")
    write_file("labels/a.txt", "\n".join(rows))
    errors = collect_errors()
    assert len(errors) == len(rows) + 1
    assert any("b.jpg: " in error for error in errors)
    for line, message in enumerate(rows.values(), start=1):
        assert any(p.startswith(f"labels/a.txt:{line}: ") and message in p for p in errors), message


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("images", None, "no label file was found"),
        ("nowhere", None, "no such file or directory"),
        ("label.txt", "# c.jpg\n1 1 5 5", "images: DIRECTORY"),
        ("label.txt", "# a.jpg\n# c.jpg\n", "label.txt:2: "),
        (
            "gt.txt",
            "a.jpg\n2\n1 1 5 5 0 0 0 0 0 0",
            "gt.txt:1: the next line must be the box count",
        ),
        ("x.txt", "1 2 3", "unknown format"),
        ("x.txt", "# a.jpg".encode("utf-16"), "UTF-8"),
        ("x.json", "{}", "'images' is missing"),
    ],
)
def test_invalid_source_error_names_the_cause(file, text, message):
    write_image("images/a.jpg")
    if text:
        write_file(file, text)
    assert message in collect_errors(file)[0]


def test_harmless_defects_are_corrected_and_counted():
    write_image("images/a.jpg")
    write_file("labels/a.txt", f"0 0.2 0.3 0.2 0.4\n{FACE}0 0.5 0.5 0 0.1\n0 0.99 0.5 0.1 0.2")
    table = load_train_split()
    np.testing.assert_allclose(table.annotations.boxes, [BOXES[0], [188, 40, 200, 60]], atol=1e-4)
    assert table.annotations.landmark_mask[
        0
    ].any()  # of two equal boxes, the one with landmarks stays
    assert list(table.correction_counts.values()) == [1, 1, 1]


def test_coco_categories_are_matched_by_name():
    write_image("media/a.jpg")
    write_image("media/b.jpg")
    write_file("coco.json", json.dumps(COCO))
    source = "{labels: coco.json, images: media}"
    assert load_train_split(source, "names: [plate, Face]").annotations.classes.tolist() == [
        1,
        1,
        -1,
    ]
    assert "is not in the dataset's names" in collect_errors(source, "names: [plate, car]")[0]


def test_coco_numbers_may_be_text_but_must_be_finite():
    write_image("images/a.jpg")
    write_image("images/b.jpg")
    text = json.dumps(COCO).replace("[100, 20, 20, 40]", '["100", 20, 20, 40], "iscrowd": "0"')
    write_file("coco.json", text)
    assert load_train_split("coco.json").annotations.classes.tolist() == [0, 0, -1]
    write_file("coco.json", text.replace('"100"', "NaN"))
    assert collect_errors("coco.json") == ["coco.json:2: a value is not finite"]


def test_cache_is_used_until_a_file_changes(monkeypatch):
    write_image("images/a.jpg")
    label = write_file("labels/a.txt", "0 0.2 0.3 0.2 0.4")
    time.sleep(0.05)  # a file that changed a moment ago is never cached
    load_train_split()
    with monkeypatch.context() as patch:
        patch.delattr("yoloface.labels.source.build_label_table")
        assert len(load_train_split()) == 1

    before = label.stat()
    label.write_text("0 0.7 0.3 0.2 0.4")
    os.utime(label, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.05)
    assert load_train_split().annotations.boxes[0, 0] == pytest.approx(120)
    write_image("images/b.jpg")
    time.sleep(0.05)
    assert load_train_split().annotation_counts.tolist() == [1, 0]
    write_file("labels/b.txt", OTHERS)
    assert load_train_split().annotation_counts.tolist() == [1, 2]
    assert sorted(os.listdir()) == [
        "d.yaml",
        "images",
        "labels",
    ]  # so the directory may be read-only


def test_wider_face_files_have_the_expected_counts(reference_data_directory):
    retinaface = load_train_split(reference_data_directory / "wider/WIDER_train/label.txt")
    split = reference_data_directory / "wider/wider_face_split"
    official = load_train_split(split / "wider_face_train_bbx_gt.txt")
    for table in (retinaface, official):
        assert (len(table), len(table.annotations)) == (3224, 56_315 - 8 - 1)
        assert table.correction_counts["boxes of zero size dropped"] == 8
        assert table.correction_counts["repeated rows dropped"] == 1
    assert retinaface.annotations.landmark_mask.any(axis=1).sum() == pytest.approx(22_550, abs=50)
    assert official.annotations.ignore_mask.sum() == pytest.approx(
        805, abs=8
    )  # some have zero size
    np.testing.assert_allclose(retinaface.annotations.boxes, official.annotations.boxes)

    # This file lists the whole validation set, of which the dev set is a part.
    val_path = split / "wider_face_val_bbx_gt.txt"
    context = ParseContext()
    records = list(read_wider(val_path, ImageLocator(val_path, Path(), [], context), context))
    assert (len(records), sum(len(record.annotations) for record in records)) == (3226, 39_708)
    assert not context.errors
    missing = collect_errors(val_path)
    assert len(missing) == 3226 - 461
    assert all("No such file" in error for error in missing)
