"""Compares two treatments of a subset of the training faces: ignore regions and deletion."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from yoloface.evaluation import wider
from yoloface.evaluation.submission import read_submission
from yoloface.ops.boxes import is_below_min_size
from yoloface.structures import Annotations

from benchmark_utils import (
    get_dev_set_arguments,
    print_table_header,
    print_table_row,
    run_cli,
    write_modified_dataset,
)

# The subset of faces, its treatment, and the training config.
EXPERIMENTS = (
    ("none", "kept", "widerface"),
    ("half", "ignored", "widerface"),
    ("half", "deleted", "widerface"),
    ("small", "ignored", "widerface"),
    ("small", "deleted", "widerface"),
    ("small", "ignored", "ignore"),
)
RECALL_SCORE_THRESHOLD = 0.4


def make_label_modifier(subset: str, treatment: str) -> Callable[[Annotations], Annotations]:
    rng = np.random.default_rng(0)

    def modify_labels(annotations: Annotations) -> Annotations:
        mask = {
            "none": np.zeros(len(annotations), bool),
            "half": rng.random(len(annotations)) < 0.5,
            "small": is_below_min_size(annotations.sizes, 20),
        }[subset]
        return annotations[~mask] if treatment == "deleted" else annotations.mark_ignored(mask)

    return modify_labels


def evaluate_run(run_directory: Path, wider_directory: Path) -> list[float]:
    """Return the three APs, then the three recalls at `RECALL_SCORE_THRESHOLD`, in percent."""
    if not (run_directory / "dev" / "pr_curves.png").exists():
        model_arguments = ("--weights", run_directory / "weights" / "last.pt")
        output_arguments = ("--project", run_directory, "--name", "dev")
        run_cli(
            "wider", *get_dev_set_arguments(wider_directory), *model_arguments, *output_arguments
        )
    ground_truth = wider.load_ground_truth(wider_directory / "ground_truth")
    predictions = read_submission(run_directory / "dev" / "submission", ground_truth)
    confident_predictions = {
        key: rows[rows[:, 4] >= RECALL_SCORE_THRESHOLD] for key, rows in predictions.items()
    }
    curves = wider.evaluate_predictions(predictions, ground_truth).values()
    confident_curves = wider.evaluate_predictions(confident_predictions, ground_truth).values()
    return [
        *(100 * curve.compute_ap() for curve in curves),
        *(100 * curve.recall[-1] for curve in confident_curves),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=Path, required=True, help="see data/README.md")
    parser.add_argument("--epochs", type=int, default=3, help="3 take 2 to 3 minutes on one core")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument(
        "--project", type=Path, default=Path("runs/ablation"), help="finished runs in it are reused"
    )
    args = parser.parse_args()

    recall_titles = ("Easy recall", "Medium recall", "Hard recall")
    print_table_header("faces", "treatment", "config", "Easy", "Medium", "Hard", *recall_titles)
    for subset, treatment, cfg in EXPERIMENTS:
        seed_results = []
        for seed in args.seeds:
            name = f"{subset}-{treatment}-{cfg}-{seed}"
            run_directory = args.project / name
            if not run_directory.exists():
                modifier = make_label_modifier(subset, treatment)
                data = write_modified_dataset(args.wider, args.project / f"{name}-data", modifier)
                settings = (
                    "--epochs",
                    args.epochs,
                    f"val.every={args.epochs}",
                    f"train.seed={seed}",
                )
                output_arguments = ("--project", args.project, "--name", name)
                run_cli("train", "--cfg", cfg, "--data", data, *settings, *output_arguments)
            elif not (run_directory / "dev").exists():
                run_cli("train", "--resume", run_directory)
            seed_results.append(evaluate_run(run_directory, args.wider))
        print_table_row(subset, treatment, cfg, *np.mean(seed_results, axis=0))


if __name__ == "__main__":
    main()
