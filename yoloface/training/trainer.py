"""The training loop."""

from collections.abc import Iterator
from contextlib import closing

from yoloface.data import Batch
from yoloface.optim.lr_schedule import LRSchedule
from yoloface.training.callbacks import CallbackList
from yoloface.training.distributed import DistributedContext
from yoloface.training.metrics import LEARNING_RATE_TAG, MetricAccumulator
from yoloface.training.signals import handle_stop_signals
from yoloface.training.state import RESULT_COLUMNS, TrainerState, TrainingStatus

_LOG_INTERVAL_SECONDS = 1.0
_SHUTDOWN_SECONDS = 2.5  # for the last plots, the last checkpoint and the process exit


class Trainer:
    """Runs optimizer steps until the limit is reached. Everything else is a callback."""

    def __init__(
        self,
        state: TrainerState,
        lr_schedule: LRSchedule,
        callbacks: CallbackList,
        context: DistributedContext,
    ) -> None:
        self.state = state
        self.lr_schedule = lr_schedule
        self.callbacks = callbacks
        self.context = context
        self._metrics = MetricAccumulator(state.train_step.metric_names, context.world_size)

    def fit(self, step_batches: Iterator[list[Batch]]) -> None:
        """Train on the batches of each step. Afterward, `state.status` is why the run ended."""
        state = self.state
        with handle_stop_signals() as signal_received, closing(self.callbacks):
            self.callbacks.call_hook("on_train_start", state)
            self._update_progress()
            if state.is_at_epoch_end:  # A run can be resumed after its last step.
                self._update_status(signal_received.is_set())
            self._metrics.reset_timer()
            while state.status is TrainingStatus.RUNNING:
                self._run_step(next(step_batches))
                self._update_progress()
                self._update_status(signal_received.is_set())
                is_last_step = state.status in (TrainingStatus.COMPLETED, TrainingStatus.STOPPED)
                if is_last_step or state.epoch.is_integer():
                    self._end_epoch()
                    self._update_status(signal_received.is_set())
                elif self._should_log():
                    self._log_metrics()
            self.callbacks.call_hook("on_train_end", state)

    def _run_step(self, batches: list[Batch]) -> None:
        state = self.state
        state.batches = batches
        self.callbacks.call_hook("on_step_start", state)
        warmup_factor = self.lr_schedule.get_warmup_factor(state.global_step)
        lr_factor = self.lr_schedule.get_lr_factor(state.global_step, state.completed_fraction)
        self._metrics.update(state.train_step.run_step(batches, warmup_factor, lr_factor), batches)
        self.callbacks.call_hook("on_step_end", state)

    def _update_progress(self) -> None:
        """Take the maximum over all processes, so that they use the same learning rate."""
        state = self.state
        reserved_seconds = state.validation_seconds + _SHUTDOWN_SECONDS
        fraction = state.progress.get_progress(state.global_step, reserved_seconds)
        (state.completed_fraction,) = self.context.all_reduce_max(fraction)

    def _update_status(self, is_interrupted: bool) -> None:
        """Combine the stop conditions of all processes, so that they stop at the same step."""
        state = self.state
        any_stopped, any_interrupted = self.context.all_reduce_max(
            state.is_stop_requested, is_interrupted
        )
        if state.completed_fraction >= 1:
            state.status = TrainingStatus.COMPLETED
        elif any_interrupted:
            state.status = TrainingStatus.INTERRUPTED
        elif any_stopped:
            state.status = TrainingStatus.STOPPED

    def _should_log(self) -> bool:
        # On interrupt, flush the metrics so that a non-finite loss raises before the save.
        is_interrupted = self.state.status is TrainingStatus.INTERRUPTED
        return is_interrupted or self._metrics.elapsed_seconds > _LOG_INTERVAL_SECONDS

    def _log_metrics(self) -> None:
        state = self.state
        state.step_metrics = self._metrics.flush_means(state.global_step)
        state.step_metrics[LEARNING_RATE_TAG] = state.train_step.optimizer.learning_rate
        self.callbacks.call_hook("on_log", state)

    def _end_epoch(self) -> None:
        state = self.state
        self._log_metrics()
        state.results.append(
            {"epoch": state.epoch, "step": state.global_step}
            | self._metrics.flush_epoch_means()
            | dict.fromkeys(RESULT_COLUMNS)
            | {"seconds": state.progress.elapsed_seconds}
        )
        self.callbacks.call_hook("on_epoch_end", state)
        self._metrics.reset_timer()
