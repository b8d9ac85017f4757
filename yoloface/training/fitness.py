"""The score that ranks checkpoints."""

from collections.abc import Mapping
from typing import Any

from yoloface.config.schema import FitnessMetric

# With the default weights, one point of NME costs up to one point of fitness.
_NME_SCORE_SLOPE = 5.0


def compute_fitness(metrics: Mapping[str, Any], weights: Mapping[FitnessMetric, float]) -> float:
    """Return the weighted mean of the validation `metrics`, in [0, 100]. Higher is better.

    The NME score is multiplied by the fraction of faces that were detected, because NME covers
    only those: otherwise a model would gain from missing difficult faces. It is omitted if the
    labels have no landmarks.
    """
    scores: dict[str, float] = {name: metrics[name] or 0.0 for name in weights if name != "nme"}
    if (matched_percent := metrics["nme_matched"]) is not None:
        accuracy = max(100 - _NME_SCORE_SLOPE * (metrics["nme"] or 0.0), 0.0)
        scores["nme"] = accuracy * matched_percent / 100
    terms = [(weight, scores[name]) for name, weight in weights.items() if name in scores]
    total_weight = sum(weight for weight, _ in terms)
    return sum(weight * score for weight, score in terms) / total_weight if total_weight else 0.0
