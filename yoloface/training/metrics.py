"""Accumulation of step metrics on the device."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from yoloface.data import Batch
from yoloface.errors import DivergenceError

THROUGHPUT_TAG = "train/images_per_second"
LEARNING_RATE_TAG = "train/learning_rate"


class MetricAccumulator:
    """Buffers the metrics of each step, because reading a GPU tensor synchronizes with the host."""

    def __init__(self, metric_names: Sequence[str], world_size: int = 1) -> None:
        self._metric_names = metric_names
        self._world_size = world_size
        self._step_values: list[Tensor] = []
        self._step_image_paths: list[str] = []
        self._image_count = 0
        self._epoch_sums = torch.zeros(len(metric_names), dtype=torch.float64)
        self._epoch_step_count = 0
        self.reset_timer()

    @property
    def elapsed_seconds(self) -> float:
        """Seconds since the last flush or timer reset."""
        return time.monotonic() - self._start_time

    def reset_timer(self) -> None:
        """Restart the interval over which throughput is measured."""
        self._start_time = time.monotonic()

    def update(self, values: Tensor, batches: list[Batch]) -> None:
        """Buffer the `values` [len(metric_names)] of the step that processed `batches`."""
        self._step_values.append(values)
        self._step_image_paths.append("\n".join(batch.image_paths for batch in batches))
        self._image_count += sum(len(batch.images) for batch in batches)

    def flush_means(self, global_step: int) -> dict[str, float]:
        """Return the means since the last flush, and the throughput in images per second.

        `global_step` is the number of the last buffered step.

        Raises:
            DivergenceError: If a buffered value is not finite.
        """
        values = torch.stack(self._step_values).cpu()
        if non_finite := (~values.isfinite()).nonzero().tolist():
            row, column = non_finite[0]
            raise DivergenceError(
                f"{self._metric_names[column]} is not finite ({values[row, column]}) at step "
                f"{global_step - len(values) + row + 1}. Training stopped, and its checkpoints are "
                "unchanged. Lower optimizer.rate and optimizer.muon_rate, or check the images of "
                f"that step:\n{self._step_image_paths[row]}"
            )
        self._epoch_sums += values.sum(dim=0)
        self._epoch_step_count += len(values)
        means = dict(zip(self._metric_names, values.mean(dim=0).tolist(), strict=True))
        means[THROUGHPUT_TAG] = self._image_count * self._world_size / self.elapsed_seconds
        self._step_values, self._step_image_paths, self._image_count = [], [], 0
        self.reset_timer()
        return means

    def flush_epoch_means(self) -> dict[str, float]:
        """Return the means over all steps that were flushed since the last call."""
        means = (self._epoch_sums / self._epoch_step_count).tolist()
        self._epoch_sums.zero_()
        self._epoch_step_count = 0
        return dict(zip(self._metric_names, means, strict=True))
