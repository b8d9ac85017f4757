"""The callbacks that report a run: TensorBoard, results.csv, plots and the progress bar."""

import csv
import io
import json
import logging
import math
import sys
import time
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from yoloface.config import Config
from yoloface.io.files import write_atomically
from yoloface.io.images import write_image
from yoloface.io.run_directory import CONFUSION_MATRIX_PLOT, RESULTS_FILE, RESULTS_PLOT
from yoloface.structures import Array
from yoloface.training.callbacks import Callback
from yoloface.training.metrics import THROUGHPUT_TAG
from yoloface.training.state import (
    VALIDATION_METRIC_NAMES,
    TrainerState,
    TrainingStatus,
    ValidationReport,
)
from yoloface.visualization.batches import render_assignment_grid, render_batch_grid
from yoloface.visualization.evaluation import render_prediction_grid
from yoloface.visualization.plots import plot_confusion_matrix, plot_results

logger = logging.getLogger(__name__)

_PR_THRESHOLD_COUNT = 101
# Minimum progress between two records, which bounds the size of the event file for any run length.
_SCALAR_PROGRESS_INTERVAL = 1e-4
_IMAGE_PROGRESS_INTERVAL = 0.1
_JPEG_QUALITY = 85


class TensorBoardLogger(Callback):
    """Writes scalars, hyperparameters, the precision-recall curve and images to an event file."""

    def __init__(self, state: TrainerState) -> None:
        # TensorBoard reads event files in name order, and a name has the second and then the PID.
        # A run that resumes within the same second could otherwise sort before its earlier part.
        if any(state.run_directory.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1)
        # Discard the events that a killed process wrote after its last checkpoint.
        purge_step = state.global_step + 1 if state.global_step else None
        self._writer = SummaryWriter(state.run_directory, purge_step=purge_step, flush_secs=10)
        self._next_scalar_progress = 0.0
        self._next_image_progress = 0.0

    def on_train_start(self, state: TrainerState) -> None:
        self._add_summary(hparams_pb(_flatten_config(state.config)), state.global_step)

    def on_step_start(self, state: TrainerState) -> None:
        if state.global_step == 0:
            self._log_batch_images(state)

    def on_log(self, state: TrainerState) -> None:
        if state.completed_fraction < min(self._next_scalar_progress, 1):
            return
        self._next_scalar_progress = state.completed_fraction + _SCALAR_PROGRESS_INTERVAL
        for tag, value in state.step_metrics.items():
            self._writer.add_scalar(tag, value, state.global_step)

    def on_validation_end(self, state: TrainerState) -> None:
        if not (report := state.validation):
            return
        for name, value in _select_defined_metrics(report).items():
            self._writer.add_scalar(f"val/{name}", value, report.step)
        self._log_pr_curve(report)
        is_final = state.status is not TrainingStatus.RUNNING
        if is_final or state.completed_fraction >= self._next_image_progress:
            self._next_image_progress = state.completed_fraction + _IMAGE_PROGRESS_INTERVAL
            grid = render_prediction_grid(report.result, report.metrics["threshold"])
            self._log_image("validation", grid, report.step)
            if state.batches:
                self._log_batch_images(state)

    def close(self) -> None:
        self._writer.close()

    def _log_batch_images(self, state: TrainerState) -> None:
        batch, criterion = state.batches[0], state.train_step.criterion
        self._log_image("batch", render_batch_grid(batch, criterion), state.global_step)
        self._log_image("anchors", render_assignment_grid(batch, criterion), state.global_step)

    def _log_image(self, name: str, image: Array, step: int) -> None:
        """Log an RGB image as JPEG. `add_image` writes PNG, which is larger and slower."""
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=_JPEG_QUALITY)
        height, width, channel_count = image.shape
        encoded = Summary.Image(
            height=height,
            width=width,
            colorspace=channel_count,
            encoded_image_string=buffer.getvalue(),
        )
        self._add_summary(
            Summary(value=[Summary.Value(tag=f"pictures/{name}", image=encoded)]), step
        )

    def _add_summary(self, summary: Summary, step: int) -> None:
        assert self._writer.file_writer is not None
        self._writer.file_writer.add_summary(summary, step)

    def _log_pr_curve(self, report: ValidationReport) -> None:
        thresholds = np.linspace(1, 0, _PR_THRESHOLD_COUNT)
        curve = report.result.compute_pr_curve().sample_at_thresholds(thresholds)
        # TensorBoard expects ascending thresholds.
        true_positives, false_positives, precision, recall = (
            values[::-1].astype(np.float32)
            for values in (
                curve.true_positives,
                curve.false_positives,
                curve.precision,
                curve.recall,
            )
        )
        self._writer.add_pr_curve_raw(
            "val/pr_curve",
            true_positive_counts=true_positives,
            false_positive_counts=false_positives,
            true_negative_counts=false_positives[0] - false_positives,
            false_negative_counts=curve.ground_truth_count - true_positives,
            precision=precision,
            recall=recall,
            global_step=report.step,
            num_thresholds=_PR_THRESHOLD_COUNT,
        )


