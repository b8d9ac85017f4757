"""Geometric transforms of points."""

import numpy as np

from yoloface.structures import Array


def transform_points(points: Array, matrix: Array) -> Array:
    """Return `points` [..., 2] transformed by an affine [2, 3] or projective [3, 3] `matrix`."""
    transformed = points.reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]
    if len(matrix) == 3:
        transformed = transformed[:, :2] / transformed[:, 2:]
    return transformed.reshape(points.shape)


def estimate_similarity_transform(source_points: Array, target_points: Array) -> Array:
    """Return the least-squares similarity matrix [2, 3] from source to target points [K, 2]."""
    # With points as complex numbers, a similarity transform is the line w = a * z + b.
    z, w = source_points @ [1, 1j], target_points @ [1, 1j]
    (a, b), *_ = np.linalg.lstsq(np.stack([z, np.ones_like(z)], axis=1), w, rcond=None)
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])
