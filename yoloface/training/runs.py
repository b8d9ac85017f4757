"""Starting and resuming a run: its directory, its callbacks and its trainer."""

import logging
import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from yoloface.config import Config, load_config
from yoloface.config.data_schema import SYNTHETIC_DATASET
from yoloface.config.loader import get_path_values
from yoloface.data.loader import iter_step_batches
from yoloface.data.synthetic import write_synthetic_dataset
from yoloface.errors import DivergenceError, YolofaceError
from yoloface.io.run_directory import (
    BEST_WEIGHTS,
    CONFIG_FILE,
    LAST_WEIGHTS,
    TEACHER_WEIGHTS,
    lock_run_directory,
    open_new_run_directory,
)
from yoloface.losses import Assigner
from yoloface.models import Checkpoint, load_checkpoint
from yoloface.optim.lr_schedule import LRSchedule
from yoloface.training.callbacks import Callback, CallbackLike, CallbackList, convert_to_callback
from yoloface.training.checkpointing import CheckpointCallback
from yoloface.training.distributed import DistributedContext, init_distributed
from yoloface.training.early_stopping import EarlyStoppingCallback
from yoloface.training.hardware import resolve_worker_count
from yoloface.training.loggers import CSVLogger, PlotLogger, ProgressLogger, TensorBoardLogger
from yoloface.training.progress import TrainingProgress
from yoloface.training.run_setup import RunSetup, prepare_run
from yoloface.training.saved_config import relocate_paths, write_run_config
from yoloface.training.state import TrainerState, TrainingStatus, ValidationMetrics
from yoloface.training.summary import log_summary
from yoloface.training.train_step import TrainStep
from yoloface.training.trainer import Trainer
from yoloface.training.validation import ValidationCallback, get_validation_cache_bytes

logger = logging.getLogger(__name__)

_MAX_PRELOAD_FRACTION = 0.3  # of a time limit


@dataclass(frozen=True)
class TrainingResult:
    """The result of a run. Under torchrun, only rank 0 has validation metrics."""

    run_directory: Path
    status: TrainingStatus
    metrics: ValidationMetrics
    """The validation metrics of `best_weights` in percent, and their `epoch`."""
    initial_metrics: ValidationMetrics | None
    """The validation metrics of the pretrained weights, if the run started from any."""
    results: list[dict[str, Any]]
    """The rows of results.csv."""

    @property
    def best_weights(self) -> Path:
        """The checkpoint with the best validation metrics."""
        return self.run_directory / BEST_WEIGHTS

    @property
    def last_weights(self) -> Path:
        """The checkpoint of the last step."""
        return self.run_directory / LAST_WEIGHTS


class TrainingInterrupted(KeyboardInterrupt):
    """Raised after SIGINT or SIGTERM, once the run in `run_directory` is saved."""

    def __init__(self, run_directory: Path) -> None:
        command = shlex.join(["yoloface", "train", "--resume", str(run_directory)])
        super().__init__(f"Stopped and saved. To resume: {command}")
        self.run_directory = run_directory


def start_run(
    config: Config,
    project: Path,
    name: str,
    start_time: float,
    callbacks: Sequence[CallbackLike] = (),
    assigner: Assigner | None = None,
    exist_ok: bool = False,
) -> TrainingResult:
    """Train in a new directory under `project`, and return the result."""
    user_callbacks = [convert_to_callback(callback) for callback in callbacks]
    with _enter_training_context(config) as context, ExitStack() as stack:
        if config.data.dataset == SYNTHETIC_DATASET:
            directory = (project / SYNTHETIC_DATASET).absolute()
            path = context.is_main_process and write_synthetic_dataset(directory)
            config = config.replace_values({"data.dataset": str(context.broadcast_object(path))})
        setup = prepare_run(config, context)
        run_directory = project / name
        if context.is_main_process:
            run_directory = stack.enter_context(open_new_run_directory(project, name, exist_ok))
        run_directory = context.broadcast_object(run_directory)
        setup = _add_teacher(setup, run_directory)
        if context.is_main_process:
            write_run_config(setup.config, run_directory)
        return _fit_model(setup, run_directory, start_time, user_callbacks, assigner)


def resume_run(
    config: Config,
    run_directory: Path,
    start_time: float,
    callbacks: Sequence[CallbackLike] = (),
    assigner: Assigner | None = None,
) -> TrainingResult:
    """Continue the run in `run_directory` from its last checkpoint, and return the result."""
    user_callbacks = [convert_to_callback(callback) for callback in callbacks]
    with _enter_training_context(config) as context, ExitStack() as stack:
        if context.is_main_process:
            stack.enter_context(lock_run_directory(run_directory))
        saved = _load_resumable_checkpoint(run_directory / LAST_WEIGHTS)
        if saved and (old_directory := (saved.training_state or {}).get("run_directory")):
            config = relocate_paths(config, old_directory, run_directory)
        setup = prepare_run(config, context, saved)
        if context.is_main_process:
            _update_saved_paths(setup.config, run_directory)
        return _fit_model(setup, run_directory, start_time, user_callbacks, assigner)


