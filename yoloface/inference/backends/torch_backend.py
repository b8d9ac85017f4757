"""Inference with torch: on a GPU, and for validation during training."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from yoloface.models import Checkpoint
from yoloface.structures import Array, Channels, Size

_MAX_BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 22}


class TorchBackend:
    """Runs a copy of a checkpoint's network with fused batch norms, in float16 on a GPU."""

    fixed_size: Size | None = None
    batch_size = 64

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.metadata = checkpoint.metadata
        self._device = device
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        self._network = checkpoint.network.fuse_batch_norm().to(device)
        self._network.model.to(self._dtype).to(memory_format=torch.channels_last)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __call__(
        self, images: Sequence[Array], score_threshold: float, use_all_threads: bool
    ) -> list[Array]:
        """Return the decoded predictions [N,C] per image. See `Backend`."""
        # Only images of equal shape share a batch: padding to a common shape would make a
        # result depend on the other images.
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_shape[image.shape].append(index)
        # cuDNN selects algorithms again for each batch size, which costs more than blank images.
        should_pad_batches = self._device.type == "cuda" and len(images) > 1
        results: dict[int, Array] = {}
        for (_, height, width), indices in indices_by_shape.items():
            max_batch_size = max(_MAX_BATCH_PIXELS[self._device.type] // (height * width), 1)
            for start in range(0, len(indices), max_batch_size):
                batch_indices = indices[start : start + max_batch_size]
                predictions = self._run_batch(
                    [images[index] for index in batch_indices],
                    max_batch_size if should_pad_batches else len(batch_indices),
                    score_threshold,
                )
                results.update(zip(batch_indices, predictions, strict=True))
        return [results[index] for index in range(len(images))]

    @torch.inference_mode()
    def _run_batch(
        self, images: list[Array], batch_size: int, score_threshold: float
    ) -> list[Array]:
        with self._lock:
            shape = (batch_size, *images[0].shape)
            batch = torch.zeros(shape, dtype=torch.uint8, device=self._device)
            for slot, image in zip(batch, images, strict=False):
                slot.copy_(torch.from_numpy(image), non_blocking=True)
            normalized = batch.to(self._dtype, memory_format=torch.channels_last) / 255
            decoded = self._network.coder(self._network(normalized))[: len(images)]
            candidate_mask = decoded[..., Channels.OBJECTNESS] > score_threshold
            predictions = decoded[candidate_mask].cpu().numpy()
            candidate_counts = candidate_mask.sum(dim=1).cpu().numpy()
        return np.split(predictions, candidate_counts.cumsum()[:-1])
