"""Image grids of an evaluation: sample predictions, and the worst errors."""

import heapq
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yoloface.ops.affine import transform_points
from yoloface.ops.boxes import compute_box_areas
from yoloface.ops.images import warp_image
from yoloface.structures import Annotations, Array
from yoloface.visualization.drawing import (
    draw_annotations,
    make_image_grid,
    resize_with_annotations,
)

if TYPE_CHECKING:
    from yoloface.evaluation import EvaluationResult
    from yoloface.inference import Detections

_PREDICTION_LONG_SIDE = 512
_CROP_SIZE = 160
_CROP_TO_BOX_RATIO = 2.5
_FALSE_NEGATIVE_COLOR_INDEX, _FALSE_POSITIVE_COLOR_INDEX = 0, 2  # in CLASS_COLORS


class _ErrorCase(NamedTuple):
    severity: float  # the box area of a false negative, or the score of a false positive
    label: str
    color_index: int
    box: Array
    detections: Detections  # provides the image


def render_prediction_grid(
    result: EvaluationResult, score_threshold: float, image_count: int = 6
) -> Array:
    """Return an RGB grid of evenly spaced images with their detections at `score_threshold`."""
    images = []
    step = max(len(result.image_results) // image_count, 1)
    for image_result in result.image_results[::step][:image_count]:
        detections = image_result.detections[image_result.detections.scores >= score_threshold]
        image, annotations = resize_with_annotations(
            detections.image, detections.to_annotations(), _PREDICTION_LONG_SIDE
        )
        images.append(draw_annotations(image, annotations, detections.format_captions()))
    return make_image_grid(images, column_count=3)


def render_error_grid(
    result: EvaluationResult, score_threshold: float, max_count: int = 24
) -> Array:
    """Return an RGB grid of the largest false negatives, then the top-scoring false positives.

    It shows up to `max_count` of each, at `score_threshold` and IoU 0.5.
    """
    false_negatives, false_positives = [], []
    for image_result in result.image_results:
        detections, matches = image_result.detections, image_result.matches
        confident_indices = np.flatnonzero(detections.scores >= score_threshold)
        detected_mask = np.isin(matches.detection_indices, confident_indices)
        missed_mask = matches.ground_truth_mask[0] & ~detected_mask
        for box in image_result.ground_truth.boxes[missed_mask]:
            area = float(compute_box_areas(box))
            false_negatives.append(
                _ErrorCase(area, "FN", _FALSE_NEGATIVE_COLOR_INDEX, box, detections)
            )
        for index in confident_indices[matches.false_positive_mask[confident_indices]]:
            score, box = float(detections.scores[index]), detections.boxes[index]
            false_positives.append(
                _ErrorCase(score, f"FP {score:.2f}", _FALSE_POSITIVE_COLOR_INDEX, box, detections)
            )
    errors = [
        *heapq.nlargest(max_count, false_negatives, key=lambda error: error.severity),
        *heapq.nlargest(max_count, false_positives, key=lambda error: error.severity),
    ]
    crops = [_crop_around_box(e.detections.image, e.box, e.color_index) for e in errors]
    captions = [f"{e.label} {Path(e.detections.source or '').stem[-14:]}" for e in errors]
    return make_image_grid(crops, column_count=8, captions=captions)


def _crop_around_box(image: Array, box: Array, color_index: int) -> Array:
    """Return a square crop centered on the xyxy `box`, with the box drawn on it."""
    scale = _CROP_SIZE / (_CROP_TO_BOX_RATIO * (box[2:] - box[:2]).max())
    translation = _CROP_SIZE / 2 - scale * (box[:2] + box[2:]) / 2
    matrix = np.column_stack([np.eye(2) * scale, translation])
    crop_boxes = transform_points(box.reshape(2, 2), matrix).reshape(1, 4)
    annotations = Annotations(crop_boxes, np.array([color_index]), np.empty((1, 0, 2)))
    return draw_annotations(warp_image(image, matrix, (_CROP_SIZE, _CROP_SIZE)), annotations)
