from pathlib import Path

import pytest

from yoloface import YolofaceError
from yoloface.io.files import resolve_weights_path
from yoloface.io.weights import validate_weights_file

from helpers import write_file

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1000\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (bytes(4096), "zero bytes"),
        (LFS_POINTER, "Git LFS pointer"),
        ("\ufeff" + LFS_POINTER.replace("\n", "\r\n"), "Git LFS pointer"),
        ("<!DOCTYPE html><html>Quota exceeded</html>", "HTML page"),
        ("\n\n\t<!-- 下载 -->\n<HTML lang=zh>" + "页" * 1000, "HTML page"),
        ("<html>Accès refusé</html>".encode("latin-1"), "HTML page"),
        ("<html>Access\u200b denied</html>", "HTML page"),
        ("Entry not found", "text file.*'Entry not found'"),
        ('<?xml version="1.0"?><Error>AccessDenied</Error>', "text file.*AccessDenied"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_failed_download_is_named(content, message):
    with pytest.raises(YolofaceError, match=rf"^model\.pt: .*{message}"):
        validate_weights_file(write_file("model.pt", content))


def test_only_the_truncated_copy_of_real_weights_is_rejected():
    validate_weights_file(resolve_weights_path("bundled"))
    validate_weights_file(resolve_weights_path("bundled", ".onnx"))
    with pytest.raises(YolofaceError, match="truncated.*50,000 bytes"):
        validate_weights_file(
            write_file("model.pt", resolve_weights_path("bundled").read_bytes()[:50_000])
        )


@pytest.mark.parametrize(("path", "message"), [(".", "is a directory"), ("a.pt", "no such file")])
def test_path_that_is_not_a_file_is_named(path, message):
    with pytest.raises(YolofaceError, match=message):
        validate_weights_file(Path(path))
