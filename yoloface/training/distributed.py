"""The process group that torchrun started, or a single process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from yoloface.utils.devices import resolve_device
from yoloface.utils.launch import split_device_list

# The other ranks wait in a collective operation while rank 0 validates.
_COLLECTIVE_TIMEOUT = timedelta(hours=1)


@dataclass(frozen=True)
class DistributedContext:
    """The device of this process and its position in the process group."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that validates and writes files."""
        return self.rank == 0

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over all processes."""
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def broadcast_object[T](self, value: T) -> T:
        """Return the `value` that rank 0 passed, in every process."""
        objects = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(objects, device=torch.device("cpu"))
        return objects[0]


@contextmanager
def init_distributed(device_name: str) -> Iterator[DistributedContext]:
    """Select the device, join torchrun's process group if there is one, and yield the context.

    On exit, the process group is destroyed and the previous CUDA device is selected again.
    """
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    device = _select_device(device_name, world_size)
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if world_size == 1:
            yield DistributedContext(device)
            return
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
        stack.callback(dist.destroy_process_group)
        local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        yield DistributedContext(device, dist.get_rank(), world_size, local_world_size)


def _select_device(device_name: str, world_size: int) -> torch.device:
    """Return this process's entry of a device list, or with several processes, its local GPU."""
    names = split_device_list(device_name)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if len(names) > 1:
        return torch.device(resolve_device(names[local_rank]))
    device = torch.device(resolve_device(names[0]))
    if device.type != "cuda":
        return device
    return torch.device(resolve_device(str(local_rank if world_size > 1 else device.index or 0)))
