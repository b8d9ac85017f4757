"""Construction of the layer graph of a model spec, from registered blocks only."""

import copy
import math
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from yoloface.config.model_spec import LayerSpec, ModelSpec
from yoloface.errors import YolofaceError, format_suggestion
from yoloface.models.registry import BLOCK_REGISTRY, BUILT_IN_BLOCK_NAMES, BlockSpec
from yoloface.structures import Channels

MAX_PARAMETERS = 300_000_000  # four times yolov5l6
MAX_BLOCKS = 2000
MAX_CHANNELS = 8192
MAX_VALUES_PER_PIXEL = 1024  # of one feature map: 1.7 GB for a 640x640 image in float32
MAX_STRIDE = 1024

_LITERALS = {"None": None, "False": False, "True": True}  # upstream's YAMLs contain these strings
# Shapes are inferred from an empty batch, so the size costs no memory or time. It exceeds
# MAX_STRIDE because a feature map stops shrinking at 1x1, which would hide a larger stride.
_PROBE_SIZE = 4 * MAX_STRIDE
_LAYER_REPR = reprlib.Repr(maxlevel=3, maxstring=60)


@dataclass(frozen=True)
class GraphNode:
    """A layer's module and its inputs.

    Attributes:
        module: The block, or a `Sequential` of repeated blocks.
        input_indices: The indices of the layers that produce the inputs. The image has index -1.
        is_multi_input: Whether `module` takes a list of feature maps instead of one.
    """

    module: nn.Module
    input_indices: list[int]
    is_multi_input: bool


def build_layers(spec: ModelSpec) -> tuple[list[GraphNode], list[int]]:
    """Return one newly initialized node per layer of `spec`, and the stride of each head level.

    Raises:
        YolofaceError: If a layer is invalid or the model exceeds a limit. The message contains the
            layer's index and definition.
    """
    layers = [*spec.backbone, *spec.head]
    detect_indices = [index for index, layer in enumerate(layers) if layer[2] == "Detect"]
    if detect_indices != [len(layers) - 1]:
        raise YolofaceError(
            f"model spec: Detect must be the last layer ({len(layers) - 1}) and no other, "
            f"got Detect at layers {detect_indices}"
        )
    _validate_model_size(layers, spec)
    probes = {-1: _make_probe(3)}
    nodes = []
    for layer_index, layer in enumerate(layers):
        with _wrap_layer_errors(layer_index, layer):
            block = _get_block_spec(layer[2])
            input_indices = _resolve_input_indices(layer[0], layer_index, block.is_multi_input)
            inputs = [probes[index] for index in input_indices]
            module = _build_block(block, layer, [x.shape[1] for x in inputs], spec)
            if layer[2] == "Detect":
                strides = [_compute_stride(x) for x in inputs]
            else:
                probes[layer_index] = _run_probe(layer[2], module, inputs)
                _validate_feature_map_size(probes[layer_index])
        nodes.append(GraphNode(module.train(), input_indices, block.is_multi_input))
    return nodes, strides


def _validate_model_size(layers: list[LayerSpec], spec: ModelSpec) -> None:
    """Check the block and parameter limits without allocating weights."""
    block_count = sum(_scale_repeats(layer[1], spec.depth_multiple) for layer in layers)
    if block_count > MAX_BLOCKS:
        raise YolofaceError(
            f"model spec: the model has {block_count:,} blocks, including repeats; "
            f"the limit is {MAX_BLOCKS:,}"
        )
    channel_counts, parameter_count = {-1: 3}, 0
    for layer_index, layer in enumerate(layers):
        with _wrap_layer_errors(layer_index, layer):
            block = _get_block_spec(layer[2])
            input_indices = _resolve_input_indices(layer[0], layer_index, block.is_multi_input)
            in_channels = [channel_counts[index] for index in input_indices]
            with torch.device("meta"):
                module = _build_block(block, layer, in_channels, spec)
            parameter_count += sum(parameter.numel() for parameter in module.parameters())
            if parameter_count > MAX_PARAMETERS:
                raise ValueError(
                    f"the model has {parameter_count:,} parameters up to this layer; "
                    f"the limit is {MAX_PARAMETERS:,}"
                )
            if layer[2] == "Detect":
                break
            if block.has_channel_arguments:
                channel_counts[layer_index] = _scale_channels(layer[3], spec.width_multiple)
            else:
                inputs = [_make_probe(channel_count) for channel_count in in_channels]
                channel_counts[layer_index] = _run_probe(layer[2], module, inputs).shape[1]


@contextmanager
def _wrap_layer_errors(layer_index: int, layer: LayerSpec) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, TypeError, ValueError, RuntimeError) as error:
        message = str(error).partition("\n")[0]  # torch appends a C++ stack trace to some errors
        raise YolofaceError(
            f"model spec, layer {layer_index} {_LAYER_REPR.repr(list(layer))}: {message}"
        ) from None


def _make_probe(channel_count: int) -> Tensor:
    return torch.zeros(0, channel_count, _PROBE_SIZE, _PROBE_SIZE)


