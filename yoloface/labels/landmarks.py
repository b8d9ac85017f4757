"""Resolves the landmarks of all sources of a dataset to one order, and finds the flip indices."""

import re
from collections.abc import Sequence

import numpy as np

from yoloface.config.dataset_spec import DatasetSpec, fold_name
from yoloface.labels.classes import merge_names
from yoloface.labels.records import Label
from yoloface.labels.source import SourceLabels
from yoloface.structures import FACE_FLIP_INDICES, FACE_LANDMARK_NAMES, Annotations, Array

_FACE_PAIRS = ((0, 1), (3, 4))  # the eyes and the mouth corners, left then right in the image
_MAX_MIRROR_DISTANCE = 0.1  # between a landmark and its mirrored partner, in box sizes
_FACE_INDICES = {
    ("left", "eye"): 0,
    ("right", "eye"): 1,
    ("", "nose"): 2,
    ("left", "mouth"): 3,
    ("right", "mouth"): 4,
}
_FACE_PART_ALIASES = {"e": "eye", "pupil": "eye", "n": "nose", "m": "mouth", "lip": "mouth"}
_FACE_PART_ALIASES |= {"眼": "eye", "鼻": "nose", "鼻子": "nose", "鼻尖": "nose", "嘴角": "mouth"}
_FILLER_WORDS = re.compile(r"corner|center|centre|tip|point|of|the")
_SIDE_PATTERNS = (
    r"(.*?)(left|right|左|右)(.*)",
    r"(.* |)([lr])( .*|)",  # eye_l
    r"()([lr])(eye|ear|mouth|[emtb])",  # leye, lm, and lt for the left top corner
    r"([tb])([lr])()",  # tl
)


