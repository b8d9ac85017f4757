import numpy as np
import pytest

from helpers import CODER, make_head_outputs


def test_decoding_matches_the_formulas():
    outputs = make_head_outputs(size=(96, 64))
    anchor_index, row, column = 2, 3, 5
    logits = outputs[1][0, anchor_index, row, column].detach().numpy()
    actual = CODER(outputs)[0, 3 * 8 * 12 + (anchor_index * 4 + row) * 6 + column].detach()
    sigmoid, cell, anchor_size = 1 / (1 + np.exp(-logits)), np.array([column, row]), [73, 105]
    expected = [
        *(2 * sigmoid[:2] - 0.5 + cell) * 16,
        *(2 * sigmoid[2:4]) ** 2 * anchor_size,
        sigmoid[4],
        *(logits[5:15].reshape(5, 2) * anchor_size + cell * 16).ravel(),
        1,
    ]
    assert actual.tolist() == pytest.approx(expected, abs=1e-4)
