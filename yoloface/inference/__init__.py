"""Face detection on images and videos. Only the torch backend and the exporter import torch."""

from yoloface.inference.detections import Detections
from yoloface.inference.detector import Detector
from yoloface.inference.factory import load

__all__ = ["Detections", "Detector", "load"]
