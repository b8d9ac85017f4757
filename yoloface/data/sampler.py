"""The seeded order of training images, which can be resumed at any step."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DistributedStepSampler:
    """Assigns images to optimizer steps. Each epoch uses each image once, across all ranks."""

    image_count: int
    batch_size: int  # across all ranks
    accumulation_steps: int = 1  # batches per optimizer step
    seed: int = 0
    rank: int = 0
    world_size: int = 1

    @property
    def batches_per_epoch(self) -> int:
        """The batch count. Batch sizes differ by at most 1, and no rank's shard is empty."""
        return min(
            math.ceil(self.image_count / self.batch_size), self.image_count // self.world_size
        )

    @property
    def steps_per_epoch(self) -> int:
        """The number of optimizer steps per epoch."""
        return math.ceil(self.batches_per_epoch / self.accumulation_steps)

    def iter_steps(self, first_step: int) -> Iterator[tuple[int, list[list[int]]]]:
        """Yield, for each step from `first_step`, its epoch and this rank's indices per batch."""
        first_epoch, skipped_steps = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.image_count)
            batches = np.array_split(order, self.batches_per_epoch)
            for step in range(skipped_steps if epoch == first_epoch else 0, self.steps_per_epoch):
                start = step * self.accumulation_steps
                step_batches = batches[start : start + self.accumulation_steps]
                yield (
                    epoch,
                    [batch[self.rank :: self.world_size].tolist() for batch in step_batches],
                )
