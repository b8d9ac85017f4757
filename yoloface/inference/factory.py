"""Creates a Detector with the backend that suits a weights file and a device."""

import hashlib
import logging
from pathlib import Path

from yoloface.errors import YolofaceError
from yoloface.inference.backends import Backend
from yoloface.inference.detector import Detector, resolve_thresholds
from yoloface.io.files import (
    BUNDLED,
    BUNDLED_MODELS,
    get_cache_directory,
    resolve_weights_path,
    write_atomically,
)
from yoloface.io.weights import validate_weights_file
from yoloface.utils.devices import resolve_device

logger = logging.getLogger(__name__)

_GRAPH_VERSION = 2  # increment when the exported graph changes, to invalidate cached conversions


def load(
    weights: str | Path | None = None,
    *,
    img_size: int | None = None,
    conf_thres: float | None = None,
    iou_thres: float | None = None,
    device: str = "auto",
    augment: bool = False,
) -> Detector:
    """Return a Detector.

    Args:
        weights: `bundled` (the default), `bundled-medium`, `bundled-fast`, a yoloface or
            upstream checkpoint, or an ONNX file.
        img_size: The long side of the network input, in pixels. 0 keeps each image's size.
            Default: the size at which the model was validated.
        conf_thres: The score that a detection must exceed. Default: the threshold stored with
            the model, or 0.55.
        iou_thres: The IoU above which NMS removes the box with the lower score. Default: 0.5.
        device: `auto`, `cpu`, `cuda` or a GPU index.
        augment: Enables test-time augmentation by flip and scale.
    """
    backend = _create_backend(weights or BUNDLED, device)
    img_size = backend.metadata.image_size if img_size is None else img_size
    thresholds = resolve_thresholds(backend.metadata, conf_thres, iou_thres)
    return Detector(backend, img_size, *thresholds, augment=augment)


def _create_backend(weights: str | Path, device: str) -> Backend:
    path = resolve_weights_path(weights, ".onnx")
    validate_weights_file(path)
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx and weights not in BUNDLED_MODELS:
        if device not in ("auto", "cpu"):
            raise YolofaceError(
                f"{path}: ONNX files run on the CPU, got device '{device}'; use the .pt file"
            )
    elif (resolved_device := resolve_device(device)) != "cpu":
        import torch

        from yoloface.inference.backends.torch_backend import TorchBackend
        from yoloface.models import load_checkpoint

        checkpoint = load_checkpoint(weights if is_onnx else path)
        return TorchBackend(checkpoint, torch.device(resolved_device))

    from yoloface.inference.backends.onnx_backend import OnnxBackend

    return OnnxBackend(path if is_onnx else _get_cached_onnx(path))


def _get_cached_onnx(checkpoint_path: Path) -> Path | bytes:
    """Return the ONNX conversion of a checkpoint, which is cached by the checkpoint's hash."""
    with open(checkpoint_path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    cache_path = get_cache_directory() / "models" / f"{digest}-{_GRAPH_VERSION}.onnx"
    if cache_path.is_file():
        return cache_path

    from yoloface.inference.export import export_sparse_graph
    from yoloface.models import load_checkpoint

    checkpoint = load_checkpoint(checkpoint_path)
    logger.info("Converting %s to ONNX. The result is cached.", checkpoint_path)
    model = export_sparse_graph(checkpoint)
    try:
        write_atomically(cache_path, model)
    except YolofaceError as error:
        logger.warning("The ONNX conversion could not be cached. %s", error)
    return model
