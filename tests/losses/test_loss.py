import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import sigmoid_focal_loss

from yoloface.config import IgnoreConfig, LossConfig, load_config
from yoloface.data import Batch
from yoloface.losses import LOSS_METRIC_NAMES, FaceLoss
from yoloface.models import Coder
from yoloface.structures import Channels
from yoloface.training.cuda_graph import copy_to_static_batch

from helpers import ANCHORS, CODER, make_head_outputs, make_targets


@pytest.mark.parametrize("case", ["one_class", "three_classes", "four_levels", "no_faces"])
def test_positives_terms_and_gradients_match_upstream(reference_data_directory, case):
    expected = np.load(reference_data_directory / "reference" / "loss" / f"{case}.npz")
    level_indices = range(len(expected["strides"]))
    outputs = [torch.tensor(expected[f"map{i}"], requires_grad=True) for i in level_indices]
    coder = Coder(expected["strides"], expected["anchors"], Channels(5, outputs[0].shape[-1] - 15))
    criterion = FaceLoss(coder, load_config("published").loss)
    terms = criterion(outputs, torch.tensor(expected["targets"]))
    terms.total.backward()

    actual = [term.item() for term in (terms.box, terms.objectness, terms.classes, terms.landmarks)]
    assert actual == pytest.approx(expected["terms"], abs=1e-5)
    assert terms.total.item() == pytest.approx(expected["total"], abs=1e-5)
    positive_masks = terms.assignment.grid.unflatten(terms.assignment.positive)
    for i in level_indices:
        assert positive_masks[i].nonzero().tolist() == sorted(expected[f"positives{i}"].tolist())
        if case != "three_classes":
            np.testing.assert_allclose(outputs[i].grad, expected[f"gradient{i}"], atol=1e-7)


def test_metrics_are_the_loss_terms_and_anchor_counts_per_image():
    # The face matches 1 anchor in 1 cell, and the region matches 2 anchors in 3 cells.
    targets = make_targets((0, 0, 19, 19, 21, 21), (1, -1, 16, 16, 19, 19))
    targets[0, 6:] = 0.3
    terms = FaceLoss(CODER)(make_head_outputs(2), targets)
    metrics = terms.to_metrics()
    assert not metrics.requires_grad
    assert list(zip(LOSS_METRIC_NAMES, metrics.tolist(), strict=True)) == [
        ("loss/box", terms.box.item()),
        ("loss/objectness", terms.objectness.item()),
        ("loss/class", 0),
        ("loss/landmarks", terms.landmarks.item()),
        ("anchors/positive", 0.5),
        ("anchors/ignored", 3),
    ]


def test_objectness_target_of_shared_anchor_is_the_highest_ciou_in_either_order():
    faces = [(0, 0, 14, 14, 26, 26), (0, 0, 16, 16, 24, 24)]
    outputs = [torch.zeros_like(output).requires_grad_() for output in make_head_outputs()]
    criterion = FaceLoss(CODER, LossConfig(objectness=1))
    for order in (faces, faces[::-1]):
        loss = criterion(outputs, make_targets(*order)).objectness
        (gradient,) = torch.autograd.grad(loss, outputs[0])
        target = 0.5 - gradient[0, 1, 2, 2, 4].item() * (3 * 8 * 8) / 4
        assert target == pytest.approx(64 / 80, abs=0.001)  # the 8x8 face in the 8x10 anchor


def test_only_labeled_landmarks_have_gradients():
    targets = make_targets((0, 0, 14, 14, 26, 26))
    targets[0, 8:10] = 0.3
    outputs = make_head_outputs()
    FaceLoss(CODER)(outputs, targets).total.backward()
    has_gradient = outputs[0].grad[..., 5:15].flatten(0, 3).ne(0).any(dim=0)
    assert has_gradient.nonzero().flatten().tolist() == [2, 3]


def test_relative_landmark_loss_is_the_error_divided_by_the_face_size():
    targets = make_targets((0, 0, 19, 19, 21, 21))  # one positive, whose cell starts at (16, 16)
    targets[0, 6:] = 19 / 64
    outputs = [torch.zeros_like(output) for output in make_head_outputs()]
    criterion = FaceLoss(CODER)
    expected = criterion.config.landmarks * 3 / 2
    assert criterion(outputs, targets).landmarks.item() == pytest.approx(expected)


def test_focal_gamma_applies_to_objectness_and_class_losses():
    coder = Coder([8], torch.tensor([[[8, 8]]]), Channels(0, 2))
    output = torch.zeros(1, 1, 2, 2, 7)
    output[..., 4:] = torch.randn(2, 2, 3, generator=torch.manual_seed(0))
    # Zero box logits decode to exactly this box in cell (0, 0), so its objectness target is 1.
    targets = torch.tensor([[0, 1, 0.25, 0.25, 0.5, 0.5]])
    terms = FaceLoss(coder, LossConfig(focal_gamma=1.5, objectness=1, classes=40))(
        [output], targets
    )

    objectness_targets, class_targets = torch.tensor([1.0, 0, 0, 0]), torch.tensor([0.0, 1])
    objectness = sigmoid_focal_loss(output[..., 4].flatten(), objectness_targets, gamma=1.5)
    classes = sigmoid_focal_loss(output[0, 0, 0, 0, 5:], class_targets, gamma=1.5)
    torch.testing.assert_close(terms.objectness, 3 * 4 * objectness.mean())
    torch.testing.assert_close(terms.classes, 3 * classes.mean())


