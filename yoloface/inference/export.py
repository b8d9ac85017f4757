"""ONNX export, verified against torch."""

import dataclasses
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from yoloface.errors import YolofaceError
from yoloface.inference.backends.onnx_backend import create_session
from yoloface.inference.detector import resolve_thresholds
from yoloface.inference.onnx_nms import append_nms
from yoloface.inference.sparse_head import SparseNetwork
from yoloface.io.files import write_atomically
from yoloface.models import Checkpoint, Network, load_checkpoint
from yoloface.structures import Array, ModelMetadata, Size

OPSET = 18


def export_checkpoint(
    weights: str | Path,
    output_path: str | Path,
    *,
    shape: Size | None = None,
    raw: bool = False,
    uint8: bool = False,
    nms: bool = False,
    conf_thres: float | None = None,
    iou_thres: float | None = None,
) -> Path:
    """Export the checkpoint `weights`, and return `output_path`.

    The model maps `images` [B,3,H,W], RGB float32 in [0, 1], to `faces` [B,anchors,C] in pixels.

    Args:
        shape: Fixes the input at one image of this (width, height).
        raw: Outputs the head logits [B,A*C,H/stride,W/stride] as `map0`, `map1`... instead.
        uint8: Makes the input uint8 in [0, 255].
        nms: Outputs `detections` [N,7+2K] instead; see `append_nms`.
        conf_thres: The score threshold of `nms`. Default: the model's.
        iou_thres: The IoU threshold of `nms`. Default: 0.5.

    Raises:
        YolofaceError: If the outputs of the exported model differ from torch's.
    """
    output_path = Path(output_path).expanduser()
    if output_path.suffix.lower() != ".onnx":
        raise YolofaceError(f"output must end in .onnx, got {output_path}")
    if raw and nms:
        raise YolofaceError("raw and nms cannot be combined: NMS requires decoded boxes")
    if not nms and (conf_thres, iou_thres) != (None, None):
        raise YolofaceError("conf_thres and iou_thres apply only to an export with nms")
    checkpoint = load_checkpoint(weights)
    metadata = checkpoint.metadata
    conf_thres, iou_thres = resolve_thresholds(metadata, conf_thres, iou_thres)
    model = _export_dense_graph(checkpoint, shape, raw, uint8)
    if nms:
        append_nms(model, metadata.channels, conf_thres, iou_thres)
        metadata = dataclasses.replace(metadata, conf_thres=conf_thres)
    write_atomically(output_path, _serialize_model(model, metadata))
    return output_path


def export_sparse_graph(checkpoint: Checkpoint) -> bytes:
    """Return the serialized ONNX model that the Detector runs on a CPU. Its format is internal.

    It maps `images` uint8 [1,3,H,W] and a scalar `score_threshold` to `candidates` [N,C]: the
    decoded anchors of only those grid cells in which an objectness exceeds the threshold.
    """
    stride = max(checkpoint.metadata.strides)
    rows, columns = torch.export.dims("rows", "columns", min=1, max=4096)
    model = _trace_module(
        SparseNetwork(_prepare_network(checkpoint, uint8=True)),
        {
            "images": _make_pixels(1, (4 * stride, 3 * stride)),
            "score_threshold": torch.tensor(-1.0),
        },
        ["candidates"],
        ({2: stride * rows, 3: stride * columns}, None),
    )

    pixels = _make_pixels(1, (2 * stride, 5 * stride))
    with torch.no_grad():
        levels = checkpoint.network.eval()(pixels / 255)
        decoded = checkpoint.network.coder(levels)[0].split([x[0, ..., 0].numel() for x in levels])
    # The dense output of a level is ordered by anchor, and the sparse one by cell.
    anchors_per_cell = levels[0].shape[1]
    expected = [
        x.unflatten(0, (anchors_per_cell, -1)).transpose(0, 1).flatten(0, 1) for x in decoded
    ]
    inputs = {"images": pixels.numpy(), "score_threshold": np.array(-1, np.float32)}
    _verify_outputs(model, inputs, [torch.cat(expected)])
    return _serialize_model(model, checkpoint.metadata)


