"""COCO JSON. A position in an error message counts the entries of `annotations`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yoloface.errors import YolofaceError
from yoloface.labels.formats.documents import (
    has_ignore_flag,
    list_json_attributes,
    parse_name,
    parse_number,
    parse_size,
)
from yoloface.labels.formats.yolo import convert_to_triples
from yoloface.labels.image_paths import ImageLocator
from yoloface.labels.records import (
    ImageRecord,
    MissingLabelsError,
    ParseContext,
    convert_xywh_to_xyxy,
    parse_landmark_triples,
)
from yoloface.labels.table import LabelTable
from yoloface.ops.boxes import convert_xyxy_to_xywh


def read_coco(
    content: dict[str, Any], path: Path, image_directory: Path | None, context: ParseContext
) -> list[ImageRecord]:
    """Return one record per image file of the parsed file `content`."""
    images = content["images"]
    if "annotations" not in content:
        raise MissingLabelsError(f"{path}: 'annotations' is missing")
    locator = ImageLocator(path, image_directory, [image["file_name"] for image in images], context)
    records = {
        _normalize_id(image["id"]): ImageRecord(
            locator.resolve_path(image["file_name"]),
            str(path),
            declared_size=parse_size(image.get("width"), image.get("height")),
        )
        for image in images
    }
    categories = {
        _normalize_id(category["id"]): (
            parse_name(category["name"], "a category's name"),
            tuple(parse_name(name, "a keypoint") for name in category.get("keypoints") or ()),
        )
        for category in sorted(content["categories"], key=lambda category: category["id"])
    }
    if len(records) != len(images) or len(categories) != len(content["categories"]):
        raise YolofaceError(f"{path}: two images or two categories have the same id")

    # With two records, each one's objects would be background in the other.
    records_by_path: dict[str, ImageRecord] = {}
    for image_id, record in records.items():
        records[image_id] = records_by_path.setdefault(record.image_path, record)
        if records[image_id] is not record:
            message = "images with several ids, whose annotations are merged"
            context.add_warning(message, record.image_path)

    used_ids = set()
    for position, annotation in enumerate(content["annotations"], start=1):
        with context.catch_errors(path, position):
            used_ids.add(_normalize_id(annotation["category_id"]))
            _add_annotation(annotation, position, records, categories, context)

    # Roboflow adds an unused category, named after the project, as the parent of the others.
    parents = {
        _normalize_id(item["id"]): item.get("supercategory") for item in content["categories"]
    }
    parent_names = set(parents.values())
    for category_id, (name, landmark_names) in categories.items():
        is_root = name in parent_names and parents[category_id] != name
        if category_id in used_ids or not is_root:
            context.declared_classes.append(name)
            context.declared_landmarks += landmark_names
    return list(records_by_path.values())


def _normalize_id(value: object) -> str:
    """Return one key for the ids 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _add_annotation(
    annotation: dict[str, Any],
    position: int,
    records: dict[str, ImageRecord],
    categories: dict[str, tuple[str, tuple[str, ...]]],
    context: ParseContext,
) -> None:
    if (record := records.get(_normalize_id(annotation["image_id"]))) is None:
        raise ValueError(f"no image has the id {annotation['image_id']!r}")
    if (category := categories.get(_normalize_id(annotation["category_id"]))) is None:
        raise ValueError(f"no category has the id {annotation['category_id']!r}")
    name, landmark_names = category
    box = [parse_number(value, "bbox") for value in annotation["bbox"]]
    if len(box) != 4:
        raise ValueError(f"bbox must have 4 values, got {len(box)}")
    triples = [parse_number(value, "keypoints") for value in annotation.get("keypoints") or ()]
    if len(triples) % 3 or (triples and landmark_names and len(triples) != 3 * len(landmark_names)):
        expected = 3 * len(landmark_names) or "a multiple of 3"
        raise ValueError(f"keypoints must have {expected} values, got {len(triples)}")
    if len(set(landmark_names)) < len(landmark_names):
        raise ValueError(f"the keypoint names of {name!r} have duplicates: {list(landmark_names)}")
    is_ignored = has_ignore_flag(list_json_attributes(annotation))
    context.add_annotation(
        record,
        position,
        None if is_ignored else name,
        convert_xywh_to_xyxy(*box),
        parse_landmark_triples(triples, 1),
        landmark_names,
    )


def format_coco(
    table: LabelTable,
    file_names: Sequence[str],
    class_names: Sequence[str],
    landmark_names: Sequence[str],
    ignore_class_index: int,
) -> str:
    """Return `table` as COCO JSON. Ignore regions are crowds of the class `ignore_class_index`."""
    keypoint_fields = {"keypoints": list(landmark_names), "skeleton": []} if landmark_names else {}
    categories = [
        {"id": index + 1, "name": name, "supercategory": "", **keypoint_fields}
        for index, name in enumerate(class_names)
    ]
    images: list[dict[str, Any]] = []
    entries: list[dict[str, Any]] = []
    for image_index, file_name in enumerate(file_names):
        width, height = table.get_image_size(image_index)
        image_id = image_index + 1
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        annotations = table.get_annotations(image_index)
        boxes = convert_xyxy_to_xywh(annotations.boxes.astype(float)).round(4).tolist()
        all_triples = convert_to_triples(annotations).astype(float).round(4).tolist()
        for class_index, box, triples in zip(
            annotations.classes.tolist(), boxes, all_triples, strict=True
        ):
            entry = {
                "id": len(entries) + 1,
                "image_id": image_id,
                "category_id": (ignore_class_index if class_index < 0 else class_index) + 1,
                "bbox": box,
                "area": round(box[2] * box[3], 4),
                "segmentation": [],
                "iscrowd": int(class_index < 0),
            }
            if landmark_names:
                entry["keypoints"] = [
                    value for x, y, flag in triples for value in (x, y, int(flag))
                ]
                entry["num_keypoints"] = sum(flag > 0 for _, _, flag in triples)
            entries.append(entry)
    content = {"info": {}, "licenses": [], "categories": categories, "images": images}
    return json.dumps(content | {"annotations": entries})
