"""Measures training, validation and detection on one GPU, at 640 pixels."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import torch

from yoloface.config import Config, load_config, load_table
from yoloface.data import Batch, FaceDataset
from yoloface.data.loader import iter_step_batches
from yoloface.data.sampler import DistributedStepSampler
from yoloface.evaluation import evaluate_detector
from yoloface.inference import Detector
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.labels import LabelTable, load_dataset
from yoloface.models import Checkpoint, Network
from yoloface.training.distributed import DistributedContext
from yoloface.training.hardware import resolve_worker_count
from yoloface.training.train_step import TrainStep

from benchmark_utils import make_baseline_step, print_table_header, print_table_row

INPUT_SIZE = 640
WARMUP_STEP_COUNT = 8
MODES = ("eager", "graph", "compile")


def measure_seconds(function: Callable[[], object], call_count: int = 1) -> float:
    """Return the mean duration of `function()`, including the GPU work that it starts."""
    torch.accelerator.synchronize()
    start_time = time.perf_counter()
    for _ in range(call_count):
        function()
    torch.accelerator.synchronize()
    return (time.perf_counter() - start_time) / call_count


def measure_epoch(
    step: TrainStep, steps: Iterator[list[Batch]], step_count: int
) -> tuple[float, float]:
    """Return the seconds per step with the loader, and with one repeated batch."""
    for batches in itertools.islice(steps, WARMUP_STEP_COUNT):
        step.run_step(batches, lr_factor=0.1)
    return (
        measure_seconds(lambda: step.run_step(next(steps), lr_factor=0.1), step_count),
        measure_seconds(lambda: step.run_step(batches, lr_factor=0.1), 20),
    )


def measure_inference(network: Network, table: LabelTable) -> tuple[float, float]:
    """Return the seconds of a validation and the images per second of detection, both warm."""
    backend = TorchBackend(Checkpoint(network, ["face"]), torch.device("cuda"))
    detector = Detector(backend, INPUT_SIZE)
    paths = [table.get_image_path(index) for index in range(len(table))] * 5
    evaluate_detector(detector, table)
    validation_seconds = measure_seconds(lambda: evaluate_detector(detector, table))
    detector(paths)
    return validation_seconds, len(paths) / measure_seconds(lambda: detector(paths))


def create_step(model: str, mode: str, config: Config, device: torch.device) -> TrainStep:
    """Return the training step of a new network. `compile` is `torch.compile` in a CUDA graph."""
    config = config.replace_values({"train.cuda_graph": mode != "eager"})
    step = TrainStep(Network(load_table(model)), config, DistributedContext(device))
    if mode == "compile":
        step.network.compile()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a dataset YAML")
    parser.add_argument("--models", nargs="+", default=["yolov5n-0.5", "yolov5s"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark requires a CUDA device")

    device, batch_size = torch.device("cuda", 0), args.batch_size
    config = load_config("widerface", {"augment.crop": INPUT_SIZE, "train.batch_size": batch_size})
    splits = load_dataset(args.data)
    dataset = FaceDataset(splits, config, load_table(args.models[0]).anchor_sizes)
    dataset.image_cache.preload_images(config.data.cache_gb * 1e9)
    # Whole batches only: a second batch size would be compiled during the timed epoch.
    sampler = DistributedStepSampler(len(dataset) // batch_size * batch_size, batch_size)
    worker_count = resolve_worker_count(config, device, 1)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {worker_count} workers\n")
    print_table_header(
        "model",
        "mode",
        "epoch, images/s",
        "ratio to plain step",
        "loader wait",
        "validation, s",
        "detection, images/s",
    )

    baseline_seconds = {}
    for model in args.models:
        baseline_step = make_baseline_step(model, batch_size, INPUT_SIZE, "cuda")
        measure_seconds(baseline_step, WARMUP_STEP_COUNT)
        baseline_seconds[model] = seconds = measure_seconds(baseline_step, 20)
        print_table_row(model, "plain step", round(batch_size / seconds), 1.0, "", "", "")
    with closing(iter_step_batches(dataset, sampler, 0, worker_count, pin_memory=True)) as steps:
        for mode, model in itertools.product(args.modes, args.models):
            step = create_step(model, mode, config, device)
            seconds, compute_seconds = measure_epoch(step, steps, sampler.steps_per_epoch)
            inference_cells: tuple[object, ...] = ("", "")
            if mode == args.modes[0]:
                validation_seconds, rate = measure_inference(step.ema.network, splits.splits["val"])
                inference_cells = (validation_seconds, round(rate))
            print_table_row(
                model,
                mode,
                round(batch_size / seconds),
                baseline_seconds[model] / seconds,
                f"{max(1 - compute_seconds / seconds, 0):.0%}",
                *inference_cells,
            )


if __name__ == "__main__":
    main()
