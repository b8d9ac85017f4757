"""The callback that validates the EMA weights during training."""

import time

from yoloface.config import Config
from yoloface.evaluation import EvaluationResult, ValidationImageCache, evaluate_detector
from yoloface.inference import Detector
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.labels import LabelTable
from yoloface.models import Checkpoint
from yoloface.training.callbacks import Callback, CallbackList
from yoloface.training.fitness import compute_fitness
from yoloface.training.state import (
    VALIDATION_METRIC_NAMES,
    TrainerState,
    TrainingStatus,
    ValidationMetrics,
    ValidationReport,
)

_EPOCH_LIMIT_TIME_FRACTION = 0.1
_TIME_LIMIT_TIME_FRACTION = 0.025
_MAX_PERIODIC_VALIDATION_PROGRESS = 0.95  # after this, the final validation is about to follow
_TIMING_IMAGE_COUNT = 8
_MAX_CACHE_FRACTION = 0.25  # of data.cache_gb


def get_validation_cache_bytes(config: Config, labels: LabelTable) -> float:
    """Return the part of `data.cache_gb` that the decoded images of `labels` get, in bytes."""
    max_image_bytes = 3 * config.validation_image_size**2
    return min(len(labels) * max_image_bytes, config.data.cache_gb * 1e9 * _MAX_CACHE_FRACTION)


class ValidationTimeLimit:
    """Spaces validations so that they, with the final one, take `max_fraction` of the time."""

    def __init__(self, max_fraction: float, start_seconds: float) -> None:
        self._max_fraction = max_fraction
        self._start_seconds = start_seconds
        self._used_seconds = 0.0

    def add_duration(self, seconds: float) -> None:
        """Count a validation that took `seconds`."""
        self._used_seconds += seconds

    def has_time_for(self, duration: float, now_seconds: float, completed_fraction: float) -> bool:
        """Return whether a validation of `duration` seconds fits at this point of the run."""
        # The time for the final validation is reserved in proportion to the progress.
        required_seconds = self._used_seconds + duration * (1 + completed_fraction)
        return required_seconds <= self._max_fraction * (now_seconds - self._start_seconds)


class ValidationCallback(Callback):
    """Validates `checkpoint` on `labels`, and reports to `on_validation_end` of `listeners`.

    With `should_validate_start`, the weights at step 0 are a candidate for best.pt.
    """

    def __init__(
        self,
        state: TrainerState,
        checkpoint: Checkpoint,
        labels: LabelTable,
        listeners: CallbackList,
        should_validate_start: bool,
    ) -> None:
        self._checkpoint = checkpoint
        self._labels = labels
        self._listeners = listeners
        self._should_validate_start = should_validate_start
        self._image_cache = ValidationImageCache(get_validation_cache_bytes(state.config, labels))
        has_time_limit = state.config.schedule.minutes is not None
        max_fraction = _TIME_LIMIT_TIME_FRACTION if has_time_limit else _EPOCH_LIMIT_TIME_FRACTION
        self._time_limit = ValidationTimeLimit(max_fraction, state.progress.elapsed_seconds)

    def on_train_start(self, state: TrainerState) -> None:
        config = state.config
        if self._should_validate_start and state.global_step == 0 and not state.initial_metrics:
            self._validate_weights(state)
        elif (
            state.is_at_epoch_end
            and state.results[-1]["val/ap50"] is None
            and _is_validation_due(state)
        ):
            self._validate_weights(state)  # The previous process ended before this validation.
        elif config.schedule.minutes or config.val.every is None:
            state.validation_seconds = self._estimate_duration()

    def on_epoch_end(self, state: TrainerState) -> None:
        if self._should_validate(state):
            self._validate_weights(state)

    def on_train_end(self, state: TrainerState) -> None:
        if state.status is not TrainingStatus.INTERRUPTED and not state.is_validated:
            self._validate_weights(state)

    def _should_validate(self, state: TrainerState) -> bool:
        if state.status is not TrainingStatus.RUNNING:
            return state.status is not TrainingStatus.INTERRUPTED
        if state.config.val.every is not None:
            return _is_validation_due(state)
        return (
            state.completed_fraction < _MAX_PERIODIC_VALIDATION_PROGRESS
            and self._time_limit.has_time_for(
                state.validation_seconds, state.progress.elapsed_seconds, state.completed_fraction
            )
        )

    def _validate_weights(self, state: TrainerState) -> None:
        config, start_time = state.config, time.monotonic()
        result = evaluate_detector(
            self._create_detector(),
            self._labels,
            min_size=config.val.min_size,
            image_cache=self._image_cache,
        )
        metrics = result.compute_metrics()
        metrics["fitness"] = compute_fitness(metrics, config.val.fitness)
        state.validation_seconds = time.monotonic() - start_time
        _record_validation(state, result, metrics)
        self._listeners.call_hook("on_validation_end", state)
        self._time_limit.add_duration(time.monotonic() - start_time)

    def _estimate_duration(self) -> float:
        """Return the seconds that a validation takes, extrapolated from a few images."""
        detector = self._create_detector()
        image_count = min(len(self._labels), _TIMING_IMAGE_COUNT)
        paths = [self._labels.get_image_path(index) for index in range(image_count)]
        detector(paths)  # The first call includes initialization.
        start_time = time.monotonic()
        detector(paths)
        return (time.monotonic() - start_time) * len(self._labels) / image_count

    def _create_detector(self) -> Detector:
        device = self._checkpoint.network.coder.anchors.device
        return Detector(TorchBackend(self._checkpoint, device), self._checkpoint.image_size)


def _is_validation_due(state: TrainerState) -> bool:
    """Return whether `val.every` asks for a validation at the current epoch."""
    interval = state.config.val.every or 0
    return interval > 0 and state.epoch % interval == 0


def _record_validation(
    state: TrainerState, result: EvaluationResult, metrics: ValidationMetrics
) -> None:
    is_best = state.best_metrics is None or metrics["fitness"] >= state.best_metrics["fitness"]
    state.validation = ValidationReport(state.global_step, result, metrics, is_best)
    summary = {name: metrics[name] for name in VALIDATION_METRIC_NAMES}
    if is_best:
        state.best_metrics = summary | {"epoch": state.epoch}
    if state.global_step == 0:
        state.initial_metrics = summary
    else:
        state.results[-1] |= {f"val/{name}": value for name, value in summary.items()}
        state.results[-1]["seconds"] = state.progress.elapsed_seconds
