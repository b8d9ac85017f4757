"""The state of a run, which the trainer updates and the callbacks read."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from yoloface.config import Config
from yoloface.data import Batch
from yoloface.evaluation import EvaluationResult
from yoloface.training.fitness import compute_fitness
from yoloface.training.progress import TrainingProgress
from yoloface.training.train_step import TrainStep

VALIDATION_METRIC_NAMES = ("precision", "recall", "ap50", "ap50_95", "nme", "fitness")
# The columns of results.csv that follow the training metrics. New ones are appended.
RESULT_COLUMNS = (
    "val/precision",
    "val/recall",
    "val/ap50",
    "val/ap50_95",
    "val/nme",
    "seconds",
    "val/fitness",
)

# Percentages by name. A metric that the labels do not define is None.
type ValidationMetrics = dict[str, Any]


class TrainingStatus(StrEnum):
    """Whether a run is still training, or why it ended."""

    RUNNING = auto()
    COMPLETED = auto()
    """The epoch limit or time limit was reached."""
    STOPPED = auto()
    """A callback called `request_stop`."""
    INTERRUPTED = auto()
    """A process received SIGINT or SIGTERM."""


@dataclass(frozen=True)
class ValidationReport:
    """The result of one validation of the EMA weights."""

    step: int
    result: EvaluationResult
    metrics: ValidationMetrics
    """The keys that `evaluate_model` returns, and `fitness`."""
    is_best: bool
    """Whether these are the best weights so far."""


@dataclass
class TrainerState:
    """Everything that a callback can read. User callbacks change it only by `request_stop`."""

    config: Config
    run_directory: Path
    train_step: TrainStep
    """Owns the `network`, its `ema`, the `optimizer` and the `criterion`."""
    progress: TrainingProgress
    status: TrainingStatus = TrainingStatus.RUNNING
    completed_fraction: float = 0.0
    """Fraction of the epoch limit or time limit that is used, equal in all processes."""
    batches: list[Batch] = field(default_factory=list)
    """The batches of the latest step, on the CPU."""
    step_metrics: dict[str, float] = field(default_factory=dict)
    """Means over the steps since the previous `on_log`, by TensorBoard tag."""
    results: list[dict[str, Any]] = field(default_factory=list)
    """The rows of results.csv, one per epoch."""
    validation: ValidationReport | None = None
    """The latest validation in this process."""
    validation_seconds: float = 0.0
    """The expected duration of the next validation."""
    initial_metrics: ValidationMetrics | None = None
    """The validation metrics of the pretrained weights, before the first step."""
    best_metrics: ValidationMetrics | None = None
    """The validation metrics of best.pt, and its `epoch`."""
    is_stop_requested: bool = False

    @property
    def global_step(self) -> int:
        """The number of completed optimizer steps."""
        return self.train_step.global_step

    @property
    def epoch(self) -> float:
        """The number of completed epochs, with a fractional part during an epoch."""
        return self.global_step / self.progress.steps_per_epoch

    @property
    def is_validated(self) -> bool:
        """Whether the current weights have been validated in this process."""
        return self.validation is not None and self.validation.step == self.global_step

    @property
    def is_at_epoch_end(self) -> bool:
        """Whether the last row of `results` describes the current weights."""
        return bool(self.results) and self.results[-1]["step"] == self.global_step

    def request_stop(self) -> None:
        """End the run after the current step, with a final validation and checkpoint."""
        self.is_stop_requested = True

    def state_dict(self) -> dict[str, Any]:
        """Return the `training` entry of last.pt. Its keys are part of the checkpoint format."""
        return {
            "learner": self.train_step.state_dict(),
            "results": self.results,
            "seconds": self.progress.elapsed_seconds,
            "finished": self.status is TrainingStatus.COMPLETED and self.is_validated,
            "steps_an_epoch": self.progress.steps_per_epoch,
            "initial_metrics": self.initial_metrics,
            "best_metrics": self.best_metrics,
            "run_directory": str(self.run_directory.absolute()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        self.train_step.load_state_dict(state["learner"])
        self.progress.add_elapsed_seconds(state["seconds"])
        self.results = state["results"]
        self.initial_metrics = state.get("initial_metrics")
        self.best_metrics = state.get("best_metrics") or self._find_best_ap50_metrics()

    def _find_best_ap50_metrics(self) -> ValidationMetrics | None:
        """Return the metrics of best.pt for a checkpoint of release 1.1, which ranked by AP50."""
        rows = [row for row in self.results if row["val/ap50"] is not None]
        if not rows:
            return None
        row = max(reversed(rows), key=lambda row: (row["val/ap50"], row["val/ap50_95"]))
        metrics = {name: row.get(f"val/{name}") for name in VALIDATION_METRIC_NAMES}
        # results.csv has no nme_matched column, and recall is its closest substitute.
        matched_percent = None if metrics["nme"] is None else metrics["recall"]
        fitness = compute_fitness(
            metrics | {"nme_matched": matched_percent}, self.config.val.fitness
        )
        return metrics | {"fitness": fitness, "epoch": row["epoch"]}
