import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import yoloface
from yoloface.cli import main

from helpers import write_file


@pytest.fixture
def write_dataset(synthetic_dataset_path):
    """A function that copies the synthetic val split with another class index for its faces."""

    def write_copy(settings="", face_class=0, extra_row=""):
        source = synthetic_dataset_path.parent
        shutil.copytree(source / "images/val", "data/images", dirs_exist_ok=True)
        for path in (source / "labels/val").iterdir():
            text = re.sub(r"^0 ", f"{face_class} ", path.read_text(), flags=re.M)
            write_file(Path("data/labels", path.name), text + extra_row)
        return write_file("data/data.yaml", f"val: images\n{settings}")

    return write_copy


@pytest.fixture
def run_val(checkpoint_path, capsys):
    def run_command(data, *arguments, weights=checkpoint_path):
        command = ["val", "--json", "--device", "cpu", "--weights", weights, "--data", data]
        assert main([str(argument) for argument in (*command, *arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.fixture(scope="module")
def expected_metrics(checkpoint_path, synthetic_dataset_path):
    metrics = yoloface.evaluate_model(checkpoint_path, data=synthetic_dataset_path, device="cpu")
    assert metrics["ap50"] > 90
    return metrics


@pytest.fixture(scope="module")
def two_class_weights(checkpoint_path, tmp_path_factory):
    """The tiny model with the classes [person, face], which predicts only `face`."""
    content = torch.load(checkpoint_path, weights_only=True)
    for key, tensor in content["weights"].items():
        if re.fullmatch(r"model\.4\.m\.\d\.(weight|bias)", key):
            channels = tensor.unflatten(0, (2, 16))
            class_channels = torch.zeros_like(channels[:, :2])
            if key.endswith("bias"):
                class_channels[:] = torch.tensor([-20, 20])
            content["weights"][key] = torch.cat([channels[:, :15], class_channels], 1).flatten(0, 1)
    content["names"], content["table"]["nc"] = ["person", "face"], 2
    path = tmp_path_factory.mktemp("weights") / "two_classes.pt"
    torch.save(content, path)
    return path


def test_val_reproduces_the_metrics_of_training(checkpoint_path, synthetic_dataset_path, run_val):
    result = yoloface.train_model(
        weights=checkpoint_path, data=synthetic_dataset_path, epochs=1, img_size=256, device="cpu"
    )
    metrics = run_val(synthetic_dataset_path, weights=result.best_weights)
    for key in ("ap50", "ap50_95", "nme"):
        assert metrics[key] == pytest.approx(result.metrics[key], abs=0.1)
    assert [path.name for path in Path("runs/val/exp").iterdir()] == ["mistakes.jpg"]


@pytest.mark.parametrize(
    ("settings", "face_class"),
    [("names: [person, face]", 1), ("names: [Face, person]", 0), ("names: [visage]", 0), ("", 0)],
)
def test_class_order_and_spelling_do_not_change_the_metrics(
    write_dataset, run_val, expected_metrics, settings, face_class
):
    assert run_val(write_dataset(settings, face_class)) == expected_metrics


@pytest.mark.parametrize(
    ("settings", "face_class"),
    [("names: [face, person]", 0), ("names: [person, face]", 1), ("nc: 2", 1), ("", 0)],
)
def test_two_class_model_is_matched_by_name_or_else_by_index(
    write_dataset, run_val, expected_metrics, two_class_weights, settings, face_class
):
    metrics = run_val(write_dataset(settings, face_class), weights=two_class_weights)
    assert metrics["ap50_by_class"] == pytest.approx({"face": expected_metrics["ap50"]})
    assert Path("runs/val/exp/confusion_matrix.png").is_file()


def test_class_that_the_model_lacks_is_background_unless_it_is_ignored(
    write_dataset, run_val, expected_metrics, caplog
):
    data = write_dataset("names: [crowd, face]", face_class=1, extra_row="0 0.5 0.5 1 1\n")
    assert run_val(data) == expected_metrics
    assert "no class 'crowd', so its 12 annotations" in caplog.text
    assert expected_metrics["precision"] < 100
    assert run_val(data, "ignore.classes=[crowd]")["precision"] == 100


def test_dataset_without_a_class_of_the_model_is_rejected(write_dataset, checkpoint_path):
    with pytest.raises(yoloface.YolofaceError, match=r"\['cat', 'dog'\] include none.*\['face'\]"):
        yoloface.evaluate_model(checkpoint_path, data=write_dataset("names: [cat, dog]"))


def test_supported_overrides_take_effect(write_dataset, run_val, expected_metrics):
    data = write_dataset()
    assert run_val(data, "val.image_size=96") == run_val(data, "--img-size", 96) != expected_metrics
    assert 0 < run_val(data, "val.min_size=50")["faces"] < expected_metrics["faces"]
    data = write_dataset("names: [cat, dog]", face_class=1)
    assert run_val(data, "train.single_class=true") == expected_metrics


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["weights=other.pt"], "override weights has no effect on val; use --weights"),
        (["ignore.min_size=8"], "use val.min_size"),
        (["schedule.minutes=3"], "override schedule.minutes has no effect"),
        (["val={every: 2}"], "override val.every has no effect"),
        (["val.image_size=64", "--img-size", "96"], "--img-size 96 contradicts val.image_size=64"),
        (["--split", "test"], "no 'test' split"),
    ],
)
def test_arguments_that_cannot_apply_are_rejected(write_dataset, capsys, arguments, message):
    assert main(["val", "--data", str(write_dataset()), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_split_selects_the_images(synthetic_dataset_path, run_val, expected_metrics):
    images = synthetic_dataset_path.parent / "images"
    data = write_file("data.yaml", f"train: {images}/train\ntest: {images}/val")
    assert run_val(data, "--split", "test") == expected_metrics
    # Without a val split, it is held out from the 50 training images.
    image_counts = [run_val(data, "--split", split)["images"] for split in ("train", "val")]
    assert sum(image_counts) == 50
    assert 0 < image_counts[1] < image_counts[0]


def test_data_may_be_a_directory(synthetic_dataset_path, run_val, expected_metrics):
    for directory in ("images", "labels"):
        shutil.copytree(synthetic_dataset_path.parent / directory, Path("faces", directory))
    assert run_val("faces") == expected_metrics


def test_augment_changes_the_detections(synthetic_dataset_path, run_val, expected_metrics):
    metrics = run_val(synthetic_dataset_path, "--augment")
    assert metrics["ap50_95"] != expected_metrics["ap50_95"]
    assert metrics["ap50"] > 90
