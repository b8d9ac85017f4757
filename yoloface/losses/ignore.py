"""Ignore regions: targets that are neither faces nor background, and the anchors they exclude."""

from dataclasses import replace

import torch
from torch import Tensor

from yoloface.config.loss_schema import IgnoreConfig
from yoloface.losses.anchor_grid import AnchorGrid, get_candidate_indices
from yoloface.losses.assigner import AnchorMatches, Assignment
from yoloface.ops.boxes import is_below_min_size
from yoloface.structures import TargetColumn

# Maximum number of (region, anchor) pairs in memory at once.
_CPU_CHUNK_SIZE = 1 << 21
_GPU_CHUNK_SIZE = 1 << 27


def apply_ignore_regions(
    grid: AnchorGrid, matches: AnchorMatches, targets: Tensor, config: IgnoreConfig
) -> Assignment:
    """Return the assignment in which no ignore region of `targets` [N, 6 + 2K] has a positive."""
    sizes = targets[:, TargetColumn.SIZE] * grid.image_size
    region_mask = is_ignore_region(targets[:, TargetColumn.CLASS], sizes, config)
    (indices,) = get_candidate_indices(region_mask)
    ignore_mask = compute_ignore_mask(
        grid,
        targets[indices, TargetColumn.IMAGE].long(),
        targets[indices, TargetColumn.CENTER] * grid.image_size,
        sizes[indices] * region_mask[indices, None],  # candidates that are faces get zero size
        config.threshold,
    )
    is_region_match = region_mask[matches.target_indices]
    if config.matched:
        ignore_mask |= grid.scatter_mask(
            matches.anchor_indices, matches.valid_mask & is_region_match
        )

    valid_mask = matches.valid_mask & ~is_region_match
    if config.wins:
        valid_mask &= ~ignore_mask[matches.anchor_indices]
    positive_mask = grid.scatter_mask(matches.anchor_indices, valid_mask)
    face_matches = replace(matches, valid_mask=valid_mask)
    return Assignment(grid, face_matches, positive_mask, ignore_mask & ~positive_mask)


def is_ignore_region(classes: Tensor, sizes: Tensor, config: IgnoreConfig) -> Tensor:
    """Return a bool mask [N] of the ignore regions, from classes [N] and sizes [N, 2] in pixels."""
    region_mask = (classes < 0) | is_below_min_size(sizes, config.min_size)
    for ignored_class in config.classes:
        region_mask = region_mask | (classes == ignored_class)
    return region_mask


def compute_ignore_mask(
    grid: AnchorGrid, image_indices: Tensor, centers: Tensor, sizes: Tensor, threshold: float
) -> Tensor:
    """Return a bool mask [anchor count] of the anchors whose IoA with a region exceeds `threshold`.

    IoA is the intersection divided by the area of the anchor, after clipping it to the image.

    Args:
        grid: The anchors.
        image_indices: [N] image of each region.
        centers: [N, 2] region centers, in pixels.
        sizes: [N, 2] region widths and heights, in pixels.
        threshold: The IoA threshold, in [0, 1].
    """
    x1, y1 = (centers - sizes / 2).unbind(-1)
    x2, y2 = (centers + sizes / 2).unbind(-1)
    level_masks = []
    for (height, width), stride, anchors in zip(
        grid.shapes, grid.strides, grid.anchors, strict=True
    ):
        # Intersection is separable in x and y, so each region costs O(H + W) before the product.
        x_overlap = _compute_axis_overlap(x1, x2, anchors[:, 0], width, stride)  # [N, W, A]
        y_overlap = _compute_axis_overlap(y1, y2, anchors[:, 1], height, stride)  # [N, H, A]
        max_row_ioa = y_overlap * x_overlap.amax(dim=1, keepdim=True)
        region_indices, row_indices = get_candidate_indices((max_row_ioa > threshold).any(dim=2))

        counts = x_overlap.new_zeros(grid.batch_size * height, width, len(anchors))
        chunk_size = (_CPU_CHUNK_SIZE if counts.is_cpu else _GPU_CHUNK_SIZE) // counts[0].numel()
        chunks = zip(region_indices.split(chunk_size), row_indices.split(chunk_size), strict=True)
        for regions, rows in chunks:
            exceeds_threshold = x_overlap[regions] * y_overlap[regions, rows, None] > threshold
            counts.index_add_(0, image_indices[regions] * height + rows, exceeds_threshold.float())
        level_masks.append(counts.flatten() > 0)
    return torch.cat(level_masks)


def _compute_axis_overlap(
    starts: Tensor, ends: Tensor, anchor_lengths: Tensor, cell_count: int, stride: Tensor
) -> Tensor:
    """Return the fraction [N, cell_count, A] of each clipped anchor inside each of N intervals."""
    cell_centers = (torch.arange(cell_count, device=starts.device)[:, None] + 0.5) * stride
    anchor_starts = (cell_centers - anchor_lengths / 2).clamp(min=0)
    anchor_ends = (cell_centers + anchor_lengths / 2).minimum(cell_count * stride)
    lengths = anchor_ends.minimum(ends[:, None, None]) - anchor_starts.maximum(
        starts[:, None, None]
    )
    return lengths.clamp(min=0) / (anchor_ends - anchor_starts)
