"""A detection head for export that decodes only the grid cells above the score threshold."""

import torch
from torch import Tensor, nn

from yoloface.models import Coder, Network
from yoloface.structures import Channels


class SparseNetwork(nn.Module):
    """Wraps `network`, whose head it replaces in place.

    The decoding formulas are linear in the stride, the anchor size and the cell position. The
    cells of all levels are therefore decoded together, as cell (0, 0) with stride 1 and anchors
    of size 1, and then scaled and translated. This keeps the graph's operator count low.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        coder = network.coder
        convolutions = network.model[-1].get_submodule("m").children()
        self.levels = nn.ModuleList(
            _SparseLevel(*level, coder.channels)
            for level in zip(convolutions, coder.strides, coder.anchors, strict=True)
        )
        self.unit_coder = Coder([1], torch.ones_like(coder.anchors[:1]), coder.channels)
        network.model[-1] = nn.Identity()
        self.network = network

    def forward(self, images: Tensor, score_threshold: Tensor) -> Tensor:
        """Return the decoded anchors [N,C] of the cells with an objectness above the threshold.

        Args:
            images: [1,3,H,W].
            score_threshold: A scalar.
        """
        outputs = [
            level(features, images.shape[3], score_threshold)
            for level, features in zip(self.levels, self.network(images.float()), strict=True)
        ]
        logits, scales, offsets = map(torch.cat, zip(*outputs, strict=True))
        decoded = self.unit_coder([logits.unflatten(1, (scales.shape[1], 1, 1, scales.shape[2]))])
        return (decoded * scales + offsets[:, None]).flatten(0, 1)


class _SparseLevel(nn.Module):
    """Computes the objectness of every cell, and the other channels only where it is high."""

    def __init__(
        self, convolution: nn.Module, stride: int, anchor_sizes: Tensor, channels: Channels
    ) -> None:
        super().__init__()
        self.stride = stride
        weight = convolution.get_parameter("weight").flatten(1)  # [A*C, input channels]
        bias = convolution.get_parameter("bias")
        objectness_rows = slice(channels.OBJECTNESS, None, channels.channel_count)
        self.weight, self.bias = nn.Buffer(weight.clone()), nn.Buffer(bias.clone())
        self.objectness_weight = nn.Buffer(weight[objectness_rows].clone())
        self.objectness_bias = nn.Buffer(bias[objectness_rows, None].clone())

        scales = torch.ones(len(anchor_sizes), channels.channel_count)
        scales[:, channels.CENTER] = stride
        scales[:, channels.SIZE] = anchor_sizes
        scales[:, channels.landmarks] = anchor_sizes.repeat(1, channels.landmark_count)
        self.scales = nn.Buffer(scales)
        row_column_to_xy = torch.tensor([[0.0, stride], [stride, 0.0]])
        cell_to_offsets = torch.zeros(2, channels.channel_count)
        cell_to_offsets[:, channels.CENTER] = row_column_to_xy
        cell_to_offsets[:, channels.landmarks] = row_column_to_xy.repeat(1, channels.landmark_count)
        self.cell_to_offsets = nn.Buffer(cell_to_offsets)

    def forward(
        self, features: Tensor, input_width: int, score_threshold: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits [N,A*C], scales [N,A,C] and offsets [N,C] of the selected cells."""
        # Reading the shape of `features` would stop ONNX Runtime from fusing the layers before it.
        width = input_width // self.stride
        features = features.reshape(self.weight.shape[1], -1)
        objectness = (self.objectness_weight @ features + self.objectness_bias).amax(0).sigmoid()
        cells = torch.nonzero(objectness.reshape(-1, width) > score_threshold)
        selected = features.index_select(1, cells[:, 0] * width + cells[:, 1])
        return (
            nn.functional.linear(selected.T, self.weight, self.bias),
            self.scales.expand(cells.shape[0], -1, -1),
            cells.float() @ self.cell_to_offsets,
        )
