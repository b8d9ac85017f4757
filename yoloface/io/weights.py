"""Recognition of failed downloads that are passed as weights. This module does not import torch."""

import re
import zipfile
from pathlib import Path

from yoloface.errors import YolofaceError

_HEADER_SIZE = 1024
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08]")
_HTML_MARKERS = ("<!doctype html", "<html", "<head", "<body", "<meta", "<script")


def validate_weights_file(path: Path) -> None:
    """Raise `YolofaceError` with the cause if `path` cannot be a checkpoint or an ONNX model."""
    if path.is_dir():
        raise YolofaceError(f"{path}: is a directory; expected a weights file")
    if not path.is_file():
        raise YolofaceError(f"{path}: no such file")
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_SIZE)
    except OSError as error:
        raise YolofaceError(f"{path}: {error.strerror}") from None

    if not header:
        raise YolofaceError(f"{path}: the file is empty (0 bytes); download or copy it again")
    if not any(header):
        raise YolofaceError(
            f"{path}: the file is corrupt: it starts with {len(header)} zero bytes; "
            "download or copy it again"
        )
    if header.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path):
        raise YolofaceError(
            f"{path}: the file is truncated or corrupt ({path.stat().st_size:,} bytes); "
            "download or copy it again"
        )
    # Zip, pickle and ONNX files all have a control character in their first bytes.
    if not _CONTROL_CHARACTER.search(header):
        text = " ".join(header.decode("utf-8-sig", errors="replace").split())
        raise YolofaceError(f"{path}: {_describe_text_file(text)}")


def _describe_text_file(text: str) -> str:
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the weights; run `git lfs pull` in its repository"
    if any(marker in text.lower() for marker in _HTML_MARKERS):
        return "is an HTML page, not the weights; download the file again from its direct link"
    return f"is a text file, not a checkpoint or an ONNX model; it starts with {text[:60]!r}"
