"""The before-and-after summary at the end of a run."""

import logging

from yoloface.training.state import VALIDATION_METRIC_NAMES, TrainerState, ValidationMetrics

logger = logging.getLogger(__name__)

_MIN_STABLE_FITNESS_RATIO = 0.95  # below this, training has damaged the model


def log_summary(state: TrainerState) -> None:
    """Log the metrics of the starting weights and of best.pt, and warn if they did not improve."""
    initial, best = state.initial_metrics, state.best_metrics
    if best is None:
        return
    rows = {"starting weights": initial} if initial else {}
    rows[f"best.pt (epoch {best['epoch']:.4g})"] = best
    if state.validation and not state.validation.is_best:
        epoch = state.validation.step / state.progress.steps_per_epoch
        rows[f"latest (epoch {epoch:.4g})"] = state.validation.metrics
    logger.info("%s", _format_table(rows))
    if initial and best["fitness"] <= initial["fitness"]:
        logger.warning(
            "Training did not help: no validated epoch exceeded the starting weights' fitness of "
            "%.1f, and best.pt %s. %s",
            initial["fitness"],
            "scores the same" if best["epoch"] else "contains the starting weights",
            _suggest_remedy(state, initial["fitness"]),
        )
    elif not best["ap50"]:
        logger.warning(
            "best.pt detects nothing in the validation split (ap50 is 0). Train for longer, or "
            "start from pretrained weights with --weights bundled."
        )


def _suggest_remedy(state: TrainerState, initial_fitness: float) -> str:
    report = state.validation if state.is_validated else None  # None after a divergence
    if report and report.metrics["fitness"] > _MIN_STABLE_FITNESS_RATIO * initial_fitness:
        return "Train for more epochs, or add labeled images."
    optimizer = state.config.optimizer
    return (
        f"Check the labels, or lower optimizer.rate ({optimizer.rate:g}) and "
        f"optimizer.muon_rate ({optimizer.muon_rate:g})."
    )


def _format_table(rows: dict[str, ValidationMetrics]) -> str:
    lines = [" " * 24 + "".join(f"{name:>10}" for name in VALIDATION_METRIC_NAMES)]
    for label, metrics in rows.items():
        values = (metrics[name] for name in VALIDATION_METRIC_NAMES)
        cells = ("-" if value is None else f"{value:.1f}" for value in values)
        lines.append(f"{label:<24}" + "".join(f"{cell:>10}" for cell in cells))
    return "\n".join(lines)
