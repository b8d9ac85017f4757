"""Runs that start from pretrained weights."""

import logging
import shutil
from pathlib import Path

import pytest
import torch

from yoloface import evaluate_model, load, resume_training, train_model
from yoloface.config import load_config
from yoloface.errors import DivergenceError
from yoloface.models import load_checkpoint
from yoloface.training import Callback, TrainingStatus

from helpers import write_file


@pytest.fixture
def fine_tune(checkpoint_path, small_dataset_path):
    """A function that fine-tunes the tiny model with the default learning rates."""

    def run(data=small_dataset_path, epochs=2, callbacks=(), **overrides):
        overrides = {key.replace("__", "."): value for key, value in overrides.items()}
        return train_model(
            overrides={"weights": checkpoint_path, "augment.crop": 128} | overrides,
            data=data,
            epochs=epochs,
            batch_size=4,
            img_size=256,
            device="cpu",
            callbacks=callbacks,
        )

    return run


def copy_dataset(dataset_path, transform_row, splits=("train", "val"), extra_yaml=""):
    """Return the YAML of a copy in which `transform_row` rewrites the label rows of `splits`."""
    directory = shutil.copytree(dataset_path.parent, Path("dataset"))
    for split in splits:
        for path in directory.glob(f"labels/{split}/*.txt"):
            rows = [transform_row(line.split()) for line in path.read_text().splitlines()]
            path.write_text("".join(" ".join(row) + "\n" for row in rows))
    return write_file("dataset/data.yaml", f"train: images/train\nval: images/val\n{extra_yaml}")


def assert_same_weights(actual_path, expected_path):
    weights = (load_checkpoint(p).network.state_dict() for p in (actual_path, expected_path))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_learning_rate_100_times_too_high_keeps_the_starting_weights(
    fine_tune, checkpoint_path, small_dataset_path, caplog
):
    caplog.set_level(logging.INFO, "yoloface")
    defaults = load_config("finetune").optimizer
    result = fine_tune(
        epochs=10,
        optimizer__rate=100 * defaults.rate,
        optimizer__muon_rate=100 * defaults.muon_rate,
    )
    assert_same_weights(result.best_weights, checkpoint_path)
    expected = evaluate_model(checkpoint_path, data=small_dataset_path, device="cpu")
    assert result.metrics["epoch"] == 0
    assert result.metrics["ap50_95"] == pytest.approx(expected["ap50_95"], abs=0.05)
    assert result.results[-1]["val/fitness"] < result.initial_metrics["fitness"] - 5
    assert "Training did not help" in caplog.text
    assert "best.pt contains the starting weights" in caplog.text
    assert "lower optimizer.rate" in caplog.text


def test_diverged_run_keeps_the_starting_weights(fine_tune, checkpoint_path, caplog):
    with pytest.raises(DivergenceError):
        fine_tune(optimizer__rate=1e30)
    assert_same_weights("runs/train/exp/weights/best.pt", checkpoint_path)
    assert "Training did not help" in caplog.text


def test_summary_compares_the_starting_and_best_weights(fine_tune, small_dataset_path, caplog):
    caplog.set_level(logging.INFO, "yoloface")
    # The tiny model's boxes are too small for these labels, until it adapts.
    data = copy_dataset(
        small_dataset_path,
        lambda row: [*row[:3], *(str(1.3 * float(size)) for size in row[3:5]), *row[5:]],
    )
    result = fine_tune(data, epochs=15, optimizer__rate=0.01, schedule__warmup_steps=0)
    assert result.metrics["fitness"] > result.initial_metrics["fitness"]
    rows = {line[:16]: line.split()[-1] for line in caplog.text.splitlines()}
    assert rows["starting weights"] == f"{result.initial_metrics['fitness']:.1f}"
    assert "did not help" not in caplog.text


def test_early_stopping_counts_from_the_best_epoch(fine_tune):
    result = fine_tune(
        epochs=50,
        val__every=1,
        optimizer__rate=0.5,
        schedule__warmup_steps=0,
        schedule__early_stop_epochs=3,
    )
    assert result.status is TrainingStatus.STOPPED
    assert (result.metrics["epoch"], result.results[-1]["epoch"]) == (0, 3)


@pytest.mark.parametrize("ignored", ["statue", 0])
def test_ignored_class_has_no_output_and_trains_like_an_ignore_region(
    fine_tune, small_dataset_path, ignored
):
    data = copy_dataset(
        small_dataset_path,
        lambda row: ["0" if float(row[0]) < 0 else "1", *row[1:]],
        extra_yaml="names: [statue, face]",
    )
    result = fine_tune(data, ignore__classes=[ignored])
    assert load_checkpoint(result.best_weights).class_names == ["face"]
    assert_same_weights(result.last_weights, fine_tune().last_weights)


def test_added_class_keeps_face_scores_and_writes_a_confusion_matrix(
    fine_tune, small_dataset_path, checkpoint_path, image_paths
):
    data = copy_dataset(small_dataset_path, lambda row: row, extra_yaml="names: [face, mask]")
    result = fine_tune(data)
    before, after = (
        sum(faces.scores.sum() for faces in load(path, conf_thres=0.2).stream(image_paths))
        for path in (checkpoint_path, result.last_weights)
    )
    assert after > 0.75 * before > 0
    assert (result.run_directory / "confusion_matrix.png").is_file()


def test_box_only_labels_keep_an_accurate_landmark_head(fine_tune, small_dataset_path):
    result = fine_tune(copy_dataset(small_dataset_path, lambda row: row[:5], ["train"]), epochs=10)
    assert result.results[-1]["loss/distill"] > 0
    assert result.results[-1]["val/nme"] < 1.15 * result.initial_metrics["nme"]


def test_kpt_shape_of_zero_removes_the_landmark_head(fine_tune, small_dataset_path):
    data = copy_dataset(small_dataset_path, lambda row: row[:5], extra_yaml="kpt_shape: [0, 2]")
    assert load_checkpoint(fine_tune(data).best_weights).network.spec.landmarks == 0


def test_box_only_run_resumes_after_a_move_without_its_starting_weights(
    fine_tune, small_dataset_path, checkpoint_path
):
    class StopAfterFirstStep(Callback):
        def on_step_end(self, state):
            state.request_stop()

    data = copy_dataset(small_dataset_path, lambda row: row[:5])
    expected = fine_tune(data)
    weights = Path(shutil.copy(checkpoint_path, "start.pt"))
    stopped = fine_tune(data, callbacks=[StopAfterFirstStep()], weights=weights)
    weights.unlink()
    resumed = resume_training(stopped.run_directory.rename("moved"))
    assert load_checkpoint(resumed.last_weights).network.spec.landmarks == 5
    assert_same_weights(resumed.last_weights, expected.last_weights)
    assert resumed.initial_metrics == expected.initial_metrics


def test_untrained_landmark_head_is_not_best_when_validation_has_no_landmarks(
    fine_tune, small_dataset_path
):
    data = copy_dataset(
        small_dataset_path, lambda row: row[:9], extra_yaml="kpt_shape: [2, 2]\nflip_idx: [1, 0]"
    )
    for path in Path("dataset/labels/val").iterdir():
        rows = path.read_text().splitlines()
        path.write_text("".join(" ".join(row.split()[:5]) + "\n" for row in rows))
    result = fine_tune(data, val__every=0)
    assert (result.initial_metrics, result.metrics["epoch"]) == (None, 2)
