"""The callback that ends a run whose fitness has stopped improving."""

import logging

from yoloface.training.callbacks import Callback
from yoloface.training.state import TrainerState, TrainingStatus

logger = logging.getLogger(__name__)


class EarlyStoppingCallback(Callback):
    """Requests a stop after `schedule.early_stop_epochs` epochs without a higher fitness."""

    def on_validation_end(self, state: TrainerState) -> None:
        epoch_limit = state.config.schedule.early_stop_epochs
        if epoch_limit is None or state.status is not TrainingStatus.RUNNING:
            return
        history = [(0.0, (state.initial_metrics or {}).get("fitness"))]
        history += [(row["epoch"], row.get("val/fitness")) for row in state.results]
        # max returns the first of equal values, so a plateau is not an improvement.
        best_epoch, best_fitness = max(history, key=lambda entry: entry[1] or 0.0)
        # A new network scores 0 until it starts to detect anything.
        if best_fitness and state.epoch - best_epoch >= epoch_limit:
            logger.info(
                "Stopping early at epoch %g: fitness has not improved since epoch %g "
                "(schedule.early_stop_epochs is %d)",
                state.epoch,
                best_epoch,
                epoch_limit,
            )
            state.request_stop()
