"""Files of each released format version must load in every later release.

Add new versions to tests/stored. Never regenerate an existing one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from yoloface import resume_training
from yoloface.config import load_config
from yoloface.config.loader import dump_config
from yoloface.inference import Detector
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.models import load_checkpoint
from yoloface.training import TrainingStatus

from helpers import ROOT

pytestmark = pytest.mark.parametrize(
    "run_directory", sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name
)


def test_stored_config_keeps_every_value(run_directory):
    stored = yaml.safe_load((run_directory / "config.yaml").read_text())
    stored["data"]["dataset"] = str(run_directory / stored["data"]["dataset"])
    loaded = yaml.safe_load(dump_config(load_config(run_directory / "config.yaml")))
    for key, value in stored.items():
        assert loaded[key] == (loaded[key] | value if isinstance(value, dict) else value)


def test_stored_checkpoint_gives_the_stored_detections(run_directory):
    checkpoint = load_checkpoint(run_directory / "weights/last.pt")
    detector = Detector(TorchBackend(checkpoint, torch.device("cpu")), checkpoint.image_size, 0.2)
    expected = json.loads((run_directory / "detections.jsonl").read_text())
    actual = detector(run_directory / expected["source"])
    assert len(actual) == len(expected["faces"]) > 0
    np.testing.assert_allclose(actual.boxes, [face["box"] for face in expected["faces"]], atol=0.1)


def test_stored_run_resumes(run_directory):
    stored_rows = load_checkpoint(run_directory / "weights/last.pt").training_state["results"]
    result = resume_training(shutil.copytree(run_directory, Path("run")))
    assert result.status is TrainingStatus.COMPLETED
    assert result.results[:-1] == stored_rows
