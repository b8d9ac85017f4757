"""Writes a loaded dataset as a self-contained COCO or YOLO directory."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml

from yoloface.config.dataset_spec import fold_name
from yoloface.errors import YolofaceError
from yoloface.labels.classes import IGNORE_CLASS_NAME
from yoloface.labels.dataset import DatasetSplits
from yoloface.labels.formats.coco import format_coco
from yoloface.labels.formats.yolo import format_pose_labels
from yoloface.labels.image_paths import EXCLUDED_DIRECTORIES
from yoloface.labels.progress import track_progress
from yoloface.labels.table import LabelTable
from yoloface.structures import FACE_FLIP_INDICES, FACE_LANDMARK_NAMES

type OutputFormat = Literal["coco", "yolo"]


def convert_dataset(
    dataset: DatasetSplits, output_format: OutputFormat, output_directory: Path
) -> Path:
    """Write `dataset` with copies of its images, and return the path of the new dataset YAML.

    `output_directory` must be absent or empty. It stays so if the conversion fails.
    """
    if output_directory.is_file() or (
        output_directory.exists() and any(output_directory.iterdir())
    ):
        raise YolofaceError(f"{output_directory}: the output directory must be new or empty")
    _validate_output_location(dataset.source_directories, output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as temporary_directory:
        _write_dataset(dataset, output_format, Path(temporary_directory))
        for path in list(Path(temporary_directory).iterdir()):
            path.rename(output_directory / path.name)
    return output_directory / "data.yaml"


def _validate_output_location(source_directories: list[Path], output_directory: Path) -> None:
    """Raise YolofaceError if a scan of `source_directories` would include `output_directory`."""
    output_directory = output_directory.resolve()
    for directory in map(Path.resolve, source_directories):
        if output_directory.is_relative_to(directory):
            parts = output_directory.relative_to(directory).parts
            if not parts or parts[0] not in EXCLUDED_DIRECTORIES:
                raise YolofaceError(
                    f"{output_directory}: the output directory must be outside of {directory}, "
                    "because the copied images would become part of that dataset"
                )


def _write_dataset(dataset: DatasetSplits, output_format: OutputFormat, directory: Path) -> None:
    # Annotation tools reject negative classes and drop crowd flags, but they keep a class name.
    ignore_class_index = len(dataset.class_names)
    has_regions = any(table.annotations.ignore_mask.any() for table in dataset.splits.values())
    class_names = [*dataset.class_names, *[IGNORE_CLASS_NAME] * has_regions]
    landmark_names = _get_landmark_names(dataset)
    content: dict[str, Any] = {}
    for split, table in dataset.splits.items():
        file_names = _copy_images(table, directory / "images" / split)
        if output_format == "coco":
            prefix = "person_keypoints" if landmark_names else "instances"  # CVAT requires these
            label_path = f"annotations/{prefix}_{split}.json"
            text = format_coco(table, file_names, class_names, landmark_names, ignore_class_index)
            _write_text(directory / label_path, text)
            content[split] = {"labels": label_path, "images": f"images/{split}"}
        else:
            _write_yolo_labels(table, file_names, ignore_class_index, directory / "labels" / split)
            content[split] = f"images/{split}"

    content["names"] = dict(enumerate(class_names))
    if landmark_names or dataset.landmarks_disabled:
        content["kpt_shape"] = [len(landmark_names), 3]
    if landmark_names:
        content["kpt_names"] = {index: list(landmark_names) for index in range(len(class_names))}
        if dataset.flip_indices:
            content["flip_idx"] = dataset.flip_indices
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    _write_text(directory / "data.yaml", text)


def _get_landmark_names(dataset: DatasetSplits) -> list[str]:
    if dataset.landmark_names:
        return dataset.landmark_names
    if dataset.flip_indices == list(FACE_FLIP_INDICES):
        return list(FACE_LANDMARK_NAMES)
    return [str(index + 1) for index in range(dataset.landmark_count)]


def _copy_images(table: LabelTable, directory: Path) -> list[str]:
    """Copy the images of `table` into `directory`, and return their new, distinct file names.

    The directory is flat, because several annotation tools identify an image by its file name.
    """
    directory.mkdir(parents=True)
    file_names, used_stems = [], set()
    for index in track_progress(range(len(table)), f"Copying {directory.name}", len(table)):
        source_path = table.get_image_path(index)
        stem, suffix = os.path.splitext(os.path.basename(source_path))
        # A label file named classes.txt would be taken for the class names.
        while fold_name(stem) in used_stems or stem.lower() == "classes":
            stem += f"_{index}"
        used_stems.add(fold_name(stem))
        file_names.append(stem + suffix)
        shutil.copyfile(source_path, directory / file_names[-1])
    return file_names


def _write_yolo_labels(
    table: LabelTable, file_names: list[str], ignore_class_index: int, directory: Path
) -> None:
    for index, file_name in enumerate(file_names):
        annotations = table.get_annotations(index)
        classes = np.where(annotations.ignore_mask, ignore_class_index, annotations.classes)
        text = format_pose_labels(
            replace(annotations, classes=classes), table.get_image_size(index)
        )
        _write_text(directory / f"{os.path.splitext(file_name)[0]}.txt", text)


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
