"""Training defaults that depend on the hardware."""

import os

import torch

from yoloface.config import Config
from yoloface.utils.devices import supports_bfloat16


def resolve_dtype(config: Config, device: torch.device) -> torch.dtype:
    """Return the autocast dtype for `train.precision` on `device`."""
    name: str = config.train.precision
    if name == "auto":
        fallback = "float16" if device.type == "cuda" else "float32"
        name = "bfloat16" if supports_bfloat16(device.type) else fallback
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def resolve_worker_count(config: Config, device: torch.device, local_world_size: int) -> int:
    """Return the number of loader processes per training process."""
    if config.data.workers is not None:
        return config.data.workers
    core_count = (os.process_cpu_count() or 1) // local_world_size
    if device.type == "cuda" and core_count > 1:
        return min(core_count - 1, 16)
    # On a CPU, each worker takes a core from the step, whose threads then wait for each other.
    return core_count // 6
