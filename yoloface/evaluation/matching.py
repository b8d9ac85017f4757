"""Matches one image's detections to its ground truth by COCO's rules.

Ignore regions act as COCO's crowd annotations.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yoloface.inference import Detections
from yoloface.ops.boxes import compute_box_areas, compute_ioa, compute_sparse_overlaps
from yoloface.structures import Annotations, Array

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Ranges of the square root of the box area, in pixels of the source image.
SIZE_RANGES = {"tiny": (0, 16), "small": (16, 32), "medium": (32, 96), "large": (96, np.inf)}
# [C, 3] IoU threshold, minimum size and maximum size: each IoU threshold over all sizes, then each
# size range at IoU 0.5.
_MATCH_CRITERIA = np.array(
    [(threshold, 0, np.inf) for threshold in IOU_THRESHOLDS]
    + [(0.5, *size_range) for size_range in SIZE_RANGES.values()]
)
_CRITERION_IOUS = _MATCH_CRITERIA[:, :1]

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1


class _CandidatePairs(NamedTuple):
    """The P pairs of equal class with an IoU of at least 0.5, by detection, then by annotation."""

    detection_indices: Array
    annotation_indices: Array
    ious: Array


@dataclass(frozen=True)
class MatchResult:
    """The matches of N detections and M annotations under each of C criteria.

    The criteria are `IOU_THRESHOLDS` over all sizes, then `SIZE_RANGES` at IoU 0.5.
    """

    match_status: Array  # [C, N] TRUE_POSITIVE, FALSE_POSITIVE or IGNORED
    ground_truth_mask: Array  # [C, M] whether the annotation counts toward recall
    detection_indices: Array  # [M] the detection matched to the annotation at IoU 0.5, or -1

    @property
    def false_positive_mask(self) -> Array:
        """A bool mask [N] of the false positives at IoU 0.5."""
        return self.match_status[0] == FALSE_POSITIVE


def match_detections(detections: Detections, ground_truth: Annotations) -> MatchResult:
    """Return the greedy matches of `detections`, which must be in descending order of score."""
    ground_truth_mask = _is_in_size_range(ground_truth.boxes) & ~ground_truth.ignore_mask
    max_ioas = _compute_max_ioas(detections.boxes, ground_truth.boxes[ground_truth.ignore_mask])
    counted_mask = _is_in_size_range(detections.boxes) & (max_ioas < _CRITERION_IOUS)
    match_status = np.where(counted_mask, FALSE_POSITIVE, IGNORED).astype(np.int8)

    pairs = _find_candidate_pairs(detections, ground_truth)
    criteria, pair_indices = np.nonzero(_select_pairs(pairs, ground_truth_mask))
    matched_detections = pairs.detection_indices[pair_indices]
    matched_annotations = pairs.annotation_indices[pair_indices]
    match_status[criteria, matched_detections] = np.where(
        ground_truth_mask[criteria, matched_annotations], TRUE_POSITIVE, IGNORED
    )
    detection_indices = np.full(len(ground_truth), -1)
    detection_indices[matched_annotations[criteria == 0]] = matched_detections[criteria == 0]
    return MatchResult(match_status, ground_truth_mask, detection_indices)


def _find_candidate_pairs(detections: Detections, ground_truth: Annotations) -> _CandidatePairs:
    rows, columns, ious = compute_sparse_overlaps(
        detections.boxes, ground_truth.boxes, IOU_THRESHOLDS[0]
    )
    same_class_mask = detections.classes[rows] == ground_truth.classes[columns]
    return _CandidatePairs(rows[same_class_mask], columns[same_class_mask], ious[same_class_mask])


def _compute_max_ioas(boxes: Array, ignore_regions: Array) -> Array:
    """Return each box's largest IoA [N] with an ignore region, or 0 if it is below 0.5."""
    max_ioas = np.zeros(len(boxes))
    if len(ignore_regions):
        rows, _, ioas = compute_sparse_overlaps(
            boxes, ignore_regions, IOU_THRESHOLDS[0], compute_ioa
        )
        np.maximum.at(max_ioas, rows, ioas)
    return max_ioas


def _select_pairs(pairs: _CandidatePairs, ground_truth_mask: Array) -> Array:
    """Return a bool mask [C, P] of the pairs that greedy matching selects under each criterion."""
    eligible_mask = pairs.ious >= _CRITERION_IOUS
    selected_mask = np.zeros_like(eligible_mask)
    # Order matters only for annotations that are candidates of a detection with several
    # candidates. Each other annotation goes to its first eligible detection, which needs no loop.
    is_ambiguous = np.bincount(pairs.detection_indices)[pairs.detection_indices] > 1
    is_contested = np.zeros(ground_truth_mask.shape[1], bool)
    is_contested[pairs.annotation_indices[is_ambiguous]] = True
    contested_mask = is_contested[pairs.annotation_indices]

    criteria, pair_indices = np.nonzero(eligible_mask & ~contested_mask)
    keys = criteria * len(is_contested) + pairs.annotation_indices[pair_indices]
    first_indices = np.unique(keys, return_index=True)[1]
    selected_mask[criteria[first_indices], pair_indices[first_indices]] = True

    unmatched_mask = np.ones_like(ground_truth_mask)
    contested_pairs = np.flatnonzero(contested_mask).tolist()
    for _, group in itertools.groupby(contested_pairs, pairs.detection_indices.__getitem__):
        # Reversed, because COCO resolves equal IoUs in favor of the last annotation.
        candidates = np.array(list(group)[::-1])
        annotations = pairs.annotation_indices[candidates]
        available_mask = unmatched_mask[:, annotations] & eligible_mask[:, candidates]
        # An annotation that counts toward recall has priority over a higher IoU.
        priority = available_mask * (pairs.ious[candidates] + ground_truth_mask[:, annotations])
        (criteria,) = available_mask.any(axis=1).nonzero()
        best_columns = priority[criteria].argmax(axis=1)
        unmatched_mask[criteria, annotations[best_columns]] = False
        selected_mask[criteria, candidates[best_columns]] = True
    return selected_mask


def _is_in_size_range(boxes: Array) -> Array:
    """Return a bool mask [C, N] of the `boxes` [N, 4] within each criterion's size range."""
    sizes = np.sqrt(compute_box_areas(boxes))
    return (sizes >= _MATCH_CRITERIA[:, 1:2]) & (sizes < _MATCH_CRITERIA[:, 2:])
