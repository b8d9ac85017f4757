"""Resizes and pads an image to the network input size, and maps points back."""

from dataclasses import dataclass

import cv2
import numpy as np

from yoloface.ops.boxes import round_up_to_multiple
from yoloface.ops.images import PAD_COLOR, compute_resized_size, resize_image
from yoloface.structures import Array, Size

MAX_INPUT_PIXELS = 64_000_000


@dataclass(frozen=True)
class Letterbox:
    """An aspect-preserving resize followed by centered padding. Sizes are (width, height)."""

    source_size: Size
    resized_size: Size
    padded_size: Size

    @classmethod
    def from_long_side(cls, source_size: Size, long_side: int, multiple: int) -> Letterbox:
        """Return a letterbox that resizes to `long_side` (0: no resize) and pads to `multiple`."""
        width, height = compute_resized_size(source_size, long_side) if long_side else source_size
        padded_size = round_up_to_multiple(width, multiple), round_up_to_multiple(height, multiple)
        return cls(source_size, (width, height), padded_size)

    @classmethod
    def from_fixed_size(cls, source_size: Size, input_size: Size) -> Letterbox:
        """Return the letterbox that fits the source into `input_size`."""
        scale = min(input_size[0] / source_size[0], input_size[1] / source_size[1])
        long_side = max(int(max(source_size) * scale + 1e-6), 1)
        return cls(source_size, compute_resized_size(source_size, long_side), input_size)

    @property
    def offset(self) -> Size:
        """The left and top padding, in pixels."""
        (padded_width, padded_height), (width, height) = self.padded_size, self.resized_size
        return (padded_width - width) // 2, (padded_height - height) // 2

    def transform_image(self, image: Array) -> Array:
        """Return the uint8 network input [3,H,W]. `image` may be a downscaled source."""
        (left, top), (width, height) = self.offset, self.resized_size
        right, bottom = left + width, top + height
        chw_image = np.empty((3, self.padded_size[1], self.padded_size[0]), np.uint8)
        chw_image[:, :top] = chw_image[:, bottom:] = PAD_COLOR[0]
        chw_image[:, :, :left] = chw_image[:, :, right:] = PAD_COLOR[0]
        # OpenCV writes into the views, so the padding and the layout change take one copy.
        cv2.split(
            resize_image(image, self.resized_size), list(chw_image[:, top:bottom, left:right])
        )
        return chw_image

    def restore_points(self, points: Array) -> Array:
        """Return `points` [...,2] of the network input in pixels of the source, as float32."""
        scale = np.divide(self.source_size, self.resized_size)
        return ((points - self.offset) * scale).astype(np.float32)
