from dataclasses import dataclass

import numpy as np
import pytest

import yoloface
from yoloface.structures import ModelMetadata

from helpers import STORED_CHECKPOINT

BOX = (40, 24, 88, 72)


@dataclass
class RectangleBackend:
    """Detects the white rectangle. Its landmarks are the corners and the center."""

    metadata: ModelMetadata
    fixed_size: tuple[int, int] | None
    batch_size: int
    call_count: int = 0

    def __call__(self, images, score_threshold, use_all_threads):
        self.call_count += len(images)
        return [self.predict_rectangle(image) for image in images]

    def predict_rectangle(self, image):
        rows, columns = np.nonzero(image[0] > 127)
        x1, y1, x2, y2 = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        center = [(x1 + x2) / 2, (y1 + y2) / 2]
        landmarks = [x1, y1, x2, y1, *center, x1, y2, x2, y2][: 2 * len(self.metadata.landmarks)]
        return np.array([[*center, x2 - x1, y2 - y1, 0.9, *landmarks, 1]], np.float32)


@pytest.mark.parametrize(
    ("landmark_count", "fixed_size", "batch_size", "view_count"),
    [(5, None, 1, 4), (5, None, 8, 4), (0, None, 1, 4), (2, None, 1, 3), (5, (256, 224), 1, 2)],
)
def test_views_of_an_exact_detector_agree_on_boxes_and_landmark_order(
    landmark_count, fixed_size, batch_size, view_count
):
    metadata = ModelMetadata(["face"], "abcde"[:landmark_count], [32], [[[8, 8]]], 256)
    backend = RectangleBackend(metadata, fixed_size, batch_size)
    x1, y1, x2, y2 = BOX
    image = np.zeros((256, 150, 3), np.uint8)
    image[y1:y2, x1:x2] = 255
    (faces,) = yoloface.Detector(backend, 256, augment=True)([image])
    expected_landmarks = np.array([[x1, y1], [x2, y1], [64, 48], [x1, y2], [x2, y2]])
    assert backend.call_count == view_count
    np.testing.assert_allclose(faces.boxes, [BOX], atol=0.5)
    np.testing.assert_allclose(faces.scores, [0.9], atol=1e-5)
    np.testing.assert_allclose(faces.landmarks, [expected_landmarks[:landmark_count]], atol=0.5)


def test_augmented_network_finds_the_same_faces_and_handles_an_empty_image(image_paths):
    plain, augmented = (yoloface.load(STORED_CHECKPOINT, augment=flag) for flag in (False, True))
    expected = max(plain(image_paths), key=lambda faces: faces.scores.max(initial=0))[0]
    actual = augmented(expected.source, conf_thres=0.25)
    errors = abs(actual.landmarks - expected.landmarks).max(axis=(1, 2))
    assert 0 < errors.min() < 0.15 * (expected.boxes[0, 2] - expected.boxes[0, 0])
    assert augmented(np.zeros((1, 1), np.uint8), conf_thres=1).landmarks.shape == (0, 5, 2)
