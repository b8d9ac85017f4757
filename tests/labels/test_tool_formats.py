"""The details of Pascal VOC, LabelMe, CVAT, Label Studio and YOLO text files."""

import json

import numpy as np
import pytest

from helpers import write_file
from label_helpers import (
    FACE_POINTS,
    collect_errors,
    format_coco,
    format_cvat,
    format_label_studio,
    format_labelme,
    format_voc,
    get_file_names,
    load_source,
    load_train_split,
    make_region,
    make_shape,
    write_image,
)

BOX = (20, 10, 60, 50)
RECTANGLE = make_shape("face", "rectangle", BOX[:2], BOX[2:])
REGION = make_region("r", "rectanglelabels", "face", x=10, y=10, width=20, height=40)


@pytest.fixture(autouse=True)
def image_file(temporary_working_directory):
    write_image("images/a.jpg")


@pytest.mark.parametrize(
    ("database", "box"),
    [
        ("Unknown", BOX),
        ("The VOC2007 Database", (21, 11, 60, 50)),
        ("roboflow.com", (21, 11, 61, 51)),
    ],
)
def test_voc_pixel_origin_depends_on_the_writer(database, box):
    header = f"<source><database>{database}</database></source>"
    write_file("images/a.xml", format_voc(("face", box, 0), header=header))
    assert load_train_split().annotations.boxes.tolist() == [list(BOX)]


def test_voc_parts_and_a_zero_size_are_skipped():
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    text = format_voc(("face", BOX, 0)).replace("<name>", f"{part}<name>").replace(">200<", ">0<")
    write_file("images/a.xml", text)
    dataset = load_source()
    assert dataset.class_names == ["face"]
    assert dataset.splits["train"].annotations.boxes.tolist() == [list(BOX)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", format_voc(("face", ("1,5", 1, 9, 9), 0)), "a.xml:1: xmin must be a number"),
        ("a.xml", format_voc(("", BOX, 0)), "a.xml:1: <name> must be a name"),
        ("a.xml", format_voc(("face", BOX, "maybe")), "a flag must be"),
        ("a.xml", format_voc(("face", (0.1, 0.1, 0.5, 0.5), 0)), "not use normalized"),
        ("a.xml", format_voc(("face", BOX, 0))[:-20], "a.xml: invalid XML"),
        ("a.xml", format_voc().replace(">200<", ">400<"), "its labels are for (400, 100)"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>', "entity"),
        ("a.json", "[" * 1_000_000, "invalid JSON"),
        ("a.json", format_labelme({"label": "face"}), "a.json:1: 'points' is missing"),
        ("a.json", format_labelme(make_shape("f", "rectangle", (1, 1), (np.nan, 5))), "not finite"),
        ("a.json", format_labelme(RECTANGLE, make_shape("nose", "point", (150, 80))), "in no box"),
        (
            "a.txt",
            "0 .3 .3 .5 .2 .7 .3 .75 .5 .6 .8 .4 .8 .25 .5",
            "a.txt:1: the values form a polygon",
        ),
        ("a.txt", "0 .50 .50 .54 .48 .58 .50 .59 .55 .56 .60 .52 .60 .49 .55", "form polygons"),
        ("a.json", format_labelme(make_shape("f", "box", (1, 1), (5, 5))), "unknown shape_type"),
        ("a.json", format_labelme(RECTANGLE, make_shape("n", "point", (np.nan, 5))), "not finite"),
        ("a.txt", "0" + " .5" * 12, "got 13; for 4 landmarks, set kpt_shape: [4, 2]"),
        ("a.txt", "0 .5 .5 .1 .1 .97", "remove the confidence"),
    ],
    ids=range(17),
)
def test_invalid_label_file_error_names_the_cause(name, text, message):
    write_file(f"images/{name}", text)
    (error,) = collect_errors()
    assert message in error


def test_kpt_shape_fixes_the_values_per_landmark():
    write_file("images/a.txt", "0 0.5 0.5 0.4 0.4 0.4 0.4 1 0.6 0.4 1")
    assert "expected 5 or 14 values, got 11" in collect_errors("images", "kpt_shape: [3, 3]")[0]


def test_landmarks_at_the_origin_are_missing():
    write_file("images/a.txt", "0 0.2 0.3 0.2 0.4 0.15 0.2 0.25 0.2 0 0 0 0 0.24 0.4")
    table = load_train_split()
    assert table.annotations.landmark_mask.tolist() == [[True, True, False, False, True]]
    assert table.correction_counts == {"landmarks at (0, 0) unset": 2}


