import subprocess
import sys

import numpy as np
import pytest

from yoloface.evaluation.pr_curve import PRCurve
from yoloface.visualization.plots import plot_confusion_matrix, plot_pr_curves, plot_results

from helpers import ROOT

FIRST_LINE_COLOR = (31, 119, 180)  # matplotlib's C0
MARKUP_NAMES = [r"$\invalid{$", "_hidden", "<b>&", "顔"]


def find_line_pixels(image):
    """Return the rows and the columns of the pixels of the first line."""
    return np.nonzero((image == FIRST_LINE_COLOR).all(axis=2))


def test_pr_curve_extends_to_its_final_recall():
    def measure_line_width(ground_truth_count):
        curve = PRCurve.from_matches(np.arange(1000.0), np.ones(1000, bool), ground_truth_count)
        rows, columns = find_line_pixels(plot_pr_curves({"face": curve}))
        return np.ptp(columns[rows < 100])  # the legend is at the bottom

    assert measure_line_width(2000) / measure_line_width(1000) == pytest.approx(0.5, abs=0.02)


def test_results_plot_skips_missing_values_and_empty_columns():
    rows = [{"epoch": epoch, "step": 4 * epoch, "val/ap50": 10.0 * epoch} for epoch in (1, 3, 5)]
    sparse_rows = [*rows[:1], {"epoch": 2, "step": 8, "val/ap50": None}, *rows[1:]]
    image = plot_results([row | {"val/nme": None, "loss/class": 0.0} for row in sparse_rows])
    assert np.array_equal(image, plot_results(rows))
    assert np.corrcoef(find_line_pixels(image))[0, 1] < -0.99  # a rising straight line


@pytest.mark.filterwarnings("error")
def test_names_are_drawn_as_plain_text():
    matrix = np.eye(len(MARKUP_NAMES) + 1, dtype=int)
    image = plot_confusion_matrix(matrix, MARKUP_NAMES)
    # As a formula, "$a$" would look the same with any spacing.
    assert not np.array_equal(
        *(plot_confusion_matrix(matrix[:2, :2], [n]) for n in ("$a$", "$ a$"))
    )
    assert (image == (8, 48, 107)).all(axis=2).mean() > 0.05  # the diagonal, in the darkest blue
    curve = PRCurve.from_matches(np.ones(1), np.ones(1, bool), 1)
    assert plot_pr_curves(dict.fromkeys(MARKUP_NAMES, curve)).shape == (640, 640, 3)


def test_matplotlib_is_imported_lazily_and_pyplot_never():
    code = """
import sys
import yoloface.evaluation
from yoloface.visualization.plots import plot_results
assert "matplotlib" not in sys.modules and "torch" not in sys.modules
plot_results([])
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