class LandmarkMapping:
    """The landmark order of a dataset, and the index in it for each label of its sources."""

    def __init__(self, spec: DatasetSpec, sources: Sequence[SourceLabels], path: str) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._spec, self._path = spec, path
        declared = [name for source in sources for name in source.declared_landmarks]
        file_names = merge_names([(declared, [x for s in sources for x in s.landmark_labels])])
        # Undeclared names may be a subset of the face's, if some landmark was never labeled.
        may_be_partial = spec.landmark_count == 5 or not (declared or spec.landmark_count)
        face_indices = _match_face_names(file_names)
        self.names: list[str] | None = spec.kpt_names or file_names or None
        self._indices = {fold_name(name): index for index, name in enumerate(self.names or ())}
        self._is_reordered = False
        if spec.landmark_count == 0:
            self.names = None
        elif face_indices and not spec.kpt_names and (may_be_partial or len({*face_indices}) == 5):
            self.names, self._is_reordered = list(FACE_LANDMARK_NAMES), True
            self._indices = dict(zip(map(fold_name, file_names), face_indices, strict=True))
        positions = [
            label for s in sources for label in s.landmark_labels if isinstance(label, int)
        ]
        self.count = len(self.names) if self.names else max(positions, default=-1) + 1
        if spec.landmark_count is not None and not self.names:
            self.count = spec.landmark_count
        self._validate_count(max(positions, default=-1) + 1, file_names)
        if self._is_reordered and not self.errors:
            self._orient_face_names(sources)

    def map_landmarks(self, source: SourceLabels, include_unnamed: bool = True) -> Array:
        """Return the landmarks [N, count, 2] of `source` in the dataset's order."""
        landmarks = source.table.annotations.landmarks
        if include_unnamed and source.landmark_labels == list(range(self.count)):
            return landmarks
        mapped = np.full((len(landmarks), self.count, 2), np.nan, np.float32)
        for column, label in enumerate(source.landmark_labels):
            if include_unnamed or isinstance(label, str):
                index = self._get_index(label)
                mapped[:, index] = np.fmin(mapped[:, index], landmarks[:, column])  # fills NaN
        return mapped

    def resolve_flip_indices(
        self, annotations: Annotations, class_names: Sequence[str]
    ) -> list[int] | None:
        """Return the landmark permutation of a horizontal flip, or None if it is unknown."""
        if self.count == 0:
            return []
        provided, derived = self._spec.flip_idx, self._derive_flip_indices(annotations, class_names)
        if self._is_reordered or not provided:
            return derived
        if len(provided) != self.count:
            self.errors.append(
                f"{self._path}: flip_idx has {len(provided)} entries, but the labels have "
                f"{self.count} landmarks"
            )
        elif provided == list(range(self.count)):
            # Roboflow writes the identity unless the user has set flip pairs.
            derived = derived or _estimate_flip_indices(annotations)
            if derived and derived != provided:
                self.warnings.append(
                    f"flip_idx {provided} does not swap left and right landmarks in a flipped "
                    f"image; {derived} is used instead"
                )
                return derived
            if _has_off_center_landmarks(annotations):
                self.warnings.append(
                    f"flip_idx {provided} does not swap left and right landmarks in a flipped "
                    "image; list each landmark's flip index, or set augment.mirror=0"
                )
        elif derived and derived != provided and self.names:
            self.warnings.append(f"flip_idx is {provided}, but the landmark names imply {derived}")
        return provided

    def _get_index(self, label: Label) -> int:
        return label if isinstance(label, int) else self._indices[fold_name(label)]

    def _validate_count(self, unnamed_count: int, file_names: list[str]) -> None:
        expected = self._spec.landmark_count
        if expected == 0:
            return
        if unknown := [name for name in file_names if fold_name(name) not in self._indices]:
            message = f"the labels have the landmarks {unknown[:20]}, which are not in kpt_names"
        elif expected not in (None, self.count):
            message = (
                f"kpt_shape has {expected} landmarks, but the labels name {self.count}: "
                f"{file_names[:20]}; list all of them in kpt_names"
            )
        elif unnamed_count not in (0, self.count):
            message = f"some labels have {unnamed_count} landmarks, but others name {self.count}"
        else:
            return
        self.errors.append(f"{self._path}: {message}")

    def _orient_face_names(self, sources: Sequence[SourceLabels]) -> None:
        """Swap left and right if the names are the subject's sides, as in COCO, not the image's."""
        landmarks = np.concatenate([self.map_landmarks(source, False) for source in sources])
        for left, right in _FACE_PAIRS:
            offsets = landmarks[:, right, 0] - landmarks[:, left, 0]
            if (offsets < 0).sum() > (offsets > 0).sum():
                swap = {left: right, right: left}
                self._indices = {name: swap.get(i, i) for name, i in self._indices.items()}

    def _derive_flip_indices(
        self, annotations: Annotations, class_names: Sequence[str]
    ) -> list[int] | None:
        is_numbered = self.names and all(re.fullmatch(r"\D*\d+", name) for name in self.names)
        if self.names and not (is_numbered and not any(_split_side(n)[0] for n in self.names)):
            return derive_flip_indices(self.names)
        if self.count != len(FACE_FLIP_INDICES):
            return None
        # Five unnamed landmarks of a face are YOLOv5-face's by definition. Numbered ones are not.
        is_face = [fold_name(name) for name in class_names] == ["face"]
        is_default_layout = not self.names and (is_face or self._spec.kpt_shape is None)
        if _has_face_order(annotations.landmarks):
            return list(FACE_FLIP_INDICES)
        if not is_default_layout:
            return None
        estimated = _estimate_flip_indices(annotations)
        if estimated and estimated != list(FACE_FLIP_INDICES) and not self._spec.flip_idx:
            self.warnings.append(
                "the five landmarks are not in the face order; their positions imply the flip "
                f"indices {estimated}, which are used unless the dataset YAML has flip_idx"
            )
        return estimated or list(FACE_FLIP_INDICES)


