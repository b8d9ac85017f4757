import pytest
import torch
import yaml

from yoloface.config import ModelSpec, load_config
from yoloface.models import Network
from yoloface.optim import CombinedOptimizer

from helpers import TINY_MODEL_YAML


def train_head(kind, *overrides):
    """Return the weight and bias [anchors, channels, -1] of a two-class head after three steps."""
    torch.manual_seed(0)
    network = Network(ModelSpec(**yaml.safe_load(TINY_MODEL_YAML), nc=2))
    network.model.to(memory_format=torch.channels_last)
    config = load_config(
        overrides=[f"optimizer.kind={kind}", "optimizer.weight_decay=0", *overrides]
    )
    combined = CombinedOptimizer(network, config)
    combined.set_learning_rates(warmup_factor=1, lr_factor=0.5)
    for _ in range(3):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        for optimizer in combined.optimizers:
            optimizer.step()
    head = network.model[-1].m[1]
    return torch.cat([x.detach().view(2, 17, -1) for x in (head.weight, head.bias)], dim=2)


@pytest.mark.parametrize("kind", ["muon", "sgd"])
def test_class_rate_is_the_learning_rate_of_only_the_class_channels(kind):
    actual = train_head(kind, "optimizer.rate=0.001", "optimizer.class_rate=0.02")
    assert torch.equal(actual[:, :15], train_head(kind, "optimizer.rate=0.001")[:, :15])
    torch.testing.assert_close(actual[:, 15:], train_head(kind, "optimizer.rate=0.02")[:, 15:])


def test_class_rate_is_a_default_of_fine_tuning_but_not_of_the_published_config():
    assert load_config("finetune").optimizer.class_rate > load_config("finetune").optimizer.rate
    assert load_config("published", ["weights=bundled"]).optimizer.class_rate is None
