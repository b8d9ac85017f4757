"""Compares yoloface's models with the baselines: throughput, latency, memory and dev AP.

Throughput is that of a whole process with one worker per core, from JPEG files to a JSON lines
file, at a score threshold of 0.4. The detectors take turns in each repeat, and the table has the
medians. Latency is that of one call that may use all cores. AP is measured at a threshold of 0.02.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmark_utils import measure_median_seconds, print_table_header, print_table_row

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
BASELINE_NAMES = ("YuNet", "SCRFD-500M", "eager torch")
DEFAULT_NAMES = ("YuNet", "SCRFD-500M", "bundled-fast", "bundled-medium", "bundled")
SPEED_THRESHOLD, AP_THRESHOLD = 0.4, 0.02


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    jsonl_path: Path


def run_detector(
    name: str, source: Path, score_threshold: float, args: argparse.Namespace
) -> ProcessResult:
    """Run a baseline or yoloface weights on the directory `source`, in a new process."""
    project = Path(tempfile.mkdtemp(dir=args.work_directory))
    if name in BASELINE_NAMES:
        command = [SCRIPT_DIRECTORY / "baselines.py", name, "--reference", args.reference]
    else:
        command = [SCRIPT_DIRECTORY.parent / "detect.py", "--weights", name, "--no-images"]
        command += ["--device", args.device]
    command += ["--source", source, "--conf-thres", str(score_threshold), "--project", project]
    with open(project / "log", "w") as log_file:
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], stderr=log_file)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start_time, status
    if status:
        raise SystemExit((project / "log").read_text())
    return ProcessResult(seconds, usage.ru_maxrss / 1e3, project / "exp/detections.jsonl")


def link_images(image_paths: list[Path], image_count: int, directory: Path) -> Path:
    """Create and return `directory`, with `image_count` links that cycle over `image_paths`."""
    directory.mkdir()
    for index, path in zip(range(image_count), itertools.cycle(image_paths)):
        (directory / f"{index:06}.jpg").symlink_to(path.absolute())
    return directory


def measure_latencies(image_paths: list[Path], args: argparse.Namespace) -> dict[str, float]:
    """Return each detector's median time for one image file, in milliseconds."""
    import yoloface

    from baselines import build_baseline

    detectors = {
        name: build_baseline(name, args.reference, SPEED_THRESHOLD, os.process_cpu_count())
        if name in BASELINE_NAMES
        else yoloface.load(name, conf_thres=SPEED_THRESHOLD, device=args.device)
        for name in args.only
    }
    durations: dict[str, list[float]] = {name: [] for name in detectors}
    for paths in itertools.batched(image_paths, 8, strict=False):
        for name, detect_faces in detectors.items():
            time.sleep(0.1)  # lets the previous detector's threads stop spinning
            calls = (functools.partial(detect_faces, path) for path in paths)
            durations[name] += [measure_median_seconds(call, 1, 1) for call in calls]
    return {name: 1e3 * statistics.median(values) for name, values in durations.items()}


def format_aps(jsonl_path: Path, ground_truth: Any) -> str:
    """Return the Easy, Medium and Hard AP of a `detections.jsonl` file, in percent."""
    import numpy as np

    from yoloface.evaluation.wider import evaluate_predictions

    predictions = {}
    for line in map(json.loads, jsonl_path.read_text().splitlines()):
        rows = np.array([[*face["box"], face["score"]] for face in line["faces"]]).reshape(-1, 5)
        rows[:, 2:4] -= rows[:, :2]
        path = Path(line["source"])
        predictions[f"{path.parent.name}/{path.stem}"] = rows
    curves = evaluate_predictions(predictions, ground_truth).values()
    return " / ".join(f"{100 * curve.compute_ap():.1f}" for curve in curves)


def print_comparison(args: argparse.Namespace) -> None:
    dev_directory = args.wider / "WIDER_val/images"
    image_paths = sorted(dev_directory.rglob("*.jpg"))
    one_image = link_images(image_paths, 1, args.work_directory / "one")
    many_images = link_images(image_paths, args.images, args.work_directory / "many")
    # This pass also fills the page cache and the cache of ONNX conversions.
    ap_runs = {name: run_detector(name, dev_directory, AP_THRESHOLD, args) for name in args.only}
    startups: dict[str, list[float]] = {name: [] for name in args.only}
    runs: dict[str, list[ProcessResult]] = {name: [] for name in args.only}
    for _, name in itertools.product(range(args.repeats), args.only):
        startups[name].append(run_detector(name, one_image, SPEED_THRESHOLD, args).seconds)
        runs[name].append(run_detector(name, many_images, SPEED_THRESHOLD, args))

    # A child's peak memory starts at its parent's, so the large imports follow the last process.
    from yoloface.evaluation.wider import load_ground_truth

    latencies = measure_latencies(image_paths[::15], args)
    ground_truth = load_ground_truth(args.wider / "ground_truth")
    rates = {name: [args.images / run.seconds for run in runs[name]] for name in args.only}
    baseline_rates = [statistics.median(rates[name]) for name in rates if name in BASELINE_NAMES]
    print(f"{args.images:,} images, {os.process_cpu_count()} cores, {args.repeats} repeats\n")
    print_table_header(
        *("", "images/s", "range", "ratio to the fastest baseline", "latency ms"),
        *("one-image process s", "peak MB", "dev AP"),
    )
    for name in args.only:
        rate = statistics.median(rates[name])
        print_table_row(
            name,
            rate,
            f"{min(rates[name]):.1f} to {max(rates[name]):.1f}",
            f"{rate / max(baseline_rates):.2f}x" if baseline_rates else "",
            latencies[name],
            f"{statistics.median(startups[name]):.2f}",
            round(max(run.peak_megabytes for run in runs[name])),
            format_aps(ap_runs[name].jsonl_path, ground_truth),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--wider", type=Path, required=True, help="see data/README.md")
    add("--reference", type=Path, required=True, help="a directory with weights/ and peers/")
    add("--weights", nargs="+", default=[], help="more yoloface weights to compare")
    add("--only", nargs="+", default=DEFAULT_NAMES, help=f"of {BASELINE_NAMES}, and any weights")
    add("--device", default="cpu", help="for yoloface")
    add("--images", type=int, default=1383, help="per timed run (default: the dev set 3 times)")
    add("--repeats", type=int, default=3)
    add("--same-decoder", action="store_true", help="give the baselines yoloface's JPEG decoder")
    args = parser.parse_args()
    args.only = [*args.only, *args.weights]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # detect.py sets this, so the baselines get it too
    os.environ["BASELINE_DECODER"] = "simplejpeg" if args.same_decoder else "opencv"
    with tempfile.TemporaryDirectory() as work_directory:
        args.work_directory = Path(work_directory)
        print_comparison(args)


if __name__ == "__main__":
    main()
