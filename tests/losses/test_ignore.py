import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from yoloface.config import IgnoreConfig, load_config
from yoloface.losses import FaceLoss

from helpers import ANCHORS, CODER, make_head_outputs, make_targets


def compute_gradients(targets, batch_size=1, **ignore_options):
    outputs = make_head_outputs(batch_size)
    terms = FaceLoss(CODER, ignore=IgnoreConfig(**ignore_options))(outputs, targets)
    return torch.autograd.grad(terms.total, outputs), terms


def is_assigned(box, anchor, stride, row, column):
    """Scalar reference of YOLOv5's ratio test and neighbor cells."""
    ratios = [(box[2] - box[0]) / anchor[0], (box[3] - box[1]) / anchor[1]]
    x, y = (box[0] + box[2]) / 2 / stride, (box[1] + box[3]) / 2 / stride
    cells = {(int(x), int(y))}
    cells.add((int(x) + (1 if x % 1 > 0.5 else -1), int(y)))
    cells.add((int(x), int(y) + (1 if y % 1 > 0.5 else -1)))
    return all(1 / 4 < ratio < 4 for ratio in ratios) and (column, row) in cells


def compute_ioa(box, anchor, stride, row, column, size):
    x, y = (column + 0.5) * stride, (row + 0.5) * stride
    left, right = max(x - anchor[0] / 2, 0), min(x + anchor[0] / 2, size[0])
    top, bottom = max(y - anchor[1] / 2, 0), min(y + anchor[1] / 2, size[1])
    width = max(min(right, box[2]) - max(left, box[0]), 0)
    height = max(min(bottom, box[3]) - max(top, box[1]), 0)
    return width * height / ((right - left) * (bottom - top))


def classify_anchor(annotations, config, *location, size):
    """Return (is_positive, is_ignored) of the anchor at (anchor, stride, row, column)."""
    faces, regions = [], []
    for _, class_index, *box in annotations:
        is_small = max(box[2] - box[0], box[3] - box[1]) < config.min_size
        is_region = class_index < 0 or class_index in config.classes or is_small
        (regions if is_region else faces).append(box)
    is_positive = any(is_assigned(box, *location) for box in faces)
    is_ignored = any(
        compute_ioa(box, *location, size) > config.threshold
        or (config.matched and is_assigned(box, *location))
        for box in regions
    )
    if config.wins:
        return is_positive and not is_ignored, is_ignored
    return is_positive, is_ignored and not is_positive


@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([(64, 64), (96, 32), (32, 64)]),
    config=st.builds(
        IgnoreConfig,
        classes=st.sampled_from([[], [1]]),
        min_size=st.sampled_from([0, 20]),
        threshold=st.sampled_from([0.2, 0.5]),
        matched=st.booleans(),
        wins=st.booleans(),
    ),
)
def test_masks_match_scalar_reference_and_ignored_anchors_have_zero_gradient(seed, size, config):
    rng = np.random.default_rng(seed)
    annotations = [
        (
            rng.integers(2),
            rng.integers(-2, 2),
            *np.sort(rng.uniform(0, size, (2, 2)), axis=0).ravel(),
        )
        for _ in range(rng.integers(8))
    ]
    outputs = make_head_outputs(2, size)
    terms = FaceLoss(CODER, ignore=config)(outputs, make_targets(*annotations, size=size))
    terms.total.backward()
    positive_masks = terms.assignment.grid.unflatten(terms.assignment.positive)
    ignore_masks = terms.assignment.grid.unflatten(terms.assignment.ignored)
    levels = zip(positive_masks, ignore_masks, outputs, ANCHORS, CODER.strides, strict=True)
    for positive_mask, ignore_mask, output, anchors, stride in levels:
        for index in itertools.product(*map(range, positive_mask.shape)):
            image_index, anchor_index, row, column = index
            image_annotations = [values for values in annotations if values[0] == image_index]
            expected = classify_anchor(
                image_annotations, config, anchors[anchor_index], stride, row, column, size=size
            )
            assert (positive_mask[index].item(), ignore_mask[index].item()) == expected
        assert output.grad[ignore_mask].eq(0).all()
        assert output.grad[~ignore_mask][:, 4].ne(0).all()


def test_full_image_ignore_region_zeroes_only_its_own_gradients():
    gradients, terms = compute_gradients(make_targets((0, -1, 0, 0, 64, 64)), batch_size=2)
    background_gradients, _ = compute_gradients(make_targets(), batch_size=2)
    assert terms.box == 0
    for actual, expected in zip(gradients, background_gradients, strict=True):
        assert actual[0].eq(0).all()
        assert torch.equal(actual[1], expected[1])


def test_face_inside_ignore_region_stays_positive_unless_ignore_wins():
    face, region = (0, 0, 20, 20, 33, 35), (0, -1, 0, 0, 64, 64)
    _, expected = compute_gradients(make_targets(face))
    _, actual = compute_gradients(make_targets(face, region))
    assert torch.equal(actual.assignment.positive, expected.assignment.positive)
    assert actual.box == expected.box > 0

    gradients, terms = compute_gradients(make_targets(face, region), wins=True)
    assert not terms.assignment.positive.any()
    assert all(gradient.eq(0).all() for gradient in gradients)


@pytest.mark.parametrize(("matched", "expected_count"), [(True, 6), (False, 0)])
def test_region_smaller_than_its_anchors_is_ignored_only_by_matching(matched, expected_count):
    _, terms = compute_gradients(make_targets((0, -1, 16, 16, 19, 19)), matched=matched)
    assert terms.assignment.ignored.sum() == expected_count  # anchors 4x5 and 8x10, in three cells


@pytest.mark.parametrize(
    ("box_size", "is_face"), [((19, 19), False), ((20, 20), True), ((10, 25), True)]
)
def test_ignore_config_ignores_faces_with_width_and_height_below_20(box_size, is_face):
    criterion = FaceLoss(CODER, ignore=load_config("ignore").ignore)
    targets = make_targets((0, 0, 7, 7, 7 + box_size[0], 7 + box_size[1]), size=(96, 96))
    assert criterion.assign(make_head_outputs(size=(96, 96)), targets).positive.any() == is_face


def test_ignore_mask_is_independent_of_chunk_size(monkeypatch):
    targets = make_targets(*[(0, -1, x, x, x + 20, x + 14) for x in range(0, 44, 9)])
    expected = FaceLoss(CODER).assign(make_head_outputs(), targets).ignored
    monkeypatch.setattr("yoloface.losses.ignore._CPU_CHUNK_SIZE", 50)
    assert torch.equal(FaceLoss(CODER).assign(make_head_outputs(), targets).ignored, expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("[statue, 2]", ["statue", 2]), ("['1']", [1]), ("statue", ["statue"]), ("1", [1])],
)
def test_ignored_classes_are_names_or_indices(value, expected):
    assert load_config(overrides=[f"ignore.classes={value}"]).ignore.classes == expected


def test_loss_rejects_unresolved_class_names():
    with pytest.raises(ValueError, match=r"must contain indices.*got \['statue'\]"):
        FaceLoss(CODER, ignore=IgnoreConfig(classes=[1, "statue"]))
