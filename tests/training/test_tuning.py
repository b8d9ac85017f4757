import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

import yoloface
from yoloface.cli import main
from yoloface.config import load_config
from yoloface.data.synthetic import write_synthetic_dataset

from helpers import ROOT, write_file

STORAGE_URL = "sqlite:///runs/tune/studies.db"


@pytest.fixture
def tune_arguments(checkpoint_path):
    """A study that fine-tunes the tiny model for one step per trial, without `--trials`."""
    data = write_synthetic_dataset(Path("data").absolute(), train_count=4, val_count=3)
    model_arguments = ["--weights", str(checkpoint_path), "--device", "cpu", "--epochs", "1"]
    overrides = ["data.image_size=256", "augment.crop=64", "data.workers=0"]
    return ["tune", "--data", str(data), *model_arguments, *overrides, "--json"]


@pytest.fixture
def run_tune(tune_arguments, capsys):
    def run_command(trial_count, *arguments):
        assert main([*tune_arguments, "--trials", str(trial_count), *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def read_trials():
    with open("runs/tune/exp/trials.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_best_config_reproduces_the_best_trial(run_tune):
    space = "optimizer.rate: {factor: 30}\naugment.zoom: {choices: [[0.6, 1.4], [1, 1]]}"
    write_file("base.yaml", "{optimizer: {rate: 0.001}, augment: {zoom: [0.6, 1.4]}}")
    result = run_tune(3, "--cfg", "base.yaml", "--space", str(write_file("space.yaml", space)))
    trials = read_trials()
    assert (trials[0]["optimizer.rate"], trials[0]["augment.zoom"]) == ("0.001", "[0.6, 1.4]")
    assert result["baseline_fitness"] == float(trials[0]["fitness"])
    assert result["best_fitness"] == max(float(trial["fitness"]) for trial in trials)

    config = load_config(result["best_config"])
    assert config.optimizer.rate == float(trials[result["best_trial"]]["optimizer.rate"])
    fitnesses = []
    yoloface.train_model(
        result["best_config"],
        callbacks=[lambda s: fitnesses.append(s.validation.metrics["fitness"])],
    )
    assert fitnesses[-1] == result["best_fitness"]


def test_study_is_continued_only_with_the_same_settings(run_tune):
    first_result = run_tune(1)
    assert run_tune(1, "data.cache_gb=1") == first_result
    write_file("data/labels/val/0000.txt", "0 0.5 0.5 0.3 0.3\n")
    assert run_tune(1)["best_config"] == "runs/tune/exp2/best.yaml"
    assert run_tune(1, "train.seed=1")["best_config"] == "runs/tune/exp3/best.yaml"
    assert len(read_trials()) == 1


def test_trial_below_the_median_is_pruned(run_tune):
    arguments = ["--epochs", "4", "val.every=1"]
    run_tune(1, *arguments)
    study = optuna.load_study(study_name="exp", storage=STORAGE_URL)
    better_trial = optuna.create_trial(
        params=study.trials[0].params,
        distributions=study.trials[0].distributions,
        value=100,
        intermediate_values=dict.fromkeys(range(11), 100),
    )
    study.add_trials([better_trial] * 3)
    assert run_tune(5, *arguments)["trial_counts"] == {"complete": 4, "pruned": 1}
    # The first validation after the pruner's warmup is the one at half of the duration.
    assert max(study.trials[4].intermediate_values) == 5


def test_diverged_trials_do_not_stop_the_study(tune_arguments, capsys):
    space = str(write_file("space.yaml", "optimizer.rate: {low: 1.0e+30, high: 2.0e+30}"))
    assert main([*tune_arguments, "--trials", "2", "--epochs", "3", "--space", space]) == 1
    assert "all 2 trials diverged" in capsys.readouterr().err


def test_two_processes_share_a_study_and_it_continues_after_both_are_killed(
    tune_arguments, run_tune
):
    command = [sys.executable, "-m", "yoloface", *tune_arguments, "--trials", "1000"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        for _ in range(2)
    ]

    def wait_for_trial_start(process):
        matches = (re.match(r"Trial (\d+): ", line) for line in process.stderr)
        return int(next(filter(None, matches))[1])

    try:
        completed_numbers = [wait_for_trial_start(process) for process in processes]
        for process in processes:
            wait_for_trial_start(process)
    finally:
        for process in processes:
            process.kill()
            process.communicate()

    assert optuna.get_all_study_names(STORAGE_URL) == ["exp"]
    study = optuna.load_study(study_name="exp", storage=STORAGE_URL)
    finished = {trial.number: trial.value for trial in study.trials if trial.state.is_finished()}
    assert len(set(completed_numbers)) == 2
    assert set(completed_numbers) <= finished.keys()

    trial_count = len(study.trials)
    run_tune(len(finished) + 1)
    trials = read_trials()
    assert len(trials) == trial_count + 1
    assert {number: float(trials[number]["fitness"]) for number in finished} == finished


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("studies.db", "storage must be a database URL"),
        ("sqlite:///missing/studies.db", "unable to open database file"),
        ("nosuchdialect://user:secret@/database", "nosuchdialect"),
    ],
)
def test_invalid_storage_is_reported_without_its_password(tune_arguments, capsys, url, message):
    assert main([*tune_arguments, "--trials", "1", "--storage", url]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "secret" not in error
