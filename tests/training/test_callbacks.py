import pytest

from yoloface import YolofaceError, train_model
from yoloface.losses import AnchorAssigner
from yoloface.models import load_checkpoint
from yoloface.training import Callback, TrainingStatus


class HookRecorder(Callback):
    def __init__(self):
        self.calls = []

    def on_train_start(self, state):
        self.calls.append(("train_start", state.global_step))

    def on_step_end(self, state):
        self.calls.append(("step_end", state.global_step))

    def on_validation_end(self, state):
        self.calls.append(("validation_end", state.validation.step))

    def on_epoch_end(self, state):
        self.calls.append(("epoch_end", state.results[-1]["step"]))

    def on_train_end(self, state):
        self.calls.append(("train_end", state.status))

    def close(self):
        self.calls.append(("close", None))


def test_hooks_are_called_in_order(make_config):
    recorder = HookRecorder()
    train_model(make_config("val.every=2"), callbacks=[recorder])
    assert recorder.calls == [
        *[("train_start", 0), ("step_end", 1), ("step_end", 2), ("epoch_end", 2)],
        *[("step_end", 3), ("step_end", 4), ("validation_end", 4), ("epoch_end", 4)],
        *[("train_end", TrainingStatus.COMPLETED), ("close", None)],
    ]


class StopAtStep3(Callback):
    def on_step_end(self, state):
        if state.global_step == 3:
            state.request_stop()


@pytest.mark.parametrize(
    ("callback", "steps"), [(StopAtStep3(), [2, 3]), (lambda state: state.request_stop(), [2])]
)
def test_requested_stop_validates_and_saves(make_config, callback, steps):
    result = train_model(make_config("schedule.epochs=9", "val.every=9"), callbacks=[callback])
    assert result.status is TrainingStatus.STOPPED
    assert [row["step"] for row in result.results] == steps
    assert result.metrics["ap50"] == result.results[-1]["val/ap50"] is not None
    assert load_checkpoint(result.last_weights).training_state["results"] == result.results


def test_callbacks_are_closed_after_an_error(make_config):
    recorder = HookRecorder()
    with pytest.raises(ZeroDivisionError):
        train_model(make_config(), callbacks=[lambda state: 1 / 0, recorder])
    assert recorder.calls[-1] == ("close", None)


@pytest.mark.parametrize("callback", [HookRecorder, "name"])
def test_invalid_callback_is_rejected_before_a_run_is_created(make_config, callback, tmp_path):
    with pytest.raises(YolofaceError, match="callbacks must contain instances"):
        train_model(make_config(), callbacks=[callback])
    assert not (tmp_path / "runs").exists()


def test_assigner_replaces_the_default(make_config):
    default, strict = (
        train_model(make_config("schedule.epochs=1"), assigner=assigner).results[0]
        for assigner in (None, AnchorAssigner(max_ratio=1.2))
    )
    assert strict["anchors/positive"] < default["anchors/positive"] / 2