def test_labelme_closed_shapes_become_bounding_boxes():
    text = format_labelme(
        make_shape("face", "circle", (50, 50), (53, 54)),
        make_shape("face", "polygon", (100, 10), (120, 15), (110, 30), group_id=3),
        make_shape("face", "polygon", (130, 20), (140, 20), (135, 40), group_id=3),
        make_shape("__ignore__", "rectangle", (1, 1), (9, 1), (9, 9), (1, 9)),
        make_shape("horizon", "line", (0, 0), (9, 9)),
    )
    write_file("images/a.json", text)
    dataset = load_source()
    annotations = dataset.splits["train"].annotations
    assert annotations.boxes.tolist() == [[45, 45, 55, 55], [100, 10, 140, 40], [1, 1, 9, 9]]
    assert (dataset.class_names, annotations.classes.tolist()) == (["face"], [0, 0, -1])
    assert "'line'" in dataset.warnings[0]


def test_ungrouped_points_belong_to_the_innermost_box_unless_boxes_overlap():
    points = [make_shape("point", "point", point) for point in FACE_POINTS]
    person = make_shape("person", "rectangle", (0, 0), (100, 100))
    write_file("images/a.json", format_labelme(person, RECTANGLE, *points))
    annotations = load_train_split().annotations
    assert annotations.landmarks[1].tolist() == FACE_POINTS
    assert not annotations.landmark_mask[0].any()

    neighbor = make_shape("face", "rectangle", (45, 5), (90, 45))
    write_file("images/a.json", format_labelme(neighbor, RECTANGLE, *points))
    assert "is in 2 overlapping boxes" in collect_errors()[0]
    assert load_source("images", "kpt_shape: [0, 2]").landmarks_disabled


def test_cvat_shapes_and_label_order():
    points = ";".join(f"{x},{y}" for x, y in FACE_POINTS)
    shapes = f"""<box label="mask" xtl="20" ytl="10" xbr="60" ybr="50"/>
        <points label="landmarks" points="{points}"/>
        <box label="bare" xtl="100" ytl="40" xbr="140" ybr="60" rotation="90.00"/>
        <ellipse label="bare" cx="170" cy="50" rx="10" ry="20"/>
        <tag label="indoor"/>"""
    meta = "".join(
        f"<label><name>{n}</name></label>" for n in ("mask", "indoor", "landmarks", "bare")
    )
    write_file("annotations.xml", format_cvat(shapes, meta=meta))
    dataset = load_source("annotations.xml")
    annotations = dataset.splits["train"].annotations
    assert (dataset.class_names, annotations.classes.tolist()) == (["mask", "bare"], [0, 1, 1])
    np.testing.assert_allclose(annotations.boxes, [BOX, [110, 30, 130, 70], [160, 30, 180, 70]])
    assert annotations.landmarks[0].tolist() == FACE_POINTS


def test_cvat_skeleton_without_a_box_is_an_object():
    points = "".join(
        f'<points label="{index + 1}" outside="0" points="{x},{y}"/>'
        for index, (x, y) in enumerate(FACE_POINTS)
    )
    write_file("annotations.xml", format_cvat(f'<skeleton label="face">{points}</skeleton>'))
    dataset = load_source("annotations.xml")
    assert dataset.splits["train"].annotations.boxes.tolist() == [[30, 20, 50, 40]]
    assert dataset.flip_indices == [1, 0, 2, 4, 3]
    assert "skeletons without a box" in dataset.warnings[0]


def test_cvat_video_export_is_rejected():
    write_file("annotations.xml", '<annotations><track id="0"/></annotations>')
    assert "CVAT for images" in collect_errors("annotations.xml")[0]


def test_label_studio_rectangle_rotates_about_its_top_left_corner():
    value = {"x": 50, "y": 20, "width": 20, "height": 10, "rotation": 90}
    geometry = make_region("r", "rectangle", "", **value) | {"value": value}
    write_file(
        "p.json", format_label_studio([geometry, make_region("r", "labels", "mask", **value)])
    )
    dataset = load_source("p.json")
    assert dataset.class_names == ["mask"]
    np.testing.assert_allclose(
        dataset.splits["train"].annotations.boxes, [[90, 20, 100, 60]], atol=1e-4
    )


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/1a2b3c4d-my_image_1.jpg",
        "/data/local-files/?d=home/set/my%20image%20(1).jpg",
        "s3://bucket/set/my image (1).jpg",
        "https://example.com/my%20image%20%281%29.jpg?signature=1",
    ],
)
def test_label_studio_urls_match_local_files(url):
    write_image("images/my image (1).jpg")
    write_file(
        "p.json", json.dumps([{"data": {"img": url}, "annotations": [{"result": [REGION]}]}])
    )
    assert get_file_names(load_train_split("p.json")) == ["my image (1).jpg"]


