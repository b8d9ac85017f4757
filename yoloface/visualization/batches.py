"""Image grids of a training batch and of its anchor assignment."""

import math

import torch

from yoloface.data import Batch
from yoloface.losses import FaceLoss
from yoloface.losses.ignore import is_ignore_region
from yoloface.structures import Annotations, Array
from yoloface.visualization.drawing import (
    IGNORE_COLOR,
    draw_annotations,
    make_image_grid,
    overlay_mask,
    resize_with_annotations,
)

_CELL_LONG_SIDE = 384
_POSITIVE_COLOR = (0, 255, 80)


def render_batch_grid(batch: Batch, criterion: FaceLoss, image_count: int = 12) -> Array:
    """Return an RGB grid of the first inputs with their boxes, landmarks and ignore regions."""
    image_indices = range(min(image_count, len(batch.images)))
    images = [draw_annotations(*_get_resized_sample(batch, i, criterion)) for i in image_indices]
    return make_image_grid(images, column_count=4)


def render_assignment_grid(batch: Batch, criterion: FaceLoss, image_count: int = 3) -> Array:
    """Return an RGB grid with one row per image and one column per level.

    A cell is green if it has a positive anchor, and otherwise orange if it has an ignored one.
    The images with the most ignored cells are shown.
    """
    coder = criterion.coder
    batch_size, _, height, width = batch.images.shape
    # The assignment depends only on the shapes of the head outputs.
    head_outputs = [
        torch.empty(batch_size, coder.anchors.shape[1], height // stride, width // stride, 1)
        for stride in coder.strides
    ]
    assignment = criterion.assign(head_outputs, batch.targets)
    positive_masks, ignore_masks = (
        [level_mask.any(dim=1).numpy() for level_mask in assignment.grid.unflatten(mask)]
        for mask in (assignment.positive, assignment.ignored)
    )
    image_indices = sorted(
        range(batch_size), key=lambda i: -sum(math.sqrt(mask[i].sum()) for mask in ignore_masks)
    )
    images, captions = [], []
    for index in image_indices[:image_count]:
        image, annotations = _get_resized_sample(batch, index, criterion)
        for level, stride in enumerate(coder.strides):
            positive_mask, ignore_mask = positive_masks[level][index], ignore_masks[level][index]
            overlay = overlay_mask(image, ignore_mask & ~positive_mask, IGNORE_COLOR)
            overlay = overlay_mask(overlay, positive_mask, _POSITIVE_COLOR)
            images.append(draw_annotations(overlay, annotations))
            captions.append(f"stride {stride}: positive green, ignored orange")
    return make_image_grid(images, len(coder.strides), captions)


def _get_resized_sample(
    batch: Batch, image_index: int, criterion: FaceLoss
) -> tuple[Array, Annotations]:
    """Return one input and its annotations, with the ignore rules of `criterion` applied."""
    annotations = batch.get_annotations(image_index)
    ignore_mask = is_ignore_region(
        torch.from_numpy(annotations.classes),
        torch.from_numpy(annotations.sizes),
        criterion.ignore_config,
    )
    image = batch.images[image_index].permute(1, 2, 0).numpy()
    annotations = annotations.mark_ignored(ignore_mask.numpy())
    return resize_with_annotations(image, annotations, _CELL_LONG_SIDE)
