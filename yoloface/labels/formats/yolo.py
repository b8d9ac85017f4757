"""The formats with one text file per image: YOLO boxes, YOLOv5-face and Ultralytics pose."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yoloface.config.dataset_spec import fold_name
from yoloface.errors import YolofaceError
from yoloface.io.files import read_text
from yoloface.labels.records import (
    ImageRecord,
    Label,
    ParseContext,
    iter_lines,
    parse_landmark_triples,
)
from yoloface.structures import Annotations, Size

CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_POLYGON_HINT = "segmentation polygons and oriented boxes are not supported; export boxes instead"
_POLYGON_SAMPLE_COUNT = 1000  # the number of lines that are sampled to classify a source


class YoloReader:
    """Reads the text label files of one source."""

    def __init__(self, context: ParseContext) -> None:
        self._context = context
        self._landmark_count = context.settings.text_landmark_count
        declared = context.settings.landmark_count and context.settings.values_per_landmark
        dimensions = (declared,) if declared else (2, 3)
        self._allowed_counts = (5, *(5 + size * self._landmark_count for size in dimensions))
        self._get_class_names = functools.cache(self._read_class_names)
        self._sampled_count = 0
        self._polygon_locations: list[tuple[str, int]] = []

    def read_file(self, record: ImageRecord) -> None:
        """Add the lines of `record.label_path` to `record`."""
        context, path = self._context, record.label_path
        record.is_normalized = True
        class_names = self._get_class_names(os.path.dirname(path))
        for line_number, text in iter_lines(path):
            values = context.parse_numbers(
                path, line_number, text, self._allowed_counts, self._get_count_hint
            )
            if values is None:
                continue
            class_index, x, y, width, height, *landmarks = values
            if not class_index.is_integer():
                message = f"the class index must be an integer, got {class_index:g}"
                context.add_error(path, line_number, message)
                continue
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            if len(landmarks) == 3 * self._landmark_count:
                landmarks = parse_landmark_triples(landmarks, 1e-9)
            elif landmarks and self._is_polygon(values[1:], box, path, line_number):
                context.add_error(path, line_number, f"the values form a polygon; {_POLYGON_HINT}")
                continue
            label: Label | None = int(class_index) if class_index >= 0 else None
            if 0 <= class_index < len(class_names):
                label = class_names[int(class_index)]
            context.add_annotation(record, line_number, label, box, landmarks)

    def report_polygons(self) -> None:
        """Record an error if most of the lines that were read as landmarks are polygons."""
        if 2 * len(self._polygon_locations) > self._sampled_count:
            message = f"this line and most others with its length form polygons; {_POLYGON_HINT}"
            self._context.add_error(*self._polygon_locations[0], message)

    def _is_polygon(
        self, coordinates: list[float], box: Sequence[float], path: str, line_number: int
    ) -> bool:
        """Return whether a line is certainly a polygon, and sample it for `report_polygons`.

        A box with K landmarks has as many values as a polygon with K + 2 vertices. The points of a
        polygon go around their centroid once, which a box center, a box size and landmarks do
        only by chance. One line is conclusive if most of its points are also outside the box.
        """
        if self._landmark_count < 4 or min(coordinates) < 0:
            return False
        xs, ys = coordinates[::2], coordinates[1::2]
        outside_count = sum(
            not (box[0] <= x <= box[2] and box[1] <= y <= box[3])
            for x, y in zip(xs[2:], ys[2:], strict=True)
        )
        if 2 * outside_count > self._landmark_count and _has_winding_number_one(xs, ys):
            return True
        if self._sampled_count < _POLYGON_SAMPLE_COUNT:
            self._sampled_count += 1
            if not (
                _is_centered(xs[0], xs[2:]) and _is_centered(ys[0], ys[2:])
            ) and _has_winding_number_one(xs, ys):
                self._polygon_locations.append((path, line_number))
        return False

    def _get_count_hint(self, value_count: int) -> str:
        extra_count = value_count - 5
        if extra_count == 1:
            return "; remove the confidence or track id"
        hints = [
            f"for {extra_count // size} landmarks, set kpt_shape: [{extra_count // size}, {size}]"
            for size in (2, 3)
            if extra_count > 0 and extra_count % size == 0
        ]
        if extra_count > 0 and extra_count % 2 == 0:
            hints.append("polygons are not supported")
        return "".join(f"; {hint}" for hint in hints)

    def _read_class_names(self, label_directory: str) -> list[str]:
        if self._context.settings.has_class_names:
            return []
        candidates = list_class_file_candidates(Path(label_directory), self._context.settings.root)
        self._context.dependency_paths += map(str, candidates)
        path = next(filter(os.path.isfile, candidates), None)
        names = read_class_file(path) if path else []
        self._context.declared_classes += names
        return names


def list_class_file_candidates(label_directory: Path, root: Path) -> list[Path]:
    """Return the paths at which a class name file applies to `label_directory`, nearest first."""
    top = Path(os.path.commonpath([label_directory, root.absolute()]))
    directories = [label_directory, *label_directory.parents]
    # Labels outside of `root` may use the parent of their `labels` directory, but nothing above.
    count = directories.index(top) + 1
    directories = directories[: count if top == root.absolute() else min(count, 3)]
    names = (*CLASS_FILE_NAMES, "Classes.txt", "classes.TXT")
    return [directory / name for directory in directories for name in names]


def read_class_file(path: Path) -> list[str]:
    """Return the names in a file with one class name per line."""
    names = [line.strip() for line in read_text(path).strip().split("\n")]
    if names == [""]:
        return []
    if "" in names or len(set(map(fold_name, names))) < len(names):
        raise YolofaceError(f"{path}: expected one distinct class name per line, got {names[:20]}")
    return names


def format_pose_labels(annotations: Annotations, image_size: Size) -> str:
    """Return a label file with x, y and visibility per landmark. `annotations` is in pixels."""
    normalized = annotations.scale_coordinates(1 / np.array(image_size))
    centers = normalized.boxes[:, :2] + normalized.sizes / 2
    triples = convert_to_triples(normalized).reshape(len(normalized), -1 if len(normalized) else 0)
    rows = np.concatenate([centers, normalized.sizes, triples], axis=1).tolist()
    return "".join(
        f"{class_index} {' '.join(f'{value:.7g}' for value in row)}\n"
        for class_index, row in zip(normalized.classes, rows, strict=True)
    )


def convert_to_triples(annotations: Annotations) -> np.ndarray:
    """Return the landmarks as [N, K, 3]: x, y and visibility 2, or zeros for a missing one."""
    visibility = 2.0 * annotations.landmark_mask[..., None]
    return np.concatenate([np.nan_to_num(annotations.landmarks), visibility], axis=2)


def _is_centered(value: float, values: list[float]) -> bool:
    """Return whether `value` is in the middle half of the range of `values`."""
    return abs(2 * value - min(values) - max(values)) <= (max(values) - min(values)) / 2


def _has_winding_number_one(xs: list[float], ys: list[float]) -> bool:
    """Return whether the closed path of the points circles its centroid once, without reversing."""
    center_x, center_y = sum(xs) / len(xs), sum(ys) / len(ys)
    angles = [math.atan2(y - center_y, x - center_x) for x, y in zip(xs, ys, strict=True)]
    steps = [end - start for start, end in zip(angles, [*angles[1:], angles[0]], strict=True)]
    turn_counts = (sum(sign * step % math.tau for step in steps) / math.tau for sign in (1, -1))
    return steps.count(0) <= 1 and 1 in map(round, turn_counts)
