"""Compares the GPU code paths with the CPU's."""

import copy

import numpy as np
import pytest
import torch

import yoloface
from yoloface.config import load_config, load_table
from yoloface.data import FaceDataset, collate
from yoloface.data.dataset import SampleKey
from yoloface.labels import load_dataset
from yoloface.losses import FaceLoss
from yoloface.models import Network
from yoloface.training.distributed import DistributedContext
from yoloface.training.train_step import TrainStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
GPU_CONTEXT = DistributedContext(torch.device("cuda", 0))


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network(load_table("yolov5n-0.5"))


@pytest.fixture
def batches(synthetic_dataset_path, network):
    config = load_config(None, ["data.image_size=256"])
    dataset = FaceDataset(load_dataset(synthetic_dataset_path), config, network.spec.anchor_sizes)
    return [
        collate([dataset[SampleKey(index, epoch, 128)] for index in range(8)]) for epoch in range(8)
    ]


@pytest.mark.parametrize("cfg", [None, "ignore"])
def test_loss_and_gradients_equal_the_cpu_values(network, batches, cfg):
    config = load_config(cfg)
    criterion, results = FaceLoss(network.coder, config.loss, config.ignore), []
    head_outputs = network(batches[0].images / 255)
    for device in ("cpu", "cuda"):
        inputs = [level.detach().to(device).requires_grad_() for level in head_outputs]
        terms = criterion(inputs, batches[0].targets.to(device))
        gradients = torch.autograd.grad(terms.total, inputs)
        results.append([terms.total, terms.assignment.ignored, *gradients])
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize("kind", ["muon", "adamw", "sgd"])
def test_graph_replay_equals_the_eager_step(network, batches, kind, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    overrides = [f"optimizer.kind={kind}", "train.precision=float32"]
    configs = [load_config(None, [*overrides, f"train.cuda_graph={on}"]) for on in (True, False)]
    graphed, eager = (TrainStep(copy.deepcopy(network), config, GPU_CONTEXT) for config in configs)
    for index, batch in enumerate(batches):
        eager.load_state_dict(copy.deepcopy(graphed.state_dict()))
        metrics = [
            step.run_step([batch, batches[0]], lr_factor=1 / (index + 1))
            for step in (graphed, eager)
        ]
        torch.testing.assert_close(*metrics, rtol=1e-3, atol=1e-4)
        weights = [step.network.model[-1].state_dict() for step in (graphed, eager)]
        torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
    assert graphed.graph_runner.graphs


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_step_does_not_synchronize(network, batches, cuda_graph):
    step = TrainStep(network, load_config(None, [f"train.cuda_graph={cuda_graph}"]), GPU_CONTEXT)
    batch = batches[0]._replace(
        images=batches[0].images.pin_memory(), targets=batches[0].targets.pin_memory()
    )
    for _ in range(4):
        step.run_step([batch])
    torch.cuda.set_sync_debug_mode("error")
    try:
        metrics = step.run_step([batch])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metrics.isfinite().all()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_training_converges_and_detects_the_same_faces_on_the_cpu(
    synthetic_dataset_path, precision
):
    overrides = {"train.precision": precision, "val.every": 100, "data.workers": 4}
    result = yoloface.train_model(
        "quickstart", data=synthetic_dataset_path, epochs=100, overrides=overrides
    )
    assert result.metrics["ap50"] > 60

    paths = sorted((synthetic_dataset_path.parent / "images" / "val").iterdir())
    gpu_results, cpu_results = (
        yoloface.load(result.best_weights, device=device, conf_thres=threshold)(paths)
        for device, threshold in (("0", 0.4), ("cpu", 0.3))
    )
    assert sum(map(len, gpu_results)) > 5
    for actual, expected in zip(gpu_results, cpu_results, strict=True):
        for box in actual.boxes:
            assert np.median(abs(expected.boxes - box), axis=1).min() < 2
