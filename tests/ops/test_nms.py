import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms, box_convert

from yoloface.ops import nms
from yoloface.ops.nms import apply_nms
from yoloface.structures import Channels


def make_predictions(count, extent, seed=0):
    """Return two-class predictions [count,7] with box sides from 1 to 400 pixels."""
    rng = np.random.default_rng(seed)
    sizes = 200 ** rng.random((count, 1)) * rng.uniform(1, 2, (count, 2))
    return np.hstack([rng.random((count, 2)) * extent, sizes, rng.random((count, 3))])


def assert_nms_matches_torchvision(predictions, iou_threshold):
    actual, _, _ = apply_nms(predictions, Channels(0, 2), 0.1, iou_threshold)

    candidates = torch.tensor(predictions)
    probabilities, classes = candidates[:, 5:].max(dim=1)
    scores = candidates[:, 4] * probabilities
    indices = batched_nms(
        box_convert(candidates[:, :4], "cxcywh", "xyxy"), scores, classes, iou_threshold
    )
    assert np.array_equal(actual, candidates[indices[scores[indices] > 0.1]])


@given(st.integers(0, 10**6), st.integers(0, 80))
def test_nms_matches_torchvision(seed, count):
    assert_nms_matches_torchvision(make_predictions(count, 40, seed), 0.3)


@pytest.mark.parametrize("iou_threshold", [0, 0.1, 0.5, 0.9, 1])
def test_nms_with_a_spatial_index_matches_torchvision(iou_threshold):
    assert_nms_matches_torchvision(make_predictions(9000, 400), iou_threshold)


def test_iou_count_grows_linearly_with_the_candidates_at_constant_density(monkeypatch):
    compute_iou, iou_counts = nms._compute_paired_iou, []

    def count_ious(first_boxes, second_boxes):
        ious = compute_iou(first_boxes, second_boxes)
        iou_counts[-1] += ious.size
        return ious

    monkeypatch.setattr(nms, "_compute_paired_iou", count_ious)
    for count in (10_000, 40_000):
        iou_counts.append(0)
        apply_nms(make_predictions(count, 15 * count**0.5)[:, :6], Channels(0, 1), 0, 0.5)
    assert 0 < iou_counts[1] < 8 * iou_counts[0]  # comparing all pairs gives a factor of 16
