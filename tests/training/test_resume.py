"""Runs that are interrupted and resumed."""

import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from yoloface import YolofaceError, resume_training, train_model
from yoloface.cli import main
from yoloface.config import load_config
from yoloface.config.loader import dump_config
from yoloface.models import load_checkpoint
from yoloface.training import Callback, TrainingInterrupted

from helpers import write_file

# train.py, which sends a signal to its process group during its third step.
INSTRUMENTED_TRAIN_SCRIPT = """
import os, sys
from yoloface.cli import main
from yoloface.training.train_step import TrainStep

run_step = TrainStep.run_step

def run_step_with_signal(self, *arguments):
    if self.global_step == 2:
        os.killpg(0, int(os.environ["SIGNAL"]))
    return run_step(self, *arguments)

if __name__ == "__main__":
    TrainStep.run_step = run_step_with_signal
    sys.exit(main(["train", *sys.argv[1:]]))
"""


class InterruptAtStep(Callback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, state):
        if state.global_step == self.step:
            signal.raise_signal(signal.SIGINT)


def assert_same_run(actual, expected):
    checkpoints = [load_checkpoint(run.last_weights) for run in (actual, expected)]
    states = [[c.network.state_dict(), c.training_state["learner"]] for c in checkpoints]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert [row["val/ap50"] for row in actual.results] == [
        row["val/ap50"] for row in expected.results
    ]
    assert actual.metrics == expected.metrics


@pytest.mark.parametrize(
    ("signal_number", "worker_count", "exit_status"),
    [(signal.SIGKILL, 0, -9), (signal.SIGTERM, 1, 130)],
)
def test_process_stopped_mid_epoch_resumes_to_identical_weights(
    make_config, run_python, signal_number, worker_count, exit_status
):
    config = make_config("schedule.epochs=3", "val.every=1")
    write_file("config.yaml", dump_config(config))
    script = write_file("script.py", INSTRUMENTED_TRAIN_SCRIPT)
    process = run_python(
        script, "--cfg", "config.yaml", "--workers", worker_count, SIGNAL=str(int(signal_number))
    )
    assert process.returncode == exit_status, process.stderr
    assert "Traceback" not in process.stderr

    assert_same_run(resume_training(workers=0), train_model(config, name="uninterrupted"))
    events = EventAccumulator("runs/train/exp").Reload().Scalars("val/ap50")
    assert [event.step for event in events] == [2, 4, 6]


@pytest.mark.parametrize("step", [1, 2, 3])
def test_interrupt_saves_and_raises_keyboard_interrupt(make_config, step):
    config = make_config("val.every=1")
    with pytest.raises(TrainingInterrupted) as interrupt:
        train_model(config, callbacks=[InterruptAtStep(step)])
    resumed = resume_training(interrupt.value.run_directory)
    assert_same_run(resumed, train_model(config))
    with pytest.raises(YolofaceError, match="the run has finished"):
        resume_training(resumed.last_weights)


def test_resume_rejects_flags_that_change_the_run(capsys):
    assert main(["train", "--resume", "--epochs", "3", "loss.box=1"]) == 1
    assert "got --epochs loss.box=1" in capsys.readouterr().err


def start_interrupted_run(config, **arguments):
    with pytest.raises(TrainingInterrupted) as interrupt:
        train_model(config, callbacks=[InterruptAtStep(1)], **arguments)
    return interrupt.value


def test_resume_command_is_shell_quoted(make_config):
    message = str(start_interrupted_run(make_config(), name="my run's $HOME"))
    command = shlex.split(message.partition("To resume: ")[2])
    assert command == ["yoloface", "train", "--resume", "runs/train/my run's $HOME"]
    assert main(command[1:]) == 0


def test_run_resumes_after_its_project_moved_twice(make_config, small_dataset_path):
    shutil.copytree(small_dataset_path.parent, "first/dataset")
    config = make_config(f"data=first/dataset/{small_dataset_path.name}")
    start_interrupted_run(config, project="first/runs")
    Path("first").rename("second")
    with pytest.raises(TrainingInterrupted):
        resume_training("second/runs/exp", callbacks=[InterruptAtStep(3)])
    Path("second").rename("third")
    assert resume_training("third/runs/exp").results[-1]["step"] == 4


def test_run_resumes_with_a_new_dataset_location(
    make_config, small_dataset_path, synthetic_dataset_path
):
    shutil.copytree(small_dataset_path.parent, "dataset")
    start_interrupted_run(make_config(f"data=dataset/{small_dataset_path.name}"))
    shutil.rmtree("dataset")
    with pytest.raises(YolofaceError, match="does not exist; pass its location as --data"):
        resume_training()
    with pytest.raises(YolofaceError, match="steps per epoch changed from 2 to 13"):
        resume_training(data=synthetic_dataset_path)
    assert main(["train", "--resume", "--data", str(small_dataset_path)]) == 0
    assert load_config("runs/train/exp/config.yaml").data.dataset == str(small_dataset_path)


def test_running_run_is_locked(make_config):
    def resume_concurrently(state):
        with pytest.raises(YolofaceError, match="exp: is locked"):
            resume_training()
        with pytest.raises(YolofaceError, match="exp: is locked"):
            train_model(state.config, exist_ok=True)

    assert len(train_model(make_config(), callbacks=[resume_concurrently]).results) == 2


def test_without_periodic_checkpoints_an_interrupt_still_saves(make_config):
    saved = []
    with pytest.raises(TrainingInterrupted):
        train_model(
            make_config("train.checkpoint_every=0", "val.every=1"),
            callbacks=[
                InterruptAtStep(3),
                lambda state: saved.append((state.run_directory / "weights/last.pt").exists()),
            ],
        )
    assert saved == [False]
    assert load_checkpoint("runs/train/exp/weights/last.pt").training_state["learner"]["steps"] == 3


def test_release_1_1_run_keeps_its_ignored_class_channel_and_its_best_epoch(
    make_config, small_dataset_path
):
    shutil.copytree(small_dataset_path.parent, "dataset")
    data = write_file("dataset/data.yaml", "{train: images/train, val: images/val, names: [a, b]}")
    config = make_config(f"data={data}", "val.every=1")
    train_model(config, callbacks=[lambda state: state.request_stop()])
    # Release 1.1 gave ignored classes a channel, and stored neither fitness nor the best metrics.
    config = config.replace_values({"ignore.classes": [1]})
    write_file("runs/train/exp/config.yaml", dump_config(config))
    content = torch.load("runs/train/exp/weights/last.pt")
    for key in ("initial_metrics", "best_metrics", "run_directory"):
        del content["training"][key]
    (row,) = content["training"]["results"]
    del row["val/fitness"]
    row |= {"val/ap50": 90.0, "val/ap50_95": 50.0, "val/nme": None}
    torch.save(content, "runs/train/exp/weights/last.pt")

    result = resume_training()
    assert load_checkpoint(result.last_weights).class_names == ["a", "b"]
    assert (result.metrics["epoch"], result.metrics["fitness"]) == (1, pytest.approx(60))
