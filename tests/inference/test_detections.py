import cv2
import numpy as np

from yoloface import Detections
from yoloface.inference.detections import ARCFACE_TEMPLATE
from yoloface.ops.affine import transform_points

from helpers import make_detections


def test_indexing_and_iteration_return_detections():
    faces = make_detections(np.arange(12), [0.9, 0.6, 0.3])
    assert faces[-1].boxes.tolist() == [[8, 9, 10, 11]]
    assert faces[1:].scores.tolist() == [0.6, 0.3]
    assert len(faces[faces.scores > 0.5]) == 2
    assert [len(face) for face in faces] == [1, 1, 1]


def test_crop_matches_opencv_alignment():
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8), (300, 300))
    landmarks = transform_points(ARCFACE_TEMPLATE, np.array([[1.2, -0.5, 120], [0.5, 1.2, 40]]))
    faces = Detections(
        np.zeros((1, 4)), np.ones(1), np.zeros(1, int), landmarks[None], (300, 300), pixels=image
    )
    matrix, _ = cv2.estimateAffinePartial2D(landmarks, ARCFACE_TEMPLATE)
    np.testing.assert_allclose(faces.crops()[0], cv2.warpAffine(image, matrix, (112, 112)), atol=2)