class CSVLogger(Callback):
    """Rewrites results.csv after each epoch."""

    def on_epoch_end(self, state: TrainerState) -> None:
        self._write_results(state)

    def on_train_end(self, state: TrainerState) -> None:
        if state.results:
            self._write_results(state)

    def _write_results(self, state: TrainerState) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(column for row in state.results for column in row)
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        for row in state.results:
            writer.writerow(
                {
                    column: f"{value:.5g}" if isinstance(value, float) else value
                    for column, value in row.items()
                }
            )
        write_atomically(state.run_directory / RESULTS_FILE, text.getvalue().encode())


class PlotLogger(Callback):
    """Draws results.png, and with several classes, the confusion matrix of best.pt."""

    def on_validation_end(self, state: TrainerState) -> None:
        report = state.validation
        if report and report.is_best and len(report.result.class_names) > 1:
            matrix = report.result.compute_confusion_matrix(report.metrics["threshold"])
            plot = plot_confusion_matrix(matrix, report.result.class_names)
            write_image(state.run_directory / CONFUSION_MATRIX_PLOT, plot)

    def on_train_end(self, state: TrainerState) -> None:
        if state.results:
            write_image(state.run_directory / RESULTS_PLOT, plot_results(state.results))


class ProgressLogger(Callback):
    """Shows a progress bar on a terminal or in a notebook, and logs one line per validation."""

    def __init__(self) -> None:
        bar_format = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        # None disables the bar unless stderr is a terminal, which a notebook's is not.
        disable = False if "ipykernel" in sys.modules else None
        self._bar = tqdm(
            total=1.0, bar_format=bar_format, disable=disable, smoothing=0, leave=False
        )

    def on_log(self, state: TrainerState) -> None:
        metrics = state.step_metrics
        loss = sum(value for tag, value in metrics.items() if tag.startswith("loss/"))
        self._bar.set_postfix_str(
            f"epoch {math.ceil(state.epoch)}, loss {loss:.3f}, "
            f"{metrics[THROUGHPUT_TAG]:.0f} images/s",
            refresh=False,
        )
        self._bar.update(state.completed_fraction - self._bar.n)

    def on_validation_end(self, state: TrainerState) -> None:
        if not state.validation:
            return
        metrics = _select_defined_metrics(state.validation)
        text = "  ".join(f"{name} {value:.1f}" for name, value in metrics.items())
        with self._bar.external_write_mode():
            logger.info("epoch %-6.4g %s", state.epoch, text)

    def close(self) -> None:
        self._bar.close()


def _flatten_config(config: Config) -> dict[str, bool | int | float | str]:
    """Return the values of `config` by dotted key, as the scalar types that HParams accepts."""
    values: dict[str, Any] = {}
    for name, content in config.model_dump(exclude={"model", "version"}).items():
        is_section = isinstance(content, dict)
        values |= {f"{name}.{k}": v for k, v in content.items()} if is_section else {name: content}
    return {
        key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
        for key, value in values.items()
    }


def _select_defined_metrics(report: ValidationReport) -> dict[str, float]:
    metrics = report.metrics
    return {name: metrics[name] for name in VALIDATION_METRIC_NAMES if metrics[name] is not None}
