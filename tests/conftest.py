import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import yoloface
from yoloface.data.synthetic import write_synthetic_dataset

from helpers import ROOT, TINY_MODEL_YAML, write_file

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def one_thread_per_xdist_worker():
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def reference_data_directory():
    if "YOLOFACE_SHARED" not in os.environ:
        pytest.skip("set YOLOFACE_SHARED to the directory that contains wider/ and reference/")
    return Path(os.environ["YOLOFACE_SHARED"])


@pytest.fixture(scope="session")
def upstream_checkpoint_path(reference_data_directory):
    return reference_data_directory / "reference" / "weights" / "yolov5n-0.5.pt"


@pytest.fixture(scope="session")
def synthetic_dataset_path(tmp_path_factory):
    """The YAML of a synthetic dataset with 50 training and 12 validation images."""
    directory = tmp_path_factory.mktemp("synthetic")
    return write_synthetic_dataset(directory, train_count=50, val_count=12)


@pytest.fixture(scope="session")
def image_paths(synthetic_dataset_path):
    """The validation images of the synthetic dataset."""
    return sorted((synthetic_dataset_path.parent / "images" / "val").iterdir())


@pytest.fixture(scope="session")
def training_result(tmp_path_factory, synthetic_dataset_path):
    """A 150-epoch run of `TINY_MODEL_YAML`. It takes 30 seconds, so only one test uses it."""
    directory = tmp_path_factory.mktemp("training")
    model_path = write_file(directory / "model.yaml", TINY_MODEL_YAML)
    return yoloface.train_model(
        "quickstart",
        data=synthetic_dataset_path,
        epochs=150,
        device="cpu",
        overrides={"model": str(model_path), "val.every": 75},
        project=directory,
    )


@pytest.fixture(scope="session")
def checkpoint_path():
    """A stored `best.pt` of the run of `training_result`. It detects the synthetic faces."""
    return ROOT / "tests" / "assets" / "tiny_model.pt"
