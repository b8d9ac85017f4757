"""The trainer, its callbacks, and the setup of a run."""

from yoloface.training.callbacks import Callback
from yoloface.training.runs import TrainingInterrupted, TrainingResult
from yoloface.training.state import TrainerState, TrainingStatus
from yoloface.training.trainer import Trainer

__all__ = [
    "Callback",
    "Trainer",
    "TrainerState",
    "TrainingInterrupted",
    "TrainingResult",
    "TrainingStatus",
]
