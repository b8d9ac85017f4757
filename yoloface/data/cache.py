"""A cache of decoded images at the training resolution."""

import math
import os
import time

import numpy as np
from tqdm import tqdm

from yoloface.data.shared_buffer import SharedBuffer
from yoloface.io.images import read_image
from yoloface.labels import LabelTable
from yoloface.ops.images import compute_resized_size, resize_image
from yoloface.structures import Array
from yoloface.utils.concurrency import map_in_threads


class ImageCache:
    """Maps an image index to its RGB pixels [H,W,3], resized to `long_side`.

    Images that `preload_images` has not stored are read from disk on each access.
    """

    def __init__(self, table: LabelTable, long_side: int) -> None:
        self._table, self._long_side = table, long_side
        self.sizes = np.array(
            [compute_resized_size(size, long_side) for size in table.sizes.tolist()]
        )
        self._offsets = np.full(len(table), -1)
        self._buffer = SharedBuffer(0)

    def preload_images(self, max_bytes: float, timeout: float = math.inf) -> int:
        """Decode images until `max_bytes` or `timeout` seconds is reached, and return their count.

        Worker processes that start afterward share the images.
        """
        deadline = time.monotonic() + timeout
        byte_counts = 3 * self.sizes.prod(axis=1)
        # The largest source images come first, because they are the slowest to decode.
        order = np.argsort(-self._table.sizes.prod(axis=1, dtype=np.int64), kind="stable")
        end_offsets = np.cumsum(byte_counts[order])
        cached_indices = order[end_offsets <= max_bytes]
        self._offsets[:] = -1
        self._buffer = SharedBuffer(int(byte_counts[cached_indices].sum()))

        def store_image(position: int) -> None:
            image_index = cached_indices[position]
            offset = end_offsets[position] - byte_counts[image_index]
            self._buffer.array[offset : end_offsets[position]] = self[image_index].ravel()
            self._offsets[image_index] = offset

        thread_count, image_count = os.process_cpu_count() or 1, len(cached_indices)
        results = map_in_threads(store_image, range(image_count), thread_count, 4 * thread_count)
        for _ in tqdm(results, "Caching images", image_count, leave=False, disable=None, delay=1):
            if time.monotonic() > deadline:
                break
        results.close()
        return int((self._offsets >= 0).sum())

    def __getitem__(self, image_index: int) -> Array:
        width, height = self.sizes[image_index].tolist()
        if (offset := self._offsets[image_index]) < 0:
            image, _ = read_image(self._table.get_image_path(image_index), self._long_side)
            return resize_image(image, (width, height))
        return self._buffer.array[offset : offset + 3 * width * height].reshape(height, width, 3)
