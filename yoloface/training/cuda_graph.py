"""Replays a training step as a CUDA graph.

For networks of this size, launching the kernels takes longer than running them.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from yoloface.data import Batch
from yoloface.structures import IGNORE_CLASS, TargetColumn

_WARMUP_ITERATIONS = 2  # eager steps per input shape, in which cuDNN and the optimizers allocate


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_batches: list[Batch]
    static_output: Tensor


class CUDAGraphRunner:
    """Runs `step_function` on GPU copies of its batches, with one graph per set of image shapes."""

    def __init__(
        self, step_function: Callable[[list[Batch]], Tensor], device: torch.device
    ) -> None:
        self._step_function, self._device = step_function, device
        self._stream = torch.cuda.Stream(device)
        self._target_capacity = 0
        self._call_counts: Counter[object] = Counter()
        self.graphs: dict[object, _CapturedGraph] = {}

    def __call__(self, batches: list[Batch]) -> Tensor:
        target_count = max(len(batch.targets) for batch in batches)
        if target_count >= self._target_capacity:
            self._target_capacity = 64 + target_count * 3 // 2
            self.graphs.clear()
            self._memory_pool = torch.cuda.graph_pool_handle()
        key = tuple(batch.images.shape for batch in batches)
        self._call_counts[key] += 1

        if captured := self.graphs.get(key):
            for batch, static_batch in zip(batches, captured.static_batches, strict=True):
                copy_to_static_batch(static_batch, batch)
        else:
            static_batches = [
                copy_to_static_batch(self._allocate_static_batch(batch), batch) for batch in batches
            ]
            if self._call_counts[key] <= _WARMUP_ITERATIONS:
                return self._run_eagerly(static_batches)
            graph = torch.cuda.CUDAGraph()
            # The loader's pin-memory thread calls CUDA during the capture.
            with torch.cuda.graph(
                graph, self._memory_pool, self._stream, capture_error_mode="thread_local"
            ):
                static_output = self._step_function(static_batches)
            captured = self.graphs[key] = _CapturedGraph(graph, static_batches, static_output)
        captured.graph.replay()
        return captured.static_output.clone()

    def _run_eagerly(self, batches: list[Batch]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._step_function(batches)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _allocate_static_batch(self, batch: Batch) -> Batch:
        targets = torch.zeros(self._target_capacity, batch.targets.shape[1], device=self._device)
        return Batch(torch.empty_like(batch.images, device=self._device), targets)


def copy_to_static_batch(static_batch: Batch, batch: Batch) -> Batch:
    """Copy `batch` into `static_batch`, which has more target rows, and return `static_batch`.

    The padding rows become ignore regions of size zero, which match no anchor.
    """
    target_count = len(batch.targets)
    padding_rows = static_batch.targets[target_count:]
    padding_rows[:, TargetColumn.CLASS] = IGNORE_CLASS
    padding_rows[:, TargetColumn.SIZE] = 0
    # Distinct image indices keep the rows' no-op atomic adds from contending for one address.
    row_indices = torch.arange(len(padding_rows), device=padding_rows.device)
    padding_rows[:, TargetColumn.IMAGE] = row_indices % len(batch.images)
    static_batch.targets[:target_count].copy_(batch.targets, non_blocking=True)
    static_batch.images.copy_(batch.images, non_blocking=True)
    return static_batch
