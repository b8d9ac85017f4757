"""Parses JSON and XML label files, and detects their format."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import defusedxml.ElementTree

from yoloface.errors import YolofaceError
from yoloface.io.files import read_text
from yoloface.structures import Size

type DocumentFormat = Literal["coco", "label_studio", "labelme", "cvat", "voc"]

MULTI_IMAGE_FORMATS = ("coco", "cvat", "label_studio")
IGNORE_FLAG_NAMES = ("ignore", "ignored", "difficult", "iscrowd", "is_crowd")

_SNIFF_BYTE_COUNT = 1 << 20
# The first pattern that matches the start of a file determines its format.
_SIGNATURES: dict[str, list[tuple[DocumentFormat, re.Pattern[bytes]]]] = {
    ".json": [
        (
            "label_studio",
            re.compile(rb'\A[^{\[]*\[[\s\S]*"(result|file_upload|original_width)"\s*:'),
        ),
        ("labelme", re.compile(rb'"(shapes|imagePath|imageData)"\s*:')),
        ("coco", re.compile(rb'"(file_name|image_id)"\s*:')),
    ],
    ".xml": [
        ("cvat", re.compile(rb"<annotations[\s>]")),
        ("voc", re.compile(rb"<annotation[\s>]")),
    ],
}


def detect_document_format(path: str | Path) -> DocumentFormat | None:
    """Return the format that the start of a JSON or XML file indicates, or None."""
    signatures = _SIGNATURES.get(os.path.splitext(path)[1].lower(), [])
    if not signatures or not os.path.isfile(path):
        return None
    # Without its zero bytes, a UTF-16 file matches too, and its reader reports the encoding.
    start = _read_bytes(path, _SNIFF_BYTE_COUNT).replace(b"\0", b"")
    return next((name for name, pattern in signatures if pattern.search(start)), None)


def read_json(path: str | Path) -> Any:
    """Return the value of the JSON file `path`."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise YolofaceError(f"{path}:{error.lineno}: invalid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise YolofaceError(f"{path}: invalid JSON: {error}") from None


def read_xml(path: str | Path) -> ElementTree.Element:
    """Return the root element of the XML file `path`. Entity declarations are rejected."""
    content = _read_bytes(path).lstrip()
    # Only a document type can declare entities, and defusedxml's parser is several times slower.
    has_doctype = b"<!DOCTYPE" in content.replace(b"\0", b"")
    try:
        return (defusedxml.ElementTree if has_doctype else ElementTree).fromstring(content)
    except defusedxml.DefusedXmlException:
        raise YolofaceError(f"{path}: XML entity declarations are not supported") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise YolofaceError(f"{path}: invalid XML: {error}") from None


def parse_flag(value: object) -> bool:
    """Return a flag that is written as a boolean, a number or a word. A missing flag is false."""
    text = str(value or "").strip().lower()
    if text in ("", "0", "0.0", "false", "no", "unspecified", "__undefined__"):
        return False
    if text in ("1", "1.0", "true", "yes"):
        return True
    raise ValueError(f"a flag must be 0, 1, true or false, got {value!r}")


def has_ignore_flag(attributes: Iterable[tuple[str | None, object]]) -> bool:
    """Return whether one of the (name, value) pairs `attributes` marks an ignore region."""
    return any(
        parse_flag(value)
        for name, value in attributes
        if name and name.lower() in IGNORE_FLAG_NAMES
    )


def list_json_attributes(item: dict[str, Any]) -> list[tuple[str, object]]:
    """Return the (name, value) pairs of a JSON object and of its `flags` and `attributes`."""
    mappings = (item, item.get("flags"), item.get("attributes"))
    return [pair for mapping in mappings if isinstance(mapping, dict) for pair in mapping.items()]


def parse_number(value: Any, name: str) -> float:
    """Return `value`, a number or its text, as a float. `name` is used in the error message."""
    try:
        return float(value)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number such as 12.5, got {value!r}") from None


def parse_name(value: object, name: str) -> str:
    """Return the class or landmark name `value`, stripped. `name` is used in the error message."""
    if not isinstance(value, (str, int)) or not (text := str(value).strip()):
        raise ValueError(f"{name} must be a name, got {value!r}")
    return text


def parse_size(width: Any, height: Any) -> Size | None:
    """Return the declared image size, or None if it is absent or zero."""
    size = (int(parse_number(width or 0, "width")), int(parse_number(height or 0, "height")))
    return size if all(size) else None


def _read_bytes(path: str | Path, byte_count: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(byte_count)
    except OSError as error:
        raise YolofaceError(f"{path}: {error.strerror}") from None
