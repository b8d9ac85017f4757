import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from yoloface.cli import main
from yoloface.io.images import write_image

from helpers import TINY_MODEL_YAML, write_file


@pytest.fixture
def dataset_path():
    """At 640, the boxes have sides of 32, 12.8, 1.28 (too small for any anchor) and 64."""
    rows = "0 .5 .5 .05 .05\n0 .2 .2 .02 .02\n0 .8 .8 .002 .002\n-2 .5 .2 .1 .1\n"
    for index, name in enumerate(["train/a", "train/b", "val/a"]):
        write_image(Path(f"{name}.png"), np.full((64, 64, 3), index, np.uint8))
        write_file(f"{name}.txt", rows * (name != "train/b"))
    shutil.copy("train/b.png", "val/copy.png")
    return str(write_file("d.yaml", "train: train\nval: val"))


def test_check_counts_ignored_boxes_per_rule_and_finds_duplicates(dataset_path, capsys):
    assert main(["check", dataset_path, "--json", "--cfg", "ignore"]) == 0
    report = json.loads(capsys.readouterr().out)
    train = report["splits"]["train"]
    assert (train["images"], train["backgrounds"], train["rows"]) == (2, 1, 4)
    assert list(train["ignored"].values()) == [1, 0, 2, 0]
    assert sum(train["sizes"].values()) == 4
    assert [[Path(path).name for path in pair] for pair in report["duplicates"]] == [
        ["b.png", "copy.png"]
    ]
    assert Path("runs/check/exp/train.jpg").is_file()


def test_check_proposes_matching_anchors(synthetic_dataset_path, capsys):
    body = TINY_MODEL_YAML[TINY_MODEL_YAML.index("backbone") :]
    write_file("net.yaml", "anchors: [[2, 2, 3, 3], [4, 4, 5, 5]]\n" + body)
    main(["check", str(synthetic_dataset_path), "--cfg", "net.yaml"])
    output = capsys.readouterr().out
    write_file("net.yaml", output[output.rindex("anchors:") :] + body)
    main(["check", str(synthetic_dataset_path), "--cfg", "net.yaml", "--json"])
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["ignored"]["fits no anchor"] == 0


@pytest.mark.parametrize("command", [["check"], ["train", "--data"]])
def test_invalid_labels_in_both_splits_stop_check_and_training(dataset_path, capsys, command):
    write_file("train/a.txt", "0 1 2")
    write_file("val/a.txt", "\n0 10 10 5 5")
    assert main([*command, dataset_path]) == 1
    output = capsys.readouterr().err
    assert "train/a.txt:1: expected 5, 15 or 20 values, got 3" in output
    assert "val/a.txt:2: the values look like pixels" in output
    assert not Path("runs").exists()


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_check_decodes_every_image(dataset_path, capsys, split):
    path = Path(split, "truncated.jpg")
    write_image(path, np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    write_file(path, path.read_bytes()[:2000])
    write_file(path.with_suffix(".txt"), "")
    assert main(["check", "--data", ".", "--json"]) == (split != "test")
    Path(dataset_path).unlink()
    capsys.readouterr()
    assert main(["check", "--data", ".", "--json"]) == 1
    (error,) = json.loads(capsys.readouterr().out)["problems"]
    assert str(path) in error


def test_check_accepts_one_split_and_counts_ignored_classes(dataset_path, capsys):
    write_file("val/a.txt", "0 .5 .5 .1 .1\n1 .2 .2 .1 .1\n-1 .8 .8 .1 .1")
    write_file(dataset_path, "val: val\nnames: [statue, face]")
    assert main(["check", "ignore.classes=[statue]", "--data", dataset_path, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert list(report["splits"]) == ["val"]
    assert report["splits"]["val"]["classes"] == {"face": 1}
    assert list(report["splits"]["val"]["ignored"].values()) == [1, 1, 0, 0]
    assert "copy.png" in report["warnings"][0]


def test_check_shows_progress(dataset_path, capsys, monkeypatch):
    monkeypatch.setattr("yoloface.labels.progress._DELAY_SECONDS", 0)
    assert main(["check", dataset_path]) == 0
    assert "Decoding val: 100%" in capsys.readouterr().err
