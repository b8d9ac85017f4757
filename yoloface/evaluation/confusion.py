"""The confusion matrix of a detector."""

from dataclasses import replace

import numpy as np

from yoloface.evaluation.matching import match_detections
from yoloface.inference import Detections
from yoloface.structures import Annotations, Array


def find_confusion_pairs(
    detections: Detections, ground_truth: Annotations, background_class: int
) -> tuple[Array, Array]:
    """Return the ground truth classes [P] and the predicted classes [P] of one image.

    Boxes are matched at IoU 0.5 regardless of class. An unmatched annotation or detection is paired
    with `background_class`. Ignore regions, and unmatched detections inside them, are excluded.
    """
    matches = match_detections(
        replace(detections, classes=np.zeros_like(detections.classes)),
        replace(ground_truth, classes=np.minimum(ground_truth.classes, 0)),
    )
    counted_mask = matches.ground_truth_mask[0]
    # The index -1 of an unmatched annotation selects the appended background class.
    matched_classes = np.concatenate([detections.classes, [background_class]])
    matched_classes = matched_classes[matches.detection_indices[counted_mask]]
    false_classes = detections.classes[matches.false_positive_mask]
    background_classes = np.full(len(false_classes), background_class)
    return (
        np.concatenate([ground_truth.classes[counted_mask], background_classes]),
        np.concatenate([matched_classes, false_classes]),
    )
