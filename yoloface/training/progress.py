"""Progress of a run toward its epoch limit or time limit."""

import time

from yoloface.config import ScheduleConfig


class TrainingProgress:
    """Converts steps or elapsed time to the completed fraction of a run.

    Args:
        config: Provides the limit, `epochs` or `minutes`.
        steps_per_epoch: Optimizer steps per epoch.
        start_time: Start of the run on the `time.monotonic` clock.
    """

    def __init__(self, config: ScheduleConfig, steps_per_epoch: int, start_time: float) -> None:
        self.steps_per_epoch = steps_per_epoch
        self.total_steps = config.epochs * steps_per_epoch if config.epochs else None
        self._limit_seconds = 60 * (config.minutes or 0)
        self._start_time = start_time

    @property
    def elapsed_seconds(self) -> float:
        """Seconds since the start of the run."""
        return time.monotonic() - self._start_time

    def add_elapsed_seconds(self, seconds: float) -> None:
        """Count the `seconds` that a resumed run had used before this process started."""
        self._start_time -= seconds

    def get_progress(self, completed_steps: int, reserved_seconds: float = 0.0) -> float:
        """Return the completed fraction of the run, in [0, 1].

        `reserved_seconds` of a time limit are left for the work that follows the last step.
        """
        if self.total_steps:
            return min(completed_steps / self.total_steps, 1)
        available_seconds = self._limit_seconds - reserved_seconds
        return min(self.elapsed_seconds / available_seconds, 1) if available_seconds > 0 else 1
