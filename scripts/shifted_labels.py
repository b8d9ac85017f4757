"""Checks that the data pipeline, the box decoder and the loss use upstream's conventions.

One epoch of fine-tuning must leave the AP of upstream's weights unchanged. The same epoch with the
labels shifted by half a cell must clearly lower it.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from yoloface.structures import Annotations

from benchmark_utils import (
    evaluate_checkpoint,
    print_table_header,
    print_table_row,
    run_cli,
    write_modified_dataset,
)

HALF_CELL_PIXELS = 4  # at stride 8


def shift_annotations(annotations: Annotations, offset: int) -> Annotations:
    """Return the annotations moved by `-offset` in x and y, without those that leave the image."""
    inside_mask = (annotations.boxes[:, :2] >= offset).all(axis=1)
    return annotations[inside_mask].translate_coordinates(-offset, -offset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=Path, required=True, help="see data/README.md")
    parser.add_argument("--weights", type=Path, required=True, help="upstream's yolov5n-0.5.pt")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        project, checkpoints = Path(directory), {"upstream": args.weights}
        for offset in (0, HALF_CELL_PIXELS):
            modifier = partial(shift_annotations, offset=offset)
            data = write_modified_dataset(args.wider, project / f"data{offset}", modifier)
            model_arguments = ("--cfg", "finetune", "--weights", args.weights)
            run_arguments = ("--epochs", 1, "--project", project, "--name", offset)
            run_cli("train", *model_arguments, "--data", data, *run_arguments)
            checkpoints[f"shifted by {offset}"] = project / str(offset) / "weights" / "last.pt"
        print_table_header("weights", "Easy", "Medium", "Hard", "NME")
        for title, weights in checkpoints.items():
            metrics = evaluate_checkpoint(weights, args.wider, project)
            print_table_row(title, *(metrics[key] for key in ("easy", "medium", "hard", "nme")))


if __name__ == "__main__":
    main()
