"""Batching. Annotations are converted to normalized `[N, 6 + 2K]` targets only here."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yoloface.ops.boxes import convert_cxcywh_to_xyxy
from yoloface.ops.images import get_image_size
from yoloface.structures import MISSING_LANDMARK, Annotations, Array, Sample, Size, TargetColumn


class Batch(NamedTuple):
    """The network input and the targets of B samples."""

    images: Tensor  # [B,3,H,W] uint8, channels-last; divide by 255 for the network
    targets: Tensor  # [N, 6 + 2K], with the columns of TargetColumn
    image_paths: str = ""  # the source files, one per line

    def get_annotations(self, image_index: int) -> Annotations:
        """Return the targets of one image as annotations in pixels."""
        targets = self.targets[self.targets[:, TargetColumn.IMAGE] == image_index].cpu().numpy()
        coordinates = targets[:, TargetColumn.LANDMARKS]
        landmarks = np.where(coordinates < 0, np.nan, coordinates)
        landmarks = landmarks.reshape(len(targets), coordinates.shape[1] // 2, 2)
        boxes = convert_cxcywh_to_xyxy(
            targets[:, TargetColumn.CENTER], targets[:, TargetColumn.SIZE]
        )
        annotations = Annotations(boxes, targets[:, TargetColumn.CLASS].astype(int), landmarks)
        return annotations.scale_coordinates(np.array(self.images.shape[:1:-1]))


def collate(samples: Sequence[Sample]) -> Batch:
    """Return the Batch of `samples`, which must all have the same image size."""
    return collate_samples(samples, len(samples))


def collate_samples(
    samples: Iterable[Sample], sample_count: int, pin_memory: bool = False
) -> Batch:
    """Return the Batch of `sample_count` samples, copying each image before the next is read."""
    sample_annotations, image_paths = [], list[str]()
    for index, sample in enumerate(samples):
        if index == 0:
            shape = (sample_count, *sample.image.shape)
            images = torch.empty(shape, dtype=torch.uint8, pin_memory=pin_memory)
            image_arrays = images.numpy()
        image_arrays[index] = sample.image
        sample_annotations.append(sample.annotations)
        image_paths.extend(sample.image_paths)
    targets = torch.from_numpy(_pack_targets(sample_annotations, get_image_size(image_arrays[0])))
    targets = targets.pin_memory() if pin_memory else targets
    return Batch(images.permute(0, 3, 1, 2), targets, "\n".join(image_paths))


def _pack_targets(sample_annotations: Sequence[Annotations], image_size: Size) -> Array:
    annotations = Annotations.concatenate(sample_annotations)
    annotations = annotations.scale_coordinates(1 / np.array(image_size))
    target_count, coordinate_count = len(annotations), 2 * annotations.landmarks.shape[1]

    targets = np.empty((target_count, TargetColumn.LANDMARKS.start + coordinate_count), np.float32)
    targets[:, TargetColumn.IMAGE] = np.repeat(
        range(len(sample_annotations)), [len(part) for part in sample_annotations]
    )
    targets[:, TargetColumn.CLASS] = annotations.classes
    targets[:, TargetColumn.CENTER] = annotations.boxes[:, :2] + annotations.sizes / 2
    targets[:, TargetColumn.SIZE] = annotations.sizes
    coordinates = annotations.landmarks.reshape(target_count, coordinate_count)
    targets[:, TargetColumn.LANDMARKS] = np.where(
        np.isnan(coordinates), MISSING_LANDMARK, coordinates
    )
    return targets
