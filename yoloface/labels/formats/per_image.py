"""Dispatches between the formats that have one label file per image: YOLO, VOC and LabelMe."""

import re

from yoloface.errors import YolofaceError
from yoloface.labels.formats.documents import detect_document_format, read_json, read_xml
from yoloface.labels.formats.labelme import read_labelme
from yoloface.labels.formats.voc import read_voc
from yoloface.labels.formats.yolo import YoloReader
from yoloface.labels.records import ImageRecord, ParseContext

LABEL_SUFFIXES = (".txt", ".xml", ".json")  # in order of priority, if an image has several

_YOLO_LINE = re.compile(rb"\W*[-+]?[\d.]+[\s,;]+[-+]?[\d.]")


def is_label_file(path: str) -> bool:
    """Return whether `path` has the labels of one image, unlike a README or an empty file."""
    try:
        if path.lower().endswith(".txt"):
            with open(path, "rb") as file:
                return bool(_YOLO_LINE.match(file.read(256).replace(b"\0", b"")))
        return detect_document_format(path) in ("voc", "labelme")
    except OSError, YolofaceError:
        return False


def is_readable_label_path(path: str) -> bool:
    """Return whether `path` is a label file or any text file: an empty one marks a background."""
    return path.lower().endswith(".txt") or is_label_file(path)


def read_image_name(path: str) -> str:
    """Return the image file name that a VOC or LabelMe file states, or an empty string."""
    try:
        match detect_document_format(path):
            case "voc":
                name = read_xml(path).findtext("filename")
            case "labelme":
                name = read_json(path)["imagePath"]
            case _:
                name = None
    except YolofaceError, KeyError, TypeError:
        name = None
    return re.split(r"[/\\]", str(name or "").strip())[-1]


def read_label_file(
    image_path: str, label_path: str, yolo_reader: YoloReader, context: ParseContext
) -> ImageRecord | None:
    """Return the record of one label file, or None for JSON or XML in another format."""
    record = ImageRecord(image_path, label_path)
    context.dependency_paths.append(label_path)
    with context.catch_errors(label_path):
        match label_path.rpartition(".")[2].lower():
            case "xml":
                if (root := read_xml(label_path)).tag != "annotation":
                    return None
                read_voc(root, record, context)
            case "json":
                if not isinstance(content := read_json(label_path), dict) or not (
                    "shapes" in content or "imagePath" in content
                ):
                    return None
                read_labelme(content, record, context)
            case _:
                yolo_reader.read_file(record)
    return record
