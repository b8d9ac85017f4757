"""The blocks that a model YAML can name. Only Python code can add to them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from yoloface.models import blocks


@dataclass(frozen=True)
class BlockSpec:
    """How the builder constructs and calls a block. `register_block` describes the fields."""

    factory: Callable[..., nn.Module]
    has_channel_arguments: bool = True
    has_inner_repeats: bool = False
    is_multi_input: bool = False


BLOCK_REGISTRY: dict[str, BlockSpec] = {
    "Conv": BlockSpec(blocks.Conv),
    "DWConv": BlockSpec(blocks.DWConv),
    "Focus": BlockSpec(blocks.Focus),
    "StemBlock": BlockSpec(blocks.StemBlock),
    "Bottleneck": BlockSpec(blocks.Bottleneck),
    "BottleneckCSP": BlockSpec(blocks.BottleneckCSP, has_inner_repeats=True),
    "C3": BlockSpec(blocks.C3, has_inner_repeats=True),
    "SPP": BlockSpec(blocks.SPP),
    "ShuffleV2Block": BlockSpec(blocks.ShuffleV2Block),
    "BlazeBlock": BlockSpec(blocks.BlazeBlock),
    "DoubleBlazeBlock": BlockSpec(blocks.DoubleBlazeBlock),
    "Separable": BlockSpec(blocks.Separable),
    "nn.Upsample": BlockSpec(nn.Upsample, has_channel_arguments=False),
    "nn.MaxPool2d": BlockSpec(nn.MaxPool2d, has_channel_arguments=False),
    "Concat": BlockSpec(blocks.Concat, has_channel_arguments=False, is_multi_input=True),
    "Add": BlockSpec(blocks.Add, has_channel_arguments=False, is_multi_input=True),
    "Detect": BlockSpec(blocks.Detect, is_multi_input=True),
}
BUILT_IN_BLOCK_NAMES = frozenset(BLOCK_REGISTRY)


def register_block[Factory: Callable[..., nn.Module]](
    factory: Factory,
    *,
    name: str | None = None,
    has_channel_arguments: bool = True,
    has_inner_repeats: bool = False,
    is_multi_input: bool = False,
) -> Factory:
    """Make a block available to model YAMLs, and return `factory`, so that this is a decorator.

    Registering a name again replaces the block, as when a notebook cell runs twice.

    Args:
        factory: An `nn.Module` class, or a function that returns a module.
        name: The block's name in a model YAML. The default is `factory.__name__`.
        has_channel_arguments: If true, the block is built as
            `factory(in_channels, out_channels, *args[1:])`, where `out_channels` is `args[0]`
            scaled by `width_multiple`. If false, it is built as `factory(*args)`.
        has_inner_repeats: If true, the repeat count is passed as the keyword argument `repeats`.
            If false, that many blocks are stacked.
        is_multi_input: If true, `forward` receives a list of feature maps, and `in_channels` is a
            list of their channel counts.

    Raises:
        ValueError: If `name` is a built-in block, on which stored checkpoints depend.
    """
    name = name or factory.__name__
    if name in BUILT_IN_BLOCK_NAMES:
        raise ValueError(f"name {name!r} is a built-in block; register yours under another name")
    BLOCK_REGISTRY[name] = BlockSpec(
        factory, has_channel_arguments, has_inner_repeats, is_multi_input
    )
    return factory
