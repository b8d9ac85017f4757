"""Color and image quality augmentation, which leaves the annotations unchanged."""

import os
import warnings
from types import ModuleType
from typing import Any
from unittest import mock

import cv2
import numpy as np

from yoloface.config import AugmentConfig
from yoloface.errors import YolofaceError, format_suggestion
from yoloface.structures import Array


class PhotometricTransform:
    """Applies `augment.hsv` and then `augment.photometric` to an RGB uint8 image [H,W,3]."""

    def __init__(self, config: AugmentConfig) -> None:
        self._hsv_ranges = np.array(config.hsv)
        self._transforms = [_build_transform(**settings) for settings in config.photometric]

    def __call__(self, image: Array, rng: np.random.Generator) -> Array:
        if self._hsv_ranges.any():
            image = scale_hsv(image, *(1 + self._hsv_ranges * rng.uniform(-1, 1, 3)))
        for transform in self._transforms:
            if rng.random() < transform.p:
                transform.set_random_seed(int(rng.integers(2**32)))
                image = transform(image=image, force_apply=True)["image"]
        return image


def scale_hsv(image: Array, hue: float, saturation: float, value: float) -> Array:
    """Return the RGB uint8 `image` [H,W,3] with its hue, saturation and value multiplied.

    Upstream multiplies, whereas albumentations' HueSaturationValue adds.
    """
    # cv2.transform saturates at 255, and the conversion to RGB wraps hues above 180.
    gains = np.diag([hue, saturation, value])
    hsv_image = cv2.transform(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), gains)
    return cv2.cvtColor(hsv_image, cv2.COLOR_HSV2RGB)


def _import_albumentations() -> ModuleType:
    # Without this variable, the import checks for updates over the network.
    with mock.patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):
        import albumentations
    return albumentations


def _build_transform(name: object = None, **arguments: Any) -> Any:
    albumentations = _import_albumentations()
    transform_classes = {
        key: value
        for key, value in vars(albumentations).items()
        if isinstance(value, type) and issubclass(value, albumentations.ImageOnlyTransform)
    }
    if not isinstance(name, str) or name not in transform_classes:
        raise YolofaceError(
            "augment.photometric: name must be an image-only albumentations transform, "
            f"got {name!r}{format_suggestion(str(name), transform_classes)}"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # an unknown argument only warns
            transform = transform_classes[name](**arguments)
        output = transform(image=np.zeros((64, 64, 3), np.uint8), force_apply=True)["image"]
        if output.dtype != np.uint8 or output.shape != (64, 64, 3):
            raise ValueError(f"expected a uint8 RGB output, got {output.dtype} {output.shape}")
    except Exception as error:  # the transforms share no exception class
        raise YolofaceError(f"augment.photometric: {name}: {error}") from None
    return transform
