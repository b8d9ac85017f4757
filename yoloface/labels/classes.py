"""Resolves the class labels of all sources of a dataset to one list of class names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from yoloface.config.dataset_spec import DatasetSpec, fold_name, get_default_class_names
from yoloface.errors import format_suggestion
from yoloface.labels.records import Label
from yoloface.labels.source import SourceLabels
from yoloface.structures import IGNORE_CLASS, Array

IGNORE_CLASS_NAME = "__ignore__"  # always an ignore region; the name is LabelMe's convention
CONFIGURED_IGNORE_CLASS = -2  # marks the annotations of `ignore.classes` while a dataset loads


@dataclass(frozen=True)
class ClassOptions:
    """How the classes of the labels become the classes of the model. See `load_dataset`."""

    ignored_classes: Sequence[Label] = ()
    single_class: bool = False
    keep_ignored_names: bool = False
    infer_class_count: bool = False  # whether class indices without names are accepted


class ClassMapping:
    """The class names of a dataset, and the class index for each label of its sources."""

    def __init__(
        self, spec: DatasetSpec, sources: Sequence[SourceLabels], options: ClassOptions, path: str
    ) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._spec, self._options = spec, options
        self._ignored_indices = {i for i in options.ignored_classes if isinstance(i, int)}
        ignored_names = [name for name in options.ignored_classes if isinstance(name, str)]
        self._ignored_names = set(map(fold_name, ignored_names))
        self._file_names = merge_names(
            (source.declared_classes, source.class_labels) for source in sources
        )
        self._file_class_count = sum(not self._is_ignored_name(name) for name in self._file_names)
        # `__ignore__` alone does not name the classes.
        has_file_names = any(fold_name(name) != IGNORE_CLASS_NAME for name in self._file_names)
        self._are_names_from_files = has_file_names and not spec.names
        self.has_names = bool(spec.names) or has_file_names
        self._all_names = (
            self._file_names
            if self._are_names_from_files
            else spec.names or self._get_default_names(sources)
        )
        self._indices_by_name = {fold_name(name): i for i, name in enumerate(self._all_names)}
        self._kept_indices = [
            index
            for index, name in enumerate(self._all_names)
            if index not in self._ignored_indices and not self._is_ignored_name(name)
        ]
        self._output_indices = {index: new for new, index in enumerate(self._kept_indices)}
        self.names = [self._all_names[index] for index in self._kept_indices]
        if not self.has_names and len(self.names) == 1:
            self.names = get_default_class_names(1)
        self._validate_names(ignored_names, path)
        used_labels = {label for source in sources for label in source.class_labels}
        for index in sorted(self._ignored_indices - used_labels):
            if index >= len(self._all_names):
                self.warnings.append(
                    f"ignore.classes has the index {index}, which no label has; the classes are "
                    f"{_format_names(self._all_names)}"
                )
        if options.single_class:
            self.names, self.has_names = get_default_class_names(1), False
        elif options.keep_ignored_names:
            self.names = self._all_names
            self._output_indices = {index: index for index in self._kept_indices}

    def map_classes(self, source: SourceLabels) -> Array:
        """Return the class index [N] of each annotation of `source`, and record unknown labels."""
        lookup = np.full(len(source.class_labels) + 1, IGNORE_CLASS, np.int32)  # [-1] is unchanged
        counts = np.bincount(source.table.annotations.classes + 1, minlength=len(lookup))[1:]
        for index, label in enumerate(source.class_labels):
            try:
                lookup[index] = self._map_label(label)
            except ValueError as error:
                others = f" ({counts[index]:,} annotations)" if counts[index] > 1 else ""
                if location := source.class_locations[index]:
                    self.errors.append(f"{location}: {error}{others}")
        return lookup[source.table.annotations.classes]

    def _get_default_names(self, sources: Sequence[SourceLabels]) -> list[str]:
        class_count = self._spec.nc or 1
        if self._options.infer_class_count:
            # A gap in the indices is more likely an error than a class without annotations.
            used = {label for source in sources for label in source.class_labels}
            while class_count in used:
                class_count += 1
        return get_default_class_names(class_count)

    def _is_ignored_name(self, name: str) -> bool:
        return fold_name(name) == IGNORE_CLASS_NAME or fold_name(name) in self._ignored_names

    def _validate_names(self, ignored_names: list[str], path: str) -> None:
        known_names = merge_names([(self._all_names, self._file_names)])
        for name in ignored_names:
            if fold_name(name) not in {IGNORE_CLASS_NAME, *map(fold_name, known_names)}:
                self.errors.append(
                    f"{path}: ignore.classes has {name!r}, but the classes are "
                    f"{_format_names(known_names)}{format_suggestion(name, known_names)}"
                )
        for name in self.names:
            if fold_name(name) in ("ignore", "ignored"):
                self.warnings.append(
                    f"{name!r} is an output class; to make its boxes ignore regions, set "
                    f"ignore.classes=[{name}]"
                )
        if not self.names:
            self.errors.append(
                f"{path}: ignore.classes {list(self._options.ignored_classes)} leaves none of the "
                f"classes {_format_names(self._all_names)}"
            )
        if self._are_names_from_files and len(self.names) > (self._spec.nc or len(self.names)):
            self.errors.append(
                f"{path}: nc is {self._spec.nc}, but the label files have the classes "
                f"{_format_names(self.names)}"
            )

    def _map_label(self, label: Label) -> int:
        if isinstance(label, str) and self._is_ignored_name(label):
            return (
                IGNORE_CLASS if fold_name(label) == IGNORE_CLASS_NAME else CONFIGURED_IGNORE_CLASS
            )
        try:
            index = self._find_name(label) if isinstance(label, str) else self._find_index(label)
        except ValueError:
            if self._options.single_class:
                return 0
            raise
        if index in self._output_indices:
            return 0 if self._options.single_class else self._output_indices[index]
        is_builtin = index < len(self._all_names) and self._all_names[index] == IGNORE_CLASS_NAME
        return IGNORE_CLASS if is_builtin else CONFIGURED_IGNORE_CLASS

    def _find_name(self, name: str) -> int:
        if (index := self._indices_by_name.get(fold_name(name))) is not None:
            return index
        if self._file_class_count == len(self._all_names) == 1:  # `names` renames the only class
            return 0
        raise ValueError(
            f"the class {name!r} is not in the dataset's names {_format_names(self._all_names)}"
            f"{format_suggestion(name, self._all_names[:100])}; add it to names or ignore.classes"
        )

    def _find_index(self, index: int) -> int:
        if self._are_names_from_files and not self._spec.nc:
            # Names from the files have no indices, so an index is valid only for one class.
            if index == 0 and len(self._kept_indices) == 1:
                return self._kept_indices[0]
            if index not in self._ignored_indices:
                raise ValueError(
                    f"the class index {index} has no name, but other labels have the classes "
                    f"{_format_names(self._all_names)}; list them in classes.txt or a YAML"
                )
        if index >= len(self._all_names) and index not in self._ignored_indices:
            raise ValueError(
                f"the class index must be below {len(self._all_names)}, got {index}; "
                "set nc or names in the dataset YAML"
            )
        return index


def merge_names(sources: Iterable[tuple[Sequence[str], Sequence[Label]]]) -> list[str]:
    """Return the distinct names of `sources`, each a pair of declared names and used labels.

    Each source appends its new declared names in order, then its other names in natural order.
    """
    names: dict[str, str] = {}
    for declared_names, labels in sources:
        used_names = sorted(
            (label for label in labels if isinstance(label, str)), key=_get_sort_key
        )
        for name in (*declared_names, *used_names):
            names.setdefault(fold_name(name), name)
    return list(names.values())


def _get_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts `point2` before `point10`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(12), fold_name(name)), name


def _format_names(names: Sequence[str]) -> str:
    return f"[{', '.join(names[:20])}{', ...' if len(names) > 20 else ''}]"