class _DenseWrapper(nn.Module):
    def __init__(self, network: Network, raw: bool) -> None:
        super().__init__()
        self.network, self.raw = network, raw

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        head_outputs = self.network(images.float())
        if self.raw:  # inverts the head's reshape, so that the graph ends at the convolutions
            return tuple(level.permute(0, 1, 4, 2, 3).flatten(1, 2) for level in head_outputs)
        return (self.network.coder(head_outputs),)


def _export_dense_graph(
    checkpoint: Checkpoint, shape: Size | None, raw: bool, uint8: bool
) -> onnx.ModelProto:
    strides = checkpoint.metadata.strides
    stride = max(strides)
    if shape and any(length <= 0 or length % stride for length in shape):
        raise YolofaceError(f"shape must be positive multiples of {stride}, got {tuple(shape)}")
    batch, rows, columns = torch.export.dims("batch", "rows", "columns", min=1, max=4096)
    pixels = _make_pixels(1, shape) if shape else _make_pixels(2, (4 * stride, 3 * stride))
    model = _trace_module(
        _DenseWrapper(_prepare_network(checkpoint, uint8), raw),
        {"images": pixels if uint8 else pixels / 255},
        [f"map{level}" for level in range(len(strides))] if raw else ["faces"],
        None if shape else ({0: batch, 2: stride * rows, 3: stride * columns},),
    )

    pixels = _make_pixels(1, shape or (2 * stride, 5 * stride))
    with torch.no_grad():
        expected_outputs = _DenseWrapper(checkpoint.network.eval(), raw)(pixels / 255)
    _verify_outputs(
        model, {"images": (pixels if uint8 else pixels / 255).numpy()}, expected_outputs
    )
    return model


def _prepare_network(checkpoint: Checkpoint, uint8: bool) -> Network:
    """Return a fused copy of the network, which takes values in [0, 255] if `uint8` is true."""
    network = checkpoint.network.fuse_batch_norm()
    if uint8:  # folds the division by 255 into the convolutions that read the image
        for convolution in _find_input_convolutions(network):
            convolution.weight.div_(255)
    return network


def _find_input_convolutions(network: Network) -> list[nn.Conv2d]:
    """Return the convolutions that no other convolution precedes, such as that of a Focus block."""
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    input_convolutions = []

    # The probe image is NaN and every convolution outputs zeros, so NaN marks the image's values.
    def record_input(convolution: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if inputs[0].isnan().any():
            input_convolutions.append(convolution)
        return torch.zeros_like(output)

    hooks = [convolution.register_forward_hook(record_input) for convolution in convolutions]
    stride = max(network.coder.strides)
    network(torch.full((1, 3, stride, stride), torch.nan))
    for hook in hooks:
        hook.remove()
    return input_convolutions


def _make_pixels(batch_size: int, size: Size) -> Tensor:
    """Return seeded random uint8 images [B,3,H,W] of `size` (width, height)."""
    shape, generator = (batch_size, 3, size[1], size[0]), torch.Generator().manual_seed(0)
    return torch.randint(256, shape, generator=generator, dtype=torch.uint8)


def _trace_module(
    module: nn.Module, inputs: dict[str, Tensor], output_names: list[str], dynamic_shapes: Any
) -> onnx.ModelProto:
    with _silence_exporter(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for item in (*model.graph.node, *model.graph.value_info, *model.graph.initializer, model.graph):
        del item.metadata_props[:]  # stack traces, which contain local file paths
    return model


def _verify_outputs(
    model: onnx.ModelProto, inputs: dict[str, Array], expected_outputs: Sequence[Tensor]
) -> None:
    outputs = create_session(model.SerializeToString(), thread_count=1).run(None, inputs)
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        if not np.allclose(actual, expected, rtol=1e-3, atol=0.02):
            raise YolofaceError(
                "the exported model was discarded: its outputs differ from torch's by up to "
                f"{np.abs(actual - expected.numpy()).max():.3g}"
            )


def _serialize_model(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    for key, value in dataclasses.asdict(metadata).items():
        if value is not None:
            model.metadata_props.add(key=key, value=json.dumps(value))
    return model.SerializeToString()


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the warnings that torch's exporter emits about its own internals."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)
