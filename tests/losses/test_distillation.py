import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence
from torchvision.ops import box_convert, complete_box_iou_loss

from yoloface import YolofaceError
from yoloface.config import load_config
from yoloface.losses import FaceLoss
from yoloface.losses.distillation import DistillationLoss
from yoloface.models import Coder
from yoloface.structures import Channels

from helpers import ANCHORS, CODER, make_head_outputs, make_targets

SIZE = (96, 64)


def make_teacher_outputs():
    return [level.detach().flip(0, 1) for level in make_head_outputs(2, SIZE)]


def compute_loss(outputs, teacher_outputs, targets, *overrides):
    config = load_config(None, ["distill.teacher=bundled", *overrides])
    assignment = FaceLoss(CODER, config.loss, config.ignore).assign(outputs, targets)
    criterion = DistillationLoss(CODER, CODER, config)
    return criterion.compute_distillation_loss(outputs, teacher_outputs, assignment), assignment


def test_loss_is_zero_when_the_student_equals_the_teacher():
    outputs = make_teacher_outputs()
    loss, _ = compute_loss(outputs, outputs, make_targets())
    assert loss.item() == pytest.approx(0, abs=1e-4)


def test_objectness_term_is_the_level_weighted_kl_divergence():
    outputs, teacher_outputs = make_head_outputs(2, SIZE), make_teacher_outputs()
    overrides = ["distill.terms=[objectness]", "distill.weight=0.5", "loss.objectness=3"]
    loss, _ = compute_loss(outputs, teacher_outputs, make_targets(), *overrides)
    expected = sum(
        weight * kl_divergence(Bernoulli(logits=t[..., 4]), Bernoulli(logits=s[..., 4])).mean()
        for weight, s, t in zip((4, 1, 0.4), outputs, teacher_outputs, strict=True)
    )
    torch.testing.assert_close(loss, 1.5 * expected)


@pytest.mark.parametrize("term", ["box", "landmarks"])
def test_regression_terms_compare_decoded_predictions(term):
    outputs, teacher_outputs = make_head_outputs(2, SIZE), make_teacher_outputs()
    for level in teacher_outputs:
        level[..., 4] = -9
    teacher_outputs[1][1, 2, 3, 5, 4] = 30  # the only confident anchor
    teacher_outputs[1][..., 5:15] = teacher_outputs[1][..., 5:15].abs()  # inside the image
    overrides = [f"distill.terms=[{term}]", f"loss.{term}=1"]
    loss, _ = compute_loss(outputs, teacher_outputs, make_targets(), *overrides)

    teacher_predictions = CODER(teacher_outputs)
    mask = teacher_predictions[..., 4] > 0.5
    actual, target = CODER(outputs)[mask], teacher_predictions[mask]
    if term == "box":
        boxes = [box_convert(row[:, :4], "cxcywh", "xyxy") for row in (actual, target)]
        expected = complete_box_iou_loss(*boxes, reduction="sum")
    else:
        expected = (actual - target)[0, 5:15].abs().mean() / target[0, 2:4].prod().sqrt()
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-4)


def test_ignored_anchors_receive_no_gradient():
    outputs = make_head_outputs(2, SIZE)
    targets = make_targets((0, -1, 0, 0, 60, 64), size=SIZE)
    loss, assignment = compute_loss(outputs, make_teacher_outputs(), targets)
    gradients = assignment.grid.flatten(torch.autograd.grad(loss, outputs))
    assert assignment.ignored.sum() > 50
    assert gradients[assignment.ignored].eq(0).all()
    assert gradients[~assignment.ignored, 4].ne(0).float().mean() > 0.99


@pytest.mark.parametrize(
    ("teacher_coder", "message"),
    [
        (Coder((16, 32, 64), torch.tensor(ANCHORS), Channels(5, 1)), "strides"),
        (Coder((8, 16, 32), torch.tensor(ANCHORS) * 2, Channels(5, 1)), "anchors"),
        (Coder((8, 16, 32), torch.tensor(ANCHORS), Channels(4, 1)), "landmark count, 5, got 4"),
    ],
)
def test_incompatible_teacher_is_rejected(teacher_coder, message):
    with pytest.raises(YolofaceError, match=message):
        DistillationLoss(CODER, teacher_coder, load_config(None, ["distill.teacher=bundled"]))
