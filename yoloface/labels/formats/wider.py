"""The text formats of WIDER FACE: the official one, RetinaFace's and SCRFD's."""

import re
from collections.abc import Iterator
from pathlib import Path

from yoloface.io.images import is_image_path
from yoloface.labels.image_paths import ImageLocator
from yoloface.labels.records import (
    ImageRecord,
    ParseContext,
    convert_xywh_to_xyxy,
    iter_lines,
    parse_landmark_triples,
)
from yoloface.structures import Size

_NAME_AND_SIZE = re.compile(r"(.+?)\s+(\d+)\s+(\d+)")
_INVALID_FLAG_COLUMN = 7


def parse_image_header(text: str) -> tuple[str, Size | None]:
    """Return the image name of a `#` line and, in SCRFD's format, the image size."""
    text = text.removeprefix("#").strip()
    if match := _NAME_AND_SIZE.fullmatch(text):
        return match[1], (int(match[2]), int(match[3]))
    return text, None


def read_retinaface(
    path: Path, locator: ImageLocator, context: ParseContext
) -> Iterator[ImageRecord]:
    """Yield the records of RetinaFace's label.txt or SCRFD's labelv2.txt.

    Both have a `# image` line, followed by one line per face.
    """
    label_path, full_count = str(path), 4 + 3 * context.settings.text_landmark_count
    counts = (4, 5, full_count, full_count + 1)
    record = None
    for line_number, text in iter_lines(path):
        if text.startswith("#"):
            if record:
                yield record
            name, size = parse_image_header(text)
            image_path = locator.resolve_path(name)
            record = ImageRecord(image_path, label_path, line_number, declared_size=size)
        elif record and (values := context.parse_numbers(label_path, line_number, text, counts)):
            is_scrfd = record.declared_size is not None
            label = None if is_scrfd and values[4:] == [1] else 0
            box = values[:4] if is_scrfd else convert_xywh_to_xyxy(*values[:4])
            triples = values[4:full_count] if len(values) >= full_count else []
            context.add_annotation(
                record, line_number, label, box, parse_landmark_triples(triples, 0)
            )
    if record:
        yield record


def read_wider(path: Path, locator: ImageLocator, context: ParseContext) -> Iterator[ImageRecord]:
    """Yield the records of WIDER's *_bbx_gt.txt: an image name, a count, then one line per face."""
    label_path = str(path)
    blocks: list[list[tuple[int, str]]] = []
    for line_number, text in iter_lines(path):
        if is_image_path(text) or not blocks:
            blocks.append([])
        blocks[-1].append((line_number, text))
    for (header_line, name), *body in blocks:
        record = ImageRecord(locator.resolve_path(name), label_path, header_line)
        declared_count = int(body[0][1]) if body and body[0][1].isdecimal() else None
        lines = body[1:]
        # The official files have a placeholder line of zeros after a count of 0.
        if declared_count == 0 and len(lines) == 1 and not lines[0][1].strip("0 \t"):
            lines = []
        if declared_count != len(lines):
            message = f"the next line must be the box count ({len(lines)}), got {declared_count}"
            context.add_error(label_path, header_line, message)
        for line_number, text in lines:
            if values := context.parse_numbers(label_path, line_number, text, (10,)):
                label = None if values[_INVALID_FLAG_COLUMN] else 0
                box = convert_xywh_to_xyxy(*values[:4])
                context.add_annotation(record, line_number, label, box)
        yield record
