"""The training dataset."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch.utils.data

from yoloface.config import Config
from yoloface.data.cache import ImageCache
from yoloface.data.transforms.affine import warp_sample
from yoloface.data.transforms.mixup import blend_samples
from yoloface.data.transforms.mosaic import (
    MosaicTile,
    get_close_up_mask,
    get_close_up_probability,
    sample_mosaic_tiles,
    sample_warp_matrix,
)
from yoloface.data.transforms.occlusion import occlude_faces
from yoloface.data.transforms.photometric import PhotometricTransform
from yoloface.labels import DatasetSplits
from yoloface.ops.anchors import has_matching_anchor
from yoloface.ops.boxes import round_up_to_multiple
from yoloface.ops.images import resize_image
from yoloface.structures import Annotations, Array, Sample


class SampleKey(NamedTuple):
    """Determines one augmented sample, together with `train.seed`."""

    image_index: int
    epoch: int
    input_size: int
    output_size: int | None = None  # if set, the finished sample is resized to this


class FaceDataset(torch.utils.data.Dataset[Sample]):
    """Augmented square samples of the training split.

    Indexing with a SampleKey is deterministic. Indexing with an integer, as a plain DataLoader
    does, seeds the augmentation from torch's random state and uses the last `augment.crop` size.

    Args:
        dataset: The result of `load_dataset`.
        config: The training configuration.
        anchors: [..., 2] anchor sizes in pixels. A face that matches none is an ignore region.
        stride: Input sizes are rounded up to a multiple of this, the network's largest stride.
    """

    def __init__(
        self, dataset: DatasetSplits, config: Config, anchors: Array, stride: int = 32
    ) -> None:
        dataset.validate_flip_indices(config.augment.mirror or config.augment.flip_vertical)
        self.table = dataset.get_table("train", config.ignore.classes)
        self.config = config
        self.image_cache = ImageCache(self.table, config.data.image_size)
        self._stride = stride
        self._anchors = anchors
        self._flip_indices = dataset.flip_indices or []
        self._photometric_transform = PhotometricTransform(config.augment)
        weights = np.cumsum((1.0 + self.table.annotation_counts) ** config.augment.crowd_bias)
        self._mosaic_cdf = weights / weights[-1]
        self._close_up_image_indices = self._find_close_up_images()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, key: SampleKey | int) -> Sample:
        if not isinstance(key, SampleKey):
            key = SampleKey(int(key), int(torch.randint(2**31, ())), self.get_input_size(math.inf))
        augment = self.config.augment
        rng = np.random.default_rng([self.config.train.seed, key.epoch, key.image_index])
        tiles = sample_mosaic_tiles(key.input_size, augment.mosaic, augment, rng)
        sample = self._build_mosaic(key.image_index, tiles, key.input_size, rng)
        if len(tiles) > 1 and augment.mixup and rng.random() < augment.mixup:
            tiles = sample_mosaic_tiles(key.input_size, 1, augment, rng)
            other = self._build_mosaic(int(rng.integers(len(self))), tiles, key.input_size, rng)
            sample = blend_samples(sample, other, rng.beta(8, 8))
        if augment.occlusion:
            occlude_faces(sample.image, sample.annotations, augment.occlusion, rng)

        image, annotations = self._photometric_transform(sample.image, rng), sample.annotations
        if key.output_size and key.output_size != key.input_size:
            image = resize_image(image, (key.output_size, key.output_size))
            annotations = annotations.scale_coordinates(
                np.full(2, key.output_size / key.input_size)
            )
        matched_mask = has_matching_anchor(
            annotations.sizes, self._anchors, self.config.loss.anchor_ratio
        )
        return Sample(image, annotations.mark_ignored(~matched_mask), sample.image_paths)

    @property
    def max_output_size(self) -> int:
        """An upper bound of the image size of any step's samples, in pixels."""
        input_size = max(self.get_input_size(step) for step in self.config.augment.crop)
        max_size = math.ceil(input_size * (1 + self.config.augment.multi_scale))
        return round_up_to_multiple(max_size, self._stride)

    def sample_output_size(self, step: int) -> int | None:
        """Return the seeded `augment.multi_scale` size of a step in pixels, or None without it."""
        if not (max_change := self.config.augment.multi_scale):
            return None
        change = np.random.default_rng([self.config.train.seed, step]).uniform(-1, 1) * max_change
        return max(round(self.get_input_size(step) * (1 + change) / self._stride), 1) * self._stride

    def get_input_size(self, step: float) -> int:
        """Return the input size in pixels that `augment.crop` sets for an optimizer step."""
        schedule = self.config.augment.crop
        size = schedule[max(first_step for first_step in schedule if first_step <= step)]
        return round_up_to_multiple(min(size, self.config.data.image_size), self._stride)

    def load_sample(self, image_index: int) -> Sample:
        """Return an image and its annotations at `data.image_size`, without augmentation."""
        scale = self.image_cache.sizes[image_index] / self.table.sizes[image_index]
        annotations = self.table.get_annotations(image_index).scale_coordinates(scale)
        return Sample(self.image_cache[image_index], annotations)

    def _build_mosaic(
        self, image_index: int, tiles: list[MosaicTile], input_size: int, rng: np.random.Generator
    ) -> Sample:
        """Return a sample with `image_index` in the first tile and random images in the others."""
        augment, min_visible = self.config.augment, self.config.ignore.min_visible
        image_indices = [image_index, *self._mosaic_cdf.searchsorted(rng.random(len(tiles) - 1))]
        image = np.empty((input_size, input_size, 3), np.uint8)
        tile_annotations, image_paths = [], []
        for tile, index in zip(tiles, image_indices, strict=True):
            candidates = self._close_up_image_indices
            is_close_up = len(candidates) > 0 and rng.random() < get_close_up_probability(augment)
            if is_close_up and index not in candidates:
                index = rng.choice(candidates)
            source = self.load_sample(index)
            matrix = sample_warp_matrix(source, tile, augment, rng, is_close_up)
            warped = warp_sample(source, matrix, tile.size, self._flip_indices, min_visible)
            width, height = tile.size
            image[tile.top : tile.top + height, tile.left : tile.left + width] = warped.image
            tile_annotations.append(warped.annotations.translate_coordinates(tile.left, tile.top))
            image_paths.append(self.table.get_image_path(index))
        return Sample(image, Annotations.concatenate(tile_annotations), tuple(image_paths))

    def _find_close_up_images(self) -> Array:
        """Return the indices of the images that have a face for `augment.close_up`."""
        image_indices = np.repeat(np.arange(len(self.table)), self.table.annotation_counts)
        scales = (self.image_cache.sizes / self.table.sizes)[image_indices]
        annotations = self.table.annotations
        annotations = replace(annotations, boxes=annotations.boxes * np.tile(scales, 2))
        return np.unique(image_indices[get_close_up_mask(annotations)])
