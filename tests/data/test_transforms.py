import numpy as np
import pytest

from yoloface.data import collate
from yoloface.data.transforms.affine import warp_sample
from yoloface.structures import FACE_FLIP_INDICES, Annotations, Sample


def make_sample(class_id=0):
    """Return a black 64x64 image with one white box."""
    landmarks = [[15, 30], [25, 30], [20, 35], [16, 42], [np.nan, np.nan]]
    image = np.zeros((64, 64, 3), np.uint8)
    image[20:50, 10:30] = 255
    boxes = np.array([[10.0, 20, 30, 50]])
    return Sample(image, Annotations(boxes, np.array([class_id]), np.array([landmarks])))


def apply_matrix(sample, matrix):
    return warp_sample(sample, np.array(matrix, float), (64, 64), FACE_FLIP_INDICES, 0.5)


def test_horizontal_flip_moves_pixels_exactly_and_reorders_landmarks():
    sample = make_sample()
    flipped = apply_matrix(sample, [[-1, 0, 64], [0, 1, 0]])
    assert np.array_equal(flipped.image, sample.image[:, ::-1])
    assert flipped.annotations.boxes.tolist() == [[34, 20, 54, 50]]
    expected = [[39, 30], [49, 30], [44, 35], [np.nan, np.nan], [48, 42]]
    np.testing.assert_array_equal(flipped.annotations.landmarks[0], expected)


@pytest.mark.parametrize(("shift", "classes"), [(-18, [0]), (-22, [-1]), (-30, [])])
def test_mostly_cropped_face_becomes_an_ignore_region(shift, classes):
    annotations = apply_matrix(make_sample(), [[1, 0, shift], [0, 1, 0]]).annotations
    assert annotations.classes.tolist() == classes
    assert (annotations.boxes >= 0).all()
    if classes:
        assert annotations.landmark_mask[0, :2].tolist() == [False, True]


def test_rotated_ignore_region_covers_the_same_pixels():
    rotated = apply_matrix(make_sample(class_id=-1), [[0.8, -0.6, 30], [0.6, 0.8, -5]])
    y, x = np.nonzero(rotated.image[..., 0] > 200)
    expected_box = [x.min(), y.min(), x.max() + 1, y.max() + 1]
    np.testing.assert_allclose(rotated.annotations.boxes[0], expected_box, atol=1.5)


def test_collate_normalizes_coordinates_and_marks_missing_landmarks():
    background = Sample(make_sample().image, make_sample().annotations[:0])
    batch = collate([background, make_sample()])
    assert batch.images.shape == (2, 3, 64, 64)
    coordinates = np.array([20, 35, 20, 30, 15, 30, 25, 30, 20, 35, 16, 42]) / 64
    assert batch.targets.tolist() == [[1, 0, *coordinates, -1, -1]]
    assert collate([background]).targets.shape == (0, 16)
