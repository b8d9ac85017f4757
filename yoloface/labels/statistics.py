"""Dataset statistics: counts, box sizes, the effect of the ignore rules and duplicate images."""

import functools
import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yoloface.config import Config
from yoloface.io.images import read_image
from yoloface.labels.dataset import DatasetSplits
from yoloface.labels.table import LabelTable
from yoloface.ops.anchors import fit_kmeans_anchors, has_matching_anchor
from yoloface.ops.boxes import is_below_min_size
from yoloface.ops.images import compute_resized_size, resize_image
from yoloface.structures import Array
from yoloface.visualization.drawing import draw_annotations, make_image_grid

_SIZE_BIN_EDGES = (0, 8, 16, 32, 64, 128, 256)
_MAX_UNMATCHED_FRACTION = 0.05  # if more boxes match no anchor, new anchors are proposed
_NO_ANCHOR_RULE = "fits no anchor"


@dataclass(frozen=True)
class SplitStatistics:
    """The statistics of one split. The field names are keys of `yoloface check --json`."""

    images: int
    backgrounds: int  # images without annotations
    rows: int  # annotations
    with_landmarks: int
    classes: dict[str, int]
    sizes: dict[str, int]  # histogram of sqrt(box area) at `data.image_size`, before augmentation
    ignored: dict[str, int]  # each annotation counts under the first rule that applies to it
    mended: dict[str, int]  # automatic corrections


@dataclass(frozen=True)
class DatasetStatistics:
    """The statistics of a dataset. The field names are keys of `yoloface check --json`."""

    splits: dict[str, SplitStatistics]
    duplicates: list[tuple[str, str]]  # pairs of a training image and an identical validation image
    fitted_anchors: list[list[int]] | None

    def format_summary(self) -> list[str]:
        """Return one log line per split, followed by the warnings."""
        lines = []
        for name, split in self.splits.items():
            notes = [f"{count:,} {correction}" for correction, count in split.mended.items()]
            notes += [
                f"{count:,} ignored ({rule})" for rule, count in split.ignored.items() if count
            ]
            counts = f"{split.images:,} images, {split.rows:,} boxes"
            counts += f", {split.with_landmarks:,} with landmarks"
            lines.append("; ".join([f"{name}: {counts}", *notes]))
        if self.duplicates:
            example = " = ".join(self.duplicates[0])
            lines.append(
                f"Warning: {len(self.duplicates)} validation images "
                f"are also in train, such as {example}"
            )
        if self.fitted_anchors:
            lines.append(
                f"Warning: more than {_MAX_UNMATCHED_FRACTION:.0%} of the boxes match no anchor. "
                "To use anchors fitted to this dataset, paste these into the model YAML:"
            )
            lines += ["anchors:", *(f"  - {level}" for level in self.fitted_anchors)]
        return lines


def compute_statistics(dataset: DatasetSplits, config: Config, anchors: Array) -> DatasetStatistics:
    """Return the statistics of `dataset` for `anchors` [levels, anchors, 2], in pixels."""
    splits = {
        name: _compute_split_statistics(dataset, name, config, anchors) for name in dataset.splits
    }
    train_table, fitted_anchors, duplicates = dataset.splits.get("train"), None, []
    if train_table:
        unmatched_count = splits["train"].ignored[_NO_ANCHOR_RULE]
        if unmatched_count > _MAX_UNMATCHED_FRACTION * splits["train"].rows:
            box_sizes = train_table.get_box_sizes(config.data.image_size)
            box_sizes = box_sizes[~train_table.annotations.ignore_mask]
            fitted_anchors = fit_kmeans_anchors(box_sizes, *anchors.shape[:2])
        if val_table := dataset.splits.get("val"):
            duplicates = find_duplicates(train_table, val_table)
    return DatasetStatistics(splits, duplicates, fitted_anchors)


def _compute_split_statistics(
    dataset: DatasetSplits, split: str, config: Config, anchors: Array
) -> SplitStatistics:
    table, class_names = dataset.splits[split], dataset.class_names
    annotations, box_sizes = table.annotations, table.get_box_sizes(config.data.image_size)
    class_mask = dataset.ignored_class_masks.get(split, np.zeros(len(annotations), bool))
    rule_masks = {
        "flagged or of a negative class": annotations.ignore_mask & ~class_mask,
        "ignore.classes": class_mask,
        "ignore.min_size": is_below_min_size(box_sizes, config.ignore.min_size),
        _NO_ANCHOR_RULE: ~has_matching_anchor(box_sizes, anchors, config.loss.anchor_ratio),
    }
    cumulative_counts = np.logical_or.accumulate(list(rule_masks.values())).sum(axis=1)
    bin_indices = np.digitize(np.sqrt(box_sizes.prod(axis=1)), _SIZE_BIN_EDGES[1:])
    upper_edges = (*_SIZE_BIN_EDGES[1:], "")
    bin_names = [f"{low}-{high}" for low, high in zip(_SIZE_BIN_EDGES, upper_edges, strict=True)]
    bin_counts = np.bincount(bin_indices, minlength=len(bin_names))
    classes = annotations.classes[~annotations.ignore_mask]
    class_counts = np.bincount(classes, minlength=len(class_names))
    return SplitStatistics(
        images=len(table),
        backgrounds=int((table.annotation_counts == 0).sum()),
        rows=len(annotations),
        with_landmarks=int(annotations.landmark_mask.any(axis=1).sum()),
        classes=dict(zip(class_names, class_counts.tolist(), strict=False)),
        sizes=dict(zip(bin_names, bin_counts.tolist(), strict=True)),
        ignored=dict(zip(rule_masks, np.diff(cumulative_counts, prepend=0).tolist(), strict=True)),
        mended=table.correction_counts,
    )


def find_duplicates(train: LabelTable, val: LabelTable) -> list[tuple[str, str]]:
    """Return (training path, validation path) for each validation image that is also in `train`."""
    paths_by_file_size = defaultdict(list)
    for path in map(train.get_image_path, range(len(train))):
        paths_by_file_size[os.path.getsize(path)].append(path)
    hash_file = functools.cache(lambda path: hashlib.sha256(Path(path).read_bytes()).digest())
    get_paths_by_hash = functools.cache(
        lambda file_size: {hash_file(path): path for path in paths_by_file_size[file_size]}
    )
    pairs = []
    for path in map(val.get_image_path, range(len(val))):
        candidates = get_paths_by_hash(os.path.getsize(path))
        if candidates and hash_file(path) in candidates:
            pairs.append((candidates[hash_file(path)], path))
    return pairs


def render_label_grid(table: LabelTable, image_count: int = 12, long_side: int = 480) -> Array:
    """Return an RGB grid [H, W, 3] of evenly spaced images of `table` with their annotations."""
    images, captions = [], []
    for index in np.unique(np.linspace(0, len(table) - 1, image_count).astype(int)):
        path = table.get_image_path(index)
        size = compute_resized_size(table.get_image_size(index), long_side)
        annotations = table.get_annotations(index).scale_coordinates(size / table.sizes[index])
        image = resize_image(read_image(path, long_side)[0], size)
        images.append(draw_annotations(image, annotations))
        captions.append(os.path.basename(path))
    return make_image_grid(images, 4, captions)
