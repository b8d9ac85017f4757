"""Precision-recall curves and average precision (AP)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from yoloface.structures import Array


@dataclass(frozen=True)
class PRCurve:
    """Cumulative detection counts at descending score thresholds."""

    scores: Array  # [T] thresholds, descending
    true_positives: Array  # [T] the number of true positives with at least that score
    false_positives: Array  # [T]
    ground_truth_count: int

    @classmethod
    def from_matches(
        cls, scores: Array, true_positive_mask: Array, ground_truth_count: int
    ) -> Self:
        """Return the curve with one point per detection, from unsorted `scores` [N]."""
        order = np.argsort(-scores, kind="stable")
        sorted_mask = true_positive_mask[order]
        return cls(scores[order], sorted_mask.cumsum(), (~sorted_mask).cumsum(), ground_truth_count)

    def sample_at_thresholds(self, thresholds: Array) -> Self:
        """Return the curve with one point per element of the descending `thresholds` [T]."""
        detection_counts = np.searchsorted(-self.scores, -thresholds, side="right")
        return type(self)(
            thresholds,
            np.append(0, self.true_positives)[detection_counts],
            np.append(0, self.false_positives)[detection_counts],
            self.ground_truth_count,
        )

    @property
    def recall(self) -> Array:
        """The recall [T] in [0, 1]."""
        return self.true_positives / max(self.ground_truth_count, 1)

    @property
    def precision(self) -> Array:
        """The precision [T] in [0, 1]; 0 where there are no detections."""
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1)

    @property
    def f1(self) -> Array:
        """The F1 score [T] in [0, 1]."""
        denominator = self.true_positives + self.false_positives + self.ground_truth_count
        return 2 * self.true_positives / np.maximum(denominator, 1)

    def compute_ap(self) -> float:
        """Return the area under the precision envelope, in [0, 1], as WIDER FACE defines AP."""
        return float(np.diff(self.recall, prepend=0) @ self._compute_envelope())

    def compute_coco_ap(self) -> float:
        """Return the mean of the precision envelope at 101 recall values, in [0, 1]."""
        point_indices = np.searchsorted(self.recall, np.linspace(0, 1, 101))
        return float(np.append(self._compute_envelope(), 0)[point_indices].mean())

    def _compute_envelope(self) -> Array:
        return np.maximum.accumulate(self.precision[::-1])[::-1]