def sample_targets(rng, target_count, batch_size):
    """Return faces of 3 classes and ignore regions, with a third of the landmarks missing."""
    corners = np.sort(rng.uniform(0, 1, (target_count, 2, 2)), axis=1)
    landmarks = rng.uniform(0, 1, (target_count, 5, 2))
    landmarks[rng.random((target_count, 5)) < 1 / 3] = -1
    columns = [
        rng.integers(batch_size, size=target_count),
        rng.integers(-1, 3, target_count),
        corners.mean(axis=1),
        corners[:, 1] - corners[:, 0],
        landmarks.reshape(target_count, 10),
    ]
    return torch.tensor(np.column_stack(columns)).float()


@given(
    seed=st.integers(0, 10**6),
    target_count=st.integers(0, 12),
    loss_config=st.builds(
        LossConfig,
        landmark_loss=st.sampled_from(["relative", "wing"]),
        focal_gamma=st.sampled_from([0, 1.5]),
    ),
    ignore_config=st.builds(
        IgnoreConfig,
        classes=st.sampled_from([[], [1]]),
        min_size=st.sampled_from([0, 20]),
        threshold=st.sampled_from([0, 0.5]),
        matched=st.booleans(),
        wins=st.booleans(),
    ),
)
def test_static_shapes_with_padded_targets_match_the_dynamic_path(
    seed, target_count, loss_config, ignore_config
):
    """Run the loss on the CPU as it runs under a CUDA graph."""
    rng, images = np.random.default_rng(seed), torch.zeros(2, 3, 64, 96)
    coder = Coder(CODER.strides, torch.tensor(ANCHORS), Channels(5, 3))
    shapes = [(2, 3, 64 // stride, 96 // stride, 18) for stride in coder.strides]
    outputs = [torch.tensor(rng.normal(size=shape)).float().requires_grad_() for shape in shapes]
    targets = sample_targets(rng, target_count, batch_size=2)
    # The static buffer still contains the targets of a previous, larger batch.
    static_batch = Batch(images.clone(), sample_targets(rng, 20, batch_size=2))
    padded_targets = copy_to_static_batch(static_batch, Batch(images, targets)).targets

    criterion = FaceLoss(coder, loss_config, ignore_config)
    expected = criterion(outputs, targets)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("yoloface.losses.anchor_grid._requires_static_shapes", lambda _: True)
        actual = criterion(outputs, padded_targets)

    # Every combination of level, anchor, neighbor cell and target is computed.
    assert len(actual.assignment.matches.valid_mask) == 3 * 3 * 3 * 20
    assert torch.equal(actual.assignment.positive, expected.assignment.positive)
    assert torch.equal(actual.assignment.ignored, expected.assignment.ignored)
    torch.testing.assert_close(actual.to_metrics(), expected.to_metrics())
    gradients = (torch.autograd.grad(terms.total, outputs) for terms in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("targets_device", ["meta", "cpu"])
def test_loss_reads_no_values_from_an_accelerator(targets_device):
    """Meta tensors have no values, so any operation that would synchronize with a GPU fails."""
    outputs = [output.detach().to("meta").requires_grad_() for output in make_head_outputs(2)]
    criterion = FaceLoss(CODER, ignore=IgnoreConfig(min_size=20, wins=True))
    terms = criterion(outputs, torch.zeros(7, 16, device=targets_device))
    gradients = torch.autograd.grad(terms.total, outputs)
    assert [gradient.shape for gradient in gradients] == [output.shape for output in outputs]
    assert terms.to_metrics().shape == (len(LOSS_METRIC_NAMES),)


def test_targets_with_wrong_column_count_are_rejected():
    with pytest.raises(ValueError, match=r"\[N, 16\] for 5 landmarks, got \[1, 6\]"):
        FaceLoss(CODER)(make_head_outputs(), torch.zeros(1, 6))


@pytest.mark.parametrize("columns", [slice(2, None), slice(2, 4), slice(4, 6), slice(6, None)])
def test_targets_in_pixels_are_rejected(columns):
    targets = make_targets((0, 0, 14, 14, 26, 26))
    targets[0, 6:] = 0.3
    targets[:, columns] *= 64
    criterion = FaceLoss(CODER)
    for function in (criterion, criterion.assign):
        with pytest.raises(ValueError, match="normalized coordinates, got a value of"):
            function(make_head_outputs(), targets)


def test_box_that_extends_past_the_image_is_accepted():
    targets = make_targets((0, 0, -10, -10, 80, 80))
    assert FaceLoss(CODER).assign(make_head_outputs(), targets).positive.any()


@pytest.mark.parametrize("image_index", [-1, 2])
def test_image_index_outside_the_batch_is_rejected(image_index):
    with pytest.raises(ValueError, match=rf"image indices in \[0, 2\), got .* {image_index}"):
        FaceLoss(CODER)(make_head_outputs(2), make_targets((image_index, 0, 14, 14, 26, 26)))
