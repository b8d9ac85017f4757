"""Reader of upstream (deepcam-cn/yolov5-face) checkpoints, which are pickled `nn.Module` objects.

Each class that such a pickle references is replaced with a stub, so no upstream code is needed and
nothing in the file is executed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from yoloface.errors import YolofaceError
from yoloface.structures import Channels

_STUBBED_NAMES_BY_MODULE = {
    "models.yolo": "Model Detect",
    "models.common": (
        "Conv StemBlock Bottleneck C3 SPP ShuffleV2Block BlazeBlock DoubleBlazeBlock Concat "
        "Focus DWConv BottleneckCSP"
    ),
    "torch.nn.modules.activation": "SiLU ReLU LeakyReLU Hardswish",
    "torch.nn.modules.batchnorm": "BatchNorm2d SyncBatchNorm",
    "torch.nn.modules.container": "Sequential ModuleList",
    "torch.nn.modules.conv": "Conv2d",
    "torch.nn.modules.linear": "Identity",
    "torch.nn.modules.module": "Module",
    "torch.nn.modules.pooling": "MaxPool2d",
    "torch.nn.modules.upsampling": "Upsample",
    "numpy": "ndarray dtype",
    "numpy.core.multiarray": "_reconstruct scalar",
    "numpy._core.multiarray": "_reconstruct scalar",
}
# Forks add their own keys to the model YAML, which only their own code reads.
_ARCHITECTURE_KEYS = ("ch", "depth_multiple", "width_multiple", "backbone", "head")
_SAFE_GLOBALS_LOCK = threading.Lock()  # torch's list of safe globals is process-wide


class _PickleStub:
    """A replacement for a pickled class, which stores the object's state and has no behavior."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


# Each stub has the name and module of the class that it replaces.
_STUB_CLASSES: list[Any] = [
    type(name, (_PickleStub,), {"__module__": module})
    for module, names in _STUBBED_NAMES_BY_MODULE.items()
    for name in names.split()
]


@contextmanager
def allow_stub_classes() -> Iterator[None]:
    """Return a context in which `torch.load(weights_only=True)` reads upstream classes as stubs."""
    with _SAFE_GLOBALS_LOCK, torch.serialization.safe_globals(_STUB_CLASSES):
        yield


def convert_upstream_checkpoint(content: Any) -> dict[str, Any]:
    """Return an unpickled upstream checkpoint as a dict with the keys of a yoloface checkpoint.

    Args:
        content: The dict that upstream's train.py saves, or the model alone.
    """
    model = (content.get("ema") or content["model"]) if isinstance(content, dict) else content
    modules = dict(_iter_named_modules(model))
    weights = {
        prefix + name: tensor.detach()
        for prefix, module in modules.items()
        for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items()
        if tensor is not None
    }
    model_yaml = model.state["yaml"]
    head_prefix = f"model.{len(model_yaml['backbone']) + len(model_yaml['head']) - 1}."
    # Upstream's autoanchor updates this buffer but not the model's YAML.
    anchors = weights.pop(f"{head_prefix}anchor_grid").flatten(1).tolist()
    del weights[f"{head_prefix}anchors"]
    class_count = modules[head_prefix].state.get("nc") or model_yaml["nc"]
    head_channel_count = len(weights[f"{head_prefix}m.0.bias"])
    spec = {key: model_yaml[key] for key in _ARCHITECTURE_KEYS if key in model_yaml} | {
        "nc": class_count,
        "landmarks": _infer_landmark_count(head_channel_count, len(anchors[0]) // 2, class_count),
        "activation": _infer_activation(modules),
        "anchors": anchors,
    }
    return {
        "table": spec,
        "weights": weights,
        "names": _get_class_names(model, class_count),
        "image_size": 640,
        "training": None,
    }


def _iter_named_modules(module: _PickleStub, prefix: str = "") -> Iterator[tuple[str, _PickleStub]]:
    """Yield `module` and its descendants, each with the prefix of its `state_dict` keys."""
    yield prefix, module
    for name, child in module.state["_modules"].items():
        yield from _iter_named_modules(child, f"{prefix}{name}.")


def _infer_landmark_count(head_channel_count: int, anchors_per_cell: int, class_count: int) -> int:
    """Return the landmark count, which upstream and its forks hard-code and do not store."""
    other_channel_count = anchors_per_cell * Channels(0, class_count).channel_count
    landmark_channel_count = head_channel_count - other_channel_count
    if (
        not anchors_per_cell
        or landmark_channel_count < 0
        or landmark_channel_count % (2 * anchors_per_cell)
    ):
        raise YolofaceError(
            f"the head has {head_channel_count} output channels, which is not {anchors_per_cell} "
            f"anchors * (5 + 2 * landmarks + {class_count} classes) for any landmark count"
        )
    return landmark_channel_count // (2 * anchors_per_cell)


def _infer_activation(modules: dict[str, _PickleStub]) -> str:
    """Return the spec's `activation`, which forks change in their code instead of the YAML."""
    # BottleneckCSP, the only block with a `cv4`, always has one LeakyReLU of its own.
    names = {
        type(child).__name__
        for module in modules.values()
        for child in module.state["_modules"].values()
        if type(child).__module__ == "torch.nn.modules.activation"
        and not (type(child).__name__ == "LeakyReLU" and "cv4" in module.state["_modules"])
    }
    if names <= {"SiLU"}:
        return "silu"
    if names == {"ReLU"}:
        return "relu"
    raise YolofaceError(
        f"the activations must be all SiLU or all ReLU, got {' and '.join(sorted(names))}"
    )


def _get_class_names(model: _PickleStub, class_count: int) -> list[str]:
    """Return the stored class names, or an empty list if there is not one per class."""
    names = model.state.get("names") or []
    if isinstance(names, dict):
        names = [names[index] for index in sorted(names)]
    return [str(name) for name in names] if len(names) == class_count else []
