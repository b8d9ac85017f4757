"""Runs a Detector over a dataset split and computes its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from yoloface.evaluation.class_map import ClassMap, apply_class_map
from yoloface.evaluation.confusion import find_confusion_pairs
from yoloface.evaluation.image_cache import ValidationImageCache
from yoloface.evaluation.matching import (
    IGNORED,
    IOU_THRESHOLDS,
    SIZE_RANGES,
    TRUE_POSITIVE,
    MatchResult,
    match_detections,
)
from yoloface.evaluation.nme import compute_nme
from yoloface.evaluation.pr_curve import PRCurve
from yoloface.inference import Detections, Detector
from yoloface.labels import LabelTable
from yoloface.ops.boxes import is_below_min_size
from yoloface.structures import Annotations, Array

PADDING_MULTIPLE = 32  # a model without a stride-32 level receives the same inputs as the others


@dataclass(frozen=True)
class ImageResult:
    """The detections of one image, matched to its ground truth."""

    detections: Detections
    ground_truth: Annotations
    matches: MatchResult
    landmark_errors: Array  # see `compute_nme`

    @classmethod
    def from_detections(cls, detections: Detections, ground_truth: Annotations) -> Self:
        """Return the result of matching `detections` to `ground_truth`."""
        matches = match_detections(detections, ground_truth)
        return cls(detections, ground_truth, matches, compute_nme(detections, ground_truth))


def evaluate_detector(
    detector: Detector,
    label_table: LabelTable,
    *,
    min_size: float = 0,
    class_map: ClassMap | None = None,
    image_cache: ValidationImageCache | None = None,
) -> EvaluationResult:
    """Return the result of `detector` on every image of `label_table`.

    Args:
        min_size: Boxes with both sides below this, in source pixels, become ignore regions.
        class_map: The model's class for each class of the labels. By default, they are equal.
        image_cache: Keeps the decoded images for the next call.
    """
    image_results = []
    image_paths = map(label_table.get_image_path, range(len(label_table)))
    images = image_cache.iter_images(image_paths, detector.img_size) if image_cache else image_paths
    detector = detector.with_evaluation_thresholds(PADDING_MULTIPLE)
    for index, detections in enumerate(detector.stream(images)):
        ground_truth = label_table.get_annotations(index)
        if class_map is not None:
            detections, ground_truth = apply_class_map(detections, ground_truth, class_map)
        ground_truth = ground_truth.mark_ignored(is_below_min_size(ground_truth.sizes, min_size))
        image_results.append(ImageResult.from_detections(detections, ground_truth))
    return EvaluationResult(image_results, detector.backend.metadata.names)


class EvaluationResult:
    """The per-image results of a split, from which curves and metrics are computed."""

    def __init__(self, image_results: Sequence[ImageResult], class_names: Sequence[str]) -> None:
        self.image_results, self.class_names = image_results, class_names
        detections = [result.detections for result in image_results]
        matches = [result.matches for result in image_results]
        scores = np.concatenate([item.scores for item in detections])
        order = np.argsort(-scores, kind="stable")  # makes the sort of each curve a linear pass
        self._scores = scores[order]
        self._predicted_classes = np.concatenate([item.classes for item in detections])[order]
        match_status = np.concatenate([item.match_status for item in matches], axis=1)
        self._match_status = match_status.take(order, axis=1)
        self._ground_truth_mask = np.concatenate([m.ground_truth_mask for m in matches], axis=1)
        self._ground_truth_classes = np.concatenate([r.ground_truth.classes for r in image_results])

    def compute_pr_curve(self, criterion_index: int = 0, class_id: int | None = None) -> PRCurve:
        """Return the curve of one class, or of all classes pooled.

        `criterion_index` selects a criterion of `MatchResult`; 0 is IoU 0.5 over all sizes.
        """
        match_status = self._match_status[criterion_index]
        detection_mask = match_status != IGNORED
        ground_truth_mask = self._ground_truth_mask[criterion_index]
        if class_id is not None:
            detection_mask &= self._predicted_classes == class_id
            ground_truth_mask = ground_truth_mask & (self._ground_truth_classes == class_id)
        return PRCurve.from_matches(
            self._scores[detection_mask],
            match_status[detection_mask] == TRUE_POSITIVE,
            int(ground_truth_mask.sum()),
        )

    def compute_confusion_matrix(self, score_threshold: float) -> Array:
        """Return counts [C + 1, C + 1] by ground truth class (row) and predicted class (column).

        The last row has the false positives, and the last column the false negatives. Boxes are
        matched at IoU 0.5 regardless of class.
        """
        class_count = len(self.class_names)
        matrix = np.zeros((class_count + 1, class_count + 1), int)
        for result in self.image_results:
            detections = result.detections[result.detections.scores >= score_threshold]
            np.add.at(matrix, find_confusion_pairs(detections, result.ground_truth, class_count), 1)
        return matrix

    def compute_metrics(self) -> dict[str, Any]:
        """Return the object that `val --json` prints: metrics in percent, None where undefined.

        Precision and recall are taken at `threshold`, the score that maximizes F1.
        """
        class_ids = np.unique(self._ground_truth_classes[self._ground_truth_mask[0]]).tolist()
        aps = np.full((len(self._match_status), len(class_ids)), np.nan)
        for criterion_index, column in np.ndindex(*aps.shape):
            class_curve = self.compute_pr_curve(criterion_index, class_ids[column])
            if class_curve.ground_truth_count:
                aps[criterion_index, column] = class_curve.compute_coco_ap()
        curve = self.compute_pr_curve()
        thresholds = np.concatenate([[np.inf], np.unique(curve.scores)[::-1]])
        curve = curve.sample_at_thresholds(thresholds)
        best_index = int(curve.f1.argmax())
        landmark_errors = np.concatenate([result.landmark_errors for result in self.image_results])
        aps_by_size = zip(SIZE_RANGES, aps[len(IOU_THRESHOLDS) :], strict=True)
        return {
            "images": len(self.image_results),
            "faces": curve.ground_truth_count,
            "ap50": _compute_mean_percent(aps[0]) or 0.0,
            "ap50_95": _compute_mean_percent(aps[: len(IOU_THRESHOLDS)]) or 0.0,
            "precision": _compute_mean_percent(curve.precision[best_index]),
            "recall": _compute_mean_percent(curve.recall[best_index]),
            "f1": _compute_mean_percent(curve.f1[best_index]),
            "threshold": min(float(curve.scores[best_index]), 1.0),
            "nme": _compute_mean_percent(landmark_errors),
            "nme_matched": _compute_mean_percent(~np.isnan(landmark_errors)),
            "ap50_by_size": {size: _compute_mean_percent(values) for size, values in aps_by_size},
            "ap50_by_class": {
                self.class_names[class_id]: _compute_mean_percent(ap)
                for class_id, ap in zip(class_ids, aps[0], strict=True)
            },
        }


def _compute_mean_percent(values: Array) -> float | None:
    """Return 100 times the mean of the values that are not NaN, or None if there are none."""
    values = np.asarray(values, float).ravel()
    values = values[~np.isnan(values)]
    return 100 * float(values.mean()) if len(values) else None
