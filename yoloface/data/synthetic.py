"""Synthetic faces with exact annotations, for tests and for training without a download."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from yoloface.io.files import write_atomically
from yoloface.io.images import write_image
from yoloface.io.yolo_format import format_yolo_labels
from yoloface.ops.affine import transform_points
from yoloface.ops.boxes import compute_iou
from yoloface.ops.images import get_image_size
from yoloface.structures import FACE_FLIP_INDICES, IGNORE_CLASS, Annotations, Array, Sample, Size

EYE_COLOR, MOUTH_COLOR = (20, 20, 60), (190, 20, 40)

# In face coordinates, where the outline is the unit circle.
_LANDMARKS = np.array([[-0.4, -0.25], [0.4, -0.25], [0, 0.12], [-0.35, 0.48], [0.35, 0.48]])
_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_UNIT_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_CLASS_COLORS = np.array([[235, 190, 160], [120, 200, 110], [130, 150, 235]])
_IGNORE_COLOR = np.array([170, 170, 170])
# Landmark count -> the indices of the retained landmarks, and their flip indices.
_LANDMARK_SUBSETS = {
    5: ([0, 1, 2, 3, 4], list(FACE_FLIP_INDICES)),
    4: ([0, 1, 3, 4], [1, 0, 3, 2]),
    0: ([], []),
}


def generate_sample(
    rng: np.random.Generator, size: Size = (256, 192), class_count: int = 1
) -> Sample:
    """Return an image of `size` with up to five faces. Gray faces are ignore regions."""
    image = _generate_background(rng, size)
    boxes, classes, landmarks = np.empty((0, 4)), [], []
    for _ in range(rng.integers(0, 6)):
        radius = np.exp(rng.uniform(np.log(9), np.log(min(size) / 4)))
        angle = rng.uniform(-0.4, 0.4)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        center = rng.uniform(radius, np.array(size) - radius)
        matrix = np.column_stack([rotation * radius * (rng.uniform(0.7, 0.9), 1), center])
        outline = transform_points(_UNIT_CIRCLE, matrix)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0)])[None]
        if compute_iou(box, boxes).any():
            continue
        class_id = IGNORE_CLASS if rng.random() < 0.1 else int(rng.integers(class_count))
        color = _IGNORE_COLOR if class_id == IGNORE_CLASS else _CLASS_COLORS[class_id]
        points = _LANDMARKS + rng.uniform(-0.15, 0.15, 2)  # simulates head pose
        _draw_face(image, matrix, points, color * rng.uniform(0.6, 1.05))
        boxes = np.concatenate([boxes, box])
        classes.append(class_id)
        landmarks.append(transform_points(points, matrix))
    annotations = Annotations(boxes, np.array(classes, int), np.reshape(landmarks, (-1, 5, 2)))
    return Sample(image, annotations)


def write_synthetic_dataset(
    directory: Path,
    train_count: int = 800,
    val_count: int = 100,
    class_count: int = 1,
    landmark_count: int = 5,
) -> Path:
    """Write a dataset in YOLOv5-face format unless it exists, and return its YAML's path."""
    yaml_path = directory / "drawn.yaml"
    if yaml_path.exists():
        return yaml_path
    landmark_indices, flip_indices = _LANDMARK_SUBSETS[landmark_count]
    for seed, (split, image_count) in enumerate({"train": train_count, "val": val_count}.items()):
        rng = np.random.default_rng(seed)
        (directory / "labels" / split).mkdir(parents=True, exist_ok=True)
        for index in range(image_count):
            sample = generate_sample(rng, (256, 192) if index % 4 else (192, 256), class_count)
            source = sample.annotations
            annotations = Annotations(
                source.boxes, source.classes, source.landmarks[:, landmark_indices]
            )
            write_image(directory / "images" / split / f"{index:04}.jpg", sample.image)
            label_text = format_yolo_labels(annotations, get_image_size(sample.image))
            (directory / "labels" / split / f"{index:04}.txt").write_text(label_text)
    content = {
        "train": "images/train",
        "val": "images/val",
        "names": ["face", "green face", "blue face"][:class_count],
        "kpt_shape": [landmark_count, 2],
        "flip_idx": flip_indices,
    }
    write_atomically(yaml_path, yaml.safe_dump(content, default_flow_style=None).encode())
    return yaml_path


def _generate_background(rng: np.random.Generator, size: Size) -> Array:
    image = cv2.resize(
        rng.integers(0, 256, (3, 4, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC
    )
    for _ in range(rng.integers(4, 12)):
        polygon = _UNIT_CIRCLE[:: rng.choice([1, 10, 13])]
        polygon = polygon * rng.uniform(3, 40, 2) + rng.uniform(0, size)
        _fill_polygon(image, polygon, rng.uniform(0, 255, 3))
    return cv2.add(image, rng.integers(0, 12, image.shape, np.uint8))


def _draw_face(image: Array, matrix: Array, landmarks: Array, skin_color: Array) -> None:
    left_eye, right_eye, nose, left_corner, right_corner = landmarks
    eyes, mouth_corners = (left_eye, right_eye), (left_corner, right_corner)
    polygons = [
        (_UNIT_CIRCLE, skin_color),
        *((_UNIT_CIRCLE * (0.24, 0.16) + eye, np.full(3, 250)) for eye in eyes),
        *((_UNIT_CIRCLE * 0.12 + eye, np.array(EYE_COLOR)) for eye in eyes),
        (_UNIT_CIRCLE * 0.11 + nose, skin_color * 0.65),
        (_UNIT_CIRCLE * (0.38, 0.12) + (left_corner + right_corner) / 2, np.array(MOUTH_COLOR)),
        *((_UNIT_CIRCLE * 0.08 + corner, np.array(MOUTH_COLOR)) for corner in mouth_corners),
    ]
    for polygon, color in polygons:
        _fill_polygon(image, transform_points(polygon, matrix), color)


def _fill_polygon(image: Array, polygon: Array, color: Array) -> None:
    fixed_point_polygon = np.round((polygon - 0.5) * 16).astype(np.int32)  # 4 fractional bits
    cv2.fillPoly(image, [fixed_point_polygon], color.tolist(), cv2.LINE_AA, shift=4)