@torch.no_grad()
def _run_probe(block_name: str, module: nn.Module, inputs: list[Tensor]) -> Tensor:
    """Return the output [0, C, H, W] of `module` for empty batches."""
    if block_name not in BUILT_IN_BLOCK_NAMES:
        # A custom block can fail on an empty batch, for example in `x.view(len(x), -1)`. The meta
        # device has no such limit, but its first use imports modules for about a second.
        module = copy.deepcopy(module).to("meta")
        inputs = [torch.empty(1, *x.shape[1:], device="meta") for x in inputs]
    output = module.eval()(inputs if BLOCK_REGISTRY[block_name].is_multi_input else inputs[0])
    if not isinstance(output, Tensor) or output.ndim != 4:
        raise ValueError("the block must return one tensor [B, C, H, W]")
    return torch.zeros(0, *output.shape[1:])


def _validate_feature_map_size(probe: Tensor) -> None:
    values_per_pixel = math.prod(probe.shape[1:]) / _PROBE_SIZE**2
    if values_per_pixel > MAX_VALUES_PER_PIXEL:
        raise ValueError(
            f"the output has {values_per_pixel:,.0f} values per image pixel; "
            f"the limit is {MAX_VALUES_PER_PIXEL:,}"
        )


def _get_block_spec(name: str) -> BlockSpec:
    if name not in BLOCK_REGISTRY:
        raise ValueError(
            f"unknown block {name!r}; the registered blocks are {', '.join(BLOCK_REGISTRY)}"
            f"{format_suggestion(name, BLOCK_REGISTRY)}"
        )
    return BLOCK_REGISTRY[name]


def _resolve_input_indices(
    references: int | list[int], layer_index: int, is_multi_input: bool
) -> list[int]:
    """Return the absolute indices of a layer's `from` field, whose negative values are relative."""
    references = references if isinstance(references, list) else [references]
    if len(references) != 1 and not is_multi_input:
        raise ValueError(f"the block takes 1 input, got {len(references)}")
    if not all(-layer_index - 1 <= reference < layer_index for reference in references):
        raise ValueError(f"'from' must refer to earlier layers, got {references}")
    return [reference if reference >= 0 else layer_index + reference for reference in references]


def _compute_stride(probe: Tensor) -> int:
    height, width = probe.shape[2:]
    if height != width or _PROBE_SIZE % height:
        raise ValueError(
            f"each input's stride must be a power of 2, but a {_PROBE_SIZE}x{_PROBE_SIZE} image "
            f"gives a {width}x{height} feature map; check the kernel sizes and paddings"
        )
    stride = _PROBE_SIZE // height
    if stride > MAX_STRIDE:
        raise ValueError(f"each input's stride must be at most {MAX_STRIDE}, got {stride} or more")
    return stride


def _build_block(
    block: BlockSpec, layer: LayerSpec, in_channels: list[int], spec: ModelSpec
) -> nn.Module:
    _, repeats, name, arguments = layer
    if name == "Detect":
        return _build_head(block, in_channels, spec)
    arguments = [_LITERALS.get(x, x) if isinstance(x, str) else x for x in arguments]
    repeats = _scale_repeats(repeats, spec.depth_multiple)

    first_arguments = repeat_arguments = arguments
    if block.has_channel_arguments:
        out_channels = _scale_channels(arguments, spec.width_multiple)
        block_in_channels = in_channels if block.is_multi_input else in_channels[0]
        first_arguments = [block_in_channels, out_channels, *arguments[1:]]
        repeat_arguments = [out_channels, out_channels, *arguments[1:]]
    if block.has_inner_repeats:
        return block.factory(*first_arguments, repeats=repeats)
    module = block.factory(*first_arguments)
    if repeats == 1 or block.is_multi_input:
        return module
    return nn.Sequential(module, *(block.factory(*repeat_arguments) for _ in range(repeats - 1)))


def _build_head(block: BlockSpec, in_channels: list[int], spec: ModelSpec) -> nn.Module:
    if len(in_channels) != len(spec.anchors):
        raise ValueError(
            f"Detect has {len(in_channels)} inputs, but 'anchors' has {len(spec.anchors)} levels"
        )
    channels = Channels(spec.landmarks, spec.nc)
    return block.factory(in_channels, spec.anchor_sizes.shape[1], channels.channel_count)


def _scale_repeats(repeats: int, depth_multiple: float) -> int:
    return max(round(repeats * depth_multiple), 1) if repeats > 1 else 1


def _scale_channels(arguments: list[Any], width_multiple: float) -> int:
    """Return `arguments[0] * width_multiple`, rounded up to a multiple of 8."""
    channel_count = arguments[0] if arguments else None
    if not isinstance(channel_count, int) or not 0 < channel_count <= MAX_CHANNELS:
        raise ValueError(
            f"the first argument must be a channel count in [1, {MAX_CHANNELS}], "
            f"got {channel_count!r}"
        )
    return math.ceil(channel_count * width_multiple / 8) * 8
