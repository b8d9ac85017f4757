import csv
import io
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import yoloface
from yoloface import train_model
from yoloface.cli import main
from yoloface.config import load_config
from yoloface.data.synthetic import write_synthetic_dataset
from yoloface.io.images import read_image
from yoloface.models import load_checkpoint
from yoloface.training import Callback

from helpers import TINY_MODEL_YAML, write_file


def test_training_from_scratch_converges(training_result):
    assert training_result.metrics["ap50"] > 60
    assert training_result.results[-1]["loss/box"] < 0.6 * training_result.results[0]["loss/box"]


def test_run_writes_its_files(make_config):
    result = train_model(make_config())
    with open(result.run_directory / "results.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(row["epoch"], row["step"]) for row in rows] == [("1", "2"), ("2", "4")]
    assert list(rows[0])[:14] == [
        *["epoch", "step", "loss/box", "loss/objectness", "loss/class", "loss/landmarks"],
        *["anchors/positive", "anchors/ignored", "val/precision", "val/recall", "val/ap50"],
        *["val/ap50_95", "val/nme", "seconds"],
    ]
    for path in (result.best_weights, result.last_weights):
        assert torch.load(path, weights_only=True)["format"] == "yoloface"
    assert load_config(result.run_directory / "config.yaml").schedule.epochs == 2

    events = EventAccumulator(str(result.run_directory)).Reload()
    tags = events.Tags()
    assert {tag.split("/")[0] for tag in tags["scalars"]} >= {"loss", "anchors", "train", "val"}
    assert set(tags["images"]) == {"pictures/batch", "pictures/anchors", "pictures/validation"}
    assert "val/pr_curve" in tags["tensors"]
    assert read_image(result.run_directory / "results.png")[0].std() > 0
    assert events.Scalars("val/ap50")[-1].value == pytest.approx(result.results[-1]["val/ap50"])


def test_time_limit_counts_from_start_time_and_ends_with_validation(make_config):
    result = train_model(make_config("schedule.minutes=1"), start_time=-math.inf)
    assert [row["step"] for row in result.results] == [1]
    assert result.results[0]["val/ap50"] is not None


def test_upstream_command_line_sets_the_config(tmp_path, caplog):
    data = write_synthetic_dataset(tmp_path / "dataset", 8, 4, class_count=3)
    write_file("model.yaml", TINY_MODEL_YAML)
    write_file("hyp.yaml", "lr0: 0.02\nmosaic: 1.0\nmixup: 0.5\nflipud: 0.5\nfl_gamma: 1.5")
    flags = (
        "--cfg model.yaml --hyp hyp.yaml --epochs 2 --batch-size 8 --img-size 96 128 --multi-scale "
        "--adam --single-cls --rect --image-weights --cache-images --noautoanchor --notest "
        "--nosave --exist-ok"
    )
    assert main(["train", *flags.split(), "--data", str(data), "--weights", ""]) == 0
    config = load_config("runs/train/exp/config.yaml")
    assert (config.optimizer.kind, config.optimizer.rate) == ("adamw", 0.02)
    assert (config.data.image_size, config.val.image_size) == (96, 128)
    assert (config.augment.multi_scale, config.model.nc) == (0.5, 1)
    rows = load_checkpoint("runs/train/exp/weights/last.pt").training_state["results"]
    assert [row["val/ap50"] is None for row in rows] == [True, False]
    assert "--image-weights has no effect" in caplog.text


def test_exist_ok_reuses_a_directory_but_never_overwrites_weights(make_config):
    config = make_config("schedule.epochs=1")
    write_file("runs/train/exp/notes.txt", "created by a job script")
    first = train_model(config, exist_ok=True)
    expected = first.best_weights.read_bytes()
    second = train_model(config, overrides={"train.seed": 1}, exist_ok=True)
    assert (first.run_directory.name, second.run_directory.name) == ("exp", "exp2")
    assert first.best_weights.read_bytes() == expected


def test_fitted_anchors_are_the_box_sizes(make_config, image_paths):
    sizes = [[10, 12], [30, 34], [60, 64], [120, 140]]
    height, width, _ = read_image(image_paths[0])[0].shape
    scale = 256 / max(width, height)
    rows = "".join(f"0 0.5 0.5 {w / scale / width} {h / scale / height}\n" for w, h in sizes)
    write_file("dataset/images/0.jpg", image_paths[0].read_bytes())
    write_file("dataset/labels/0.txt", rows)
    data = write_file("dataset/data.yaml", "{train: images, val: images}")
    result = train_model(make_config(f"data={data}", "train.fit_anchors=2"))
    anchors = load_checkpoint(result.best_weights).network.spec.anchor_sizes
    assert anchors.reshape(4, 2).tolist() == sizes


def test_directory_without_a_yaml_is_split_and_trained(make_config, synthetic_dataset_path):
    for kind in ("images", "labels"):
        shutil.copytree(synthetic_dataset_path.parent / kind / "train", "faces", dirs_exist_ok=True)
    image_paths, reports = set(), []

    class Recorder(Callback):
        def on_step_start(self, state):
            image_paths.update(state.batches[0].image_paths.splitlines())

        def on_validation_end(self, state):
            reports.append(state.validation)

    train_model(make_config(), data="faces", epochs=1, callbacks=[Recorder()])
    assert 0 < reports[0].metrics["images"] == 50 - len(image_paths)


def test_event_file_has_hyperparameters_and_a_bounded_number_of_images(make_config):
    result = train_model(make_config("schedule.epochs=25", "train.batch_size=8", "val.every=1"))
    events = EventAccumulator(str(result.run_directory), {"images": 0}).Reload()
    assert len(events.Scalars("val/fitness")) == 25
    images = events.Images("pictures/validation")
    assert 8 <= len(images) <= 11
    assert images[-1].step == 25
    assert Image.open(io.BytesIO(images[-1].encoded_image_string)).width == images[-1].width
    (content,) = events.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["schedule.epochs"].number_value == 25
    assert hparams["optimizer.kind"].string_value == "muon"


@pytest.mark.parametrize(("class_count", "landmark_count"), [(3, 4), (1, 0), (1, 106)])
def test_fine_tuning_to_other_classes_and_landmarks_keeps_the_boxes(
    make_config, checkpoint_path, image_paths, tmp_path, class_count, landmark_count
):
    data = write_synthetic_dataset(tmp_path / "dataset", 8, 4, class_count, landmark_count % 106)
    if landmark_count == 106:
        splits = "train: images/train\nval: images/val"
        write_file(data, f"{splits}\nkpt_shape: [106, 2]\nflip_idx: {list(range(106))}")
        landmarks = " ".join(map(str, np.random.default_rng(0).uniform(0.4, 0.6, 212)))
        write_file("dataset/labels/train/0000.txt", f"0 0.5 0.5 0.2 0.2 {landmarks}")
    config = make_config(f"data={data}", f"weights={checkpoint_path}", "train.freeze=backbone")
    result = train_model(config, overrides={"optimizer.rate": 1e-4, "optimizer.muon_rate": 1e-4})
    expected, actual = (
        load_checkpoint(path).network.backbone.state_dict()
        for path in (checkpoint_path, result.last_weights)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    before, after = (
        list(yoloface.load(path, conf_thres=threshold, device="cpu").stream(image_paths))
        for path, threshold in ((checkpoint_path, 0.4), (result.last_weights, 0.05))
    )
    assert after[0].landmarks.shape[1:] == (landmark_count, 2)
    assert len(after[0].names) == class_count
    box_errors = [
        np.abs(new.boxes - box).max(axis=1).min()
        for old, new in zip(before, after, strict=True)
        for box in old.boxes
    ]
    assert len(box_errors) >= 5
    assert np.median(box_errors) < 1


def test_non_finite_loss_names_its_images_and_is_not_saved(make_config):
    class InjectInfinity(Callback):
        def on_step_start(self, state):
            if state.global_step == 2:
                next(state.train_step.network.model[-1].parameters()).data.fill_(torch.inf)
                self.image_paths = state.batches[0].image_paths

    callback = InjectInfinity()
    with pytest.raises(yoloface.YolofaceError, match="is not finite .* at step 3") as error:
        train_model(make_config(), callbacks=[callback])
    assert str(error.value).endswith(callback.image_paths)
    saved = load_checkpoint(Path("runs/train/exp/weights/last.pt"))
    assert saved.training_state["learner"]["steps"] == 2
    assert all(tensor.isfinite().all() for tensor in saved.network.state_dict().values())
