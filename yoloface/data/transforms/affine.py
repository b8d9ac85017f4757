"""The geometric transform: one matrix moves the pixels, boxes, landmarks and ignore regions."""

from collections.abc import Sequence

import numpy as np

from yoloface.ops.affine import transform_points
from yoloface.ops.boxes import compute_box_areas, convert_cxcywh_to_xyxy
from yoloface.ops.images import warp_image
from yoloface.structures import Annotations, Array, Sample, Size

_MIN_W = 1e-3  # points with a smaller homogeneous coordinate are far outside the output
_CORNER_INDICES = [[0, 1], [2, 1], [2, 3], [0, 3]]


def warp_sample(
    sample: Sample, matrix: Array, size: Size, flip_indices: Sequence[int], min_visible: float
) -> Sample:
    """Return `sample` transformed by `matrix`, [2,3] or [3,3], and cropped to `size`."""
    annotations = warp_annotations(sample.annotations, matrix, size, flip_indices, min_visible)
    return Sample(warp_image(sample.image, matrix, size), annotations, sample.image_paths)


def warp_annotations(
    annotations: Annotations,
    matrix: Array,
    size: Size,
    flip_indices: Sequence[int],
    min_visible: float,
) -> Annotations:
    """Return the annotations that remain visible after a warp, clipped to the output image.

    Args:
        annotations: In pixels of the source image.
        matrix: [2,3] affine or [3,3] projective transform from source to output pixels.
        size: Width and height of the output image, in pixels.
        flip_indices: The landmark permutation that applies if `matrix` is a reflection.
        min_visible: A face with a smaller visible fraction of its area becomes an ignore region.
    """
    if len(matrix) == 3:
        annotations = annotations[
            _compute_homogeneous_w(annotations.boxes, matrix).max(axis=1) > _MIN_W
        ]
        unclipped_boxes = _project_boxes(annotations, matrix)
    else:
        centers = transform_points(annotations.boxes[:, :2] + annotations.sizes / 2, matrix)
        unclipped_boxes = _compute_enclosing_boxes(
            centers, matrix[:, :2] * annotations.sizes[:, None], annotations.ignore_mask
        )
    boxes = np.minimum(np.maximum(unclipped_boxes, 0), (*size, *size))
    visible_fractions = compute_box_areas(boxes) / compute_box_areas(unclipped_boxes)

    visible_mask = visible_fractions > 0
    landmarks = transform_points(annotations.landmarks[visible_mask], matrix)
    if _is_reflection(matrix):
        landmarks = landmarks[:, flip_indices]
    landmarks[((landmarks < 0) | (landmarks > size)).any(axis=2)] = np.nan
    warped = Annotations(boxes[visible_mask], annotations.classes[visible_mask], landmarks)
    return warped.mark_ignored(visible_fractions[visible_mask] < min_visible - 1e-6)


def _is_reflection(matrix: Array) -> bool:
    if len(matrix) == 3:
        return bool(np.linalg.det(matrix) < 0)
    return bool(matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0])


def _compute_enclosing_boxes(centers: Array, axes: Array, ignore_mask: Array) -> Array:
    """Return the `xyxy` boxes [N,4] around shapes whose two axes are the columns of `axes` [N,2,2].

    A face is modeled as an ellipse, whose bounding box grows less under rotation than that of its
    corners. An ignore region uses its corners, so that it still covers the same pixels.
    """
    first, second = axes[..., 0], axes[..., 1]
    sizes = np.where(ignore_mask[:, None], abs(first) + abs(second), np.hypot(first, second))
    return convert_cxcywh_to_xyxy(centers, sizes)


def _compute_homogeneous_w(boxes: Array, matrix: Array) -> Array:
    """Return the homogeneous coordinate [N,4] of each box corner under a projective `matrix`."""
    return boxes[:, _CORNER_INDICES] @ matrix[2, :2] + matrix[2, 2]


def _project_boxes(annotations: Annotations, matrix: Array) -> Array:
    """Return the unclipped `xyxy` boxes [N,4] under a projective `matrix` [3,3]."""
    w = _compute_homogeneous_w(annotations.boxes, matrix).clip(min=_MIN_W)
    corners = transform_points(annotations.boxes[:, _CORNER_INDICES], matrix[:2]) / w[..., None]
    # A face is small enough to be transformed as the parallelogram closest to its corners.
    axes = corners.mT @ np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
    face_boxes = _compute_enclosing_boxes(corners.mean(axis=1), axes, annotations.ignore_mask)
    region_boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    return np.where(annotations.ignore_mask[:, None], region_boxes, face_boxes)
