"""The automatic split of a dataset's images into training and validation images."""

import hashlib
import os

import numpy as np

from yoloface.labels.table import LabelTable
from yoloface.structures import Array

_SAMPLE_BYTE_COUNT = 16_384
_ROBOFLOW_SEPARATOR = b".rf."  # NAME_jpg.rf.HASH.jpg is an augmented copy of NAME.jpg


def compute_image_hashes(table: LabelTable) -> Array:
    """Return a uint64 hash [image_count] of each image file's content.

    It covers the size, the middle and the end of the file, so that large datasets are not read
    whole. A collision only puts two images in the same split.
    """
    hashes = np.empty(len(table), np.uint64)
    for index, path in enumerate(table.paths):
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            content = str(size).encode()
            for offset in ((size - _SAMPLE_BYTE_COUNT) // 2, size - _SAMPLE_BYTE_COUNT):
                file.seek(max(offset, 0))
                content += file.read(_SAMPLE_BYTE_COUNT)
        hashes[index] = _hash_bytes(content)
    return hashes


def select_validation_images(table: LabelTable, image_hashes: Array, fraction: float) -> Array:
    """Return a bool mask [image_count] of the validation images: about `fraction` of all.

    An image's split depends only on its content, so it does not change when images are added,
    renamed or moved. The exception is a dataset so small that a split would have no objects: the
    annotated image nearest to the threshold then moves to it. The mask is all false if fewer
    than two distinct images have objects.
    """
    keys = _group_roboflow_copies(table, image_hashes)
    image_indices = np.repeat(np.arange(len(table)), table.annotation_counts)
    annotated_keys = np.unique(keys[image_indices[~table.annotations.ignore_mask]])
    if len(annotated_keys) < 2:
        return np.zeros(len(table), bool)
    val_mask = (keys / 2.0**64 < fraction) | (keys == annotated_keys[0])
    return val_mask & (keys != annotated_keys[-1])


def _group_roboflow_copies(table: LabelTable, image_hashes: Array) -> Array:
    """Return `image_hashes`, with one key for all augmented copies of a Roboflow image."""
    keys = image_hashes.copy()
    for index in np.flatnonzero(np.strings.find(table.paths, _ROBOFLOW_SEPARATOR) >= 0):
        original_name, separator, _ = os.path.basename(table.paths[index]).partition(
            _ROBOFLOW_SEPARATOR
        )
        if separator:
            keys[index] = _hash_bytes(original_name)
    # Identical files with different names must still have one key.
    _, first_indices, inverse = np.unique(image_hashes, return_index=True, return_inverse=True)
    return keys[first_indices][inverse]


def _hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
