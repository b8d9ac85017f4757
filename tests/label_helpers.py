"""Writes label files as the annotation tools do, for images of 200x100 pixels."""

import json
from pathlib import Path

import pytest
from PIL import Image

from yoloface.labels import LabelError, load_dataset

from helpers import write_file

BOX_LINE = "0 0.2 0.3 0.2 0.4\n"
FACE_POINTS = [[30, 20], [50, 20], [40, 30], [32, 40], [48, 40]]  # in the box 20, 10, 60, 50


def write_image(path, size=(200, 100), **options):
    """Write a black image whose bytes are unique to `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)
    with open(path, "ab") as file:
        file.write(str(path).encode())


def write_labeled_images(image_directory, label_directory, stems="ab", text=BOX_LINE):
    for stem in stems:
        write_image(f"{image_directory}/{stem}.jpg")
        write_file(f"{label_directory}/{stem}.txt", text)


def load_source(source="images", extra="", **options):
    """Return the dataset that has all of `source` as its training split."""
    path = write_file("d.yaml", f"train: {source}\nval: {source}\n{extra}")
    return load_dataset(path, ["train"], **options)


def load_train_split(*arguments, **options):
    return load_source(*arguments, **options).splits["train"]


def collect_errors(*arguments, **options):
    with pytest.raises(LabelError) as caught:
        load_source(*arguments, **options)
    return [error.removeprefix(f"{Path.cwd()}/") for error in caught.value.errors]


def get_file_names(table):
    return [Path(table.get_image_path(index)).name for index in range(len(table))]


def format_voc(*objects, header=""):
    """`objects` are (name, xyxy, difficult)."""
    elements = "".join(
        f"<object>\n<name>{name}</name>\n<difficult>{difficult}</difficult>\n<bndbox><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>\n</object>\n"
        for name, (x1, y1, x2, y2), difficult in objects
    )
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation>\n{header}{size}\n{elements}</annotation>\n"


def make_shape(label, shape_type, *points, **fields):
    shape = {"label": label, "points": points, "group_id": None, "shape_type": shape_type}
    return shape | {"flags": {}} | fields


def format_labelme(*shapes, image_path="a.jpg"):
    content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": image_path}
    return json.dumps(content | {"imageHeight": 100, "imageWidth": 200}, indent=2)


def format_cvat(*images, meta="", subsets=None):
    """`images` is the content of the elements of a.jpg, b.jpg and so on."""
    elements = "".join(
        f'<image id="{index}" name="{"abcdef"[index]}.jpg" width="200" height="100"'
        + (f' subset="{subsets[index]}"' if subsets else "")
        + f">\n{shapes}\n</image>\n"
        for index, shapes in enumerate(images)
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        f"<meta><task><labels>{meta}</labels></task></meta>\n{elements}</annotations>\n"
    )


def make_region(region_id, region_type, label, **value):
    size = {"original_width": 200, "original_height": 100}
    return {"id": region_id, "type": region_type, "value": value | {region_type: [label]}, **size}


def format_label_studio(*results):
    """`results` is the annotation result of the uploads a.jpg, b.jpg and so on."""
    tasks = [
        {
            "id": index,
            "annotations": [{"result": result, "was_cancelled": False}],
            "data": {"image": f"/data/upload/1/0c1f2e3d-{'abcdef'[index]}.jpg"},
        }
        for index, result in enumerate(results)
    ]
    return json.dumps(tasks, indent=1)


def format_coco(categories, *annotations, file_names=("a.jpg",)):
    """`annotations` are a category id or (category id, keypoints), repeated in every image."""
    entries = []
    for image_id in range(len(file_names)):
        for index, annotation in enumerate(annotations):
            category_id, points = annotation if isinstance(annotation, tuple) else (annotation, [])
            keypoints = [value for point in points for value in (*point, 2)]
            box = [20, 10, 40 + index, 40]
            entries.append(
                {
                    "image_id": image_id,
                    "category_id": category_id,
                    "bbox": box,
                    "keypoints": keypoints,
                }
            )
    images = [{"id": index, "file_name": name} for index, name in enumerate(file_names)]
    return json.dumps({"images": images, "categories": categories, "annotations": entries})
