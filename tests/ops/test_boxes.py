import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from yoloface.ops.boxes import compute_sparse_overlaps


@given(st.integers(0, 10**6), st.integers(0, 800), st.integers(0, 300))
def test_overlapping_pairs_equal_the_thresholded_torchvision_matrix(seed, count1, count2):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 300, (count1 + count2, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(1, 5, (len(corners), 1)))])
    expected = box_iou(*torch.from_numpy(boxes).split([count1, count2])).numpy()
    rows, columns, ious = compute_sparse_overlaps(boxes[:count1], boxes[count1:], 0.3)
    assert np.array_equal(np.column_stack([rows, columns]), np.argwhere(expected >= 0.3))
    assert np.allclose(ious, expected[expected >= 0.3])
