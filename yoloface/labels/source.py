"""Loads one label source, from the cache if its files are unchanged."""

import json
import time
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from yoloface.config.dataset_spec import LabelSource
from yoloface.labels.cache import get_cache_path, load_label_cache, save_label_cache
from yoloface.labels.progress import track_progress
from yoloface.labels.readers import read_label_source
from yoloface.labels.records import Label, ParseContext, ParseSettings
from yoloface.labels.split import compute_image_hashes
from yoloface.labels.table import LabelTable
from yoloface.labels.validation import build_label_table
from yoloface.structures import Annotations, Array


@dataclass(frozen=True)
class SourceLabels:
    """The validated annotations of one source, with the source's own classes and landmarks."""

    table: LabelTable
    image_hashes: Array  # [image_count] uint64 if ParseSettings.hash_images, else empty
    class_labels: list[Label]  # the meaning of each class index of `table`
    class_locations: list[str]  # the `file:position` of each class's first annotation
    landmark_labels: list[Label]  # the meaning of each landmark column of `table`
    declared_classes: list[str]
    declared_landmarks: list[str]
    warnings: list[str]
    errors: list[str]

    def to_arrays(self) -> dict[str, Any]:
        """Return the content as values that `numpy.savez` stores without pickling."""
        table, annotations = self.table, self.table.annotations
        lists = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return {
            "paths": table.paths,
            "sizes": table.sizes,
            "offsets": table.offsets,
            "boxes": annotations.boxes,
            "classes": annotations.classes,
            "landmarks": annotations.landmarks,
            "correction_counts": json.dumps(table.correction_counts),
            "image_hashes": self.image_hashes,
            "lists": json.dumps(lists),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Return the source that `to_arrays` stored."""
        table = LabelTable(
            arrays["paths"],
            arrays["sizes"],
            arrays["offsets"],
            Annotations(arrays["boxes"], arrays["classes"], arrays["landmarks"]),
            json.loads(str(arrays["correction_counts"])),
        )
        return cls(table, arrays["image_hashes"], **json.loads(str(arrays["lists"])))


def load_source(source: LabelSource, settings: ParseSettings) -> SourceLabels:
    """Return the labels of `source` with their errors, or raise MissingLabelsError."""
    cache_path = get_cache_path(source, settings)
    if arrays := load_label_cache(cache_path):
        return SourceLabels.from_arrays(arrays)
    start_time_ns, context = time.time_ns(), ParseContext(settings)
    records = track_progress(read_label_source(source, context), f"Indexing {source.labels.name}")
    table, class_locations = build_label_table(records, context)
    if not len(table) and not context.errors:
        context.add_error(source.labels, 0, "contains no labeled images")
    labels = SourceLabels(
        table,
        compute_image_hashes(table) if settings.hash_images else np.empty(0, np.uint64),
        list(context.class_labels),
        class_locations,
        list(context.landmark_labels),
        list(dict.fromkeys(context.declared_classes)),
        list(dict.fromkeys(context.declared_landmarks)),
        context.format_warnings(),
        context.errors,
    )
    if not context.errors:
        save_label_cache(cache_path, labels.to_arrays(), context.dependency_paths, start_time_ns)
    return labels
