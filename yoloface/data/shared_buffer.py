"""Memory that loader processes share, under any start method and without /dev/shm."""

import mmap
import os
import pickle
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np

from yoloface.ops.boxes import round_up_to_multiple
from yoloface.structures import Array

_MIN_SHARED_BYTES = 1 << 16
_ALIGNMENT = 64


class SharedBuffer:
    """A byte array in an anonymous file, which the system frees when its last user exits.

    Passing it to a new process shares the memory. `multiprocessing.shared_memory` and torch's
    shared tensors are not used because they reside in /dev/shm, which Docker limits to 64 MB.
    """

    def __init__(self, byte_count: int, inherited_descriptor: Any = None) -> None:
        if inherited_descriptor is None:
            self._descriptor = _create_anonymous_file()
            os.ftruncate(self._descriptor, max(byte_count, 1))
        else:
            self._descriptor = inherited_descriptor.detach()
        weakref.finalize(self, os.close, self._descriptor)
        mapping = mmap.mmap(self._descriptor, max(byte_count, 1))
        self.array: Array = np.frombuffer(mapping, np.uint8, byte_count)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (len(self.array), reduction.DupFd(self._descriptor))


class SharedObject[T]:
    """Passes `value` to new processes that share one read-only copy of its large arrays."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._buffer: SharedBuffer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        views, slices, offset = [], [], 0

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _MIN_SHARED_BYTES:
                return True
            views.append(buffer.raw())
            return False

        content = pickle.dumps(self.value, protocol=5, buffer_callback=is_in_band)
        for view in views:
            slices.append(slice(offset, offset + view.nbytes))
            offset += round_up_to_multiple(view.nbytes, _ALIGNMENT)
        if self._buffer is None:
            self._buffer = SharedBuffer(offset)
            for view, byte_range in zip(views, slices, strict=True):
                self._buffer.array[byte_range] = view
        return _load_shared_object, (content, self._buffer, slices)


def _load_shared_object(
    content: bytes, buffer: SharedBuffer, slices: list[slice]
) -> SharedObject[Any]:
    views = [buffer.array[byte_range].data.toreadonly() for byte_range in slices]
    return SharedObject(pickle.loads(content, buffers=views))


def _create_anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("yoloface")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
