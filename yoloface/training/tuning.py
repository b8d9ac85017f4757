"""Hyperparameter search with Optuna: the implementation of `yoloface tune`."""

import csv
import io
import json
import logging
import os
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState

from yoloface.config import Config, load_config
from yoloface.config.data_schema import SYNTHETIC_DATASET
from yoloface.config.loader import dump_config
from yoloface.config.search_space import Range, SearchSpace, get_config_value
from yoloface.data.synthetic import write_synthetic_dataset
from yoloface.errors import DivergenceError, YolofaceError
from yoloface.io.files import write_atomically
from yoloface.training.callbacks import Callback
from yoloface.training.runs import start_run
from yoloface.training.state import TrainerState, TrainingStatus
from yoloface.training.study import open_study

logger = logging.getLogger(__name__)

BEST_CONFIG_FILE = "best.yaml"
TRIALS_FILE = "trials.csv"
_BASELINE_ATTRIBUTE = "baseline"
# Trials are compared at each tenth of their duration, since their step counts may differ.
_PRUNING_STAGE_COUNT = 10
_FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class TuningResult:
    """The outcome of a study. The field names are the keys of `tune --json`."""

    best_config: Path
    """A config file with the best trial's values."""
    best_trial: int
    best_fitness: float
    best_values: dict[str, Any]
    """The best trial's value of each searched key."""
    baseline_fitness: float | None
    """The fitness of the base config, or None if no trial ran it."""
    trial_counts: dict[str, int]
    """By state: complete, pruned, fail, running or waiting."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types."""
        return asdict(self) | {"best_config": str(self.best_config)}

    def format_summary(self) -> str:
        """Return the text that `tune` prints."""
        counts = ", ".join(f"{count} {state}" for state, count in self.trial_counts.items())
        fitness = f"Best fitness: {self.best_fitness:.2f} in trial {self.best_trial}"
        if self.baseline_fitness is not None:
            fitness += f" (base config: {self.baseline_fitness:.2f})"
        if not self.best_fitness:
            fitness += "\nNo trial detected a face: raise the time per trial, or pass --weights"
        values = [f"  {assignment}" for assignment in _format_values(self.best_values)]
        return "\n".join([f"Trials: {counts}", fitness, *values, f"Config: {self.best_config}"])


