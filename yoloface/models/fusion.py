"""Folding of batch norms into the preceding convolutions, for inference."""

import itertools
from collections.abc import Iterable

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from yoloface.models.blocks import Conv
from yoloface.models.layers import DepthwiseConv2d, LayoutAwareBatchNorm2d

# Exact types, because a subclass can compute a different function of the same parameters.
_CONV_TYPES = (nn.Conv2d, DepthwiseConv2d)
_NORM_TYPES = (nn.BatchNorm2d, nn.SyncBatchNorm, LayoutAwareBatchNorm2d)


def fuse_conv_bn_pairs(model: nn.Module) -> None:
    """Fold batch norms into convolutions in place. `model` must be in evaluation mode.

    Only `Conv` and `nn.Sequential` are fused, because their data flow is known. A batch norm that
    another block calls directly is left unchanged.
    """
    for parent in list(model.modules()):
        for conv_name, norm_name in _get_consecutive_children(parent):
            conv, norm = getattr(parent, conv_name), getattr(parent, norm_name)
            if type(conv) in _CONV_TYPES and type(norm) in _NORM_TYPES and norm.track_running_stats:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def _get_consecutive_children(module: nn.Module) -> Iterable[tuple[str, str]]:
    """Return the name pairs of children of which the second is the first's only consumer."""
    if type(module).forward is Conv.forward:
        return [("conv", "bn")]
    if type(module).forward is nn.Sequential.forward:
        # named_children would omit the second occurrence of a shared module.
        return itertools.pairwise(list(module._modules))
    return []
