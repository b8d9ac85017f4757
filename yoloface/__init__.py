"""YOLOv5-face: a face detector with landmarks and an ignore class.

detector = yoloface.load()
faces = detector("image.jpg")
"""

import importlib
from typing import TYPE_CHECKING, Any

from yoloface.errors import ImageError, YolofaceError

if TYPE_CHECKING:
    from yoloface.api import evaluate_model, export_model, resume_training, train_model
    from yoloface.inference import Detections, Detector, load

__all__ = [
    "Detections",
    "Detector",
    "ImageError",
    "YolofaceError",
    "evaluate_model",
    "export_model",
    "load",
    "resume_training",
    "train_model",
]
__version__ = "1.3.0"

_INFERENCE_NAMES = ("Detections", "Detector", "load")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` does not load NumPy and OpenCV."""
    if name not in __all__:
        raise AttributeError(f"module 'yoloface' has no attribute '{name}'")
    module_name = "yoloface.inference" if name in _INFERENCE_NAMES else "yoloface.api"
    return getattr(importlib.import_module(module_name), name)


def __dir__() -> list[str]:
    """Return the module's names, including the lazy ones, for tab completion."""
    return sorted({*globals(), *__all__})
