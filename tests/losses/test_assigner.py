from dataclasses import replace

import pytest

from yoloface.losses import AnchorAssigner, FaceLoss

from helpers import CODER, make_head_outputs, make_targets


def get_positive_indices(assignment, level_index):
    """Return [image, anchor, row, column] of each positive anchor."""
    return assignment.grid.unflatten(assignment.positive)[level_index].nonzero().tolist()


@pytest.mark.parametrize(
    ("center", "expected_cells"),
    [
        ((18, 30), [[3, 1], [3, 2], [4, 2]]),  # (2.25, 3.75) in cells: left and lower neighbors
        ((20, 28), [[3, 2]]),  # the exact center of a cell
        ((2, 62), [[7, 0]]),  # both neighbors are outside the grid
    ],
)
def test_face_is_assigned_to_its_cell_and_two_nearest_neighbors(center, expected_cells):
    x, y = center
    targets = make_targets((0, 0, x - 1, y - 1, x + 1, y + 1))
    assignment = FaceLoss(CODER).assign(make_head_outputs(), targets)
    # Only the 4x5 anchor is within a factor of 4 of a 2x2 face.
    assert get_positive_indices(assignment, 0) == [[0, 0, *cell] for cell in expected_cells]
    assert get_positive_indices(assignment, 1) == []


class CenterCellAssigner(AnchorAssigner):
    def __call__(self, grid, head_outputs, targets):
        matches = super().__call__(grid, head_outputs, targets)
        centers = targets[matches.target_indices, 2:4] * grid.grid_sizes[matches.level_indices]
        is_center_cell = (centers.long() == matches.cells).all(dim=1)
        return replace(matches, valid_mask=matches.valid_mask & is_center_cell)


def test_custom_assigner_selects_positives_and_ignore_rules_still_apply():
    outputs = make_head_outputs()
    targets = make_targets((0, 0, 17, 29, 19, 31), (0, -1, 41, 41, 43, 43))
    terms = FaceLoss(CODER, assigner=CenterCellAssigner())(outputs, targets)
    terms.total.backward()

    assert get_positive_indices(terms.assignment, 0) == [[0, 0, 3, 2]]
    assert outputs[0].grad[..., 0].nonzero().tolist() == [[0, 0, 3, 2]]
    assert outputs[0].grad[..., 4].eq(0).nonzero().tolist() == [[0, 0, 5, 5]]
