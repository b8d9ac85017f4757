"""Times the whole training step and the loss, against a plain forward and backward pass."""

import argparse
import itertools
from collections.abc import Callable

import torch

from yoloface.config import Config, load_config
from yoloface.data import Batch, FaceDataset, collate
from yoloface.data.dataset import SampleKey
from yoloface.labels import load_dataset
from yoloface.models import Network
from yoloface.training.distributed import DistributedContext, init_distributed
from yoloface.training.train_step import TrainStep
from yoloface.utils.memory import disable_malloc_trim

from benchmark_utils import (
    make_baseline_step,
    measure_median_seconds,
    print_table_header,
    print_table_row,
)

CALLS_PER_SYNCHRONIZATION = 10


def measure_milliseconds(function: Callable[[], object], device: torch.device) -> float:
    """Return the median duration of `function()`, including the device's queued work."""
    if device.type != "cuda":
        return 1e3 * measure_median_seconds(function)

    def run_and_synchronize() -> None:
        for _ in range(CALLS_PER_SYNCHRONIZATION):
            function()
        torch.cuda.synchronize()

    return 1e3 * measure_median_seconds(run_and_synchronize, 5, 1) / CALLS_PER_SYNCHRONIZATION


def make_batches(dataset: FaceDataset, batch_size: int, input_size: int) -> list[Batch]:
    indices = torch.randint(len(dataset), (4, batch_size), generator=torch.manual_seed(0)).tolist()
    return [collate([dataset[SampleKey(index, 0, input_size)] for index in row]) for row in indices]


def measure_step(
    batches: list[Batch], config: Config, context: DistributedContext
) -> tuple[float, float | None]:
    """Return the milliseconds of a step, and on a CPU those of the loss with its gradient."""
    if context.device.type == "cuda":
        batches = [
            batch._replace(images=batch.images.pin_memory(), targets=batch.targets.pin_memory())
            for batch in batches
        ]
    step, batch_cycle = TrainStep(Network(config.model), config, context), itertools.cycle(batches)
    step_milliseconds = measure_milliseconds(
        lambda: step.run_step([next(batch_cycle)], lr_factor=0.01), context.device
    )
    if context.device.type == "cuda":  # outside a CUDA graph, kernel launches dominate the loss
        return step_milliseconds, None
    with torch.no_grad(), torch.autocast("cpu", step.dtype, step.dtype != torch.float32):
        outputs = [output.requires_grad_() for output in step.network(batches[0].images / 255)]

    def compute_loss_gradients() -> None:
        torch.autograd.grad(step.criterion(outputs, next(batch_cycle).targets).total, outputs)

    return step_milliseconds, measure_milliseconds(compute_loss_gradients, context.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="yolov5n-0.5")
    parser.add_argument(
        "--shapes", nargs="+", default=["16x320", "16x640"], help="batch size x input size"
    )
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    config = load_config(args.model, args.overrides)
    shapes = [tuple(map(int, shape.split("x"))) for shape in args.shapes]
    dataset = FaceDataset(load_dataset(args.data), config, config.model.anchor_sizes)

    with init_distributed(config.train.device) as context:
        device = context.device
        baseline_times = [
            measure_milliseconds(make_baseline_step(args.model, *shape, str(device)), device)
            for shape in shapes
        ]
        disable_malloc_trim()  # as the CLI does
        print_table_header("shape", "baseline ms", "step ms", "images/s", "speedup", "loss ms")
        for (batch_size, input_size), baseline_time in zip(shapes, baseline_times, strict=True):
            batches = make_batches(dataset, batch_size, input_size)
            step_time, loss_time = measure_step(batches, config, context)
            print_table_row(
                f"{batch_size}x{input_size}",
                baseline_time,
                step_time,
                round(1e3 * batch_size / step_time),
                f"{baseline_time / step_time:.2f}x",
                "-" if loss_time is None else loss_time,
            )


if __name__ == "__main__":
    main()
