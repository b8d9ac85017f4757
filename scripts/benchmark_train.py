"""Measures time to accuracy in units of T, the time of 4,040 baseline steps of n-0.5 at 16x320x320.

Each run is `yoloface train --minutes` in a new process, timed from outside. T is measured before
the run, to set its time limit, and again after it, because a shared machine's speed drifts.
"""

import argparse
import itertools
import time
from pathlib import Path

from yoloface.io.files import create_run_directory

from benchmark_utils import (
    BASELINE_STEP_COUNT,
    evaluate_checkpoint,
    make_baseline_step,
    measure_median_seconds,
    print_table_header,
    print_table_row,
    run_cli,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=Path, required=True, help="see data/README.md")
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.05, 0.1, 1], help="of T")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--project", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    project = create_run_directory(args.project, "train")
    baseline_step = make_baseline_step("yolov5n-0.5", 16, 320)

    def measure_baseline_seconds() -> float:
        return BASELINE_STEP_COUNT * measure_median_seconds(baseline_step, repeat_count=30)

    data_arguments = ("--cfg", "widerface", "--data", args.wider / "wider.yaml", "--device", "cpu")
    print_table_header(
        "seed", "seconds", "T before", "T after", "Easy", "Medium", "Hard", "mean", "NME"
    )
    for fraction, seed in itertools.product(args.fractions, args.seeds):
        name, t_before = f"{fraction}-{seed}", measure_baseline_seconds()
        run_arguments = (
            "--minutes",
            fraction * t_before / 60,
            "--project",
            project,
            "--name",
            name,
        )
        start_time = time.monotonic()
        run_cli("train", *data_arguments, *run_arguments, f"train.seed={seed}", *args.overrides)
        durations = (time.monotonic() - start_time, t_before, measure_baseline_seconds())
        metrics = evaluate_checkpoint(project / name / "weights" / "best.pt", args.wider, project)
        aps = [metrics[difficulty] for difficulty in ("easy", "medium", "hard")]
        print_table_row(seed, *map(round, durations), *aps, sum(aps) / 3, metrics["nme"])


if __name__ == "__main__":
    main()
