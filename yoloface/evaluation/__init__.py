"""Detection metrics: COCO-style AP, landmark error (NME) and the WIDER FACE protocol."""

from yoloface.evaluation.evaluator import EvaluationResult, evaluate_detector
from yoloface.evaluation.image_cache import ValidationImageCache
from yoloface.evaluation.runner import evaluate_checkpoint

__all__ = ["EvaluationResult", "ValidationImageCache", "evaluate_checkpoint", "evaluate_detector"]
