"""Builders and constants that the tests share."""

from pathlib import Path

import numpy as np
import torch

from yoloface.inference import Detections
from yoloface.models.coder import Coder
from yoloface.structures import Channels

ROOT = Path(__file__).parent.parent
STORED_CHECKPOINT = ROOT / "tests/stored/version-1/weights/last.pt"
ANCHORS = [
    [[4, 5], [8, 10], [13, 16]],
    [[23, 29], [43, 55], [73, 105]],
    [[146, 217], [231, 300], [335, 433]],
]
CODER = Coder((8, 16, 32), torch.tensor(ANCHORS), Channels(5, 1))

# Two levels and a few thousand parameters, for tests that train.
TINY_MODEL_YAML = """
anchors: [[12, 15, 24, 30], [48, 60, 80, 100]]
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, ShuffleV2Block, [32, 2]]
  - [-1, 1, Separable, [32, 3, 2]]
head:
  - [[2, 3], 1, Detect, [nc, anchors]]
"""


def write_file(path, content):
    """Write text or bytes to `path`, creating its directory, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_targets(*rows, size=(64, 64)):
    """Return targets [N, 16] without landmarks from (image, class, x1, y1, x2, y2) in pixels."""
    values = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    low, high = values[:, 2:4] / torch.tensor(size), values[:, 4:6] / torch.tensor(size)
    landmarks = -torch.ones(len(values), 10)
    return torch.cat([values[:, :2], (low + high) / 2, high - low, landmarks], 1)


def make_head_outputs(batch_size=1, size=(64, 64)):
    """Return seeded random logits [B, 3, H, W, 16] for each level of `CODER`."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(batch_size, 3, size[1] // stride, size[0] // stride, 16) for stride in CODER.strides]
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def make_detections(boxes, scores, classes=None, landmarks=None):
    """Return the `Detections` of a 640x480 image; by default of class 0 and without landmarks."""
    count = len(scores)
    return Detections(
        np.reshape(boxes, (count, 4)).astype(float),
        np.array(scores, float),
        np.zeros(count, int) if classes is None else np.array(classes),
        np.zeros((count, 0, 2)) if landmarks is None else np.array(landmarks, float),
        size=(640, 480),
    )
