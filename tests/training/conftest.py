import os
import subprocess
import sys

import pytest

from yoloface.config import load_config
from yoloface.data.synthetic import write_synthetic_dataset

from helpers import ROOT, TINY_MODEL_YAML, write_file


@pytest.fixture(scope="session")
def small_dataset_path(tmp_path_factory):
    """The YAML of a synthetic dataset with 8 training and 4 validation images."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("small"), train_count=8, val_count=4)


@pytest.fixture
def make_config(small_dataset_path):
    """A function that returns the config of a tiny run: two epochs of two steps."""

    def make(*overrides, cfg="quickstart"):
        defaults = [
            f"model={write_file('model.yaml', TINY_MODEL_YAML)}",
            f"data={small_dataset_path}",
            "data.image_size=256",
            "train.device=cpu",
            "train.batch_size=4",
            "schedule.epochs=2",
        ]
        return load_config(cfg, [*defaults, *overrides])

    return make


@pytest.fixture
def run_python():
    """A function that runs Python in a new session, with extra environment variables."""

    def run(*arguments, **variables):
        python_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": python_path} | variables,
            start_new_session=True,
            capture_output=True,
            text=True,
            timeout=200,
        )

    return run
