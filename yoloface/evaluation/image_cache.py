"""Keeps decoded validation images in memory between validations."""

import threading
from collections.abc import Iterable, Iterator
from functools import partial

from yoloface.inference.detector import get_worker_count
from yoloface.io.images import DecodedImage, read_image
from yoloface.ops.images import compute_resized_size, resize_image
from yoloface.utils.concurrency import map_in_threads


class ValidationImageCache:
    """Stores images at the network's input scale until `max_bytes` is reached.

    Nothing is evicted: each validation reads all images in the same order, so an LRU cache smaller
    than the split would never have a hit.
    """

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self.stored_bytes = 0
        self._images: dict[tuple[str, int], DecodedImage] = {}
        self._lock = threading.Lock()

    def iter_images(self, paths: Iterable[str], long_side: int) -> Iterator[DecodedImage]:
        """Yield the images resized to `long_side` pixels (0: unchanged), decoded in threads."""
        thread_count = get_worker_count()
        load_image = partial(self._load_image, long_side=long_side)
        return map_in_threads(load_image, paths, thread_count, 3 * thread_count)

    def _load_image(self, path: str, long_side: int) -> DecodedImage:
        if (image := self._images.get((path, long_side))) is not None:
            return image
        pixels, size = read_image(path, long_side, fast=True)  # as the Detector does
        if long_side:
            pixels = resize_image(pixels, compute_resized_size(size, long_side))
        image = DecodedImage(pixels, size, path)
        with self._lock:
            if self.stored_bytes + pixels.nbytes <= self.max_bytes:
                self._images[path, long_side] = image
                self.stored_bytes += pixels.nbytes
        return image
