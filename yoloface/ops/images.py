"""Resizing, warping and orientation of images [H,W,3] in memory."""

import cv2
import numpy as np

from yoloface.structures import Array, Size

PAD_COLOR = (114, 114, 114)


def get_image_size(image: Array) -> Size:
    """Return the (width, height) of an image [H,W,...]."""
    return image.shape[1], image.shape[0]


def compute_resized_size(size: Size, long_side: int) -> Size:
    """Return the (width, height) with the aspect ratio of `size` and the given long side."""
    scale = long_side / max(size)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize_image(image: Array, size: Size) -> Array:
    """Return `image` resized bilinearly to (width, height), or `image` itself if it has that size.

    A much larger image is first reduced by area averaging, to prevent aliasing.
    """
    if get_image_size(image) == size:
        return image
    factor = get_downscale_factor(get_image_size(image), max(size))
    if 1 < factor <= min(get_image_size(image)):
        image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def warp_image(
    image: Array, matrix: Array, size: Size, border_color: tuple[int, int, int] = PAD_COLOR
) -> Array:
    """Return an image of `size` warped by an affine [2,3] or a projective [3,3] `matrix`.

    Pixels move as `transform_points` moves points.
    """
    # OpenCV's integer coordinates are pixel centers; this package's are pixel corners.
    if len(matrix) == 3:
        to_corners = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        shifted = np.linalg.inv(to_corners) @ matrix @ to_corners
        return cv2.warpPerspective(
            image, shifted, size, flags=cv2.INTER_LINEAR, borderValue=border_color
        )
    shifted = matrix.astype(np.float64)
    shifted[:, 2] += (matrix[:, 0] + matrix[:, 1] - 1) / 2
    return cv2.warpAffine(image, shifted, size, flags=cv2.INTER_LINEAR, borderValue=border_color)


def apply_exif_orientation(image: Array, orientation: int) -> Array:
    """Return `image` [H,W,3] transposed and flipped as the EXIF `orientation` (1 to 8) requires."""
    if orientation >= 5:
        image = cv2.transpose(image)
    flip_code = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return image if flip_code is None else cv2.flip(image, flip_code)


def get_downscale_factor(size: Size, long_side: int) -> int:
    """Return the largest power of two that divides `size` to at least 1.5 times `long_side`."""
    max_factor = int(max(size) / (1.5 * long_side)) if long_side else 0
    return 1 << max(max_factor.bit_length() - 1, 0)
