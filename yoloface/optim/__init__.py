"""Optimizers, the exponential moving average of weights, and the learning rate schedule."""

from yoloface.optim.ema import ModelEMA
from yoloface.optim.muon import Muon
from yoloface.optim.optimizers import CombinedOptimizer

__all__ = ["CombinedOptimizer", "ModelEMA", "Muon"]
