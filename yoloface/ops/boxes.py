"""Box operations. Boxes are xyxy unless stated otherwise, and pixel i spans [i, i + 1)."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from yoloface.structures import Array

if TYPE_CHECKING:
    from torch import Tensor

# Keeps a box of exactly `min_size` pixels from falling below it through normalization round-off.
_SIZE_TOLERANCE = 1e-3
_BOXES_PER_CHUNK = 256


def is_below_min_size[Values: (Array, Tensor)](box_sizes: Values, min_size: float) -> Values:
    """Return a bool mask [N] of the boxes whose width and height are both below `min_size`.

    Args:
        box_sizes: [N, 2] widths and heights in pixels, as an array or a tensor.
    """
    below_mask = box_sizes < min_size - _SIZE_TOLERANCE
    return below_mask[..., 0] & below_mask[..., 1]


def convert_cxcywh_to_xyxy(centers: Array, sizes: Array) -> Array:
    """Return xyxy boxes [..., 4] from `centers` [..., 2] and `sizes` [..., 2]."""
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def convert_xyxy_to_xywh(boxes: Array) -> Array:
    """Return xyxy `boxes` [N, 4] as left, top, width and height [N, 4]."""
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def compute_box_areas(boxes: Array) -> Array:
    """Return the areas [...] of `boxes` [..., 4]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersections(boxes1: Array, boxes2: Array) -> Array:
    """Return the pairwise intersection areas [N, M] of `boxes1` [N, 4] and `boxes2` [M, 4]."""
    a, b = boxes1.T[:, :, None], boxes2.T[:, None, :]
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(boxes1: Array, boxes2: Array) -> Array:
    """Return the pairwise IoU [N, M] of `boxes1` [N, 4] and `boxes2` [M, 4]."""
    intersections = compute_intersections(boxes1, boxes2)
    unions = compute_box_areas(boxes1)[:, None] + compute_box_areas(boxes2) - intersections
    return intersections / np.maximum(unions, 1e-12)


def compute_ioa(boxes1: Array, boxes2: Array) -> Array:
    """Return the pairwise intersections [N, M] divided by the areas of `boxes1` [N, 4]."""
    areas = np.maximum(compute_box_areas(boxes1)[:, None], 1e-12)
    return compute_intersections(boxes1, boxes2) / areas


def compute_sparse_overlaps(
    boxes1: Array,
    boxes2: Array,
    threshold: float,
    compute_overlap: Callable[[Array, Array], Array] = compute_iou,
) -> tuple[Array, Array, Array]:
    """Return the P pairs whose overlap is at least `threshold`, which must be positive.

    Each vertical strip of `boxes1` is compared only with the `boxes2` that intersect it, so a
    crowd never needs the whole [N, M] matrix.

    Returns:
        Indices [P] into `boxes1`, indices [P] into `boxes2`, and the overlaps [P], sorted by the
        first index and then by the second.
    """
    if len(boxes1) <= _BOXES_PER_CHUNK or not len(boxes2):
        overlaps = compute_overlap(boxes1, boxes2)
        rows, columns = np.nonzero(overlaps >= threshold)
        return rows, columns, overlaps[rows, columns]
    chunks = []
    chunk_starts = range(_BOXES_PER_CHUNK, len(boxes1), _BOXES_PER_CHUNK)
    for indices1 in np.split(np.argsort(boxes1[:, 0]), chunk_starts):
        strip = boxes1[indices1]
        strip_mask = (boxes2[:, 2] > strip[:, 0].min()) & (boxes2[:, 0] < strip[:, 2].max())
        indices2 = np.flatnonzero(strip_mask)
        rows, columns, overlaps = compute_sparse_overlaps(
            strip, boxes2[indices2], threshold, compute_overlap
        )
        chunks.append((indices1[rows], indices2[columns], overlaps))
    rows, columns, overlaps = map(np.concatenate, zip(*chunks, strict=True))
    order = np.lexsort((columns, rows))
    return rows[order], columns[order], overlaps[order]


def round_up_to_multiple(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple
