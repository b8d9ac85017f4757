import math

import pytest
import torch
from torchvision.ops import complete_box_iou_loss, sigmoid_focal_loss

from yoloface.losses.functional import compute_bce_loss, compute_ciou, compute_wing_loss


def test_ciou_and_its_gradient_match_torchvision():
    torch.manual_seed(0)
    centers, sizes, *target = (torch.rand(4, 200, 2) * 30 + 1).unbind()
    prediction = (centers.requires_grad_(), sizes.requires_grad_())
    actual = 1 - compute_ciou(*prediction, *target)
    xyxy = [torch.cat([xy - wh / 2, xy + wh / 2], 1) for xy, wh in (prediction, target)]
    expected = complete_box_iou_loss(*xyxy)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), prediction) for loss in (actual, expected))
    )


def test_wing_loss_is_logarithmic_below_width_and_linear_above():
    expected = [0, 10 * math.log(2), 10 * math.log(6), 10 * math.log(6) + 5]
    assert compute_wing_loss(torch.tensor([0.0, -2, 10, 15])).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("gamma", [0.5, 1.5, 2])
def test_focal_loss_and_its_gradient_match_torchvision(gamma):
    torch.manual_seed(0)
    logits = (3 * torch.randn(300)).requires_grad_()
    targets = torch.cat([torch.zeros(100), torch.ones(100), torch.rand(100)])
    actual = compute_bce_loss(logits, targets, focal_gamma=gamma)
    expected = sigmoid_focal_loss(logits, targets, alpha=0.25, gamma=gamma)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), logits) for loss in (actual, expected))
    )


def test_focal_loss_has_finite_gradients_for_saturated_logits():
    logits = torch.tensor([-200.0, 200, -200, 200], requires_grad=True)
    compute_bce_loss(logits, torch.tensor([0.0, 1, 1, 0]), focal_gamma=0.5).sum().backward()
    assert logits.grad.tolist() == pytest.approx([0, 0, -0.25, 0.75])
