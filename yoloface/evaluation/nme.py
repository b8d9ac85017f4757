"""The normalized mean error (NME) of landmarks."""

import numpy as np

from yoloface.inference import Detections
from yoloface.ops.boxes import compute_box_areas, compute_sparse_overlaps
from yoloface.structures import Annotations, Array

MIN_BOX_SIZE = 20  # pixels; on smaller faces, label noise dominates the error


def compute_nme(detections: Detections, ground_truth: Annotations) -> Array:
    """Return the mean landmark distance divided by sqrt(width * height), for each eligible box.

    A box is eligible if all its landmarks are labeled and both its sides are at least
    `MIN_BOX_SIZE` pixels. It is compared with the detection of the highest IoU, and its value is
    NaN if that IoU is below 0.5. The result is empty if the landmark counts differ.
    """
    landmark_count = ground_truth.landmarks.shape[1]
    if landmark_count == 0 or landmark_count != detections.landmarks.shape[1]:
        return np.empty(0)
    size_mask = ground_truth.sizes.min(axis=1) >= MIN_BOX_SIZE - 1e-3
    labeled_mask = ground_truth.landmark_mask.all(axis=1)
    eligible = ground_truth[labeled_mask & size_mask & ~ground_truth.ignore_mask]
    errors = np.full(len(eligible), np.nan)
    rows, columns, ious = compute_sparse_overlaps(eligible.boxes, detections.boxes, 0.5)
    order = np.argsort(-ious, kind="stable")
    matched_indices, first_indices = np.unique(rows[order], return_index=True)
    matched = eligible[matched_indices]
    offsets = detections.landmarks[columns[order[first_indices]]] - matched.landmarks
    distances = np.linalg.norm(offsets, axis=2).mean(axis=1)
    errors[matched_indices] = distances / np.sqrt(compute_box_areas(matched.boxes))
    return errors
