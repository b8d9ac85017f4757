"""Formats YOLOv5-face label files.

This module is separate from `yoloface.labels` so that detection does not import the readers.
"""

import numpy as np

from yoloface.structures import MISSING_LANDMARK, Annotations, Size


def format_yolo_labels(annotations: Annotations, image_size: Size) -> str:
    """Return the label file content for `annotations`, in pixels of an image of `image_size`.

    Each line has the class index, then the box center, box size and landmarks in normalized
    coordinates. A landmark that is missing or outside the image is written as -1 -1.
    """
    normalized = annotations.scale_coordinates(1 / np.array(image_size))
    inside_mask = (normalized.landmarks >= 0) & (normalized.landmarks <= 1)
    inside_mask = inside_mask.all(axis=2, keepdims=True)
    all_landmarks = np.where(inside_mask, normalized.landmarks, MISSING_LANDMARK)
    lines = []
    for class_index, box, box_size, landmarks in zip(
        normalized.classes, normalized.boxes, normalized.sizes, all_landmarks, strict=True
    ):
        values = [*(box[:2] + box_size / 2), *box_size, *landmarks.flat]
        lines.append(f"{class_index} {' '.join(f'{value:.6g}' for value in values)}\n")
    return "".join(lines)
