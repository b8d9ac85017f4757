from pathlib import Path

import pytest

from yoloface import YolofaceError
from yoloface.config import load_config, load_dataset_spec
from yoloface.labels import load_dataset

from helpers import write_file


@pytest.mark.parametrize(
    "text",
    [
        "path: faces\ntrain: images",
        "path:\ntrain: images",
        "path: null\nTrain: .\\images",
        "train: faces/images",
        "path: /moved/faces\ntrain: images",
        "train: ../images",
    ],
)
def test_source_is_found_next_to_the_yaml(text):
    Path("faces/images").mkdir(parents=True)
    (source,) = load_dataset_spec(write_file("faces/data.yaml", text)).train
    assert source.labels == Path.cwd() / "faces/images"


def test_path_relative_to_the_yaml_takes_priority_over_the_working_directory():
    for directory in ("set/images", "configs/set/images", "other/images"):
        Path(directory).mkdir(parents=True)
    for name, expected in {"set": "configs/set", "other": "other"}.items():
        spec = load_dataset_spec(write_file("configs/d.yaml", f"path: {name}\ntrain: images"))
        assert spec.path == Path.cwd() / expected


def test_names_and_paths_stay_as_typed():
    names = ["007", "010", "1.10", "1_000", "12:30", "no", "null", "2024-13-01"]
    spec = load_dataset_spec(
        write_file("d.yaml", f"train: 2024-03-01\nval: 007\nnames: [{', '.join(names)}]")
    )
    assert spec.names == names
    assert (spec.train[0].labels.name, spec.val[0].labels.name) == ("2024-03-01", "007")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flip_idx: [1, 2, 0, 3, 4]", "flip_idx must list"),
        ("flip_idx: [1, 0]\nkpt_shape: [5, 2]", "flip_idx must list"),
        ("nc: 2\nnames: [a]", "nc is 2"),
        ("names: {!!binary aGk=: a}", "must start at 0"),
        ("names: [Face, face]", "duplicates"),
        ("names: {1: face}", "must start at 0"),
        ("kpt_shape: [5, 3]\nkpt_names: {0: [a, b]}", "kpt_names has 2 entries"),
        ("val: a\nvalidation: b", "a second time"),
        ("train: .\nvall: b", "did you mean 'val'"),
        ("train: .\nval: 20", "a fraction must be between 0 and 1"),
        ("train: .\nval: 0.0", "greater than 0"),
    ],
)
def test_invalid_dataset_yaml_error_names_the_cause(text, message):
    with pytest.raises(YolofaceError, match=f"d.yaml: .*{message}"):
        load_dataset(write_file("d.yaml", text))


def test_ignored_class_names_stay_as_typed():
    expected = ["no", "On", "1.5", 2]
    assert load_config(None, ["ignore.classes=[no, On, 1.5, 2]"]).ignore.classes == expected
    for text in ("ignore: {classes: [no, On, 1.5, 2]}", "ignore.classes: [no, On, 1.5, 2]"):
        assert load_config(write_file("c.yaml", text)).ignore.classes == expected
