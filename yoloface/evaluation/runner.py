"""Evaluates a weights file on a dataset split: the implementation of `yoloface val`."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from yoloface.config import load_config
from yoloface.config.loader import Overrides
from yoloface.errors import YolofaceError
from yoloface.evaluation.class_map import ClassMap, match_classes
from yoloface.evaluation.evaluator import EvaluationResult, evaluate_detector
from yoloface.inference import load
from yoloface.io.files import create_run_directory
from yoloface.io.images import write_image
from yoloface.labels import DatasetSplits, load_dataset
from yoloface.visualization.evaluation import render_error_grid
from yoloface.visualization.plots import plot_confusion_matrix

logger = logging.getLogger(__name__)

_SUPPORTED_OVERRIDES = ("ignore.classes", "train.single_class", "val.min_size", "val.image_size")
_OVERRIDE_REPLACEMENTS = {
    "weights": "--weights",
    "data.dataset": "--data",
    "data.image_size": "--img-size",
    "train.device": "--device",
    "ignore.min_size": "val.min_size",
}


def evaluate_checkpoint(
    weights: str | Path | None,
    data: str | Path,
    *,
    split: str = "val",
    cfg: str | Path | None = None,
    overrides: Overrides = (),
    img_size: int | None = None,
    device: str = "auto",
    augment: bool = False,
    project: str | Path | None = None,
    name: str = "exp",
) -> dict[str, Any]:
    """Return the metrics of `weights` on a split. See `yoloface.evaluate_model`."""
    override_values = _parse_overrides(overrides)
    if (override_size := override_values.get("val.image_size")) is not None:
        if img_size not in (None, override_size):
            raise YolofaceError(
                f"--img-size {img_size} contradicts val.image_size={override_size}; pass only one"
            )
        img_size = override_size
    config = load_config(cfg, overrides)
    dataset = load_dataset(
        data, [split], config.ignore.classes, single_class=config.train.single_class
    )
    detector = load(weights, img_size=img_size, device=device, augment=augment)
    class_map = match_classes(dataset, detector.backend.metadata.names)
    _warn_about_unmatched_classes(dataset, split, class_map)
    result = evaluate_detector(
        detector, dataset.splits[split], min_size=config.val.min_size, class_map=class_map
    )
    metrics = result.compute_metrics()
    if project is not None:
        _save_visualizations(
            result, metrics["threshold"], create_run_directory(Path(project), name)
        )
    return metrics


def _parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return the values that `overrides` set, by dotted key. Reject keys that have no effect."""
    content = load_config(None, overrides).model_dump(exclude_unset=True)
    if "weights" in content:  # setting it also sets every key of finetune.yaml
        content = {"weights": content["weights"]}
    values: dict[str, Any] = {}
    for key, entry in content.items():
        is_section = isinstance(entry, dict) and key != "model"
        values |= {f"{key}.{name}": v for name, v in entry.items()} if is_section else {key: entry}
    for key in sorted(values, key=lambda key: values[key] is None):  # some keys unset another one
        if key not in _SUPPORTED_OVERRIDES:
            remedy = f"val accepts only {', '.join(_SUPPORTED_OVERRIDES)}"
            if key in _OVERRIDE_REPLACEMENTS:
                remedy = f"use {_OVERRIDE_REPLACEMENTS[key]}"
            raise YolofaceError(f"the override {key} has no effect on val; {remedy}")
    return values


def _warn_about_unmatched_classes(dataset: DatasetSplits, split: str, class_map: ClassMap) -> None:
    """Warn about each annotated class that the model lacks."""
    annotations = dataset.splits[split].annotations
    class_ids, counts = np.unique(annotations.classes[~annotations.ignore_mask], return_counts=True)
    for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
        if class_id not in class_map:
            logger.warning(
                "Warning: the model has no class '%s', so its %d annotations count as background. "
                "If they are ignore regions, add the class to ignore.classes",
                dataset.class_names[class_id],
                count,
            )


def _save_visualizations(
    result: EvaluationResult, score_threshold: float, run_directory: Path
) -> None:
    write_image(run_directory / "mistakes.jpg", render_error_grid(result, score_threshold))
    if len(result.class_names) > 1:
        matrix = result.compute_confusion_matrix(score_threshold)
        plot = plot_confusion_matrix(matrix, result.class_names)
        write_image(run_directory / "confusion_matrix.png", plot)
    logger.info("Saved the visualizations to %s", run_directory)
