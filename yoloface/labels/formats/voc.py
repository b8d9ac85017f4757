"""Pascal VOC XML: one file per image, with boxes and no landmarks."""

from xml.etree.ElementTree import Element

from yoloface.labels.formats.documents import has_ignore_flag, parse_name, parse_number, parse_size
from yoloface.labels.records import ImageRecord, ParseContext

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(root: Element, record: ImageRecord, context: ParseContext) -> None:
    """Add the objects of the `<annotation>` element `root` to `record`. Parts are skipped."""
    record.declared_size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
    offsets = _get_box_offsets(root.findtext("source/database") or "")
    for position, element in enumerate(root.findall("object"), start=1):
        with context.catch_errors(record.label_path, position):
            if (bndbox := element.find("bndbox")) is None:
                raise KeyError("bndbox")
            box = [
                parse_number(bndbox.findtext(tag), tag) - offset
                for tag, offset in zip(_BOX_TAGS, offsets, strict=True)
            ]
            name = parse_name(element.findtext("name"), "<name>")
            attributes: list[tuple[str | None, object]] = [
                (child.tag, child.text) for child in element
            ]
            for group in element.findall("attributes"):  # CVAT's custom attributes
                attributes += [(item.findtext("name"), item.findtext("value")) for item in group]
            is_ignored = has_ignore_flag(attributes)
            context.add_annotation(record, position, None if is_ignored else name, box)


def _get_box_offsets(database: str) -> tuple[int, int, int, int]:
    """Return what to subtract from xmin, ymin, xmax and ymax for 0-based pixel edges.

    The VOC challenge lists the first and last pixel, counted from 1. Roboflow adds 1 to all four
    edges. LabelImg, CVAT and Label Studio write the edges as they were drawn.
    """
    if "roboflow" in database.lower():
        return 1, 1, 1, 1
    return (1, 1, 0, 0) if "VOC20" in database else (0, 0, 0, 0)
