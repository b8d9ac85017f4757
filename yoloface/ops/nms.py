"""Non-maximum suppression (NMS), in time close to linear in the number of candidates."""

import cv2
import numpy as np

from yoloface.structures import Array, Channels

# OpenCV's NMS compares all pairs. Up to this many boxes, that is faster than a spatial index.
_MAX_PAIRWISE_BOX_COUNT = 3000
_FIRST_BLOCK_SIZE = 512


def apply_nms(
    predictions: Array, channels: Channels, score_threshold: float, iou_threshold: float
) -> tuple[Array, Array, Array]:
    """Return the kept predictions [M,C], scores [M] and classes [M], by descending score.

    Boxes of different classes do not suppress each other.

    Args:
        predictions: [N,C] decoded predictions, in the layout of `channels`.
    """
    probabilities = predictions[:, channels.classes]
    classes = probabilities.argmax(axis=1)
    scores = predictions[:, channels.OBJECTNESS] * probabilities.max(axis=1)
    indices = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > score_threshold)]
    boxes = predictions[indices, :4].astype(np.float64)
    if channels.class_count == 1:
        indices = indices[_select_boxes(boxes, iou_threshold)]
    else:
        keep_mask = np.zeros(len(indices), bool)
        for class_id in np.unique(classes[indices]):
            members = np.flatnonzero(classes[indices] == class_id)
            keep_mask[members[_select_boxes(boxes[members], iou_threshold)]] = True
        indices = indices[keep_mask]
    return predictions[indices], scores[indices], classes[indices]


def _select_boxes(boxes: Array, iou_threshold: float) -> Array:
    """Return the ascending indices that greedy NMS keeps of cxcywh `boxes` [N,4], best first."""
    if len(boxes) <= _MAX_PAIRWISE_BOX_COUNT:
        rectangles = boxes.copy()
        rectangles[:, :2] -= boxes[:, 2:] / 2
        equal_scores = np.ones(len(boxes), np.float32)  # OpenCV's sort is stable
        return np.asarray(cv2.dnn.NMSBoxes(rectangles, equal_scores, 0, iou_threshold), int)  # type: ignore[arg-type]

    # NMS runs within a block of the highest-scoring remaining boxes. The boxes that it keeps then
    # suppress their neighbors in the rest. The result equals that of one greedy pass.
    kept_blocks = []
    remaining, block_size = np.arange(len(boxes)), _FIRST_BLOCK_SIZE
    while len(remaining):
        block, remaining = remaining[:block_size], remaining[block_size:]
        kept = block[_select_boxes(boxes[block], iou_threshold)]
        suppressed = _find_suppressed_boxes(boxes[kept], boxes[remaining], iou_threshold)
        remaining = np.delete(remaining, suppressed)
        kept_blocks.append(kept)
        block_size *= 2
    return np.concatenate(kept_blocks)


def _find_suppressed_boxes(first_boxes: Array, second_boxes: Array, iou_threshold: float) -> Array:
    """Return indices of the cxcywh `second_boxes` [M,4] that one of `first_boxes` suppresses.

    Only nearby boxes of similar size are compared. The strips of `compute_sparse_overlaps` would
    not prune here, because raw candidates include boxes as large as the image.
    """
    from scipy.spatial import KDTree  # lazy import: it takes longer than detecting in one image

    def index_by_size(boxes: Array) -> list[tuple[Array, KDTree, float, float]]:
        """Return (indices, tree of centers, min and max long side) per octave of box size."""
        long_sides = boxes[:, 2:].max(axis=1)
        octaves = np.frexp(long_sides.clip(min=2))[1]
        groups = [np.flatnonzero(octaves == octave) for octave in np.unique(octaves)]
        return [
            (group, KDTree(boxes[group, :2]), long_sides[group].min(), long_sides[group].max())
            for group in groups
        ]

    # If the IoU exceeds t, the ratio of the long sides exceeds t, and on each axis the centers
    # are less than (1 - t) / (1 + t) times the mean extent apart.
    distance_factor = (1 - iou_threshold) / (1 + iou_threshold)
    second_groups = index_by_size(second_boxes)
    suppressed = [np.empty(0, int)]
    for first_indices, first_tree, first_min, first_max in index_by_size(first_boxes):
        for second_indices, second_tree, second_min, second_max in second_groups:
            if first_max < iou_threshold * second_min or second_max < iou_threshold * first_min:
                continue
            radius = distance_factor * (first_max + second_max) / 2
            nearby = first_tree.sparse_distance_matrix(
                second_tree, radius, p=np.inf, output_type="ndarray"
            )
            indices = second_indices[nearby["j"]]
            ious = _compute_paired_iou(
                first_boxes[first_indices[nearby["i"]]], second_boxes[indices]
            )
            suppressed.append(indices[ious > iou_threshold])
    return np.concatenate(suppressed)


def _compute_paired_iou(first_boxes: Array, second_boxes: Array) -> Array:
    """Return the IoU [P] of the corresponding rows of two cxcywh arrays [P,4]."""
    first_sizes, second_sizes = first_boxes[..., 2:], second_boxes[..., 2:]
    overlaps = (first_sizes + second_sizes) / 2 - abs(first_boxes[..., :2] - second_boxes[..., :2])
    overlaps = overlaps.clip(0, np.minimum(first_sizes, second_sizes))
    intersections = overlaps[..., 0] * overlaps[..., 1]
    first_areas = first_sizes[..., 0] * first_sizes[..., 1]
    second_areas = second_sizes[..., 0] * second_sizes[..., 1]
    return intersections / np.maximum(first_areas + second_areas - intersections, 1e-12)