def test_label_studio_tasks_without_a_submitted_annotation_are_left_out():
    tasks = json.loads(format_label_studio([REGION], [], []))
    tasks[0]["annotations"][0]["updated_at"] = "2025-02-01T00:00:00Z"
    tasks[0]["annotations"].append({"result": [], "updated_at": "2025-01-01T00:00:00Z"})
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[2] |= {"annotations": [], "predictions": [{"result": [REGION]}]}
    write_file("p.json", json.dumps(tasks))
    assert load_train_split("p.json").annotation_counts.tolist() == [1]


def test_label_studio_uploads_with_one_name_do_not_share_an_image():
    write_file("p.json", format_label_studio([REGION], []).replace("0c1f2e3d-b", "99999999-a"))
    assert "both match" in collect_errors("p.json")[0]


def test_label_studio_mask_is_rejected():
    write_file("p.json", format_label_studio([make_region("r", "brushlabels", "face", rle=[0])]))
    assert "'brushlabels' are not supported" in collect_errors("p.json")[0]


def test_spellings_of_a_face_landmark_name_are_one_landmark():
    write_image("images/b.jpg")
    for stem, name in {"a": "left_eye", "b": "LeftEye"}.items():
        point = make_shape(name, "point", (30, 20))
        write_file(f"images/{stem}.json", format_labelme(RECTANGLE, point))
    mask = load_train_split().annotations.landmark_mask
    assert mask.tolist() == [[True, False, False, False, False]] * 2


@pytest.mark.parametrize("seed", range(20))
def test_plate_corners_are_landmarks_and_a_hexagon_is_a_polygon(seed):
    rng = np.random.default_rng(seed)
    center, size = rng.uniform(0.3, 0.7, 2), rng.uniform(0.05, 0.55, 2)
    corners = center + size * [[-1, -1], [1, -1], [1, 1], [-1, 1]] * rng.uniform(0.4, 0.5, (4, 2))
    write_file("images/a.txt", " ".join(map(str, [0, *center, *size, *corners.flat])))
    assert load_train_split("images", "kpt_shape: [4, 2]").annotations.landmark_mask.all()

    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False) + rng.uniform(0, 0.5, 6) + seed
    vertices = center + size / 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    write_file("images/a.txt", " ".join(map(str, [0, *vertices.flat])))
    assert "polygon" in collect_errors("images", "kpt_shape: [4, 2]")[0]


SKELETON = (
    '<skeleton label="face"><points label="1" points="20,10"/><points label="2" points="60,50"/>'
    '<attribute name="ignore">FLAG</attribute></skeleton>'
)
VOC_ATTRIBUTE = (
    "<attributes><attribute><name>Ignore</name><value>FLAG</value></attribute></attributes>"
)


@pytest.mark.parametrize(("flag", "expected"), [("true", -1), ("false", 0)])
@pytest.mark.parametrize(
    ("path", "source", "text"),
    [
        ("c.xml", "c.xml", format_cvat(SKELETON)),
        (
            "images/a.xml",
            "images",
            format_voc(("face", BOX, 0)).replace("<bndbox>", f"{VOC_ATTRIBUTE}<bndbox>"),
        ),
        ("images/a.json", "images", format_labelme(RECTANGLE | {"attributes": {"ignore": "FLAG"}})),
        (
            "c.json",
            "c.json",
            format_coco([{"id": 1, "name": "face"}], 1).replace(
                '"bbox"', '"attributes": {"ignore": FLAG}, "bbox"'
            ),
        ),
    ],
    ids=["cvat", "voc", "labelme", "coco"],
)
def test_custom_attribute_marks_an_ignore_region(path, source, text, flag, expected):
    write_file(path, text.replace("FLAG", flag))
    assert load_train_split(source).annotations.classes.tolist() == [expected]


def test_coco_entries_of_one_image_file_are_merged():
    content = json.loads(format_coco([{"id": 1, "name": "face"}], 1, file_names=["a.jpg"] * 2))
    content["annotations"][1]["bbox"] = [100, 10, 40, 40]
    write_file("c.json", json.dumps(content))
    dataset = load_source("c.json")
    assert dataset.splits["train"].annotation_counts.tolist() == [2]
    assert "annotations are merged" in dataset.warnings[0]


def test_label_studio_relation_between_key_points_keeps_their_box():
    overlapping = make_region("s", "rectanglelabels", "face", x=11, y=9, width=20, height=40)
    points = [make_region(name, "keypointlabels", name, x=20, y=30) for name in "pq"]
    relations = [{"type": "relation", "from_id": a, "to_id": b} for a, b in ("pr", "rq", "pq")]
    write_file("t.json", format_label_studio([REGION, overlapping, *points, *relations]))
    assert load_train_split("t.json").annotations.landmark_mask.sum(axis=1).tolist() == [2, 0]
