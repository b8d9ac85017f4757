"""Combines the separate boxes and points of an annotation tool into annotations."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from yoloface.labels.records import ImageRecord, Label, ParseContext

type Point = tuple[float, float]
type BoxCoordinates = tuple[float, float, float, float]  # x1, y1, x2, y2

_MARGIN = 0.25  # a point outside every box belongs to one within this fraction of its size
_MAX_UNGROUPED_PAIRS = 20_000_000  # points times boxes in one image; each pair is compared


@dataclass(slots=True)
class PointShape:
    """One or more points that belong to the same object."""

    names: list[str]  # one per point; if all are equal, the order identifies the points
    points: list[Point]  # (-1, -1) for a missing one
    group: Hashable = None
    skeleton_label: Label | None = None  # the class of a skeleton, which needs no box
    is_ignored: bool = False  # whether a skeleton's object is an ignore region


@dataclass(slots=True)
class BoxShape:
    """A rectangle, or the bounding box of another closed shape."""

    label: Label
    box: BoxCoordinates
    position: int
    group: Hashable = None
    is_ignored: bool = False
    is_rectangle: bool = True
    landmark_names: list[str] = field(default_factory=list)
    landmarks: list[float] = field(default_factory=list)


def compute_bounding_box(points: Sequence[Point]) -> BoxCoordinates:
    """Return the smallest axis-aligned box that contains `points`."""
    xs, ys = zip(*points, strict=True)
    if math.isnan(sum(xs) + sum(ys)):  # min and max would skip NaN
        raise ValueError(f"a value is not finite in {list(points)[:4]}")
    return min(xs), min(ys), max(xs), max(ys)


def compute_rotated_box(
    center: Point, radii: Point, degrees: float, is_ellipse: bool = False
) -> BoxCoordinates:
    """Return the bounding box of a rotated rectangle or ellipse with the half sizes `radii`."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    extents = [(radii[0] * cos, radii[1] * sin), (radii[0] * sin, radii[1] * cos)]
    x_radius, y_radius = (math.hypot(*pair) if is_ellipse else sum(pair) for pair in extents)
    return center[0] - x_radius, center[1] - y_radius, center[0] + x_radius, center[1] + y_radius


def add_shapes(
    record: ImageRecord,
    boxes: list[BoxShape],
    point_shapes: list[PointShape],
    context: ParseContext,
) -> None:
    """Add one annotation per object to `record`, or raise ValueError.

    Points belong to the box of their group, or else to the one box that contains them.
    """
    boxes = _merge_outlines(boxes)
    boxes_by_group = defaultdict(list)
    for box in boxes:
        boxes_by_group[box.group].append(box)
    skeleton_boxes = []
    for shape in point_shapes:
        visible = [point for point in shape.points if not (point[0] < 0 or point[1] < 0)]
        is_unused = context.settings.landmark_count == 0 and shape.skeleton_label is None
        if not visible or is_unused:
            continue
        group = boxes_by_group.get(shape.group, []) if shape.group is not None else []
        if len(group) == 1:
            owner: BoxShape | None = group[0]
        elif len(point_shapes) * len(boxes) > _MAX_UNGROUPED_PAIRS:
            raise ValueError(
                f"{record.image_path} has {len(boxes):,} boxes and {len(point_shapes):,} points; "
                "with this many, each point must be grouped with its box"
            )
        else:
            owner = _find_containing_box(shape, visible, group or boxes, record)
        if owner is None:
            assert shape.skeleton_label is not None
            owner = BoxShape(shape.skeleton_label, compute_bounding_box(visible), record.position)
            skeleton_boxes.append(owner)
            message = "skeletons without a box, whose points' bounding box is used"
            context.add_warning(message, record.image_path)
        owner.is_ignored |= shape.is_ignored
        owner.landmark_names += shape.names
        for point in shape.points:
            owner.landmarks += point

    for box in boxes + skeleton_boxes:
        names = tuple(box.landmark_names)
        if (name_count := len(set(names))) < len(names):
            if name_count > 1:
                duplicate = Counter(names).most_common(1)[0][0]
                raise ValueError(
                    f"a box of {record.image_path} has more than one point named {duplicate!r}; "
                    "group each point with its own box"
                )
            names = ()
        label = None if box.is_ignored else box.label
        context.add_annotation(record, box.position, label, box.box, box.landmarks, names)


def _merge_outlines(boxes: list[BoxShape]) -> list[BoxShape]:
    """Return `boxes` with the polygons of one group and label merged into one object.

    If the group also has a rectangle with that label, the rectangle is the object.
    """
    objects = {(box.group, box.label): box for box in boxes if box.is_rectangle}
    merged = []
    for box in boxes:
        first = objects.setdefault((box.group, box.label), box)
        if box.is_rectangle or box.group is None or first is box:
            merged.append(box)
        elif not first.is_rectangle:
            first.box = compute_bounding_box([*_get_corners(first), *_get_corners(box)])
    return merged


def _find_containing_box(
    shape: PointShape, points: list[Point], boxes: list[BoxShape], record: ImageRecord
) -> BoxShape | None:
    """Return the box that contains `points`, or None for a skeleton that is in no box."""
    extent = compute_bounding_box(points)
    for margin in (0, _MARGIN):
        candidates = [box for box in boxes if _contains_box(box.box, extent, margin)]
        if candidates := [box for box in candidates if not box.is_ignored] or candidates:
            break
    # Of nested boxes, such as a face inside a person, the innermost has the points.
    innermost = min(candidates, key=_compute_half_perimeter, default=None)
    if innermost and all(_contains_box(other.box, innermost.box, 0) for other in candidates):
        return innermost
    if not candidates and shape.skeleton_label is not None:
        return None
    location = f"{len(candidates)} overlapping boxes" if candidates else "no box"
    raise ValueError(
        f"the point {shape.names[0]!r} at ({points[0][0]:g}, {points[0][1]:g}) of "
        f"{record.image_path} is in {location}; group it with its box, or set "
        "kpt_shape: [0, 2] to skip all points"
    )


def _compute_half_perimeter(shape: BoxShape) -> float:
    return shape.box[2] - shape.box[0] + shape.box[3] - shape.box[1]


def _get_corners(shape: BoxShape) -> tuple[Point, Point]:
    return shape.box[:2], shape.box[2:]


def _contains_box(outer: BoxCoordinates, inner: BoxCoordinates, margin: float) -> bool:
    x1, y1, x2, y2 = outer
    x_margin, y_margin = margin * (x2 - x1), margin * (y2 - y1)
    return (
        x1 - x_margin <= inner[0]
        and inner[2] <= x2 + x_margin
        and y1 - y_margin <= inner[1]
        and inner[3] <= y2 + y_margin
    )
