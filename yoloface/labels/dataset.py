"""Loads and validates the splits of a dataset."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from yoloface.config.dataset_spec import SPLIT_NAMES, DatasetSpec, fold_name
from yoloface.errors import ImageError, YolofaceError
from yoloface.io.images import read_image
from yoloface.labels.classes import CONFIGURED_IGNORE_CLASS, ClassMapping, ClassOptions
from yoloface.labels.discovery import resolve_dataset_spec
from yoloface.labels.landmarks import LandmarkMapping
from yoloface.labels.progress import track_progress
from yoloface.labels.records import Label, MissingLabelsError, ParseSettings
from yoloface.labels.source import SourceLabels, load_source
from yoloface.labels.split import select_validation_images
from yoloface.labels.table import LabelTable
from yoloface.structures import Annotations, Array
from yoloface.utils.concurrency import map_in_threads

logger = logging.getLogger(__name__)

_MAX_PRINTED_ERRORS = 200


class LabelError(YolofaceError):
    """All errors of a dataset, each formatted as `file:line: message`."""

    def __init__(self, errors: list[str]) -> None:
        self.errors = list(dict.fromkeys(errors))
        summary = f"Errors in the dataset: {len(self.errors):,}"
        if len(self.errors) > _MAX_PRINTED_ERRORS:
            summary += "; `yoloface check --json` lists all of them"
        super().__init__("\n".join([*self.errors[:_MAX_PRINTED_ERRORS], summary]))


@dataclass(frozen=True)
class DatasetSplits:
    """The label tables of a dataset by split name, with the meaning of their indices."""

    path: str
    class_names: list[str]
    flip_indices: list[int] | None  # the landmark permutation of a horizontal flip, if known
    splits: dict[str, LabelTable]
    has_class_names: bool = True  # false if `class_names` are defaults
    landmark_names: list[str] | None = None  # None if the dataset does not name its landmarks
    landmarks_disabled: bool = False  # whether the dataset YAML has `kpt_shape: [0, 2]`
    warnings: list[str] = field(default_factory=list)
    ignored_classes: Sequence[Label] = ()  # the argument of `load_dataset`
    # Per split, a bool mask [N] of the annotations that `ignored_classes` made ignore regions.
    ignored_class_masks: dict[str, Array] = field(default_factory=dict)
    source_directories: list[Path] = field(default_factory=list)  # scanned recursively for images

    @property
    def landmark_count(self) -> int:
        """The number of landmarks per annotation."""
        return next(iter(self.splits.values())).landmark_count

    @property
    def has_landmark_labels(self) -> bool:
        """Whether any landmark is labeled in `train`, or in any split if `train` is not loaded."""
        tables = [self.splits["train"]] if "train" in self.splits else self.splits.values()
        return any(table.annotations.landmark_mask.any() for table in tables)

    def with_landmark_count(self, landmark_count: int, flip_indices: list[int] | None) -> Self:
        """Return a copy with `landmark_count` landmarks. If the count changes, all are missing."""
        if landmark_count == self.landmark_count:
            return replace(self, flip_indices=flip_indices)
        splits = {}
        for split, table in self.splits.items():
            landmarks = np.full((len(table.annotations), landmark_count, 2), np.nan, np.float32)
            splits[split] = table.with_annotations(replace(table.annotations, landmarks=landmarks))
        return replace(self, splits=splits, flip_indices=flip_indices, landmark_names=None)

    def get_table(self, split: str, ignored_classes: Sequence[Label]) -> LabelTable:
        """Return the table of `split`, with the annotations of `ignored_classes` as ignore regions.

        Classes that `load_dataset` has already removed are not applied a second time, because
        their indices now belong to other classes.
        """
        table = self.splits[split]
        labels = [label for label in ignored_classes if label not in self.ignored_classes]
        indices_by_name = {fold_name(name): index for index, name in enumerate(self.class_names)}
        if unknown := [
            x for x in labels if isinstance(x, str) and fold_name(x) not in indices_by_name
        ]:
            message = f"ignore.classes has {unknown[0]!r}, but the classes are {self.class_names}"
            raise LabelError([f"{self.path}: {message}"])
        indices = [indices_by_name[fold_name(x)] if isinstance(x, str) else x for x in labels]
        mask = np.isin(table.annotations.classes, indices)
        return table.with_annotations(table.annotations.mark_ignored(mask)) if indices else table

    def validate_flip_indices(self, flip_probability: float) -> None:
        """Raise LabelError if flipping is enabled and the landmark permutation is unknown."""
        if flip_probability and self.flip_indices is None:
            names = f" {self.landmark_names[:20]}" if self.landmark_names else ""
            message = (
                f"augment.mirror is {flip_probability}, but the flip indices of the "
                f"{self.landmark_count} landmarks{names} are unknown; add flip_idx to the dataset "
                "YAML, or set augment.mirror=0"
            )
            raise LabelError([f"{self.path}: {message}"])


def load_dataset(
    path: str | Path,
    splits: Sequence[str] | None = ("train", "val"),
    ignored_classes: Sequence[Label] = (),
    *,
    single_class: bool = False,
    keep_ignored_names: bool = False,
    decode_images: Sequence[str] = (),
) -> DatasetSplits:
    """Return the validated splits of a dataset, or raise LabelError with all of its errors.

    Args:
        path: A dataset YAML, a dataset directory, or a file with the labels of many images.
        splits: Any of "train", "val" and "test", or None for all that exist. If the dataset has no
            validation split, a fraction of the training images is held out.
        ignored_classes: Class names or indices whose annotations become ignore regions. They are
            removed from the class names, and the other classes are renumbered.
        single_class: Merge all other classes into one.
        keep_ignored_names: Keep the ignored classes in the class names, without renumbering.
        decode_images: The splits whose images are decoded to find corrupt files. Otherwise, only
            image headers are read.
    """
    if unknown := set(splits or ()) - set(SPLIT_NAMES):
        raise YolofaceError(
            f"a split must be one of {', '.join(SPLIT_NAMES)}, got {unknown.pop()!r}"
        )
    spec, yaml_path = resolve_dataset_spec(path)
    loader = _SourceLoader(spec, str(yaml_path or path))
    sources = loader.load_splits(splits)
    all_sources = loader.load_name_sources(sources, ignored_classes, yaml_path is None)
    options = ClassOptions(ignored_classes, single_class, keep_ignored_names, yaml_path is None)
    classes = ClassMapping(spec, all_sources, options, loader.path)
    landmarks = LandmarkMapping(spec, all_sources, loader.path)
    mapped_classes = {split: list(map(classes.map_classes, sources[split])) for split in sources}
    if errors := loader.errors + classes.errors + landmarks.errors:
        raise LabelError(errors)

    tables = {}
    for split, split_sources in sources.items():
        parts = []
        for source, class_indices in zip(split_sources, mapped_classes[split], strict=True):
            boxes = source.table.annotations.boxes
            annotations = Annotations(boxes, class_indices, landmarks.map_landmarks(source))
            parts.append(source.table.with_annotations(annotations))
        tables[split] = LabelTable.concatenate(parts)
    flip_indices = landmarks.resolve_flip_indices(
        next(iter(tables.values())).annotations, classes.names
    )
    has_landmarks = any(table.annotations.landmark_mask.any() for table in tables.values())
    if "train" in tables and not spec.val:
        tables |= loader.split_training_images(tables["train"], sources["train"], splits)
    tables = {split: tables[split] for split in splits or SPLIT_NAMES if split in tables}

    errors = loader.errors + (landmarks.errors if has_landmarks else [])
    for split in decode_images:
        errors += _find_corrupt_images(tables[split], split) if split in tables else []
    if errors:
        raise LabelError(errors)
    warnings = list(dict.fromkeys(loader.warnings + classes.warnings + landmarks.warnings))
    for warning in warnings:
        logger.warning("Warning: %s", warning)

    masks = {name: t.annotations.classes == CONFIGURED_IGNORE_CLASS for name, t in tables.items()}
    for split, table in tables.items():
        tables[split] = table.with_annotations(table.annotations.mark_ignored(masks[split]))
    dataset = DatasetSplits(
        path=loader.path,
        class_names=classes.names,
        flip_indices=flip_indices,
        splits=tables,
        has_class_names=classes.has_names,
        landmark_names=landmarks.names,
        landmarks_disabled=spec.landmark_count == 0,
        warnings=warnings,
        ignored_classes=tuple(ignored_classes),
        ignored_class_masks=masks,
        source_directories=[
            source.images or source.labels
            for split in SPLIT_NAMES
            for source in spec.get_sources(split)
            if os.path.isdir(source.labels)
        ],
    )
    # An unsupervised landmark head would add noise to every detection.
    is_box_only = spec.landmark_count is None and not has_landmarks
    return dataset.with_landmark_count(0, []) if is_box_only else dataset


class _SourceLoader:
    """Loads the sources of a dataset's splits, and collects their errors and warnings."""

    def __init__(self, spec: DatasetSpec, path: str) -> None:
        self.path = path
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._spec = spec

    def load_splits(self, splits: Sequence[str] | None) -> dict[str, list[SourceLabels]]:
        """Return the sources that `splits` need, by the split that lists them."""
        listed_splits = [split for split in SPLIT_NAMES if self._spec.get_sources(split)]
        needed = set(splits or listed_splits or ["train"])
        if "val" in needed and "val" not in listed_splits and "train" in listed_splits:
            needed = needed - {"val"} | {"train"}
        sources = {}
        for split in sorted(needed, key=SPLIT_NAMES.index):
            if split not in listed_splits:
                self.errors.append(f"{self.path}: has no '{split}' split")
                continue
            try:
                sources[split] = self._load_sources(split)
            except MissingLabelsError as error:
                # A test split is often published without labels, or not downloaded.
                if splits is None and split == "test" and sources:
                    self.warnings.append(f"the test split is skipped: {error}")
                else:
                    self.errors.append(str(error))
            for source in sources.get(split, ()):
                self.errors += source.errors
                self.warnings += source.warnings
        return sources

    def load_name_sources(
        self, sources: dict[str, list[SourceLabels]], ignored_classes: Sequence[Label], infer: bool
    ) -> list[SourceLabels]:
        """Return `sources` and, if names come from the files, those of `train` and `val` too.

        A class or landmark then has the same index whichever splits are loaded.
        """
        loaded = [source for split_sources in sources.values() for source in split_sources]
        has_class_names = any(isinstance(x, str) for s in loaded for x in s.class_labels)
        has_landmark_names = any(isinstance(x, str) for s in loaded for x in s.landmark_labels)
        needs_classes = has_class_names or any(isinstance(x, str) for x in ignored_classes)
        if not (infer or needs_classes or (has_landmark_names and not self._spec.kpt_names)):
            return loaded
        all_sources = []
        for split in ("train", "val"):
            if split in sources:
                all_sources += sources[split]
            elif not self.errors:
                with suppress(MissingLabelsError):
                    all_sources += self._load_sources(split)
        return all_sources + sources.get("test", [])

    def split_training_images(
        self, table: LabelTable, sources: list[SourceLabels], splits: Sequence[str] | None
    ) -> dict[str, LabelTable]:
        """Return the `train` and `val` parts of `table`, or only `train` if it is too small."""
        image_hashes = np.concatenate([source.image_hashes for source in sources])
        val_mask = select_validation_images(table, image_hashes, self._spec.val_fraction)
        if not val_mask.any():
            message = "has no 'val' split, and holding one out needs two distinct annotated images"
            is_needed = "val" in (splits or ())
            (self.errors if is_needed else self.warnings).append(f"{self.path}: {message}")
            return {"train": table}
        logger.info(
            "The dataset has no 'val' split: %s of the %s training images are held out for "
            "validation, selected by content hash with val: %g",
            f"{val_mask.sum():,}",
            f"{len(table):,}",
            self._spec.val_fraction,
        )
        val_table = replace(table.select_images(val_mask), correction_counts={})
        return {"train": table.select_images(~val_mask), "val": val_table}

    def _load_sources(self, split: str) -> list[SourceLabels]:
        spec = self._spec
        settings = ParseSettings.from_spec(spec, split)
        for source in spec.get_sources(split):
            for path in filter(None, (source.labels, source.images)):
                if not os.path.exists(path):
                    is_number = split == "val" and re.fullmatch(r"[-\d.,%]+", path.name)
                    hint = "; a fraction must be between 0 and 1, such as 0.2" if is_number else ""
                    raise MissingLabelsError(
                        f"{self.path}: {split}: {path}: no such file or directory{hint}"
                    )
        return [load_source(source, settings) for source in spec.get_sources(split)]


def _find_corrupt_images(table: LabelTable, split: str) -> list[str]:
    """Return an error message for each image of `table` that cannot be decoded."""

    def decode_image(index: int) -> str | None:
        try:
            read_image(table.get_image_path(index), long_side=64)
        except ImageError as error:
            return str(error)
        return None

    thread_count = min(os.process_cpu_count() or 1, 16)
    results = map_in_threads(decode_image, range(len(table)), thread_count, 4 * thread_count)
    return list(filter(None, track_progress(results, f"Decoding {split}", len(table))))
