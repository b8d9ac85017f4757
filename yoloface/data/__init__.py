"""Datasets, augmentation and loading: from a LabelTable to images and `[N,16]` targets."""

from yoloface.data.collate import Batch, collate
from yoloface.data.dataset import FaceDataset

__all__ = ["Batch", "FaceDataset", "collate"]
