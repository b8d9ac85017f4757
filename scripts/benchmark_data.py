"""Times the loader on small and large images, label indexing, and the loss with many regions."""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from yoloface.config import load_config, load_table
from yoloface.data import FaceDataset
from yoloface.data.loader import iter_step_batches
from yoloface.data.sampler import DistributedStepSampler
from yoloface.io.images import read_image, write_image
from yoloface.io.yolo_format import format_yolo_labels
from yoloface.labels import LabelTable, load_dataset
from yoloface.losses import FaceLoss
from yoloface.models import Network
from yoloface.ops.images import compute_resized_size

from benchmark_utils import measure_median_seconds, parse_peak_megabytes

MODEL_SPEC = load_table("yolov5n-0.5")
BATCH_SIZE = 16


def get_peak_megabytes() -> float:
    return parse_peak_megabytes(Path("/proc/self/status").read_text())


def write_dataset_yaml(directory: Path) -> Path:
    (directory / "data.yaml").write_text("train: .\nval: .\n")
    return directory / "data.yaml"


def benchmark_ignore_regions(region_count: int = 2000) -> None:
    head_outputs = [torch.randn(BATCH_SIZE, 3, n, n, 16, requires_grad=True) for n in (80, 40, 20)]
    criterion = FaceLoss(Network(MODEL_SPEC).coder)
    criterion(head_outputs, torch.zeros(0, 16)).total.backward()
    initial_megabytes = get_peak_megabytes()
    for max_size in (0.05, 1):
        targets = -torch.ones(region_count, 16)
        targets[:, 0] = 0
        targets[:, 2:6] = torch.rand(region_count, 4) * torch.tensor([1, 1, max_size, max_size])
        seconds = measure_median_seconds(
            lambda targets=targets: criterion(head_outputs, targets).total.backward()
        )
        print(
            f"loss, {region_count:,} ignore regions of up to {max_size:.0%} of the input size: "
            f"{seconds * 1e3:.0f} ms, {get_peak_megabytes() - initial_megabytes:.0f} MB more"
        )


def benchmark_loader(
    table: LabelTable, directory: Path, long_side: int, step_count: int = 6
) -> None:
    rng, image_count = np.random.default_rng(0), step_count * BATCH_SIZE
    for index in range(image_count):
        size = table.get_image_size(index)
        image = read_image(table.get_image_path(index))[0]
        image = cv2.resize(image, compute_resized_size(size, long_side))
        # Without noise, an enlarged image compresses to an unrealistically small file.
        noise = rng.integers(0, 8, image.shape, np.uint8)
        write_image(directory / f"{index}.jpg", cv2.add(image, noise))
        labels = format_yolo_labels(table.get_annotations(index), size)
        (directory / f"{index}.txt").write_text(labels)
    splits = load_dataset(write_dataset_yaml(directory))
    configs = {
        "default at 256": load_config(None, ["augment.crop=256"]),
        "published at 640": load_config("published", ["data.image_size=640"]),
    }
    for name, config in configs.items():
        dataset = FaceDataset(splits, config, MODEL_SPEC.anchor_sizes)
        preload_seconds = measure_median_seconds(
            lambda dataset=dataset: dataset.image_cache.preload_images(1e9), 1, 0
        )
        cv2.setNumThreads(1)
        sampler = DistributedStepSampler(image_count, BATCH_SIZE)
        steps = iter_step_batches(dataset, sampler, first_step=0, worker_count=0)
        epoch_seconds = measure_median_seconds(
            lambda steps=steps: list(itertools.islice(steps, step_count)), 5, 1
        )
        print(
            f"{long_side}-pixel JPEGs, {name}: preloaded at {image_count / preload_seconds:.0f}/s, "
            f"then {image_count / epoch_seconds:.0f} images/s per core"
        )


def benchmark_indexing(table: LabelTable, directory: Path, image_count: int = 130_000) -> None:
    label_texts = [
        format_yolo_labels(table.get_annotations(index)[:75], table.get_image_size(index))
        for index in range(len(table))
    ]
    for index in range(image_count):
        stem, source_index = directory / str(index // 2000) / str(index), index % len(table)
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".jpg").symlink_to(table.get_image_path(source_index))
        stem.with_suffix(".txt").write_text(label_texts[source_index])
    dataset_path = write_dataset_yaml(directory)
    time.sleep(0.1)  # labels modified within the last clock tick are not cached
    for cache_state in ("uncached", "cached"):
        start_time = time.perf_counter()
        face_count = len(load_dataset(dataset_path, ["train"]).splits["train"].annotations)
        seconds = time.perf_counter() - start_time
        print(f"{image_count:,} images, {face_count:,} faces, {cache_state}: {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a dataset YAML whose images are reused")
    table = load_dataset(parser.parse_args().data).splits["train"]
    benchmark_ignore_regions()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        for long_side in (640, 1024, 4240):
            benchmark_loader(table, Path(tempfile.mkdtemp(dir=directory)), long_side)
        benchmark_indexing(table, Path(tempfile.mkdtemp(dir=directory)))


if __name__ == "__main__":
    main()
