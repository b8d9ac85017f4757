import math

import pytest
import torch
import yaml

from yoloface.config import ModelSpec
from yoloface.models import Network
from yoloface.optim import ModelEMA

from helpers import TINY_MODEL_YAML


@pytest.fixture
def network():
    return Network(ModelSpec(**yaml.safe_load(TINY_MODEL_YAML)))


def fill_tensors(network, value):
    for tensor in network.state_dict().values():
        tensor.fill_(value)


@pytest.mark.parametrize(
    ("update_count", "expected_decay"), [(0, 0), (1, 0.00044989), (2000, 0.56890850), (10**6, 0.9)]
)
def test_update_averages_weights_and_statistics_with_ramped_decay(
    network, update_count, expected_decay
):
    fill_tensors(network, 1)
    ema = ModelEMA(network, decay=0.9)
    fill_tensors(network, 0)
    ema.update(update_count)
    for name, tensor in ema.network.state_dict().items():
        if tensor.is_floating_point():
            assert tensor.numpy() == pytest.approx(expected_decay, abs=1e-6), name
    assert all(tensor.eq(0).all() for tensor in network.state_dict().values())


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_is_finite_detects_a_non_finite_weight_before_it_is_averaged(network, value):
    ema = ModelEMA(network, decay=0.9)
    assert ema.is_finite()
    with torch.no_grad():
        network.model[0].conv.weight[0, 0, 0, 0] = value
    assert not ema.is_finite()
