"""Label Studio's JSON export. A position in an error message counts tasks."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from yoloface.errors import YolofaceError
from yoloface.io.images import is_image_path
from yoloface.labels.formats.documents import (
    IGNORE_FLAG_NAMES,
    parse_name,
    parse_number,
    parse_size,
)
from yoloface.labels.formats.shapes import (
    BoxCoordinates,
    BoxShape,
    PointShape,
    add_shapes,
    compute_bounding_box,
    compute_rotated_box,
)
from yoloface.labels.image_paths import ImageLocator
from yoloface.labels.records import ImageRecord, ParseContext

_SHAPE_TYPES = ("rectangle", "polygon", "ellipse", "keypoint")
_GEOMETRY_KEYS = ("x", "points", "rle", "vertices", "imageDataURL")


def read_label_studio(
    tasks: list[Any], path: Path, image_directory: Path | None, context: ParseContext
) -> Iterator[ImageRecord]:
    """Yield one record per task that has a submitted annotation. Predictions are not read."""
    if not all(isinstance(task, dict) and "data" in task for task in tasks):
        raise YolofaceError(
            f"{path}: expected Label Studio tasks with 'data' and 'annotations'; "
            "export the project as JSON, not JSON-MIN"
        )
    labeled_tasks = []
    for position, task in enumerate(tasks, start=1):
        with context.catch_errors(path, position):
            name = _get_image_name(task["data"])
            if annotation := _select_annotation(task, name, context):
                labeled_tasks.append((position, name, annotation))

    locator = ImageLocator(path, image_directory, [name for _, name, _ in labeled_tasks], context)
    for position, name, annotation in labeled_tasks:
        with context.catch_errors(path, position):
            record = ImageRecord(
                locator.resolve_path(name), str(path), position, is_normalized=True
            )
            _read_results(annotation["result"], record, context)
            yield record


def _get_image_name(data: dict[str, Any]) -> str:
    """Return the path in a task's image URL. The URL is never opened."""
    urls = [urlsplit(value.replace("\\", "/")) for value in data.values() if isinstance(value, str)]
    # An image in local storage is /data/local-files/?d=PATH.
    names = [parse_qs(url.query).get("d", [unquote(url.path)])[0] for url in urls]
    if (name := next(filter(is_image_path, names), None)) is None:
        raise ValueError(f"expected an image URL in 'data', got the keys {list(data)}")
    return name


def _select_annotation(task: dict[str, Any], name: str, context: ParseContext) -> Any:
    """Return the ground truth annotation of `task`, else its latest, else None."""
    annotations = task.get("annotations") or task.get("completions") or []  # renamed in version 1.0
    annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if not annotations:
        context.add_warning("tasks skipped because they have no submitted annotation", name)
    elif len(annotations) > 1:
        message = "tasks with several annotations, of which the ground truth or the latest is used"
        context.add_warning(message, name)
    return max(
        reversed(annotations),
        key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""),
        default=None,
    )


def _read_results(results: list[Any], record: ImageRecord, context: ParseContext) -> None:
    # The results with one id describe one region: its geometry, its labels and its choices.
    regions: dict[Any, dict[str, Any]] = {}
    relations = []
    for index, result in enumerate(results):
        if result["type"] == "relation":
            relations += [
                (result["from_id"], result["to_id"]),
                (result["to_id"], result["from_id"]),
            ]
            continue
        region = regions.setdefault(result.get("id", index), {})
        region |= {key: value for key, value in result["value"].items() if value != []}
        shape_type = parse_name(result["type"], "type").lower().removesuffix("labels")
        if shape_type in _SHAPE_TYPES:
            region |= {"shape_type": shape_type, "parent": result.get("parentID")}
        region.setdefault("type", result["type"])
        size = parse_size(result.get("original_width"), result.get("original_height"))
        record.declared_size = size or record.declared_size
    # A relation between two key points is an edge of a skeleton, and identifies no box.
    box_ids = {key for key, region in regions.items() if region.get("shape_type") != "keypoint"}
    related_ids = {source: target for source, target in relations if target in box_ids}

    boxes, point_shapes = [], []
    for region_id, region in regions.items():
        if not (shape_type := region.get("shape_type", "")):
            if not region.keys().isdisjoint(_GEOMETRY_KEYS):
                raise ValueError(f"regions of type {region['type']!r} are not supported")
            continue
        labels = region.get(f"{shape_type}labels") or region.get("labels") or []
        names = [parse_name(label, "a label") for label in labels]
        if shape_type == "keypoint":
            point = (parse_number(region["x"], "x") / 100, parse_number(region["y"], "y") / 100)
            group = region["parent"] or related_ids.get(region_id)
            point_shapes.append(PointShape(names[:1] or ["point"], [point], group))
            continue
        flags = [*names[1:], *region.get("choices", [])]
        is_ignored = any(flag.lower() in IGNORE_FLAG_NAMES for flag in flags)
        if len(names) > 1 and not is_ignored:
            raise ValueError(f"a region must have one label, got {names}")
        box = _parse_box(region, record)
        boxes.append(
            BoxShape(names[0] if names else 0, box, record.position, region_id, is_ignored)
        )
    add_shapes(record, boxes, point_shapes, context)


def _parse_box(region: dict[str, Any], record: ImageRecord) -> BoxCoordinates:
    """Return the normalized bounding box of a region, whose values are percentages."""
    if region["shape_type"] == "polygon":
        return compute_bounding_box([(float(x) / 100, float(y) / 100) for x, y in region["points"]])
    degrees = parse_number(region.get("rotation") or 0, "rotation")
    if degrees and not record.declared_size:
        raise ValueError("a rotated region needs original_width and original_height")
    # Rotation preserves lengths only in pixels.
    image_width, image_height = record.declared_size or (1, 1)

    def parse_pair(x_key: str, y_key: str) -> tuple[float, float]:
        x, y = parse_number(region[x_key], x_key), parse_number(region[y_key], y_key)
        return x / 100 * image_width, y / 100 * image_height

    x, y = parse_pair("x", "y")
    if region["shape_type"] == "ellipse":
        box = compute_rotated_box(
            (x, y), parse_pair("radiusX", "radiusY"), degrees, is_ellipse=True
        )
    else:  # a rectangle rotates clockwise about its top-left corner (x, y)
        width, height = parse_pair("width", "height")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        center = (x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2)
        box = compute_rotated_box(center, (width / 2, height / 2), degrees)
    return box[0] / image_width, box[1] / image_height, box[2] / image_width, box[3] / image_height
