from pathlib import Path

import pytest

from yoloface import YolofaceError
from yoloface.io.files import replace_atomically, resolve_weights_path, walk_directory

from helpers import ROOT, write_file


def test_only_a_bare_bundled_name_selects_packaged_weights():
    weights_directory = ROOT / "yoloface" / "weights"
    assert resolve_weights_path("bundled") == weights_directory / "bundled.pt"
    assert resolve_weights_path("bundled-fast", ".onnx") == weights_directory / "bundled-fast.onnx"
    assert resolve_weights_path("./bundled") == Path("bundled")
    assert resolve_weights_path("~/best.pt", ".onnx") == Path.home() / "best.pt"


def test_failed_write_keeps_the_existing_file():
    path = write_file("output/file.txt", "old")
    with pytest.raises(YolofaceError, match="file.txt"), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("No space left on device")
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, "old")]


def test_walk_skips_hidden_entries_and_symbolic_link_cycles():
    for name in ("b.txt", "a.txt", ".hidden", ".git/c.txt", "sub/d.txt"):
        write_file(f"root/{name}", "")
    Path("root/sub/parent").symlink_to("..")
    assert list(walk_directory("root")) == [("root", ["a.txt", "b.txt"]), ("root/sub", ["d.txt"])]


def test_directory_that_cannot_be_listed_is_an_error(monkeypatch):
    def deny_access(path):  # permissions do not restrict root
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr("os.scandir", deny_access)
    with pytest.raises(YolofaceError, match="images: cannot be read: Permission denied"):
        list(walk_directory("images"))
