"""The data structures that pass between layers, and the target and prediction layouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]  # width, height

IGNORE_CLASS = -1  # the class that label readers and augmentation assign to an ignore region
MISSING_LANDMARK = -1.0  # the coordinates of an unlabeled landmark in targets and label files
FACE_LANDMARK_NAMES = ("left eye", "right eye", "nose", "left mouth corner", "right mouth corner")
FACE_FLIP_INDICES = (1, 0, 2, 4, 3)  # the landmark permutation under a horizontal flip


class TargetColumn:
    """The column indices of `targets [N, 6 + 2K]`. Coordinates are normalized to [0, 1]."""

    IMAGE = 0
    CLASS = 1
    CENTER = slice(2, 4)
    SIZE = slice(4, 6)
    LANDMARKS = slice(6, None)


@dataclass(frozen=True)
class Channels:
    """The channel indices of one anchor's prediction, before or after decoding."""

    landmark_count: int
    class_count: int

    CENTER = slice(0, 2)
    SIZE = slice(2, 4)
    OBJECTNESS = 4

    @property
    def landmarks(self) -> slice:
        """The 2K landmark channels, ordered x0, y0, x1, y1, ..."""
        return slice(5, 5 + 2 * self.landmark_count)

    @property
    def classes(self) -> slice:
        """The class channels, one per class."""
        return slice(self.landmarks.stop, self.channel_count)

    @property
    def channel_count(self) -> int:
        """The number of channels per anchor."""
        return 5 + 2 * self.landmark_count + self.class_count


@dataclass(frozen=True)
class ModelMetadata:
    """The model properties that inference needs. The field names are the ONNX metadata keys."""

    names: Sequence[str]  # class names
    landmarks: Sequence[str]  # landmark names
    strides: Sequence[int]
    anchors: Sequence[Sequence[Sequence[float]]]  # [levels, anchors, 2] in pixels
    image_size: int  # the long side in pixels at which the model was validated
    conf_thres: float | None = None  # the model's default score threshold, if it has one

    @property
    def channels(self) -> Channels:
        """The channel layout of the model's predictions."""
        return Channels(len(self.landmarks), len(self.names))


@dataclass(frozen=True, eq=False)
class Annotations:
    """Boxes, classes and landmarks in pixels. Methods return copies."""

    boxes: Array  # [N, 4] xyxy
    classes: Array  # [N]; a negative class marks an ignore region
    landmarks: Array  # [N, K, 2]; unlabeled landmarks are NaN, which any transform preserves

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: slice | Array) -> Self:
        return type(self)(self.boxes[index], self.classes[index], self.landmarks[index])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the annotations of all `parts`, in order. `parts` must not be empty."""
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.classes for part in parts]),
            np.concatenate([part.landmarks for part in parts]),
        )

    @property
    def sizes(self) -> Array:
        """The box widths and heights [N, 2], in pixels."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def ignore_mask(self) -> Array:
        """A bool mask [N] of the ignore regions."""
        return self.classes < 0

    @property
    def landmark_mask(self) -> Array:
        """A bool mask [N, K] of the labeled landmarks."""
        return ~np.isnan(self.landmarks[..., 0])

    def mark_ignored(self, mask: Array) -> Self:
        """Return the annotations with those in the bool `mask` [N] turned into ignore regions."""
        return replace(self, classes=np.where(mask, IGNORE_CLASS, self.classes))

    def translate_coordinates(self, x: float, y: float) -> Self:
        """Return the annotations translated by `x` and `y` pixels."""
        offset = np.array([x, y, x, y])
        return replace(self, boxes=self.boxes + offset, landmarks=self.landmarks + offset[:2])

    def scale_coordinates(self, factors: Array) -> Self:
        """Return the annotations with x and y multiplied by `factors` [2]."""
        boxes = (self.boxes.reshape(-1, 2, 2) * factors).reshape(-1, 4)
        return replace(self, boxes=boxes, landmarks=self.landmarks * factors)


@dataclass(frozen=True, eq=False)
class Sample:
    """An RGB image [H, W, 3] with its annotations and the paths of its source images."""

    image: Array
    annotations: Annotations
    image_paths: tuple[str, ...] = ()
