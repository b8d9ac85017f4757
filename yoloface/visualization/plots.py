"""Plots, rendered to RGB arrays.

matplotlib is imported only when a plot is made. Figures are created without pyplot, so the
backend and the rcParams of the calling program stay unchanged.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yoloface.structures import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from yoloface.evaluation.pr_curve import PRCurve

_DPI = 100
# A class name may contain `$`, which matplotlib would otherwise parse as the start of a formula.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_NON_METRIC_COLUMNS = ("epoch", "step", "seconds")
_PANELS_PER_ROW = 4
_MAX_MARKER_COUNT = 30
_MAX_ANNOTATED_CLASSES = 20
_MAX_LABELED_CLASSES = 100
_MAX_NAME_LENGTH = 24


def plot_pr_curves(curves: Mapping[str, PRCurve]) -> Array:
    """Return an RGB plot of precision over recall. The keys of `curves` are the legend entries."""
    figure = _create_figure(6.4, 6.4)
    axes = figure.subplots()
    lines = []
    for curve in curves.values():
        point_mask = curve.true_positives > 0
        lines += axes.plot(curve.recall[point_mask], curve.precision[point_mask], linewidth=2)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(curves), loc="lower left").get_texts():
        text.set(**_PLAIN_TEXT)
    return _render_figure(figure)


def plot_results(rows: Sequence[Mapping[str, Any]]) -> Array:
    """Return an RGB plot with one panel per metric of results.csv, over the epochs.

    Values that are None are skipped, and so are metrics without a nonzero value.
    """
    series: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for name, value in row.items():
            if name not in _NON_METRIC_COLUMNS and value is not None:
                series.setdefault(name, []).append((row["epoch"], value))
    names = sorted(
        (name for name, points in series.items() if any(value for _, value in points)),
        key=lambda name: name.startswith("val/"),
    )
    row_count = max(math.ceil(len(names) / _PANELS_PER_ROW), 1)
    # Fixed margins avoid the extra drawing pass of a constrained layout.
    figure = _create_figure(3.2 * _PANELS_PER_ROW, 2.7 * row_count, layout="none")
    margin = 0.18 / row_count
    figure.subplots_adjust(0.05, margin, 0.99, 1 - margin, wspace=0.28, hspace=0.5)
    for index, name in enumerate(names):
        axes = figure.add_subplot(row_count, _PANELS_PER_ROW, index + 1)
        epochs, values = zip(*series[name], strict=True)
        axes.plot(epochs, values, marker="." if len(epochs) <= _MAX_MARKER_COUNT else None)
        axes.set_title(name, **_PLAIN_TEXT)
        axes.set(xlabel="epoch", xlim=(0, 1.03 * rows[-1]["epoch"] or 1))
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.3)
    return _render_figure(figure)


def plot_confusion_matrix(matrix: Array, class_names: Sequence[str]) -> Array:
    """Return an RGB plot of the counts in `matrix` [C + 1, C + 1], colored by row fraction.

    Rows are ground truth classes and columns predicted ones. The last of each is the background.
    """
    size_inches = min(5 + 0.35 * len(matrix), 20)
    figure = _create_figure(size_inches + 1, size_inches)
    axes = figure.subplots()
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, shrink=0.7, label="Fraction of the row")
    axes.set(xlabel="Predicted class", ylabel="Ground truth class")
    if len(class_names) <= _MAX_LABELED_CLASSES:
        # The index identifies a class whose name has characters that the font lacks.
        labels = [f"{index}: {name[:_MAX_NAME_LENGTH]}" for index, name in enumerate(class_names)]
        labels.append("background")
        axes.set_xticks(range(len(matrix)), labels, rotation=90, **_PLAIN_TEXT)
        axes.set_yticks(range(len(matrix)), labels, **_PLAIN_TEXT)
    if len(class_names) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(matrix).tolist():
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), color=color, ha="center", va="center")
    return _render_figure(figure)


def _create_figure(
    width_inches: float, height_inches: float, layout: Any = "constrained"
) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), _DPI, layout=layout)


def _render_figure(figure: Figure) -> Array:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
