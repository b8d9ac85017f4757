"""The built-in network blocks.

Attribute names and positions in each `Sequential` are the `state_dict` keys of stored checkpoints,
including upstream's, so they must not change.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yoloface.models.layers import (
    DepthwiseConv2d,
    LayoutAwareBatchNorm2d,
    concat_channels,
    shuffle_channels,
)

MAX_POOL_COUNT = 16


def build_batch_norm(channel_count: int) -> nn.BatchNorm2d:
    """Return a batch norm with YOLOv5's epsilon and momentum."""
    return LayoutAwareBatchNorm2d(channel_count, eps=1e-3, momentum=0.03)


def build_conv_bn(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    groups: int = 1,
    bias: bool = False,
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    """Return a convolution padded by `kernel_size // 2`, and the batch norm that follows it."""
    conv_type = DepthwiseConv2d if groups > 1 else nn.Conv2d
    conv = conv_type(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=bias
    )
    return conv, build_batch_norm(out_channels)


def build_depthwise_conv_bn(
    channel_count: int, kernel_size: int, stride: int, bias: bool = False
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    """Return a depthwise convolution and the batch norm that follows it."""
    return build_conv_bn(
        channel_count, channel_count, kernel_size, stride, groups=channel_count, bias=bias
    )


class Conv(nn.Module):
    """Convolution, batch norm and SiLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.conv, self.bn = build_conv_bn(in_channels, out_channels, kernel_size, stride, groups)
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class DWConv(Conv):
    """A `Conv` whose group count is the greatest common divisor of its channel counts."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        groups = math.gcd(in_channels, out_channels)
        super().__init__(in_channels, out_channels, kernel_size, stride, groups=groups)


class Focus(nn.Module):
    """Space-to-depth by a factor of 2, followed by a `Conv`."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        self.conv = Conv(4 * in_channels, out_channels, kernel_size, stride)

    def forward(self, x: Tensor) -> Tensor:
        # The channel order of upstream's weights, which differs from that of pixel_unshuffle.
        offsets = ((0, 0), (1, 0), (0, 1), (1, 1))
        return self.conv(torch.cat([x[:, :, row::2, column::2] for row, column in offsets], dim=1))


class StemBlock(nn.Module):
    """PeleeNet's stem: a `Conv`, then parallel stride-2 convolution and max pool branches."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 2
    ) -> None:
        super().__init__()
        self.stem_1 = Conv(in_channels, out_channels, kernel_size, stride)
        self.stem_2a = Conv(out_channels, out_channels // 2)
        self.stem_2b = Conv(out_channels // 2, out_channels, 3, 2)
        # Input sizes are multiples of the network's stride, so ceil_mode would have no effect.
        self.pool = nn.MaxPool2d(2, 2)
        self.stem_3 = Conv(2 * out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem_1(x)
        return self.stem_3(concat_channels([self.stem_2b(self.stem_2a(x)), self.pool(x)]))


class Bottleneck(nn.Module):
    """A 1x1 and a 3x3 `Conv`, with a residual connection if `shortcut` and the shapes agree."""

    def __init__(
        self, in_channels: int, out_channels: int, shortcut: bool = True, *, expansion: float = 0.5
    ) -> None:
        super().__init__()
        hidden_channels = int(out_channels * expansion)
        self.cv1 = Conv(in_channels, hidden_channels)
        self.cv2 = Conv(hidden_channels, out_channels, 3)
        self.has_residual = shortcut and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.has_residual else y


def _build_bottlenecks(channel_count: int, shortcut: bool, repeats: int) -> nn.Sequential:
    return nn.Sequential(
        *(Bottleneck(channel_count, channel_count, shortcut, expansion=1) for _ in range(repeats))
    )


class C3(nn.Module):
    """A cross stage partial (CSP) block with three convolutions and `repeats` bottlenecks."""

    def __init__(
        self, in_channels: int, out_channels: int, shortcut: bool = True, *, repeats: int = 1
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.cv1 = Conv(in_channels, hidden_channels)
        self.cv2 = Conv(in_channels, hidden_channels)
        self.cv3 = Conv(2 * hidden_channels, out_channels)
        self.m = _build_bottlenecks(hidden_channels, shortcut, repeats)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(concat_channels([self.m(self.cv1(x)), self.cv2(x)]))


class BottleneckCSP(nn.Module):
    """The CSP block that preceded `C3`, with a batch norm and LeakyReLU after the concatenation."""

    def __init__(
        self, in_channels: int, out_channels: int, shortcut: bool = True, *, repeats: int = 1
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.cv1 = Conv(in_channels, hidden_channels)
        self.m = _build_bottlenecks(hidden_channels, shortcut, repeats)
        self.cv3 = nn.Conv2d(hidden_channels, hidden_channels, 1, bias=False)
        self.cv2 = nn.Conv2d(in_channels, hidden_channels, 1, bias=False)
        self.bn = build_batch_norm(2 * hidden_channels)
        self.act = nn.LeakyReLU(0.1)
        self.cv4 = Conv(2 * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = concat_channels([self.cv3(self.m(self.cv1(x))), self.cv2(x)])
        return self.cv4(self.act(self.bn(x)))


class SPP(nn.Module):
    """Spatial pyramid pooling: concatenated stride-1 max pools between two 1x1 `Conv` blocks."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_sizes: Sequence[int] = (5, 9, 13)
    ) -> None:
        super().__init__()
        if len(kernel_sizes) > MAX_POOL_COUNT:
            raise ValueError(
                f"kernel_sizes must have at most {MAX_POOL_COUNT} values, got {len(kernel_sizes)}"
            )
        hidden_channels = in_channels // 2
        self.cv1 = Conv(in_channels, hidden_channels)
        self.pools = nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in kernel_sizes)
        self.cv2 = Conv(hidden_channels * (len(kernel_sizes) + 1), out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv2(concat_channels([x, *(pool(x) for pool in self.pools)]))


class ShuffleV2Block(nn.Module):
    """ShuffleNet V2's unit. At stride 1, half of the channels bypass the convolutions."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        if stride == 1 and in_channels != out_channels:
            raise ValueError(
                f"at stride 1, out_channels ({out_channels}) must equal in_channels ({in_channels})"
            )
        branch_channels = out_channels // 2
        self.stride = stride
        if stride > 1:
            self.branch1 = nn.Sequential(
                *build_depthwise_conv_bn(in_channels, 3, stride),
                *build_conv_bn(in_channels, branch_channels),
                nn.SiLU(),
            )
        self.branch2 = nn.Sequential(
            *build_conv_bn(in_channels if stride > 1 else branch_channels, branch_channels),
            nn.SiLU(),
            *build_depthwise_conv_bn(branch_channels, 3, stride),
            *build_conv_bn(branch_channels, branch_channels),
            nn.SiLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1:
            return shuffle_channels(self.branch1(x), self.branch2(x))
        bypass, branch_input = x.chunk(2, dim=1)
        return shuffle_channels(bypass, self.branch2(branch_input))


class _BlazeBlockBase(nn.Module):
    """SiLU of `main_layers` plus a shortcut, which is pooled and projected when `stride` > 1."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, main_layers: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.branch1 = nn.Sequential(*main_layers)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend(
                [nn.MaxPool2d(2, 2), *build_conv_bn(in_channels, out_channels, bias=True)]
            )
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.branch1(x) + self.shortcut(x))


class BlazeBlock(_BlazeBlockBase):
    """BlazeFace's single block: a 5x5 depthwise and a 1x1 convolution, with a shortcut."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int | None = None,
        stride: int = 1,
    ) -> None:
        hidden_channels = hidden_channels or in_channels
        main_layers = (
            *build_conv_bn(in_channels, hidden_channels, 5, stride, groups=in_channels, bias=True),
            *build_conv_bn(hidden_channels, out_channels, bias=True),
        )
        super().__init__(in_channels, out_channels, stride, main_layers)


class DoubleBlazeBlock(_BlazeBlockBase):
    """BlazeFace's double block: two pairs of a 5x5 and a 1x1 convolution, with a shortcut."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int | None = None,
        stride: int = 1,
    ) -> None:
        hidden_channels = hidden_channels or in_channels
        main_layers = (
            *build_depthwise_conv_bn(in_channels, 5, stride, bias=True),
            *build_conv_bn(in_channels, hidden_channels, bias=True),
            nn.SiLU(),
            *build_conv_bn(hidden_channels, hidden_channels, 5, bias=True),
            *build_conv_bn(hidden_channels, out_channels, bias=True),
        )
        super().__init__(in_channels, out_channels, stride, main_layers)


class Separable(nn.Module):
    """A depthwise separable convolution, with a residual connection if the shapes agree."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
    ) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *build_depthwise_conv_bn(in_channels, kernel_size, stride),
            *build_conv_bn(in_channels, out_channels),
        )
        self.act = nn.SiLU()
        self.has_residual = in_channels == out_channels and stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.main(x) + x if self.has_residual else self.main(x))


class Concat(nn.Module):
    """Concatenation of feature maps along the channel dimension."""

    def __init__(self, dimension: int = 1) -> None:
        super().__init__()
        if dimension != 1:
            raise ValueError(f"dimension must be 1 (channels), got {dimension!r}")

    def forward(self, features: list[Tensor]) -> Tensor:
        return concat_channels(features)


class Add(nn.Module):
    """Element-wise sum of feature maps."""

    def __init__(self, *unused_arguments: object) -> None:
        # A layer that is changed from `Concat` to `Add` often keeps its `[1]` argument.
        super().__init__()

    def forward(self, features: list[Tensor]) -> Tensor:
        return sum(features[1:], features[0])


class Detect(nn.Module):
    """The detection head: a 1x1 convolution per level, with output [B, A, H, W, C]."""

    def __init__(
        self, in_channels: Sequence[int], anchors_per_cell: int, channels_per_anchor: int
    ) -> None:
        super().__init__()
        self.anchors_per_cell = anchors_per_cell
        out_channels = anchors_per_cell * channels_per_anchor
        self.m = nn.ModuleList(nn.Conv2d(count, out_channels, 1) for count in in_channels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [
            conv(x).unflatten(1, (self.anchors_per_cell, -1)).permute(0, 1, 3, 4, 2)
            for conv, x in zip(self.m, features, strict=True)
        ]
