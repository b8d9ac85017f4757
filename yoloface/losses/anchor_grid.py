"""A flat index over all anchors of a batch, so that the loss processes every level at once."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from yoloface.models.coder import Coder


class AnchorGrid:
    """The anchors of a batch of head outputs, ordered by level, image, row, column and anchor.

    This order is the memory layout of channels-last head outputs.

    Attributes:
        batch_size: B, the number of images.
        anchors_per_cell: A.
        shapes: (H, W) of each of the L levels, in cells.
        counts: The anchor count `B * H * W * A` of each level.
        anchors: [L, A, 2] anchor widths and heights, in pixels.
        strides: [L] strides, in pixels.
        grid_sizes: [L, 2] width and height of each level, in cells.
        level_offsets: [L] flat index of each level's first anchor.
        image_size: [2] width and height of the network input, in pixels.
    """

    def __init__(self, coder: Coder, head_outputs: Sequence[Tensor]) -> None:
        device = head_outputs[0].device
        self.batch_size, self.anchors_per_cell = head_outputs[0].shape[:2]
        self.shapes = [(output.shape[2], output.shape[3]) for output in head_outputs]
        self.counts = [output[..., 0].numel() for output in head_outputs]
        self.anchors = coder.anchors.to(device)
        self.strides = torch.tensor(coder.strides, device=device).float()
        self.grid_sizes = torch.tensor(self.shapes, device=device).flip(1)
        offsets = [0, *itertools.accumulate(self.counts[:-1])]
        self.level_offsets = torch.tensor(offsets, device=device)
        self.image_size = self.grid_sizes[0] * self.strides[0]

    def get_flat_indices(
        self, level_indices: Tensor, image_indices: Tensor, cells: Tensor, anchor_indices: Tensor
    ) -> Tensor:
        """Return the flat indices [M] of M anchors.

        Args:
            level_indices: [M], in [0, L).
            image_indices: [M], in [0, B).
            cells: [M, 2] column and row.
            anchor_indices: [M] index of the anchor within its cell, in [0, A).
        """
        widths, heights = self.grid_sizes[level_indices].unbind(-1)
        cell_indices = (image_indices * heights + cells[..., 1]) * widths + cells[..., 0]
        level_offsets = self.level_offsets[level_indices]
        return level_offsets + cell_indices * self.anchors_per_cell + anchor_indices

    def flatten(self, head_outputs: Sequence[Tensor]) -> Tensor:
        """Return the per-level outputs [B, A, H, W, C] as one tensor [anchor count, C]."""
        return torch.cat([output.permute(0, 2, 3, 1, 4).flatten(0, 3) for output in head_outputs])

    def unflatten(self, values: Tensor) -> list[Tensor]:
        """Return `values` [anchor count] as one view [B, A, H, W] per level."""
        return [
            level.view(self.batch_size, *shape, -1).permute(0, 3, 1, 2)
            for level, shape in zip(values.split(self.counts), self.shapes, strict=True)
        ]

    def scatter_mask(self, flat_indices: Tensor, valid_mask: Tensor) -> Tensor:
        """Return a bool mask [anchor count] that is true at `flat_indices[valid_mask]`."""
        counts = torch.zeros(sum(self.counts), device=flat_indices.device)
        return counts.index_add_(0, flat_indices, valid_mask.float()) > 0


def get_candidate_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Return one index tensor per dimension of `mask`, covering at least its true elements.

    On CPU, return the indices of the true elements. On other devices, return all indices, because
    `nonzero` synchronizes with the host and its dynamic output shape prevents CUDA graph capture.
    """
    if not _requires_static_shapes(mask.device):
        return mask.nonzero(as_tuple=True)
    ranges = [torch.arange(length, device=mask.device) for length in mask.shape]
    return tuple(indices.flatten() for indices in torch.meshgrid(ranges, indexing="ij"))


def _requires_static_shapes(device: torch.device) -> bool:
    return device.type != "cpu"
