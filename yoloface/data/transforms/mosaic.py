"""Samples the geometry of a training input: its mosaic tiles, and the warp matrix of each."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yoloface.config import AugmentConfig
from yoloface.ops.images import get_image_size
from yoloface.structures import Annotations, Array, Sample, Size

_CLOSE_UP_RANGE = (0.4, 1.0)  # the face's long side, as a fraction of the tile's short side
_CLOSE_UP_MIN_SIZE = 40  # pixels; a smaller face has too little detail to be enlarged


@dataclass(frozen=True)
class MosaicTile:
    """A rectangle of the input, in pixels."""

    left: int
    top: int
    size: Size
    # The corner at the mosaic's center: (0, 0) is top left, (1, 1) bottom right.
    corner: tuple[int, int] | None = None


class Placement(NamedTuple):
    """A scale factor, and a point of the source image with its position in the tile."""

    scale: float
    source_point: Array
    tile_point: Array


def sample_mosaic_tiles(
    input_size: int, probability: float, config: AugmentConfig, rng: np.random.Generator
) -> list[MosaicTile]:
    """Return the tiles of a square input, largest first: four with `probability`, else one."""
    if rng.random() >= probability:
        return [MosaicTile(0, 0, (input_size, input_size))]
    max_offset = 0.5 if config.placement == "centre" else 0.2
    x, y = (
        min(
            max(round(input_size * (0.5 + rng.uniform(-max_offset, max_offset))), 1), input_size - 1
        )
        for _ in "xy"
    )
    tiles = [
        MosaicTile(0, 0, (x, y), (1, 1)),
        MosaicTile(x, 0, (input_size - x, y), (0, 1)),
        MosaicTile(0, y, (x, input_size - y), (1, 0)),
        MosaicTile(x, y, (input_size - x, input_size - y), (0, 0)),
    ]
    return sorted(tiles, key=lambda tile: -math.prod(tile.size))


def get_close_up_mask(annotations: Annotations) -> Array:
    """Return a bool mask [N] of the faces that are large enough for a close-up."""
    return ~annotations.ignore_mask & (annotations.sizes.max(axis=1) >= _CLOSE_UP_MIN_SIZE)


def sample_warp_matrix(
    source: Sample,
    tile: MosaicTile,
    config: AugmentConfig,
    rng: np.random.Generator,
    is_close_up: bool = False,
) -> Array:
    """Return a random matrix from pixels of `source` to pixels of `tile`.

    It is affine [2,3], or projective [3,3] with `config.perspective`. With `is_close_up`, it
    enlarges one of the faces of `get_close_up_mask`, of which `source` must have at least one.
    """
    is_flipped = rng.random() < config.mirror
    if config.placement == "centre":
        scale, source_point, tile_point = _sample_center_placement(
            source, tile, is_flipped, config, rng
        )
    else:
        scale, source_point, tile_point = _sample_crop_placement(
            source, tile, is_close_up, config, rng
        )

    degrees = rng.uniform(-config.degrees, config.degrees) if rng.random() < config.rotate else 0
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    shear_x, shear_y = (
        math.tan(math.radians(rng.uniform(-config.shear, config.shear))) for _ in "xy"
    )
    sign = -1 if is_flipped else 1
    shear = np.array([[1, shear_x], [shear_y, 1]])
    linear = shear @ np.array([[sign * cos, -sin], [sign * sin, cos]])
    matrix = np.column_stack([linear, tile_point - linear @ source_point])
    if config.flip_vertical and rng.random() < config.flip_vertical:
        matrix[1] = (0, 0, tile.size[1]) - matrix[1]
    if config.perspective:
        return _sample_perspective(tile.size, config.perspective, rng) @ np.vstack(
            [matrix, (0, 0, 1)]
        )
    return matrix


def _sample_perspective(size: Size, max_value: float, rng: np.random.Generator) -> Array:
    """Return a projective matrix [3,3] whose fixed point is the center of an image of `size`."""
    translation, projection = np.eye(3), np.eye(3)
    translation[:2, 2] = np.array(size) / 2
    projection[2, :2] = rng.uniform(-max_value, max_value, 2)
    return translation @ projection @ np.linalg.inv(translation)


def _sample_center_placement(
    source: Sample,
    tile: MosaicTile,
    is_flipped: bool,
    config: AugmentConfig,
    rng: np.random.Generator,
) -> Placement:
    image_size, tile_size = np.array(get_image_size(source.image)), np.array(tile.size)
    scale = rng.uniform(*config.zoom)
    if tile.corner is None:
        offset = rng.uniform(-config.translate, config.translate, 2)
        return Placement(scale, image_size / 2, tile_size * (0.5 + offset))
    x, y = tile.corner
    return Placement(scale, image_size * (1 - x if is_flipped else x, y), tile_size * tile.corner)


def _sample_crop_placement(
    source: Sample,
    tile: MosaicTile,
    is_close_up: bool,
    config: AugmentConfig,
    rng: np.random.Generator,
) -> Placement:
    image_size, tile_size = np.array(get_image_size(source.image)), np.array(tile.size)
    scale = math.exp(rng.uniform(math.log(config.zoom[0]), math.log(config.zoom[1])))
    center = image_size * rng.random(2)
    annotations = source.annotations
    boxes = annotations.boxes[
        get_close_up_mask(annotations) if is_close_up else ~annotations.ignore_mask
    ]
    if is_close_up or (len(boxes) and rng.random() < _get_focus_probability(config)):
        box = boxes[rng.integers(len(boxes))]
        box_size = box[2:] - box[:2]
        if is_close_up:
            scale = rng.uniform(*_CLOSE_UP_RANGE) * min(tile.size) / float(box_size.max())
        margin = np.maximum(tile_size / scale - box_size, 0)
        center = box[:2] + box_size / 2 + margin * (rng.random(2) - 0.5)
    # Shift the crop so that it contains as little padding as possible.
    max_shift = abs(image_size - tile_size / scale) / 2
    shift = np.minimum(np.maximum(center - image_size / 2, -max_shift), max_shift)
    return Placement(scale, image_size / 2 + shift, tile_size / 2)


def get_close_up_probability(config: AugmentConfig) -> float:
    """Return the probability that a tile is a close-up."""
    return config.face_focus * config.close_up if config.placement == "crop" else 0


def _get_focus_probability(config: AugmentConfig) -> float:
    """Return the probability of a crop around a face, given that the tile is not a close-up."""
    close_up = get_close_up_probability(config)
    return (config.face_focus - close_up) / (1 - close_up) if close_up < 1 else 1
