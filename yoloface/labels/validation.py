"""Builds a LabelTable from image records: reports invalid annotations, corrects harmless ones."""

import os
from collections.abc import Iterable

import numpy as np

from yoloface.errors import ImageError
from yoloface.io.images import read_image_size
from yoloface.labels.records import ImageRecord, ParseContext, format_location
from yoloface.labels.table import LabelTable
from yoloface.structures import MISSING_LANDMARK, Annotations, Array, Size

MAX_ANNOTATIONS_PER_IMAGE = 100_000
_MAX_NORMALIZED_COORDINATE = 2.0  # a larger value is assumed to be in pixels
_MAX_COORDINATE = 1e9  # keeps float32 arithmetic finite
_FIRST_LANDMARK_COLUMN = 6  # of ImageRecord.annotations


def build_label_table(
    records: Iterable[ImageRecord], context: ParseContext
) -> tuple[LabelTable, list[str]]:
    """Return the validated annotations of `records` in pixels. Errors are added to `context`.

    Class indices and landmark columns are those of `context`. The second result has the
    `file:position` of the first annotation of each class.
    """
    valid_records, sizes, blocks = [], [], []
    for record in records:
        if size := _read_validated_size(record, context):
            blocks.append(_pack_annotations(record.annotations))
            record.annotations = []
            valid_records.append(record)
            sizes.append(size)
    image_indices = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    values = _stack_blocks(blocks, _FIRST_LANDMARK_COLUMN + 2 * len(context.landmark_labels))
    del blocks

    finite_mask = np.isfinite(values).all(axis=1)
    np.nan_to_num(values, copy=False).clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=values)
    image_sizes = np.array(sizes, np.int32).reshape(-1, 2)
    bounds = image_sizes[image_indices, None].astype(np.float32)  # [N, 1, 2]
    is_normalized = np.array([record.is_normalized for record in valid_records], bool)
    normalized_mask = is_normalized[image_indices]
    positions, classes = values[:, 0], values[:, 1].astype(np.int32)
    points = values[:, 2:].reshape(len(values), values.shape[1] // 2 - 1, 2)  # 2 corners, landmarks
    pixel_mask = normalized_mask & (points.max(axis=(1, 2), initial=0) > _MAX_NORMALIZED_COORDINATE)
    points *= np.where(normalized_mask[:, None, None], bounds, 1)
    boxes, landmarks = points[:, :2].astype(np.float32), points[:, 2:].astype(np.float32)
    box_sizes = boxes[:, 1] - boxes[:, 0]
    clipped = boxes.clip(0, bounds)

    empty_mask = (box_sizes == 0).any(axis=1)
    outside_mask = (clipped[:, 1] <= clipped[:, 0]).any(axis=1) & (box_sizes > 0).all(axis=1)
    error_masks = {
        "a value is not finite": ~finite_mask,
        "the values look like pixels; this format uses normalized coordinates": pixel_mask,
        "the box has a negative width or height": (box_sizes < 0).any(axis=1) & ~empty_mask,
        "the box is outside the image": outside_mask,
    }
    is_invalid = np.zeros(len(values), bool)
    for message, mask in error_masks.items():
        for index in np.flatnonzero(mask & ~is_invalid):
            record, (width, height) = valid_records[image_indices[index]], bounds[index, 0]
            corners = ", ".join(f"{value:g}" for value in boxes[index].flat)
            image = f"{os.path.basename(record.image_path)}, {width:g}x{height:g}"
            details = f" (x1, y1, x2, y2 = {corners} in {image})" if finite_mask[index] else ""
            context.add_error(record.label_path, positions[index], message + details)
        is_invalid |= mask
    if _has_normalized_boxes(points[~normalized_mask & ~empty_mask, :2]):
        message = (
            "every box lies within the first pixel; this format does not use normalized coordinates"
        )
        context.add_error(valid_records[image_indices[~normalized_mask][0]].label_path, 0, message)

    # Many tools write (0, 0) for a landmark that has no label.
    placeholder_mask = (landmarks == 0).all(axis=2)
    touches_origin = (boxes[:, 0] <= 0).all(axis=1) & (placeholder_mask.sum(axis=1) == 1)
    placeholder_mask &= ~touches_origin[:, None]
    out_of_bounds_mask = (landmarks > bounds).any(axis=2)
    landmarks[placeholder_mask | out_of_bounds_mask | (landmarks < 0).any(axis=2)] = np.nan
    missing_counts = np.isnan(landmarks).sum(axis=(1, 2))
    duplicate_mask = (
        _find_duplicate_rows(image_indices, values[:, 1:6], missing_counts) & ~empty_mask
    )
    # The keys are part of the output of `yoloface check --json`.
    correction_masks = {
        "boxes of zero size dropped": empty_mask,
        "repeated rows dropped": duplicate_mask,
        "boxes clipped to the image": (abs(clipped - boxes) > 0.01).any(axis=(1, 2)) & ~empty_mask,
        "landmarks outside the image unset": out_of_bounds_mask,
        "landmarks at (0, 0) unset": placeholder_mask,
    }
    keep_mask = ~(empty_mask | duplicate_mask)
    table = LabelTable(
        paths=np.array([os.fsencode(record.image_path) for record in valid_records], bytes),
        sizes=image_sizes,
        offsets=np.searchsorted(image_indices[keep_mask], np.arange(len(valid_records) + 1)),
        annotations=Annotations(clipped.reshape(-1, 4), classes, landmarks)[keep_mask],
        correction_counts={
            name: int(mask.sum()) for name, mask in correction_masks.items() if mask.any()
        },
    )
    class_locations = [""] * len(context.class_labels)
    for class_index, index in zip(*np.unique(classes, return_index=True), strict=True):
        if class_index >= 0:
            label_path = valid_records[image_indices[index]].label_path
            class_locations[class_index] = format_location(label_path, positions[index])
    return table, class_locations


def _pack_annotations(annotations: list[list[float]]) -> Array:
    """Return the annotations of one image as an array [N, C], padded with missing landmarks."""
    column_count = max(map(len, annotations), default=_FIRST_LANDMARK_COLUMN)
    rows = [row + [MISSING_LANDMARK] * (column_count - len(row)) for row in annotations]
    return np.array(rows, np.float64).reshape(-1, column_count)


def _stack_blocks(blocks: list[Array], column_count: int) -> Array:
    values = np.full((sum(map(len, blocks)), column_count), MISSING_LANDMARK)
    start = 0
    for block in blocks:
        values[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return values


def _has_normalized_boxes(boxes: Array) -> bool:
    return bool(len(boxes)) and bool(boxes.min() >= 0) and bool(boxes.max() <= 1.001)


def _read_validated_size(record: ImageRecord, context: ParseContext) -> Size | None:
    context.dependency_paths.append(record.image_path)
    try:
        size = read_image_size(record.image_path)
    except ImageError as error:
        context.add_error(record.label_path, record.position, str(error))
        return None
    declared_size = record.declared_size or size
    # Normalized coordinates also apply to a resized image, which has the same aspect ratio.
    aspect_ratio_change = (declared_size[0] * size[1]) / (declared_size[1] * size[0])
    if declared_size != size and not (record.is_normalized and abs(aspect_ratio_change - 1) < 0.02):
        message = f"is {size} after EXIF orientation, but its labels are for {declared_size}"
    elif len(record.annotations) > MAX_ANNOTATIONS_PER_IMAGE:
        message = f"has {len(record.annotations):,} boxes, over {MAX_ANNOTATIONS_PER_IMAGE:,}"
    else:
        return size
    context.add_error(record.label_path, record.position, f"{record.image_path} {message}")
    return None


def _find_duplicate_rows(image_indices: Array, values: Array, missing_counts: Array) -> Array:
    """Return a bool mask [N] of the rows of `values` [N, C] that repeat a row of the same image.

    Of each set of equal rows, the one with the lowest `missing_counts` is not marked.
    """
    # Sorting by a hash makes equal rows adjacent at the cost of sorting one column.
    hashes = np.zeros(len(values))
    for column_index, column in enumerate(values.T):
        hashes += column * np.sqrt(column_index + 2)
    order = np.lexsort((missing_counts, hashes, image_indices))
    earlier, later = order[:-1], order[1:]
    is_candidate = (hashes[earlier] == hashes[later]) & (
        image_indices[earlier] == image_indices[later]
    )
    earlier, later = earlier[is_candidate], later[is_candidate]
    duplicate_mask = np.zeros(len(values), bool)
    duplicate_mask[later] = (values[earlier] == values[later]).all(axis=1)
    return duplicate_mask
