"""Standard operations, implemented so that they use PyTorch's fast channels-last CPU kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def concat_channels(features: Sequence[Tensor]) -> Tensor:
    """Return the concatenation [B, sum of C, H, W] of feature maps [B, C, H, W]."""
    return torch.cat([_ensure_channels_last_gradient(x) for x in features], dim=1)


def shuffle_channels(first: Tensor, second: Tensor) -> Tensor:
    """Return [B, 2C, H, W] with the channels of two feature maps [B, C, H, W] alternating.

    This is ShuffleNet's concatenation and channel shuffle in one copy, which preserves the memory
    format of the inputs.
    """
    if torch.compiler.is_exporting() or second.is_contiguous():
        return torch.stack([first, second], dim=2).flatten(1, 2)
    halves = [_ensure_channels_last_gradient(x).permute(0, 2, 3, 1) for x in (first, second)]
    return torch.stack(halves, dim=-1).flatten(3).permute(0, 3, 1, 2)


class DepthwiseConv2d(nn.Conv2d):
    """A grouped convolution that runs in float32 on CPU when it is strided.

    The bfloat16 CPU backward pass of a strided depthwise convolution is ten times slower.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.bfloat16 or x.device.type != "cpu" or self.stride == (1, 1):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class LayoutAwareBatchNorm2d(nn.BatchNorm2d):
    """Batch norm that trains in channels-first format on CPU when it has fewer than 16 channels.

    In channels-last format the per-thread sums would share a cache line (false sharing), which is
    slower than a single thread.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.num_features >= 16 or not self.training or not x.is_cpu or x.is_contiguous():
            return super().forward(x)
        return super().forward(x.contiguous()).contiguous(memory_format=torch.channels_last)


class _ChannelsLastGradient(torch.autograd.Function):
    """The identity, with a backward pass that makes the gradient channels-last contiguous."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.contiguous(memory_format=torch.channels_last)


def _ensure_channels_last_gradient(x: Tensor) -> Tensor:
    # The gradient of a concatenation input is a strided slice, for which the CPU backward pass of
    # SiLU is not vectorized.
    should_copy = x.requires_grad and x.device.type == "cpu" and not x.is_contiguous()
    return _ChannelsLastGradient.apply(x) if should_copy else x
