import json
import re

import numpy as np
import pytest
import torch

import yoloface
from yoloface.cli import main
from yoloface.config import load_config
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.io.files import BUNDLED, BUNDLED_MODELS, resolve_weights_path
from yoloface.models import load_checkpoint

from helpers import ROOT


def read_model_card_aps(name):
    pattern = rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|"
    match = re.search(pattern, (ROOT / "docs/model-card.md").read_text(), re.M)
    return [float(value) for value in match.groups()]


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_checkpoint_and_onnx_file_are_small_and_equivalent(name, image_paths):
    assert max(resolve_weights_path(name, s).stat().st_size for s in (".pt", ".onnx")) < 2e6
    checkpoint = load_checkpoint(name)
    assert checkpoint.network.spec == load_config(name).model
    assert yoloface.load(name, device="cpu").conf_thres == (checkpoint.conf_thres or 0.55)
    torch_detector = yoloface.Detector(TorchBackend(checkpoint, torch.device("cpu")), 640, 0.05)
    onnx_results = yoloface.load(name, device="cpu", conf_thres=0.05)(image_paths)
    assert sum(map(len, onnx_results)) > 0
    for actual, expected in zip(onnx_results, torch_detector(image_paths), strict=True):
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_dev_set_ap_equals_the_model_card(name, reference_data_directory, capsys):
    wider = reference_data_directory / "wider"
    arguments = ["--ground-truth", f"{wider}/ground_truth", "--images", f"{wider}/WIDER_val/images"]
    assert main(["wider", *arguments, "--weights", name, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    actual = [scores[key] for key in ("easy", "medium", "hard")]
    assert actual == pytest.approx(read_model_card_aps(name), abs=0.2)


def test_run_from_weights_uses_finetune_defaults_for_unset_keys():
    finetune, scratch = load_config("finetune"), load_config()
    assert finetune.weights == BUNDLED
    assert finetune.optimizer.rate < scratch.optimizer.rate / 5
    config = load_config(None, ["weights=custom.pt", "optimizer.muon_rate=0.5"])
    assert (config.optimizer.rate, config.optimizer.muon_rate) == (finetune.optimizer.rate, 0.5)
    assert load_config(None, flags={"weights": ""}) == scratch
