"""Draws annotations and text on RGB images, and arranges images in a grid."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from yoloface.ops.images import compute_resized_size, get_image_size, resize_image
from yoloface.structures import Annotations, Array

Color = tuple[int, int, int]  # RGB

IGNORE_COLOR = (255, 160, 0)
CLASS_COLORS = ((0, 230, 60), (0, 190, 255), (255, 80, 200), (255, 240, 0), (170, 120, 255))
# Adjacent landmarks and flip pairs differ in color, so a wrong landmark order is visible.
LANDMARK_COLORS = ((255, 40, 40), (40, 120, 255), (255, 255, 255), (255, 230, 0), (255, 0, 255))
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GRID_BACKGROUND = 32
_GRID_GAP = 4
_CAPTION_HEIGHT = 18


def draw_annotations(image: Array, annotations: Annotations, captions: Sequence[str] = ()) -> Array:
    """Return a copy of `image` [H, W, 3] with boxes, landmarks and one caption per box.

    Ignore regions are orange and crossed.
    """
    canvas = image.copy()
    thickness = max(round(max(image.shape) / 700), 1)
    for index, (left, top, right, bottom) in enumerate(
        annotations.boxes.round().astype(int).tolist()
    ):
        class_id = annotations.classes[index]
        color = IGNORE_COLOR if class_id < 0 else CLASS_COLORS[class_id % len(CLASS_COLORS)]
        cv2.rectangle(canvas, (left, top), (right, bottom), color, thickness)
        if class_id < 0:
            cv2.line(canvas, (left, top), (right, bottom), color, thickness)
            cv2.line(canvas, (left, bottom), (right, top), color, thickness)
            continue
        box_width = right - left
        radius = min(round(box_width / 40), 3 * thickness)
        for landmark_index, (x, y) in enumerate(annotations.landmarks[index].tolist()):
            if not math.isnan(x):
                landmark_color = LANDMARK_COLORS[landmark_index % len(LANDMARK_COLORS)]
                cv2.circle(canvas, (int(x), int(y)), radius, landmark_color, cv2.FILLED)
        # The caption of a narrower box would hide the adjacent boxes.
        if captions and box_width >= 16 * thickness:
            origin = (left, max(top - 3 * thickness, 10 * thickness))
            draw_text(canvas, captions[index], origin, color, 0.4 * thickness)
    return canvas


def draw_text(
    canvas: Array, text: str, origin: tuple[int, int], color: Color, scale: float = 0.45
) -> None:
    """Draw `text` on `canvas` in place. `origin` is the bottom-left corner, in pixels."""
    cv2.putText(canvas, text, origin, _FONT, scale, color, max(round(2 * scale), 1), cv2.LINE_AA)


def overlay_mask(image: Array, mask: Array, color: Color) -> Array:
    """Return `image` blended with `color` where the bool `mask` [h, w], resized to it, is true."""
    size = get_image_size(image)
    pixel_mask = cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    blended = image * 0.45 + np.array(color) * 0.55
    return np.where(pixel_mask[..., None], blended, image).astype(np.uint8)


def resize_with_annotations(
    image: Array, annotations: Annotations, long_side: int
) -> tuple[Array, Annotations]:
    """Return `image` and `annotations` scaled to `long_side` pixels.

    Resizing before drawing keeps the lines sharp.
    """
    size = compute_resized_size(get_image_size(image), long_side)
    factors = np.divide(size, get_image_size(image))
    return resize_image(image, size), annotations.scale_coordinates(factors)


def make_image_grid(
    images: Sequence[Array], column_count: int, captions: Sequence[str] = ()
) -> Array:
    """Return one RGB image with `images` in row-major order, each above its caption."""
    if not images:
        return np.full((32, 32, 3), _GRID_BACKGROUND, np.uint8)
    cell_width = max(image.shape[1] for image in images) + _GRID_GAP
    grid_width = cell_width * min(column_count, len(images))
    bottom_margin = _GRID_GAP + (_CAPTION_HEIGHT if captions else 0)
    rows = []
    for start in range(0, len(images), column_count):
        row_images = images[start : start + column_count]
        row_height = max(image.shape[0] for image in row_images) + bottom_margin
        row = np.full((row_height, grid_width, 3), _GRID_BACKGROUND, np.uint8)
        for column, image in enumerate(row_images):
            height, width = image.shape[:2]
            cell = row[:, column * cell_width : (column + 1) * cell_width]
            cell[:height, :width] = image
            if captions:
                draw_text(cell, captions[start + column], (2, height + 14), (255, 255, 255), 0.4)
        rows.append(row)
    return np.concatenate(rows)
