"""Maps the classes of a dataset to those of a model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from yoloface.config.dataset_spec import fold_name
from yoloface.errors import YolofaceError
from yoloface.inference import Detections
from yoloface.labels import DatasetSplits
from yoloface.structures import IGNORE_CLASS, Annotations

logger = logging.getLogger(__name__)

type ClassMap = Mapping[int, int]  # the model's class index by the dataset's


def match_classes(dataset: DatasetSplits, model_names: Sequence[str]) -> ClassMap:
    """Return the model's class for each class of `dataset` that the model has.

    Classes match by name. They match by index if either side has no names, or if each has a
    single class. Raises YolofaceError if no class matches.
    """
    model_indices = {fold_name(name): index for index, name in enumerate(model_names)}
    class_map = {
        index: model_indices[fold_name(name)]
        for index, name in enumerate(dataset.class_names)
        if fold_name(name) in model_indices
    }
    class_counts = len(dataset.class_names), len(model_names)
    has_model_names = list(model_names) != [str(index) for index in range(len(model_names))]
    is_comparable = dataset.has_class_names and has_model_names and class_counts != (1, 1)
    if len(class_map) < len(dataset.class_names) and not is_comparable:
        logger.info(
            "Matching the dataset's classes %s to the model's classes %s by index",
            dataset.class_names,
            list(model_names),
        )
        return {index: index for index in range(min(class_counts))}
    if not class_map:
        raise YolofaceError(
            f"{dataset.path}: its classes {dataset.class_names} include none of the model's "
            f"classes {list(model_names)}; classes are matched by name, so rename them"
        )
    return class_map


def apply_class_map(
    detections: Detections, ground_truth: Annotations, class_map: ClassMap
) -> tuple[Detections, Annotations]:
    """Return both with the model's class indices, and without the classes not in `class_map`."""
    ground_truth = ground_truth[
        ground_truth.ignore_mask | np.isin(ground_truth.classes, list(class_map))
    ]
    classes = [class_map.get(class_id, IGNORE_CLASS) for class_id in ground_truth.classes.tolist()]
    return (
        detections[np.isin(detections.classes, list(class_map.values()))],
        replace(ground_truth, classes=np.array(classes, int)),
    )
