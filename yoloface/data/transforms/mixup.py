"""Mixup: a blend of two samples."""

import cv2

from yoloface.structures import Annotations, Sample


def blend_samples(first: Sample, second: Sample, ratio: float) -> Sample:
    """Return `ratio * first + (1 - ratio) * second`, with the annotations of both."""
    return Sample(
        cv2.addWeighted(first.image, ratio, second.image, 1 - ratio, 0),
        Annotations.concatenate([first.annotations, second.annotations]),
        first.image_paths + second.image_paths,
    )
