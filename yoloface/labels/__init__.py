"""Dataset loading: parses every supported label format into validated label tables."""

from yoloface.labels.dataset import DatasetSplits, LabelError, load_dataset
from yoloface.labels.table import LabelTable

__all__ = ["DatasetSplits", "LabelError", "LabelTable", "load_dataset"]
