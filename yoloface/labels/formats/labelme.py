"""LabelMe JSON: one file per image, with shapes that `group_id` combines into objects."""

import math
from typing import Any

from yoloface.labels.formats.documents import (
    has_ignore_flag,
    list_json_attributes,
    parse_name,
    parse_number,
    parse_size,
)
from yoloface.labels.formats.shapes import (
    BoxShape,
    PointShape,
    add_shapes,
    compute_bounding_box,
    compute_rotated_box,
)
from yoloface.labels.records import ImageRecord, ParseContext

# `rotation` is a rotated rectangle of X-AnyLabeling, which extends this format.
_CLOSED_SHAPE_TYPES = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")
_SKIPPED_SHAPE_TYPES = ("line", "linestrip", "cuboid")


def read_labelme(content: dict[str, Any], record: ImageRecord, context: ParseContext) -> None:
    """Add the shapes of the parsed file `content` to `record`."""
    record.declared_size = parse_size(content.get("imageWidth"), content.get("imageHeight"))
    boxes, point_shapes = [], []
    for position, shape in enumerate(content["shapes"], start=1):
        with context.catch_errors(record.label_path, position):
            shape_type = str(shape.get("shape_type") or "polygon").strip().lower()
            label, group = parse_name(shape["label"], "label"), shape.get("group_id")
            points = [(parse_number(x, "x"), parse_number(y, "y")) for x, y in shape["points"]]
            if not points:
                raise ValueError("points is empty")
            if shape_type in ("point", "points"):
                point_shapes.append(PointShape([label] * len(points), points, group))
            elif shape_type in _CLOSED_SHAPE_TYPES:
                box = compute_bounding_box(points)
                if shape_type == "circle":  # the center and one point of the circumference
                    radius = math.dist(points[0], points[1])
                    box = compute_rotated_box(points[0], (radius, radius), 0)
                is_rectangle = shape_type == "rectangle"
                is_ignored = has_ignore_flag(list_json_attributes(shape))
                boxes.append(BoxShape(label, box, position, group, is_ignored, is_rectangle))
            elif shape_type not in _SKIPPED_SHAPE_TYPES:
                raise ValueError(f"unknown shape_type {shape_type!r}")
            else:
                message = f"skipped shapes of the unsupported type {shape_type!r}"
                context.add_warning(message, f"{record.label_path}:{position}")
    add_shapes(record, boxes, point_shapes, context)