@contextmanager
def _enter_training_context(config: Config) -> Iterator[DistributedContext]:
    """Join the process group, and restore the caller's torch random state on exit."""
    with torch.random.fork_rng(devices=[]), init_distributed(config.train.device) as context:
        yield context


def _add_teacher(setup: RunSetup, run_directory: Path) -> RunSetup:
    """Copy the landmark teacher into the run, which then no longer depends on `config.weights`."""
    config, teacher = setup.config, setup.model.teacher
    if teacher is None:
        return setup
    if config.distill.teacher:
        values: dict[str, Any] = {"distill.terms": sorted({*config.distill.terms, "landmarks"})}
        return replace(setup, config=config.replace_values(values))
    path = run_directory.absolute() / TEACHER_WEIGHTS
    if setup.context.is_main_process:
        teacher.save(path)
    path = setup.context.broadcast_object(path)  # The other ranks wait here for the file.
    values = {"distill.teacher": os.path.abspath(path), "distill.terms": ["landmarks"]}
    return replace(setup, config=config.replace_values(values))


def _load_resumable_checkpoint(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    checkpoint = load_checkpoint(path)
    if not checkpoint.training_state:
        raise YolofaceError(f"{path}: contains weights but no training state to resume from")
    if checkpoint.training_state["finished"]:
        raise YolofaceError(
            f"{path}: the run has finished; to train further, start a new run with "
            f"--weights {shlex.quote(str(path))}"
        )
    return checkpoint


def _update_saved_paths(config: Config, run_directory: Path) -> None:
    """Record moved paths in config.yaml. `--device` and `--workers` are not saved."""
    saved_config, paths = load_config(run_directory / CONFIG_FILE), get_path_values(config)
    if paths != get_path_values(saved_config):
        write_run_config(saved_config.replace_values(paths), run_directory)


def _fit_model(
    setup: RunSetup,
    run_directory: Path,
    start_time: float,
    user_callbacks: list[Callback],
    assigner: Assigner | None,
) -> TrainingResult:
    config, context, sampler = setup.config, setup.context, setup.sampler
    checkpoint = setup.model.checkpoint
    train_step = TrainStep(checkpoint.network, config, context, assigner)
    progress = TrainingProgress(config.schedule, sampler.steps_per_epoch, start_time)
    state = TrainerState(config, run_directory, train_step, progress)
    if checkpoint.training_state:
        state.load_state_dict(checkpoint.training_state)
    logger.info(
        "Training %s parameters on %s%s from step %d. Saving to %s",
        f"{sum(parameter.numel() for parameter in train_step.network.parameters()):,}",
        context.device,
        f" in {context.world_size} processes" if context.world_size > 1 else "",
        state.global_step,
        run_directory,
    )
    _preload_images(setup)

    lr_schedule = LRSchedule(config.schedule, sampler.batches_per_epoch, sampler.accumulation_steps)
    callbacks = _build_callbacks(setup, state, user_callbacks)
    worker_count = resolve_worker_count(config, context.device, context.local_world_size)
    step_batches = iter_step_batches(
        setup.train_dataset, sampler, state.global_step, worker_count, context.device.type == "cuda"
    )
    try:
        with closing(step_batches):
            Trainer(state, lr_schedule, callbacks, context).fit(step_batches)
    except DivergenceError:
        log_summary(state)
        raise
    if state.status is TrainingStatus.INTERRUPTED:
        raise TrainingInterrupted(run_directory)
    log_summary(state)
    return TrainingResult(
        run_directory, state.status, state.best_metrics or {}, state.initial_metrics, state.results
    )


def _preload_images(setup: RunSetup) -> None:
    config, image_count = setup.config, len(setup.train_dataset)
    validation_bytes = get_validation_cache_bytes(config, setup.dataset.splits["val"])
    max_bytes = (config.data.cache_gb * 1e9 - validation_bytes) / setup.context.local_world_size
    timeout = 60 * (config.schedule.minutes or math.inf) * _MAX_PRELOAD_FRACTION
    cached_count = setup.train_dataset.image_cache.preload_images(max_bytes, timeout)
    if cached_count < image_count:
        logger.info(
            "Cached %d of %d training images (data.cache_gb is %g)",
            cached_count,
            image_count,
            config.data.cache_gb,
        )


def _build_callbacks(
    setup: RunSetup, state: TrainerState, user_callbacks: list[Callback]
) -> CallbackList:
    """Return the callbacks in call order. The list is empty on all ranks but 0."""
    callbacks = CallbackList()
    if setup.context.is_main_process:
        image_size = setup.config.validation_image_size
        checkpoint = replace(
            setup.model.checkpoint,
            network=state.train_step.ema.network,
            image_size=image_size,
            training_state=None,
        )
        labels, should_validate_start = (
            setup.dataset.splits["val"],
            setup.model.should_validate_start,
        )
        callbacks.extend(
            [
                CheckpointCallback(checkpoint),
                ValidationCallback(state, checkpoint, labels, callbacks, should_validate_start),
                EarlyStoppingCallback(),
                TensorBoardLogger(state),
                CSVLogger(),
                PlotLogger(),
                ProgressLogger(),
                *user_callbacks,
            ]
        )
    return callbacks
