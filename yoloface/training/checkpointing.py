"""The callback that writes last.pt and best.pt."""

from dataclasses import replace

from yoloface.errors import DivergenceError
from yoloface.io.run_directory import BEST_WEIGHTS, LAST_WEIGHTS
from yoloface.models import Checkpoint
from yoloface.training.callbacks import Callback
from yoloface.training.state import TrainerState, TrainingStatus


class CheckpointCallback(Callback):
    """Saves `checkpoint`, whose network is the EMA that training updates in place.

    It precedes the validation callback, so a failed validation does not discard an epoch.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def on_epoch_end(self, state: TrainerState) -> None:
        _validate_finite_weights(state)
        if _should_save_last(state):
            self._save_last(state)
            if state.best_metrics is None:
                self._checkpoint.save(state.run_directory / BEST_WEIGHTS)

    def on_validation_end(self, state: TrainerState) -> None:
        if state.validation and state.validation.is_best:
            self._checkpoint.save(state.run_directory / BEST_WEIGHTS)
        if _should_save_last(state):
            self._save_last(state)

    def on_train_end(self, state: TrainerState) -> None:
        if state.status is not TrainingStatus.COMPLETED:
            _validate_finite_weights(state)
            self._save_last(state)

    def _save_last(self, state: TrainerState) -> None:
        checkpoint = replace(self._checkpoint, training_state=state.state_dict())
        checkpoint.save(state.run_directory / LAST_WEIGHTS)


def _should_save_last(state: TrainerState) -> bool:
    interval = state.config.train.checkpoint_every
    return state.status is not TrainingStatus.RUNNING or (
        interval > 0 and state.epoch % interval == 0
    )


def _validate_finite_weights(state: TrainerState) -> None:
    if not state.train_step.ema.is_finite():
        raise DivergenceError(
            f"The weights are not finite at step {state.global_step}, so they were not saved. "
            "Lower optimizer.rate and optimizer.muon_rate"
        )
