import pytest

from helpers import write_file
from label_helpers import (
    BOX_LINE,
    collect_errors,
    format_coco,
    format_cvat,
    format_labelme,
    format_voc,
    load_source,
    load_train_split,
    make_shape,
    write_image,
    write_labeled_images,
)

RECTANGLE = make_shape("face", "rectangle", (20, 10), (60, 50))


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("IMG_1.JPG", "labels/img_1.txt"),
        ("Jose\u0301.jpg", "labels/Jos\u00e9.txt"),
        ("a.jpg", "labels/a.jpg.txt"),
        ("a.jpg", "labels/a.txt.txt"),
        ("a.jpg", "images/A.jpeg.TXT"),
        ("a.jpg", "labels/0c1f2e3d-a.txt"),
        ("a.jpg", "images/labels/a.txt"),
        ("day1/a.jpg", "labels/a.txt"),
    ],
)
def test_label_file_matches_its_image(image, label):
    write_image(f"images/{image}")
    write_file(label, BOX_LINE)
    dataset = load_source()
    assert dataset.splits["train"].annotation_counts.tolist() == [1]
    assert not dataset.warnings


def test_exact_names_take_priority_over_folded_names():
    write_labeled_images("images", "labels", ["a"])
    write_labeled_images("images", "labels", ["A"], BOX_LINE + "0 .7 .7 .1 .1")
    assert load_train_split().annotation_counts.tolist() == [2, 1]


def test_unmatched_label_files_are_reported_also_from_the_cache():
    write_labeled_images("images", "labels", "a")
    write_image("images/b.jpg")
    write_file("labels/c.txt", BOX_LINE)
    write_file("labels/labels/a.txt", BOX_LINE)
    write_file("labels/README.txt", "Exported in 2025")
    for _ in range(2):
        unmatched, unlabeled = load_source().warnings
        assert "match no image (2)" in unmatched
        assert "labels/c.txt" in unmatched
        assert "labels/labels/a.txt" in unmatched
        assert "images/b.jpg" in unlabeled


def test_images_with_one_stem_do_not_share_a_label_file():
    write_labeled_images("images", "labels", "a")
    write_image("images/a.png")
    assert "labels/a.txt: matches both a.jpg and a.png" in collect_errors()[0]
    write_file("labels/a.png.txt", "")
    assert load_train_split().annotation_counts.tolist() == [1, 0]


def test_image_name_inside_the_file_resolves_a_match():
    for name in ("a.jpg", "a.png", "b.jpg"):
        write_image(f"images/{name}")
    write_file("images/a.json", format_labelme(RECTANGLE, image_path="..\\originals\\a.png"))
    text = format_voc(("face", (1, 1, 9, 9), 0), header="<filename>b.jpg</filename>")
    write_file("images/renamed.xml", text)
    assert load_train_split().annotation_counts.tolist() == [0, 1, 1]


def test_formats_mix_and_a_metadata_sidecar_is_not_a_label_file():
    write_labeled_images("images", "images", "ab")
    write_image("images/c.jpg")
    write_file("images/a.jpg.json", '{"title": "a.jpg"}')
    write_file("images/b.json", format_labelme())
    write_file("images/c.json", format_labelme(RECTANGLE))
    dataset = load_source()
    assert dataset.splits["train"].annotations.classes.tolist() == [0, 0, 0]
    (warning,) = dataset.warnings
    assert "images/b.json (read" in warning


def test_list_entry_matches_an_image_in_another_unicode_form():
    write_labeled_images("images", "labels", ["Jose\u0301"])
    write_file("list.txt", "images/Jos\u00e9.jpg")
    assert load_train_split("list.txt").annotation_counts.tolist() == [1]


@pytest.mark.parametrize("source", ["{labels: xml, images: media}", "Annotations"])
def test_label_directory_as_the_source(source):
    for image_directory, label_directory in (("media", "xml"), ("JPEGImages", "Annotations")):
        write_image(f"{image_directory}/day1/a.jpg")
        write_file(f"{label_directory}/day1/a.xml", format_voc(("face", (1, 1, 9, 9), 0)))
    assert load_train_split(source).annotation_counts.tolist() == [1]


def test_unrelated_xml_does_not_replace_a_label_file():
    write_image("images/a.jpg")
    write_file("images/a.xml", "<metadata/>")
    write_file("images/a.json", format_labelme(RECTANGLE))
    assert load_train_split().annotations.boxes.tolist() == [[20, 10, 60, 50]]


def test_images_of_a_nested_export_do_not_become_background():
    write_labeled_images("all/first", "all/first")
    write_image("all/second/images/a.jpg")
    write_file("all/second/annotations.xml", format_cvat(""))
    (error,) = collect_errors("all")
    assert error.startswith("all/second/annotations.xml: has the labels of many images")


def test_directory_source_reads_its_coco_file_unless_its_images_have_label_files():
    write_image("train/a.jpg")
    write_file("train/_annotations.coco.json", format_coco([{"id": 1, "name": "mask"}], 1, 1))
    assert len(load_train_split("train").annotations) == 2
    write_file("train/a.txt", BOX_LINE)
    assert len(load_train_split("train").annotations) == 1
