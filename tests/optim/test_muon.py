import numpy as np
import pytest
import torch
from torch import nn

from yoloface.optim.muon import Muon, orthogonalize_matrices

LR, MOMENTUM, WEIGHT_DECAY = 0.1, 0.85, 0.02


@pytest.fixture(autouse=True)
def float32_iterations(monkeypatch):
    monkeypatch.setattr("yoloface.optim.muon.supports_bfloat16", lambda device_type: False)
    torch.manual_seed(0)


def orthogonalize_by_svd(matrix):
    """Apply Muon's quintic five times to the normalized singular values, in float64."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values) @ right


def compute_expected_weight(weight, gradients):
    """Return one weight after a Muon step with each of `gradients` that is not None."""
    matrix = weight.detach().double().flatten(1).numpy()
    average = np.zeros_like(matrix)
    for gradient in gradients:
        if gradient is not None:
            gradient = gradient.double().flatten(1).numpy()
            average = MOMENTUM * average + (1 - MOMENTUM) * gradient
            direction = orthogonalize_by_svd(MOMENTUM * average + (1 - MOMENTUM) * gradient)
            scale = np.sqrt(max(matrix.shape[0] / matrix.shape[1], 1))
            matrix = matrix * (1 - LR * WEIGHT_DECAY) - LR * scale * direction
    return torch.tensor(matrix).float().view(weight.shape)


@pytest.mark.parametrize("shape", [(3, 16, 72), (2, 64, 16)])
@pytest.mark.parametrize(("is_bfloat16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_orthogonalization_matches_svd_reference(shape, is_bfloat16, tolerance, monkeypatch):
    monkeypatch.setattr("yoloface.optim.muon.supports_bfloat16", lambda device_type: is_bfloat16)
    matrices = torch.randn(shape)
    expected = [orthogonalize_by_svd(matrix) for matrix in matrices.double().numpy()]
    np.testing.assert_allclose(orthogonalize_matrices(matrices), expected, atol=tolerance)


def test_zero_matrix_stays_zero():
    assert orthogonalize_matrices(torch.zeros(1, 4, 8)).eq(0).all()


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    "missing_indices_by_step",
    [
        pytest.param([[], [], []], id="all_gradients"),
        pytest.param([[0], [0], [0]], id="first_weight_unused"),
        pytest.param([[3], [3], [3]], id="whole_shape_group_unused"),
        pytest.param([[0, 1], [], [1, 3]], id="varying"),
    ],
)
def test_step_matches_per_weight_reference(memory_format, missing_indices_by_step):
    shapes = [(8, 4, 3, 3)] * 3 + [(16, 4, 1, 1)]
    weights = [nn.Parameter(torch.randn(s).contiguous(memory_format=memory_format)) for s in shapes]
    gradients_by_weight = [
        [None if i in missing else torch.randn_like(weight) for missing in missing_indices_by_step]
        for i, weight in enumerate(weights)
    ]
    expected = list(map(compute_expected_weight, weights, gradients_by_weight, strict=True))

    optimizer = Muon(weights, torch.tensor(LR), MOMENTUM, WEIGHT_DECAY)
    for gradients in zip(*gradients_by_weight, strict=True):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()
    torch.testing.assert_close([weight.detach() for weight in weights], expected)


def test_state_is_one_stacked_average_per_shape():
    weights = [nn.Parameter(torch.randn(8, 4, 3, 3)) for _ in range(2)]
    weights[1].grad = torch.ones_like(weights[1])
    optimizer = Muon(weights, LR, MOMENTUM, WEIGHT_DECAY)
    optimizer.step()
    average = torch.stack([torch.zeros(8, 36), torch.full((8, 36), 1 - MOMENTUM)])
    torch.testing.assert_close(optimizer.state_dict()["state"], {0: {"average": average}})


def test_stored_momentum_of_the_only_used_weight_is_restored():
    weights = [nn.Parameter(torch.randn(8, 4, 1, 1)) for _ in range(2)]
    weights[1].grad = torch.zeros_like(weights[1])
    optimizer = Muon(weights, LR, MOMENTUM, WEIGHT_DECAY)
    optimizer.state[weights[0]]["average"] = torch.ones(1, 8, 4)
    optimizer.step()
    actual = optimizer.state[weights[0]]["average"][1]
    torch.testing.assert_close(actual, torch.full((8, 4), MOMENTUM))
