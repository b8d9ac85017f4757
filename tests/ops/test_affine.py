import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yoloface.ops.affine import estimate_similarity_transform, transform_points


@given(st.integers(0, 10**6))
def test_transform_points_equals_opencv(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 100, (4, 5, 2))
    affine = rng.normal(size=(2, 3))
    projective = np.vstack([affine, [*rng.uniform(-1e-3, 1e-3, 2), 1]])
    assert np.allclose(transform_points(points, affine), cv2.transform(points, affine))
    expected = cv2.perspectiveTransform(points, projective)
    assert np.allclose(transform_points(points, projective), expected)


def test_unlabeled_landmarks_stay_nan_and_empty_inputs_stay_empty():
    assert np.isnan(transform_points(np.full((1, 2), np.nan), np.eye(3))).all()
    assert transform_points(np.empty((3, 0, 2)), np.eye(3)).shape == (3, 0, 2)


def test_similarity_transform_is_recovered():
    matrix = cv2.getRotationMatrix2D((3, 4), 25, 1.7)
    points = np.random.default_rng(0).uniform(0, 100, (5, 2))
    estimate = estimate_similarity_transform(points, transform_points(points, matrix))
    assert np.allclose(estimate, matrix)
