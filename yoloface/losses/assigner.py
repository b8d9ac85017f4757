"""Assignment of anchors to targets: the `Assigner` interface and YOLOv5's implementation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from yoloface.losses.anchor_grid import AnchorGrid, get_candidate_indices
from yoloface.ops.anchors import match_anchor_ratio
from yoloface.structures import TargetColumn


@dataclass(frozen=True)
class AnchorMatches:
    """M candidate pairs of a target and an anchor.

    Pairs are masked instead of removed, so that M can be independent of the target values.

    Attributes:
        target_indices: [M] index into `targets`.
        level_indices: [M] level of the anchor.
        cells: [M, 2] column and row of the anchor.
        anchor_sizes: [M, 2] width and height of the anchor, in pixels.
        anchor_indices: [M] flat index of the anchor, from `AnchorGrid.get_flat_indices`.
        valid_mask: bool [M], true for the pairs that are matches.
    """

    target_indices: Tensor
    level_indices: Tensor
    cells: Tensor
    anchor_sizes: Tensor
    anchor_indices: Tensor
    valid_mask: Tensor


@dataclass(frozen=True)
class Assignment:
    """The training label of each anchor: positive, ignored, or otherwise background.

    Attributes:
        grid: The anchor order. `grid.unflatten` reshapes a mask to [B, A, H, W] per level.
        matches: The pairs of a face and an anchor. Its valid pairs are the positives.
        positive: bool [anchor count], true for anchors that are assigned to a face.
        ignored: bool [anchor count], true for anchors that are excluded from the loss.
    """

    grid: AnchorGrid
    matches: AnchorMatches
    positive: Tensor
    ignored: Tensor


class Assigner(Protocol):
    """A strategy that matches anchors to targets. `FaceLoss` applies the ignore rules to it."""

    def __call__(
        self, grid: AnchorGrid, head_outputs: Sequence[Tensor], targets: Tensor
    ) -> AnchorMatches:
        """Return the matches of all targets, including ignore regions. Gradients are disabled.

        Args:
            grid: The anchors of `head_outputs`.
            head_outputs: [B, A, H, W, C] per level, for strategies that use the predictions.
            targets: [N, 6 + 2K] in normalized coordinates. Zero-size boxes are padding, and must
                not be matched.
        """


class AnchorAssigner:
    """YOLOv5's assigner: a size ratio test, in the center cell and its two nearest neighbors.

    Args:
        max_ratio: A target matches an anchor when their widths and their heights both differ by
            less than this factor.
    """

    def __init__(self, max_ratio: float = 4.0) -> None:
        self.max_ratio = max_ratio

    def __call__(
        self, grid: AnchorGrid, head_outputs: Sequence[Tensor], targets: Tensor
    ) -> AnchorMatches:
        """Return the matches of `targets` [N, 6 + 2K]. The predictions are not used."""
        box_sizes = targets[:, TargetColumn.SIZE] * grid.image_size
        ratio_mask = match_anchor_ratio(box_sizes, grid.anchors, self.max_ratio)  # [L, A, N]
        grid_sizes = grid.grid_sizes[:, None]
        centers = targets[:, TargetColumn.CENTER] * grid_sizes  # [L, N, 2] in cells
        neighbor_cells, cell_mask = get_neighbor_cells(centers, grid_sizes)
        valid_mask = ratio_mask[:, :, None] & cell_mask[:, None]  # [L, A, 3, N]

        candidates = get_candidate_indices(valid_mask)
        level_indices, anchor_indices, neighbor_indices, target_indices = candidates
        cells = neighbor_cells[level_indices, neighbor_indices, target_indices]
        image_indices = targets[:, TargetColumn.IMAGE].long()[target_indices]
        flat_indices = grid.get_flat_indices(level_indices, image_indices, cells, anchor_indices)
        return AnchorMatches(
            target_indices=target_indices,
            level_indices=level_indices,
            cells=cells,
            anchor_sizes=grid.anchors[level_indices, anchor_indices],
            anchor_indices=flat_indices,
            valid_mask=valid_mask[candidates],
        )


def get_neighbor_cells(centers: Tensor, grid_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cell of each center, and its nearest neighbor cell along x and along y.

    Args:
        centers: [L, N, 2] x and y, in cells.
        grid_sizes: [L, 1, 2] width and height of each level, in cells.

    Returns:
        The cells [L, 3, N, 2] as column and row, and a bool mask [L, 3, N]. The mask is false for a
        neighbor outside the grid, and when the center is exactly in the middle of its cell.
    """
    center_cells = centers.floor().clamp(min=0).minimum(grid_sizes - 1)
    directions = (centers - center_cells - 0.5).sign()
    neighbors = (center_cells + directions).clamp(min=0).minimum(grid_sizes - 1)
    (x, y), (neighbor_x, neighbor_y) = center_cells.unbind(-1), neighbors.unbind(-1)
    columns, rows = torch.stack([x, neighbor_x, x], dim=1), torch.stack([y, y, neighbor_y], dim=1)
    masks = [torch.ones_like(x, dtype=torch.bool), neighbor_x != x, neighbor_y != y]
    return torch.stack([columns, rows], dim=-1).long(), torch.stack(masks, dim=1)
