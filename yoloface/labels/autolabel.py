"""Writes a model's detections as label files, for the images of a directory that have none."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from yoloface.config.dataset_spec import SPLIT_NAMES, fold_name
from yoloface.errors import YolofaceError
from yoloface.io.files import write_atomically
from yoloface.io.yolo_format import format_yolo_labels
from yoloface.labels.classes import IGNORE_CLASS_NAME, merge_names
from yoloface.labels.discovery import (
    find_dataset_root,
    is_multi_image_file,
    resolve_dataset_spec,
)
from yoloface.labels.formats.per_image import is_readable_label_path
from yoloface.labels.formats.yolo import (
    CLASS_FILE_NAMES,
    format_pose_labels,
    list_class_file_candidates,
    read_class_file,
)
from yoloface.labels.landmarks import LandmarkMapping, has_face_landmark_names
from yoloface.labels.matching import LabelMatcher, find_subdirectories, split_at_image_directory
from yoloface.labels.records import MissingLabelsError, ParseContext, ParseSettings
from yoloface.labels.source import SourceLabels, load_source
from yoloface.structures import IGNORE_CLASS, Annotations, ModelMetadata, Size

logger = logging.getLogger(__name__)


class LabelWriter:
    """Finds the unlabeled images under a directory, and writes labels that fit their dataset."""

    def __init__(self, directory: Path, model: ModelMetadata) -> None:
        if not directory.is_dir():
            raise YolofaceError(f"{directory}: expected a directory of images")
        self._directory = Path(os.path.abspath(directory))
        self.root = find_dataset_root(self._directory)
        self._spec, _ = resolve_dataset_spec(self.root)
        self._validate_sources()
        self.labeled_count = 0
        self.label_paths = self._plan_label_paths()  # the file to write, by unlabeled image
        self._class_file_names: list[str] = []
        if self.label_paths:
            existing = self._load_existing_labels()
            self._class_indices = self._map_classes(model.names, existing)
            self._has_landmarks = self._accepts_landmarks(model.landmarks, existing)

    def write_labels(self, image_path: str, annotations: Annotations, image_size: Size) -> None:
        """Write the label file of an image. `annotations` has the model's classes, in pixels."""
        if self._class_file_names:
            text = "".join(f"{name}\n" for name in self._class_file_names)
            write_atomically(self.root / CLASS_FILE_NAMES[0], text.encode())
            self._class_file_names = []
        inside_mask = (annotations.landmarks >= 0) & (annotations.landmarks <= image_size)
        is_kept = inside_mask.all(axis=2) & ~annotations.ignore_mask[:, None] & self._has_landmarks
        landmarks = np.where(is_kept[..., None], annotations.landmarks, np.nan)
        annotations = replace(
            annotations,
            classes=self._class_indices[annotations.classes],
            landmarks=landmarks if self._has_landmarks else landmarks[:, :0],
        )
        has_visibility = self._spec.kpt_shape and self._spec.kpt_shape[1] == 3
        format_labels = format_pose_labels if has_visibility else format_yolo_labels
        label_path = self.label_paths[image_path]
        if not label_path.exists():  # an annotation tool may have written it in the meantime
            write_atomically(label_path, format_labels(annotations, image_size).encode())

    def _validate_sources(self) -> None:
        for source in (s for split in SPLIT_NAMES for s in self._spec.get_sources(split)):
            if is_multi_image_file(source.labels):
                raise YolofaceError(
                    f"{source.labels}: has the labels of this dataset, so training would not read "
                    "new label files; convert the dataset with `yoloface convert --to yolo`, or "
                    "move the new images to a separate directory"
                )
            if source.labels.is_file():
                logger.warning("Warning: training reads only the images in %s", source.labels)

    def _plan_label_paths(self) -> dict[str, Path]:
        context = ParseContext()
        matcher = LabelMatcher(context)
        matches = matcher.match_directory(self._directory)
        for source in (s for split in SPLIT_NAMES for s in self._spec.get_sources(split)):
            if source.images and any(Path(p).is_relative_to(source.images) for p in matches):
                raise YolofaceError(
                    f"{source.images}: its labels are in {source.labels}, so training would not "
                    "read new label files; convert the dataset with `yoloface convert --to yolo`"
                )
        if context.errors:
            raise YolofaceError("\n".join(context.errors))
        if not matches:
            raise YolofaceError(f"{self._directory}: contains no images")
        for warning in context.format_warnings():
            logger.warning("Warning: %s", warning)
        unlabeled = [
            image
            for image, label in matches.items()
            if not (label and is_readable_label_path(label))
        ]
        self.labeled_count = len(matches) - len(unlabeled)
        text_directories = {
            os.path.dirname(image): Path(label).parent
            for image, label in matches.items()
            if label and label.lower().endswith(".txt")
        }
        stem_counts = Counter(fold_name(os.path.splitext(image)[0]) for image in matches)
        label_paths = {}
        for image in unlabeled:
            directory, name = os.path.split(image)
            if directory not in text_directories:
                text_directories[directory] = self._get_label_directory(directory)
            stem = os.path.splitext(name)[0]
            is_unique = (
                stem_counts[fold_name(os.path.splitext(image)[0])] == 1
                and stem.lower() != "classes"
            )
            label_paths[image] = text_directories[directory] / f"{stem if is_unique else name}.txt"
        return label_paths

    def _get_label_directory(self, image_directory: str) -> Path:
        """Return `labels/` in place of the dataset's `images/`, or else `image_directory`."""
        split_path = split_at_image_directory(image_directory)
        if not split_path or not split_path[0].is_relative_to(self.root):
            return Path(image_directory)
        parent, rest = split_path
        return (find_subdirectories(parent, ["labels"]) or [parent / "labels"])[0].joinpath(*rest)

    def _load_existing_labels(self) -> list[SourceLabels]:
        labels = []
        for split in SPLIT_NAMES if self.labeled_count or self.root != self._directory else ():
            for source in self._spec.get_sources(split):
                with suppress(MissingLabelsError):
                    labels.append(load_source(source, ParseSettings.from_spec(self._spec, split)))
        return labels

    def _map_classes(self, model_names: Sequence[str], existing: list[SourceLabels]) -> np.ndarray:
        """Return the dataset's index of each model class, followed by IGNORE_CLASS for index -1."""
        label_directory = next(iter(self.label_paths.values())).parent
        class_files = filter(Path.is_file, list_class_file_candidates(label_directory, self.root))
        names = self._spec.names or next(map(read_class_file, class_files), [])
        if not names:
            names = merge_names((s.declared_classes, s.class_labels) for s in existing)
            labels = {label for source in existing for label in source.class_labels}
            if max(self._spec.nc or 1, *(x + 1 for x in labels if isinstance(x, int)), 1) > 1:
                raise YolofaceError(
                    f"{self.root}: the dataset has several classes without names, so the model's "
                    f"classes {list(model_names)} cannot be matched; set names in a dataset YAML"
                )
            names = [name for name in names if name != IGNORE_CLASS_NAME]
            # Label files have class indices, which need a list of names unless there is one class.
            if len(names) > 1 or (not names and list(model_names) != ["face"]):
                self._class_file_names = names or list(model_names)
            names = names or list(model_names)
        indices = {fold_name(name): index for index, name in enumerate(names)}
        indices.pop(IGNORE_CLASS_NAME, None)
        if len(indices) == len(model_names) == 1:
            return np.array([*indices.values(), IGNORE_CLASS])
        if missing := [name for name in model_names if fold_name(name) not in indices]:
            raise YolofaceError(
                f"{self.root}: the model's classes {missing} are not among the dataset's {names}; "
                "add them to its names, or use --weights of a model with the dataset's classes"
            )
        return np.array([*(indices[fold_name(name)] for name in model_names), IGNORE_CLASS])

    def _accepts_landmarks(self, model_names: Sequence[str], existing: list[SourceLabels]) -> bool:
        """Return whether the dataset accepts the model's landmarks."""
        mapping = LandmarkMapping(self._spec, existing, str(self.root))
        count = self._spec.landmark_count
        if count is None:
            count = ParseSettings().text_landmark_count
        is_face_order = not mapping.names or has_face_landmark_names(mapping.names)
        is_compatible = count == len(model_names) and (is_face_order or len(model_names) != 5)
        if model_names and count and not is_compatible:
            logger.warning(
                "Warning: only boxes are written, because the model has %d landmarks and the "
                "dataset has %s; kpt_shape in a dataset YAML sets the count",
                len(model_names),
                mapping.names or count,
            )
        return is_compatible
