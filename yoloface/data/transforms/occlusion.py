"""Random occlusion of faces, which simulates masks, hands and objects in front of them."""

import cv2
import numpy as np

from yoloface.structures import Annotations, Array

_MIN_FACE_SIZE = 20  # pixels; a smaller face would not remain recognizable
# Fractions of the face's box. The offset from its center leaves part of the face visible.
_OFFSET_RANGE = (0.25, 0.55)
_SIZE_RANGE = (0.3, 1.1)
_MAX_AREA = 0.55


def occlude_faces(
    image: Array, annotations: Annotations, probability: float, rng: np.random.Generator
) -> None:
    """Draw an elliptical occluder over each face with `probability`, in place in `image` [H,W,3].

    The annotations stay valid: the model learns to predict the hidden parts.
    """
    sizes = annotations.sizes
    eligible_mask = ~annotations.ignore_mask & (sizes.min(axis=1) >= _MIN_FACE_SIZE)
    selected_mask = eligible_mask & (rng.random(len(sizes)) < probability)
    image_size = np.array(image.shape[1::-1])
    for box, size in zip(annotations.boxes[selected_mask], sizes[selected_mask], strict=True):
        fractions = rng.uniform(*_SIZE_RANGE, 2)
        fractions *= min(np.sqrt(_MAX_AREA / fractions.prod()), 1)
        angle = rng.uniform(0, 2 * np.pi)
        offset = rng.uniform(*_OFFSET_RANGE) * np.array([np.cos(angle), np.sin(angle)])
        center, radii = box[:2] + size * (0.5 + offset), size * fractions / 2
        left, top = np.maximum(center - radii, 0).astype(int).tolist()
        right, bottom = np.minimum(center + radii, image_size).astype(int).tolist()
        width, height = right - left, bottom - top

        mask = np.zeros((height, width), np.uint8)
        cv2.ellipse(mask, ((center - (left, top)).tolist(), (2 * radii).tolist(), 0), 1, -1)
        x, y = rng.integers(0, image_size - (width, height) + 1).tolist()
        # The texture is upside down, so that it cannot add an upright, unlabeled face.
        texture = cv2.flip(image[y : y + height, x : x + width], 0)
        if rng.random() < 0.5:  # a nearly uniform color, like fabric
            texture = cv2.add(texture // 8, (*rng.uniform(0, 224, 3).tolist(), 0))
        cv2.copyTo(texture, mask, image[top:bottom, left:right])