def derive_flip_indices(names: Sequence[str]) -> list[int] | None:
    """Return the permutation that swaps the left and right `names`, or None if it is unclear."""
    keys = [_split_side(name) for name in names]
    indices = {key: index for index, key in enumerate(keys)}
    opposite_sides = {"left": "right", "right": "left", "": ""}
    flip_indices = [indices.get((opposite_sides[side], part)) for side, part in keys]
    # `mouth1` and `mouth2` may be a pair, but their names do not say so.
    has_numbered_part = any(not side and re.search(r"\d", part) for side, part in keys)
    if len(indices) < len(keys) or has_numbered_part or not any(side for side, _ in keys):
        return None
    return None if None in flip_indices else [index for index in flip_indices if index is not None]


def has_face_landmark_names(names: Sequence[str]) -> bool:
    """Return whether `names` are the five face landmarks, in YOLOv5-face's order."""
    return _match_face_names(names) == list(range(len(FACE_LANDMARK_NAMES)))


def _split_side(name: str) -> tuple[str, str]:
    """Return "left", "right" or "", and the rest of `name` without separators."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    for pattern in _SIDE_PATTERNS:
        if match := re.fullmatch(pattern, words):
            side = "left" if match[2] in ("left", "l", "左") else "right"
            return side, (match[1] + match[3]).replace(" ", "")
    return "", words.replace(" ", "")


def _match_face_names(names: Sequence[str]) -> list[int] | None:
    """Return the index in FACE_LANDMARK_NAMES of each name, or None unless all match."""
    indices, keys = [], list(map(_split_side, names))
    for side, part in keys:
        part = _FILLER_WORDS.sub("", part)
        if (index := _FACE_INDICES.get((side, _FACE_PART_ALIASES.get(part, part)))) is None:
            return None
        indices.append(index)
    # Names may share an index only if they are spellings of one name: left_eye and LeftEye.
    return indices if len(set(indices)) == len(set(keys)) else None


def _has_face_order(landmarks: Array) -> bool:
    """Return whether most complete sets of `landmarks` [N, 5, 2] are arranged like a face's."""
    complete = landmarks[~np.isnan(landmarks).any(axis=(1, 2))]
    x, y = complete[..., 0], complete[..., 1]
    is_ordered = (x[:, 0] < x[:, 1]) & (x[:, 3] < x[:, 4])
    is_ordered &= (y[:, :2].max(axis=1) < y[:, 2]) & (y[:, 2] < y[:, 3:].min(axis=1))
    return 2 * int(is_ordered.sum()) > len(complete)


def _estimate_flip_indices(annotations: Annotations) -> list[int] | None:
    """Return the permutation under which the landmarks' mean positions in the box are symmetric.

    Return None unless it swaps at least two pairs: one pair may be an object's front and back.
    """
    label_counts = annotations.landmark_mask.sum(axis=0)
    if not label_counts.all():
        return None
    offsets = (annotations.landmarks - annotations.boxes[:, None, :2]) / annotations.sizes[:, None]
    positions = np.nansum(offsets, axis=0, dtype=float) / label_counts[:, None]
    positions[:, 0] -= positions[:, 0].mean()
    distances = np.linalg.norm(positions[:, None] * (-1, 1) - positions, axis=2)
    order, identity = distances.argmin(axis=1), np.arange(len(positions))
    is_symmetric = distances.min(axis=1).max() < _MAX_MIRROR_DISTANCE
    if is_symmetric and (order[order] == identity).all() and (order != identity).sum() >= 4:
        return [int(index) for index in order]
    return None


def _has_off_center_landmarks(annotations: Annotations) -> bool:
    """Return whether some landmark is, on average, clearly on one side of its box."""
    x_offsets = annotations.landmarks[..., 0] - annotations.boxes[:, None, ::2].mean(axis=2)
    total_offsets = np.nansum(x_offsets / annotations.sizes[:, :1], axis=0)
    return bool((abs(total_offsets) > 0.1 * annotations.landmark_mask.sum(axis=0)).any())
