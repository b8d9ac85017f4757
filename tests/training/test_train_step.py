import copy

import pytest
import torch

from yoloface.data import FaceDataset, collate
from yoloface.labels import load_dataset
from yoloface.models import Checkpoint, Network
from yoloface.training.distributed import DistributedContext
from yoloface.training.train_step import TrainStep

CPU = DistributedContext(torch.device("cpu"))


def make_batches(config, batch_count):
    dataset = FaceDataset(load_dataset(config.data.dataset), config, config.model.anchor_sizes)
    return [collate([dataset[4 * batch + i] for i in range(4)]) for batch in range(batch_count)]


def test_published_step_equals_nesterov_sgd_on_summed_batches(make_config):
    config = make_config("train.precision=float32", cfg="published")
    step = TrainStep(Network(config.model), config, CPU)
    batches = make_batches(config, 2)
    parameters = dict(step.network.named_parameters())
    total = sum(step.criterion(step.network(b.images / 255), b.targets).total for b in batches)
    gradients = torch.autograd.grad(total, list(parameters.values()))
    momentum = 0.8 * 0.75 + 0.937 * 0.25
    expected = {}
    for (name, weight), gradient in zip(parameters.items(), gradients, strict=True):
        lr = 0.1 * 0.75 + 0.01 * 0.25 if name.endswith("bias") else 0.01 * 0.25
        decay = 5e-4 * weight * (weight.ndim == 4)
        expected[name] = weight - lr * (1 + momentum) * (gradient + decay)
    step.run_step(batches, warmup_factor=0.25)
    torch.testing.assert_close(parameters, expected)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_gradient_is_clipped_after_unscaling(make_config, precision):
    config = make_config("optimizer.clip=0.01", f"train.precision={precision}")
    step = TrainStep(Network(config.model), config, CPU)
    batches = make_batches(config, 1)
    for _ in range(8):  # With float16, the scaler first lowers its scale until nothing overflows.
        step.run_step(batches)
    gradient = torch.cat([weight.grad.flatten() for weight in step.network.parameters()])
    assert gradient.norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("key", ["train.cuda_graph", "train.sync_batch_norm"])
def test_gpu_option_on_a_cpu_logs_a_warning(make_config, key, caplog):
    config = make_config(f"{key}=true")
    TrainStep(Network(config.model), config, CPU)
    assert f"{key}=true has no effect" in caplog.text


def test_teacher_supervises_landmarks_that_have_no_labels(make_config, tmp_path):
    torch.manual_seed(0)
    plain_config = make_config("train.precision=float32")
    student, teacher = Network(plain_config.model), Network(plain_config.model, 0.5)
    Checkpoint(teacher, ["face"]).save(tmp_path / "teacher.pt")
    config = make_config("distill.teacher=teacher.pt", "distill.terms=[landmarks]")
    batches = make_batches(config, 1)
    batches[0].targets[:, 6:] = -1

    plain_step = TrainStep(copy.deepcopy(student), plain_config, CPU)
    plain_step.run_step(batches)
    head_gradient = plain_step.network.model[-1].m[0].weight.grad.unflatten(0, (2, 16))
    assert head_gradient[:, 5:15].eq(0).all()

    step = TrainStep(student, config, CPU)
    index = step.metric_names.index("loss/distill")
    losses = [step.run_step(batches, lr_factor=0.3)[index].item() for _ in range(30)]
    assert losses[-1] < losses[0] / 2
