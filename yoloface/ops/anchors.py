"""Anchor matching by size ratio, and k-means anchor fitting."""

from typing import TYPE_CHECKING

import numpy as np

from yoloface.structures import Array

if TYPE_CHECKING:
    from torch import Tensor

_KMEANS_SAMPLE_COUNT = 20_000
_KMEANS_ITERATION_COUNT = 30


def match_anchor_ratio[Values: (Array, Tensor)](
    box_sizes: Values, anchor_sizes: Values, max_ratio: float
) -> Values:
    """Return a bool mask [..., N] of the pairs whose widths and heights differ by < `max_ratio`.

    The loss passes tensors and the dataset statistics pass arrays, so both apply the same rule.

    Args:
        box_sizes: [N, 2] widths and heights, in pixels.
        anchor_sizes: [..., 2] widths and heights, in pixels.
    """
    anchor_sizes = anchor_sizes[..., None, :]
    axis_mask = (box_sizes < anchor_sizes * max_ratio) & (anchor_sizes < box_sizes * max_ratio)
    return axis_mask[..., 0] & axis_mask[..., 1]


def has_matching_anchor(box_sizes: Array, anchor_sizes: Array, max_ratio: float) -> Array:
    """Return a bool mask [N] of the `box_sizes` [N, 2] that match any `anchor_sizes` [..., 2]."""
    pair_mask = match_anchor_ratio(box_sizes, anchor_sizes.reshape(-1, 2), max_ratio)
    return np.asarray(pair_mask.any(axis=0))


def fit_kmeans_anchors(
    box_sizes: Array, level_count: int, anchors_per_level: int
) -> list[list[int]]:
    """Cluster `box_sizes` [N, 2] in log space, deterministically.

    Returns:
        The `anchors` of a model YAML: one list [w0, h0, w1, h1, ...] per level, in pixels and in
        ascending order of area.
    """
    points = np.log(box_sizes[:: max(len(box_sizes) // _KMEANS_SAMPLE_COUNT, 1)].clip(min=1))
    points = points[np.argsort(points.sum(axis=1))]
    cluster_count = level_count * anchors_per_level
    centers = points[((np.arange(cluster_count) + 0.5) / cluster_count * len(points)).astype(int)]
    for _ in range(_KMEANS_ITERATION_COUNT):
        cluster_indices = np.square(points[:, None] - centers).sum(axis=2).argmin(axis=1)
        for cluster_index in np.unique(cluster_indices):
            centers[cluster_index] = points[cluster_indices == cluster_index].mean(axis=0)
    anchor_sizes = np.exp(centers[np.argsort(centers.sum(axis=1))])
    return anchor_sizes.round().astype(int).reshape(level_count, -1).tolist()
