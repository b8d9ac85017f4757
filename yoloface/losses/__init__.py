"""The training loss: anchor assignment, ignore regions and the loss terms."""

from yoloface.losses.anchor_grid import AnchorGrid
from yoloface.losses.assigner import AnchorAssigner, AnchorMatches, Assigner, Assignment
from yoloface.losses.loss import LOSS_METRIC_NAMES, FaceLoss, LossTerms

__all__ = [
    "LOSS_METRIC_NAMES",
    "AnchorAssigner",
    "AnchorGrid",
    "AnchorMatches",
    "Assigner",
    "Assignment",
    "FaceLoss",
    "LossTerms",
]
