"""Renders the figure of docs/ignore-class.md: one image's anchors at two IoA thresholds."""

from pathlib import Path

import numpy as np

from yoloface.config import IgnoreConfig, load_table
from yoloface.data import collate
from yoloface.data.synthetic import generate_sample
from yoloface.io.images import write_image
from yoloface.losses import FaceLoss
from yoloface.models import Network
from yoloface.structures import Sample
from yoloface.visualization.batches import render_assignment_grid

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "ignored-anchors.jpg"


def has_large_ignore_region(sample: Sample) -> bool:
    annotations = sample.annotations
    return len(annotations) > 3 and (annotations.sizes[annotations.ignore_mask] > 120).any()


def main() -> None:
    rng = np.random.default_rng(0)
    samples = (generate_sample(rng, (384, 288)) for _ in range(1000))
    batch = collate([next(filter(has_large_ignore_region, samples))])
    coder = Network(load_table("yolov5n-0.5")).coder
    configs = [IgnoreConfig(threshold=threshold, matched=False) for threshold in (0.5, 0.2)]
    rows = [render_assignment_grid(batch, FaceLoss(coder, ignore=config)) for config in configs]
    write_image(OUTPUT_PATH, np.concatenate(rows))


if __name__ == "__main__":
    main()
