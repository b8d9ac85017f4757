"""The learning rate schedule."""

import math

from yoloface.config import ScheduleConfig


class LRSchedule:
    """Linear warmup, then linear or cosine decay, multiplied by inverse square root decay."""

    def __init__(
        self, config: ScheduleConfig, batches_per_epoch: int, accumulation_steps: int = 1
    ) -> None:
        self._config = config
        warmup_batches = max(config.warmup_steps, config.warmup_epochs * batches_per_epoch)
        self._warmup_steps = warmup_batches / accumulation_steps

    def get_warmup_factor(self, step: int) -> float:
        """Return the completed fraction of the warmup, in (0, 1], at the zero-based `step`."""
        return min((step + 1) / self._warmup_steps, 1) if self._warmup_steps else 1

    def get_lr_factor(self, step: int, progress: float) -> float:
        """Return the multiplier of the base learning rate, in [0, 1], without the warmup.

        Args:
            step: Zero-based optimizer step.
            progress: Completed fraction of the epoch or time limit, in [0, 1].
        """
        config = self._config
        decay_progress = max(progress - config.hold, 0) / (1 - config.hold)
        if config.decay == "cosine":
            decay_progress = (1 - math.cos(math.pi * decay_progress)) / 2
        sqrt_divisor = math.sqrt(max(step / (config.cool_from or math.inf), 1))
        return (1 - (1 - config.final_rate) * decay_progress) / sqrt_divisor
