"""Checkpoint files: plain tensors, and the model spec from which the network is rebuilt."""

import io
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from yoloface.config.dataset_spec import get_default_class_names
from yoloface.config.model_spec import ModelSpec
from yoloface.config.parsing import validate_config
from yoloface.errors import YolofaceError
from yoloface.io.files import resolve_weights_path, write_atomically
from yoloface.io.weights import validate_weights_file
from yoloface.models.network import Network
from yoloface.models.upstream_checkpoint import allow_stub_classes, convert_upstream_checkpoint
from yoloface.structures import FACE_LANDMARK_NAMES, ModelMetadata

FORMAT = "yoloface"
VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """A network and the metadata that detection needs.

    Attributes:
        network: The network, with its weights.
        class_names: One name per class channel.
        image_size: The default long side for detection, in pixels.
        training_state: The state needed to resume a run. Only `last.pt` contains it.
        conf_thres: The model's default score threshold for detection, if it has one.
    """

    network: Network
    class_names: list[str]
    image_size: int = 640
    training_state: dict[str, Any] | None = None
    conf_thres: float | None = None

    def __post_init__(self) -> None:
        if len(self.class_names) != self.network.spec.nc:
            raise YolofaceError(
                f"class_names must have one name per class of the network "
                f"({self.network.spec.nc}), got {self.class_names!r}"
            )
        if self.conf_thres is not None and not 0 <= self.conf_thres <= 1:
            raise YolofaceError(f"conf_thres must be in [0, 1], got {self.conf_thres}")

    @property
    def metadata(self) -> ModelMetadata:
        """The description of the model that a detector uses and an ONNX file stores."""
        spec = self.network.spec
        has_face_landmarks = spec.landmarks == len(FACE_LANDMARK_NAMES)
        numbered_landmarks = [str(index) for index in range(spec.landmarks)]
        return ModelMetadata(
            names=self.class_names,
            landmarks=FACE_LANDMARK_NAMES if has_face_landmarks else numbered_landmarks,
            strides=self.network.coder.strides,
            anchors=spec.anchor_sizes.tolist(),
            image_size=self.image_size,
            conf_thres=self.conf_thres,
        )

    def save(self, path: str | Path) -> None:
        """Write the checkpoint to `path` atomically."""
        content = {
            "format": FORMAT,
            "version": VERSION,
            "table": self.network.spec.model_dump(mode="json"),
            # Built-in types only, because load_checkpoint rejects NumPy scalars.
            "names": [str(name) for name in self.class_names],
            "image_size": int(self.image_size),
            "conf_thres": None if self.conf_thres is None else float(self.conf_thres),
            "weights": {name: value.cpu() for name, value in self.network.state_dict().items()},
            "training": self.training_state,
        }
        # Serialize in memory, because torch.save reports a full disk as an obscure RuntimeError.
        buffer = io.BytesIO()
        torch.save(content, buffer)
        write_atomically(Path(path), buffer.getbuffer())


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Return the checkpoint at `path`, with its network on the CPU and in evaluation mode.

    `path` is a yoloface checkpoint, an upstream checkpoint, or the name of a bundled model. No code
    in the file is executed.
    """
    path = resolve_weights_path(path)
    validate_weights_file(path)
    try:
        return _build_checkpoint(_unpickle_file(path))
    except YolofaceError as error:
        raise YolofaceError(f"{path}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise YolofaceError(f"{path}: not a yoloface or YOLOv5-face checkpoint") from error


def _unpickle_file(path: Path) -> Any:
    try:
        with allow_stub_classes():
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch.load can raise almost any exception on a corrupt file
        rejected_global = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and rejected_global:
            raise YolofaceError(
                f"not a supported yoloface or YOLOv5-face checkpoint: it references "
                f"{rejected_global[1]}, which is not loaded because that could execute code"
            ) from error
        raise YolofaceError("the file is corrupt or is not a PyTorch checkpoint") from error


def _build_checkpoint(content: Any) -> Checkpoint:
    if _is_state_dict(content):
        raise YolofaceError(
            "contains only a state_dict, without the architecture; load it into a Network and "
            "save that with yoloface.models.Checkpoint"
        )
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        content = convert_upstream_checkpoint(content)
    elif content["version"] > VERSION:
        raise YolofaceError(
            f"checkpoint version {content['version']} is newer than the supported version "
            f"{VERSION}; upgrade yoloface"
        )
    network = Network(validate_config(ModelSpec, content["table"], "model spec"))
    _load_weights(network, content["weights"])
    return Checkpoint(
        network.eval(),
        list(content["names"] or get_default_class_names(network.spec.nc)),
        content["image_size"],
        content["training"],
        content.get("conf_thres"),
    )


def _is_state_dict(content: Any) -> bool:
    if not isinstance(content, dict) or not content:
        return False
    weights = content.get("model", content.get("state_dict", content))
    return isinstance(weights, dict) and all(isinstance(x, Tensor) for x in weights.values())


def _load_weights(network: Network, weights: dict[str, Tensor]) -> None:
    expected_shapes, actual_shapes = (
        {name: list(tensor.shape) for name, tensor in state.items()}
        for state in (network.state_dict(), weights)
    )
    for name in expected_shapes | actual_shapes:
        expected, actual = (shapes.get(name, "none") for shapes in (expected_shapes, actual_shapes))
        if expected != actual:
            raise YolofaceError(
                f"the weights do not match the model spec: for tensor {name}, the expected shape "
                f"is {expected}, got {actual}"
            )
    network.load_state_dict(weights)
