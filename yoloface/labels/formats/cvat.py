"""CVAT for images 1.1 XML. A position in an error message counts `<image>` elements."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from yoloface.errors import YolofaceError
from yoloface.labels.formats.documents import (
    has_ignore_flag,
    parse_flag,
    parse_name,
    parse_number,
    parse_size,
    read_xml,
)
from yoloface.labels.formats.shapes import (
    BoxCoordinates,
    BoxShape,
    Point,
    PointShape,
    add_shapes,
    compute_bounding_box,
    compute_rotated_box,
)
from yoloface.labels.image_paths import ImageLocator
from yoloface.labels.records import ImageRecord, ParseContext
from yoloface.structures import MISSING_LANDMARK


def list_cvat_subsets(path: Path) -> list[str]:
    """Return the subsets of a project export, in order. A task export has none."""
    subsets = dict.fromkeys(image.get("subset") for image in read_xml(path).findall("image"))
    return [subset for subset in subsets if subset]


def read_cvat(
    path: Path, image_directory: Path | None, subset: str | None, context: ParseContext
) -> Iterator[ImageRecord]:
    """Yield one record per `<image>` of `subset`, or of all subsets if it is None."""
    root = read_xml(path)
    if root.tag != "annotations":
        raise YolofaceError(
            f"{path}: expected CVAT's root element <annotations>, got <{root.tag}>; "
            "for Pascal VOC files, pass their directory"
        )
    if root.find("track") is not None:
        raise YolofaceError(f"{path}: has video tracks; export it as 'CVAT for images 1.1'")
    images_by_subset: dict[str | None, list[tuple[int, Element]]] = {}
    for position, image in enumerate(root.findall("image"), start=1):
        if subset in (None, image.get("subset")):
            images_by_subset.setdefault(image.get("subset"), []).append((position, image))

    for image_subset, images in images_by_subset.items():
        names = [image.get("name", "") for _, image in images]
        locator = ImageLocator(path, image_directory, names, context, image_subset)
        for position, image in images:
            with context.catch_errors(path, position):
                record = ImageRecord(
                    locator.resolve_path(image.attrib["name"]), str(path), position
                )
                record.declared_size = parse_size(image.get("width"), image.get("height"))
                _read_shapes(image, record, context)
                yield record
    _declare_labels(root, context)


def _declare_labels(root: Element, context: ParseContext) -> None:
    """Record the order of the classes and of the skeleton points in `<meta>`."""
    for label in root.findall("meta/*/labels/label"):
        name = (label.findtext("name") or "").strip()
        if label.findtext("parent"):
            if name in context.landmark_labels:
                context.declared_landmarks.append(name)
        elif name in context.class_labels or label.findtext("type") == "rectangle":
            context.declared_classes.append(name)


def _read_shapes(image: Element, record: ImageRecord, context: ParseContext) -> None:
    boxes, point_shapes = [], []
    for shape in image:
        if shape.tag == "tag" or parse_flag(shape.get("outside")):
            continue
        label = parse_name(shape.attrib["label"], "label")
        group = None if shape.get("group_id", "0") == "0" else shape.get("group_id")
        is_ignored = has_ignore_flag(
            (element.get("name"), element.text) for element in shape.findall("attribute")
        )
        if shape.tag == "points":
            points = _parse_points(shape)
            point_shapes.append(PointShape([label] * len(points), points, group))
        elif shape.tag == "skeleton":
            elements = shape.findall("points")
            names = [parse_name(element.attrib["label"], "label") for element in elements]
            points = [
                (MISSING_LANDMARK, MISSING_LANDMARK)
                if parse_flag(element.get("outside"))
                else _parse_points(element)[0]
                for element in elements
            ]
            point_shapes.append(PointShape(names, points, group, label, is_ignored))
        elif box := _parse_box(shape):
            boxes.append(
                BoxShape(label, box, record.position, group, is_ignored, shape.tag == "box")
            )
        else:
            message = f"skipped shapes of the unsupported type {shape.tag!r}"
            context.add_warning(message, record.image_path)
    add_shapes(record, boxes, point_shapes, context)


def _parse_points(shape: Element) -> list[Point]:
    pairs = [pair.partition(",") for pair in shape.attrib["points"].split(";")]
    return [(parse_number(x, "points"), parse_number(y, "points")) for x, _, y in pairs]


def _parse_box(shape: Element) -> BoxCoordinates | None:
    """Return the bounding box of a closed shape, or None for another shape."""

    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(shape.attrib[name], name) for name in names]

    degrees = parse_number(shape.get("rotation", 0), "rotation")
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = parse_attributes("xtl", "ytl", "xbr", "ybr")
            center, radii = ((x1 + x2) / 2, (y1 + y2) / 2), ((x2 - x1) / 2, (y2 - y1) / 2)
            return compute_rotated_box(center, radii, degrees)
        case "ellipse":
            x, y, x_radius, y_radius = parse_attributes("cx", "cy", "rx", "ry")
            return compute_rotated_box((x, y), (x_radius, y_radius), degrees, is_ellipse=True)
        case "polygon":
            return compute_bounding_box(_parse_points(shape))
        case "mask":
            x, y, width, height = parse_attributes("left", "top", "width", "height")
            return x, y, x + width, y + height
    return None
