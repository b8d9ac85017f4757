"""Test-time augmentation: flipped and rescaled views of an image, and merging their predictions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yoloface.inference.letterbox import MAX_INPUT_PIXELS, Letterbox
from yoloface.ops.boxes import compute_sparse_overlaps, convert_cxcywh_to_xyxy
from yoloface.ops.nms import apply_nms
from yoloface.structures import FACE_FLIP_INDICES, Array, Channels, ModelMetadata

# (scale, is_flipped) of each view that is added to the unaugmented one.
_VIEW_TRANSFORMS = ((1.0, True), (1.5, False), (0.5, False))
_MATCH_IOU_THRESHOLD = 0.5
# A view's detection still contributes to a merged score at this fraction of the score threshold.
VIEW_THRESHOLD_FACTOR = 0.25


class ImageView(NamedTuple):
    """One network input made from an image."""

    chw_image: Array  # uint8 [3,H,W]
    letterbox: Letterbox
    is_flipped: bool = False  # horizontally, after letterboxing


def make_augmented_views(
    image: Array, base_view: ImageView, padding_multiple: int | None, metadata: ModelMetadata
) -> list[ImageView]:
    """Return the additional views of an RGB `image` [H,W,3].

    A model with a fixed input size (`padding_multiple` is None) gets no rescaled views. A model
    with other landmarks than the five of a face gets no flip: their flip indices are unknown.
    """
    can_flip = len(metadata.landmarks) in (0, len(FACE_FLIP_INDICES))
    base_letterbox, views = base_view.letterbox, []
    for scale, should_flip in _VIEW_TRANSFORMS:
        is_flipped = should_flip and can_flip
        if scale == 1 and is_flipped:
            chw_image, letterbox = base_view.chw_image, base_letterbox
        elif scale != 1 and padding_multiple:
            long_side = round(max(base_letterbox.resized_size) * scale)
            letterbox = Letterbox.from_long_side(
                base_letterbox.source_size, long_side, padding_multiple
            )
            if math.prod(letterbox.resized_size) > MAX_INPUT_PIXELS:
                continue
            chw_image = letterbox.transform_image(image)
        else:
            continue
        if is_flipped:
            chw_image = np.ascontiguousarray(chw_image[..., ::-1])
        views.append(ImageView(chw_image, letterbox, is_flipped))
    return views


def merge_view_predictions(
    views: Sequence[ImageView],
    view_predictions: Sequence[Array],
    channels: Channels,
    score_threshold: float,
    iou_threshold: float,
) -> Array:
    """Return one prediction [M,C] per face, in pixels of the first view.

    Each view contributes its best matching detection. Boxes and landmarks are averaged with the
    scores as weights. The score is halfway between the maximum and the mean over the views: the
    maximum alone would pass more false positives at the model's threshold, and the mean alone would
    drop the faces that only one scale detects.
    """
    detections = [
        apply_nms(
            _map_predictions(predictions, view, views[0].letterbox, channels),
            channels,
            score_threshold * VIEW_THRESHOLD_FACTOR,
            iou_threshold,
        )
        for view, predictions in zip(views, view_predictions, strict=True)
    ]
    references, reference_scores, reference_classes = apply_nms(
        np.concatenate([predictions for predictions, _, _ in detections]),
        channels,
        score_threshold,
        iou_threshold,
    )
    reference_boxes = convert_cxcywh_to_xyxy(references[:, :2], references[:, 2:4])
    weighted_sums = np.zeros_like(references)
    score_sums = np.zeros(len(references), np.float32)
    for predictions, scores, classes in detections:
        boxes = convert_cxcywh_to_xyxy(predictions[:, :2], predictions[:, 2:4])
        reference_indices, indices, _ = compute_sparse_overlaps(
            reference_boxes, boxes, _MATCH_IOU_THRESHOLD
        )
        class_mask = reference_classes[reference_indices] == classes[indices]
        # `predictions` is sorted by descending score, so the lowest index is the best match.
        best_indices = np.full(len(references), len(predictions))
        np.minimum.at(best_indices, reference_indices[class_mask], indices[class_mask])
        match_mask = best_indices < len(predictions)
        matches = best_indices[match_mask]
        weighted_sums[match_mask] += predictions[matches] * scores[matches, None]
        score_sums[match_mask] += scores[matches]
    merged = weighted_sums / np.maximum(score_sums[:, None], 1e-12)
    merged[:, channels.classes] = np.eye(channels.class_count)[reference_classes]
    merged[:, channels.OBJECTNESS] = (reference_scores + score_sums / len(views)) / 2
    return merged


def _map_predictions(
    predictions: Array, view: ImageView, target: Letterbox, channels: Channels
) -> Array:
    """Return a view's predictions [N,C] in pixels of the unflipped `target` input."""
    points = np.concatenate(
        [predictions[:, channels.CENTER], predictions[:, channels.landmarks]], axis=1
    ).reshape(-1, 1 + channels.landmark_count, 2)
    if view.is_flipped:
        points[..., 0] = view.letterbox.padded_size[0] - points[..., 0]
        if channels.landmark_count:
            points[:, 1:] = points[:, 1:][:, FACE_FLIP_INDICES]
    scale = np.divide(target.resized_size, view.letterbox.resized_size)
    points = (points - view.letterbox.offset) * scale + target.offset
    mapped = predictions.copy()
    mapped[:, channels.CENTER] = points[:, 0]
    mapped[:, channels.SIZE] *= scale
    mapped[:, channels.landmarks] = points[:, 1:].reshape(len(points), 2 * channels.landmark_count)
    return mapped
