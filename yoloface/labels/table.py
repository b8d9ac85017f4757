"""The annotations of one split, stored in flat arrays."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from yoloface.structures import Annotations, Array, Size


@dataclass(frozen=True, eq=False)
class LabelTable:
    """The image paths, image sizes and annotations of one split.

    It contains no Python object per image or annotation, so data loader workers can share its
    arrays read-only, with any process start method.
    """

    paths: Array  # [image_count] file system encoded bytes
    sizes: Array  # [image_count, 2] width and height in pixels, after EXIF orientation
    offsets: Array  # [image_count + 1] index of each image's first entry in `annotations`
    annotations: Annotations
    correction_counts: dict[str, int]  # the number of automatic corrections, by description

    def __len__(self) -> int:
        return len(self.paths)

    def get_image_path(self, index: int) -> str:
        """Return the absolute path of image `index`."""
        return os.fsdecode(self.paths[index])

    def get_image_size(self, index: int) -> Size:
        """Return the (width, height) of image `index`, in pixels."""
        width, height = self.sizes[index].tolist()
        return width, height

    def get_annotations(self, index: int) -> Annotations:
        """Return the annotations of image `index`, in pixels."""
        return self.annotations[self.offsets[index] : self.offsets[index + 1]]

    @property
    def annotation_counts(self) -> Array:
        """The number of annotations per image, [image_count]."""
        return np.diff(self.offsets)

    @property
    def landmark_count(self) -> int:
        """The number of landmarks per annotation."""
        return int(self.annotations.landmarks.shape[1])

    def get_box_sizes(self, long_side: int) -> Array:
        """Return all box sizes [N, 2], in pixels, with each image resized to `long_side`."""
        scales = np.repeat(long_side / self.sizes.max(axis=1), self.annotation_counts)
        return self.annotations.sizes * scales[:, None]

    def select_images(self, image_mask: Array) -> Self:
        """Return a table with the images where `image_mask` [image_count] is true."""
        return replace(
            self,
            paths=self.paths[image_mask],
            sizes=self.sizes[image_mask],
            offsets=_compute_offsets(self.annotation_counts[image_mask]),
            annotations=self.annotations[np.repeat(image_mask, self.annotation_counts)],
        )

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return one table with the images of `tables`, which have the same landmark count."""
        if len(tables) == 1:
            return tables[0]
        return cls(
            np.concatenate([table.paths for table in tables]),
            np.concatenate([table.sizes for table in tables]),
            _compute_offsets(np.concatenate([table.annotation_counts for table in tables])),
            Annotations.concatenate([table.annotations for table in tables]),
            dict(sum((Counter(table.correction_counts) for table in tables), Counter())),
        )

    def with_annotations(self, annotations: Annotations) -> Self:
        """Return a copy with `annotations`, which must have the same length and order."""
        return replace(self, annotations=annotations)


def _compute_offsets(annotation_counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(annotation_counts)]).astype(np.int64)
