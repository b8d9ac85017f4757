"""Blocks against functional implementations that read their weights by upstream's tensor names."""

import pytest
import torch
from torch.nn import functional

from yoloface.models import BLOCK_REGISTRY
from yoloface.models.fusion import fuse_conv_bn_pairs


def apply_batch_norm(x, state, prefix):
    names = ("running_mean", "running_var", "weight", "bias")
    return functional.batch_norm(x, *(state[f"{prefix}bn.{name}"] for name in names), eps=1e-3)


def apply_conv(x, state, prefix, kernel_size=1, stride=1, groups=1):
    weight = state[f"{prefix}conv.weight"]
    assert weight.shape[2:] == (kernel_size, kernel_size)
    x = functional.conv2d(x, weight, None, stride, kernel_size // 2, groups=groups)
    return functional.silu(apply_batch_norm(x, state, prefix))


def apply_bottleneck(x, state, prefix, hidden_channels):
    x = apply_conv(x, state, f"{prefix}cv1.")
    assert x.shape[1] == hidden_channels
    return apply_conv(x, state, f"{prefix}cv2.", 3)


def apply_focus(x, state):
    # pixel_unshuffle orders each channel's offsets as (0, 0), (0, 1), (1, 0), (1, 1).
    x = functional.pixel_unshuffle(x, 2).unflatten(1, (-1, 4))[:, :, [0, 2, 1, 3]]
    return apply_conv(x.transpose(1, 2).flatten(1, 2), state, "conv.", 3)


def apply_bottleneck_csp(x, state):
    y = apply_conv(x, state, "cv1.")
    for index in range(2):
        y = y + apply_bottleneck(y, state, f"m.{index}.", hidden_channels=12)
    branches = [
        functional.conv2d(y, state["cv3.weight"]),
        functional.conv2d(x, state["cv2.weight"]),
    ]
    y = functional.leaky_relu(apply_batch_norm(torch.cat(branches, dim=1), state, ""), 0.1)
    return apply_conv(y, state, "cv4.")


@pytest.mark.parametrize(
    ("name", "arguments", "apply_reference"),
    [
        ("Focus", [24, 3], apply_focus),
        ("DWConv", [24, 3, 2], lambda x, state: apply_conv(x, state, "", 3, 2, groups=8)),
        ("Bottleneck", [16], lambda x, state: x + apply_bottleneck(x, state, "", 8)),
        ("Bottleneck", [16, False], lambda x, state: apply_bottleneck(x, state, "", 8)),
        ("Bottleneck", [24], lambda x, state: apply_bottleneck(x, state, "", 12)),
        ("BottleneckCSP", [24], apply_bottleneck_csp),
    ],
)
def test_block_matches_reference_before_and_after_fusion(name, arguments, apply_reference):
    torch.manual_seed(0)
    spec = BLOCK_REGISTRY[name]
    block = spec.factory(16, *arguments, **({"repeats": 2} if spec.has_inner_repeats else {}))
    state = block.eval().state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:  # batch norm parameters and statistics
            tensor.uniform_(0.5, 1.5)
    x = torch.randn(2, 16, 8, 12)
    expected = apply_reference(x, state)
    assert expected.shape[1] == arguments[0]
    torch.testing.assert_close(block(x), expected)
    fuse_conv_bn_pairs(block)
    torch.testing.assert_close(block(x), expected)