class PruningCallback(Callback):
    """Reports the validation fitness to `trial`, and stops the run when the pruner says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.best_fitness = 0.0
        self.is_pruned = False
        self._trial = trial
        self._reported_stage = -1

    def on_validation_end(self, state: TrainerState) -> None:
        # The starting weights are equal in all trials, so their fitness would hide the differences.
        if state.validation is None or state.global_step == 0:
            return
        fitness = state.validation.metrics["fitness"]
        self.best_fitness = max(self.best_fitness, fitness)
        stage = int(min(state.completed_fraction, 1) * _PRUNING_STAGE_COUNT)
        if stage > self._reported_stage:
            self._reported_stage = stage
            self._trial.report(self.best_fitness, stage)
            if state.status is TrainingStatus.RUNNING and self._trial.should_prune():
                self.is_pruned = True
                state.request_stop()


def run_study(
    config: Config,
    space: SearchSpace,
    trial_count: int,
    project: Path,
    name: str = "exp",
    storage_url: str | None = None,
) -> TuningResult:
    """Run trials until the study has `trial_count` finished ones, and return the best.

    Trials of earlier and concurrent processes count. After each trial, the best config and the
    table of trials are written to `project/<study name>`.
    """
    if trial_count < 1:
        raise YolofaceError(f"trials must be at least 1, got {trial_count}")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise YolofaceError("tune does not run under torchrun; start one tune process per GPU")
    trial_config = _resolve_dataset(config, project)
    with open_study(trial_config, space, project, name, storage_url) as study:
        study_directory = project / study.study_name
        study_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(study_directory / ".lock")
        while True:
            with lock:
                result = _write_results(study, config, space, study_directory)
                finished_count = len(study.get_trials(deepcopy=False, states=_FINISHED_STATES))
                if finished_count >= trial_count:
                    break
                _enqueue_baseline(study, config, space)
            logger.info(
                "Study %s: %d of %d trials finished", study_directory, finished_count, trial_count
            )
            try:
                study.optimize(
                    lambda trial: _run_trial(trial, trial_config, space, study_directory),
                    n_trials=1,
                )
            except KeyboardInterrupt:
                raise KeyboardInterrupt(
                    "Stopped. To continue, run the same command again"
                ) from None
    if result is None:
        raise YolofaceError(
            f"{study_directory}: all {finished_count} trials diverged; lower the learning rates"
        )
    return result


def _resolve_dataset(config: Config, project: Path) -> Config:
    """Return `config` with the path of its dataset, which is written first if it is synthetic."""
    if config.data.dataset != SYNTHETIC_DATASET:
        return config
    project.mkdir(parents=True, exist_ok=True)
    with FileLock(project / f".{SYNTHETIC_DATASET}.lock"):
        path = write_synthetic_dataset(project.absolute() / SYNTHETIC_DATASET)
    return config.replace_values({"data.dataset": str(path)})


def _enqueue_baseline(study: optuna.Study, config: Config, space: SearchSpace) -> None:
    """Queue a trial of the base config, if `space` contains it and the study has none."""
    if any(_is_baseline(trial) and trial.state != TrialState.FAIL for trial in study.trials):
        return
    parameters: dict[str, Any] = {}
    for key, dimension in space.items():
        value = get_config_value(config, key)
        if isinstance(dimension, Range):
            if value not in dimension:
                return
            parameters[key] = value
            continue
        # A choice may be written in another form than its value, such as a model's name.
        choices = [c for c in dimension if load_config(config, {key: c}) == config]
        if not choices:
            return
        parameters[key] = json.dumps(choices[0])
    study.enqueue_trial(parameters, {_BASELINE_ATTRIBUTE: True})


def _is_baseline(trial: FrozenTrial) -> bool:
    return _BASELINE_ATTRIBUTE in trial.user_attrs


def _run_trial(
    trial: optuna.Trial, config: Config, space: SearchSpace, study_directory: Path
) -> float:
    """Train with the trial's values, and return the best validation fitness."""
    for key, dimension in space.items():
        if not isinstance(dimension, Range):
            # Optuna stores only scalar choices, so lists and mappings are encoded.
            trial.suggest_categorical(key, [json.dumps(choice) for choice in dimension])
        elif dimension.is_integer:
            trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.is_log)
        else:
            trial.suggest_float(key, dimension.low, dimension.high, log=dimension.is_log)
    values = _decode_parameters(trial.params)
    logger.info("Trial %d: %s", trial.number, " ".join(_format_values(values)))
    callback, name = PruningCallback(trial), f"trial-{trial.number}"
    try:
        start_run(load_config(config, values), study_directory, name, time.monotonic(), [callback])
    except DivergenceError as error:
        logger.info("Trial %d diverged: %s", trial.number, error)
        raise optuna.TrialPruned from None
    if callback.is_pruned:
        logger.info("Trial %d was pruned at fitness %.2f", trial.number, callback.best_fitness)
        raise optuna.TrialPruned
    logger.info("Trial %d completed with fitness %.2f", trial.number, callback.best_fitness)
    return callback.best_fitness


def _decode_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the config values of a trial's parameters, in which choices are JSON strings."""
    return {key: json.loads(v) if isinstance(v, str) else v for key, v in parameters.items()}


def _format_values(values: dict[str, Any]) -> list[str]:
    return [
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={json.dumps(value)}"
        for key, value in values.items()
    ]


def _write_results(
    study: optuna.Study, config: Config, space: SearchSpace, study_directory: Path
) -> TuningResult | None:
    """Write trials.csv and best.yaml, and return the result, or None if no trial is complete."""
    trials = study.get_trials(deepcopy=False)
    table = io.StringIO()
    # Choices stay JSON-encoded, so a spreadsheet never reads one as a formula.
    writer = csv.DictWriter(table, ["trial", "state", "fitness", *space])
    writer.writeheader()
    for trial in trials:
        row = {"trial": trial.number, "state": trial.state.name.lower(), "fitness": trial.value}
        writer.writerow(row | trial.params)
    write_atomically(study_directory / TRIALS_FILE, table.getvalue().encode())

    fitnesses = {t.number: t.value or 0.0 for t in trials if t.state == TrialState.COMPLETE}
    if not fitnesses:
        return None
    best_number = max(fitnesses, key=fitnesses.__getitem__)
    parameters = trials[best_number].params
    values = _decode_parameters({key: parameters[key] for key in space})
    header = f"# The best of {len(fitnesses)} complete trials: trial {best_number}.\n"
    config_path = study_directory / BEST_CONFIG_FILE
    write_atomically(config_path, (header + dump_config(load_config(config, values))).encode())
    baselines = (fitness for number, fitness in fitnesses.items() if _is_baseline(trials[number]))
    trial_counts = dict(Counter(trial.state.name.lower() for trial in trials))
    return TuningResult(
        config_path,
        best_number,
        fitnesses[best_number],
        values,
        next(baselines, None),
        trial_counts,
    )
