"""The detection network."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from yoloface.config.model_spec import ModelSpec
from yoloface.models.builder import build_layers
from yoloface.models.class_transfer import match_classes, transfer_class_channels
from yoloface.models.coder import Coder
from yoloface.models.fusion import fuse_conv_bn_pairs
from yoloface.structures import Channels


class Network(nn.Module):
    """A YOLOv5-face network, built from a model spec.

    Args:
        table: The architecture, as returned by `load_table`.
        objectness_prior: The initial objectness probability of every anchor. `None` selects
            upstream's initialization, which assumes 8 faces per 640x640 image.

    Attributes:
        spec: The architecture.
        model: One module per layer of `spec`.
        coder: The decoder of the head outputs.
        unused_layer_indices: The layers on which no head output depends. Their parameters receive
            no gradient.
    """

    def __init__(self, table: ModelSpec, objectness_prior: float | None = 0.01) -> None:
        super().__init__()
        nodes, strides = build_layers(table)
        self.spec = table
        self.model = nn.ModuleList(node.module for node in nodes)
        self.coder = Coder(strides, table.anchor_sizes, Channels(table.landmarks, table.nc))
        self._inputs = [(node.input_indices, node.is_multi_input) for node in nodes]
        self._last_consumer = {
            input_index: layer_index
            for layer_index, node in enumerate(nodes)
            for input_index in node.input_indices
        }
        self.unused_layer_indices = self._find_unused_layers()
        if table.activation == "relu":
            self._replace_silu_with_relu()
        self._init_head_biases(objectness_prior)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the head output [B, A, H / stride, W / stride, C] of each level.

        Args:
            images: [B, 3, H, W] RGB in [0, 1]. H and W must be multiples of the largest stride.
        """
        outputs: dict[int, Any] = {-1: images}
        for layer_index, module in enumerate(self.model):
            input_indices, is_multi_input = self._inputs[layer_index]
            inputs = [outputs[index] for index in input_indices]
            # Release the feature maps that no later layer reads.
            outputs = {
                index: output
                for index, output in outputs.items()
                if self._last_consumer.get(index, 0) > layer_index
            }
            outputs[layer_index] = module(inputs if is_multi_input else inputs[0])
        return list(outputs[len(self.model) - 1])

    @property
    def backbone(self) -> nn.ModuleList:
        """The modules of the layers listed under `backbone` in the spec."""
        return nn.ModuleList(list(self.model)[: len(self.spec.backbone)])

    def fuse_batch_norm(self) -> Self:
        """Return a frozen copy in evaluation mode, with batch norms folded into convolutions."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        fuse_conv_bn_pairs(network)
        return network

    @torch.no_grad()
    def load_matching_weights(
        self,
        source: Network,
        class_names: Sequence[str] | None = None,
        source_class_names: Sequence[str] | None = None,
    ) -> str:
        """Copy the weights of `source` whose names and shapes match, and return a summary.

        The head is copied channel by channel, so the class and landmark counts can differ. See
        `transfer_class_channels` for the classes.

        Args:
            source: The pretrained network.
            class_names: The class names of this network.
            source_class_names: The class names of `source`. Classes are matched by name if both
                lists are provided, and otherwise by index.
        """
        target_state, source_state = self._get_body_state_dict(), source._get_body_state_dict()
        matching_names = [
            name
            for name, tensor in target_state.items()
            if name in source_state and tensor.shape == source_state[name].shape
        ]
        for name in matching_names:
            target_state[name].copy_(source_state[name])
        if class_names is None or source_class_names is None:
            class_names, source_class_names = (
                [str(index) for index in range(network.spec.nc)] for network in (self, source)
            )
        head_outputs = self._load_head_weights(source, class_names, source_class_names)
        return (
            f"{len(matching_names)} of {len(target_state)} backbone and neck tensors; "
            f"head outputs: {', '.join(head_outputs) or 'none'}"
        )

    def _load_head_weights(
        self, source: Network, class_names: Sequence[str], source_class_names: Sequence[str]
    ) -> list[str]:
        """Copy the compatible head channels, and return a description of each copied group."""
        pairs = list(zip(self._get_head_parameters(), source._get_head_parameters(), strict=False))
        if self.coder.strides[0] != source.coder.strides[0] or any(
            (new.shape[0], new.shape[2]) != (old.shape[0], old.shape[2]) for new, old in pairs
        ):
            return []
        channels, source_channels = self.coder.channels, source.coder.channels
        groups = {"boxes and objectness": slice(0, channels.OBJECTNESS + 1)}
        if channels.landmark_count == source_channels.landmark_count > 0:
            groups["landmarks"] = channels.landmarks
        for (new, old), channel_slice in itertools.product(pairs, groups.values()):
            new[:, channel_slice] = old[:, channel_slice]

        class_pairs = [
            (new[:, channels.classes], old[:, source_channels.classes]) for new, old in pairs
        ]
        source_indices = match_classes(class_names, source_class_names)
        for (weight, source_weight), (bias, source_bias) in itertools.batched(
            class_pairs, 2, strict=True
        ):
            transfer_class_channels(weight, bias, source_weight, source_bias, source_indices)
        return [*groups, *(f"class {class_names[index]!r}" for index in sorted(source_indices))]

    def get_class_parameters(self) -> list[Tensor]:
        """Return detached views of the class channels of the head's weights and biases."""
        class_slice = self.coder.channels.classes
        return [view[:, class_slice].detach() for view in self._get_head_parameters()]

    def _get_body_state_dict(self) -> Mapping[str, Tensor]:
        return nn.ModuleList(list(self.model)[:-1]).state_dict()

    def _get_head_parameters(self) -> list[Tensor]:
        """Return views of each level's weight [A, C, in_channels] and bias [A, C, 1], in turn."""
        shape = (self.coder.anchors.shape[1], self.coder.channels.channel_count, -1)
        return [parameter.view(shape) for parameter in self.model[-1].parameters()]

    def _find_unused_layers(self) -> list[int]:
        layer_indices = range(len(self.model))
        used_indices = {layer_indices[-1]}
        for layer_index in reversed(layer_indices):
            if layer_index in used_indices:
                used_indices.update(self._inputs[layer_index][0])
        return [index for index in layer_indices if index not in used_indices]

    def _replace_silu_with_relu(self) -> None:
        for parent in list(self.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.SiLU):
                    setattr(parent, name, nn.ReLU(inplace=True))

    @torch.no_grad()
    def _init_head_biases(self, prior: float | None) -> None:
        channels = self.coder.channels
        for bias, stride in zip(self._get_head_parameters()[1::2], self.coder.strides, strict=True):
            odds = 8 / (640 / stride) ** 2 if prior is None else prior / (1 - prior)
            bias.zero_()
            bias[:, channels.OBJECTNESS] = math.log(odds)
            bias[:, channels.classes] = -math.log(max(channels.class_count - 1, 1))
