"""Utilities that the benchmarks share: timing, the baseline training step and CLI calls."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yoloface.structures import Annotations

BASELINE_STEP_COUNT = 4040  # 20 epochs of upstream's trainer on 3,224 images at batch size 16


def measure_median_seconds(
    function: Callable[[], object], repeat_count: int = 10, warmup_count: int = 2
) -> float:
    """Return the median duration of `function()`, excluding the warmup calls."""
    durations = []
    for _ in range(warmup_count + repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[warmup_count:])


def parse_peak_megabytes(process_status: str) -> float:
    """Return a process's peak resident memory, from the content of its /proc/self/status."""
    return float(process_status.partition("VmHWM:")[2].split()[0]) / 1e3


def make_baseline_step(
    model: str, batch_size: int, input_size: int, device: str = "cpu"
) -> Callable[[], None]:
    """Return a function that runs an eager forward and backward pass, without loss or optimizer.

    It uses the default memory format, and float32 on a CPU. Time it before any call to
    `disable_malloc_trim`, which would speed it up.
    """
    import torch

    from yoloface.config import load_table
    from yoloface.models import Network

    network = Network(load_table(model)).to(device)
    images = torch.rand(batch_size, 3, input_size, input_size, device=device)

    def run_step() -> None:
        network.zero_grad()
        with torch.autocast("cuda", enabled=device != "cpu"):
            head_outputs = network(images)
        sum(output.float().mean() for output in head_outputs).backward()

    return run_step


def run_cli(*arguments: object) -> str:
    """Run a yoloface command in a new process and return its standard output."""
    command = [sys.executable, "-m", "yoloface", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def get_dev_set_arguments(wider_directory: Path) -> tuple[object, ...]:
    """Return the arguments of `yoloface wider` that select the dev set."""
    ground_truth, images = wider_directory / "ground_truth", wider_directory / "WIDER_val/images"
    return "--ground-truth", ground_truth, "--images", images


def evaluate_checkpoint(weights: Path, wider_directory: Path, project: Path) -> dict[str, Any]:
    """Return the WIDER FACE APs on the dev set, and the NME on the val split of wider.yaml."""
    common = ("--weights", weights, "--json", "--project", project / "evaluation")
    aps = json.loads(run_cli("wider", *get_dev_set_arguments(wider_directory), *common))
    metrics = json.loads(run_cli("val", "--data", wider_directory / "wider.yaml", *common))
    return aps | {"nme": metrics["nme"]}


def write_modified_dataset(
    wider_directory: Path, output_directory: Path, modify: Callable[[Annotations], Annotations]
) -> Path:
    """Write a dataset of symbolic links with `modify` applied to the training labels.

    Returns:
        The path of the dataset YAML.
    """
    from yoloface.io.yolo_format import format_yolo_labels
    from yoloface.labels import load_dataset

    for split, table in load_dataset(wider_directory / "wider.yaml").splits.items():
        (output_directory / split).mkdir(parents=True)
        for index in range(len(table)):
            annotations = table.get_annotations(index)
            if split == "train":
                annotations = modify(annotations)
            link_path = output_directory / split / f"{index:05}.jpg"
            link_path.symlink_to(table.get_image_path(index))
            labels = format_yolo_labels(annotations, table.get_image_size(index))
            link_path.with_suffix(".txt").write_text(labels)
    (output_directory / "data.yaml").write_text("train: train\nval: val\n")
    return output_directory / "data.yaml"


def print_table_row(*cells: object) -> None:
    """Print a row of a Markdown table. Floats have one decimal."""
    texts = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_table_header(*titles: str) -> None:
    """Print the header and the delimiter row of a Markdown table."""
    print_table_row(*titles)
    print("|---" * len(titles) + "|", flush=True)
