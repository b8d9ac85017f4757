"""Decoding of head outputs to pixels. The loss, inference and export share these formulas.

The `decode_*` functions are element-wise, so their arguments can have any broadcastable layout.
`cells` holds (column, row) grid indices, and `anchor_sizes` holds (width, height) in pixels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yoloface.structures import Array, Channels


def decode_centers(logits: Tensor, cells: Tensor, stride: Tensor | int) -> Tensor:
    """Return box centers in pixels: `(2 * sigmoid(logits) - 0.5 + cells) * stride`."""
    return logits.sigmoid() * (2 * stride) + (cells - 0.5) * stride


def decode_sizes(logits: Tensor, anchor_sizes: Tensor) -> Tensor:
    """Return box widths and heights in pixels: `(2 * sigmoid(logits)) ** 2 * anchor_sizes`."""
    sigmoid = logits.sigmoid()
    return sigmoid * sigmoid * (4 * anchor_sizes)


def decode_landmarks(
    offsets: Tensor, cells: Tensor, anchor_sizes: Tensor, stride: Tensor | int
) -> Tensor:
    """Return landmark coordinates in pixels: `offsets * anchor_sizes + cells * stride`."""
    return offsets * anchor_sizes + cells * stride


class Coder(nn.Module):
    """The box decoder of a detection head.

    Args:
        strides: The stride of each of the L levels, in pixels.
        anchors: [L, A, 2] anchor widths and heights, in pixels.
        channels: The layout of the C channels of each anchor's prediction.
    """

    anchors: Tensor

    def __init__(self, strides: Sequence[int], anchors: Array | Tensor, channels: Channels) -> None:
        super().__init__()
        self.strides = tuple(int(stride) for stride in strides)
        self.channels = channels
        self.register_buffer("anchors", torch.as_tensor(anchors).float(), persistent=False)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return predictions [B, anchor count, C], in pixels and probabilities.

        Args:
            maps: The head output [B, A, H, W, C] of each level.
        """
        levels = zip(maps, self.anchors, self.strides, strict=True)
        return torch.cat([self._decode_level(*level) for level in levels], dim=1)

    def _decode_level(self, output: Tensor, anchor_sizes: Tensor, stride: int) -> Tensor:
        channels = self.channels
        rows, columns = (torch.arange(n, device=output.device).float() for n in output.shape[2:4])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))  # [2, H, W]
        anchor_sizes = anchor_sizes[:, :, None, None]  # [A, 2, 1, 1]
        # Channels-first is the convolution's output layout, so each channel is contiguous.
        centers, sizes, objectness, offsets, classes = (
            output.permute(0, 1, 4, 2, 3)
            .float()
            .split([2, 2, 1, 2 * channels.landmark_count, channels.class_count], dim=2)
        )
        decoded = [
            decode_centers(centers, cells, stride),
            decode_sizes(sizes, anchor_sizes),
            objectness.sigmoid(),
        ]
        if channels.landmark_count:
            offsets = offsets.unflatten(2, (channels.landmark_count, 2))
            landmarks = decode_landmarks(offsets, cells, anchor_sizes[:, None], stride)
            decoded.append(landmarks.flatten(2, 3))
        # The class channel of a one-class model is not trained, so its probability is set to 1.
        decoded.append(classes.sigmoid() if channels.class_count > 1 else torch.ones_like(classes))
        return torch.cat(decoded, dim=2).permute(0, 1, 3, 4, 2).flatten(1, 3)
