"""Evaluate a model or a submission by the WIDER FACE protocol."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from yoloface.cli.arguments import (
    add_augment_argument,
    add_json_argument,
    add_model_arguments,
    add_output_arguments,
)
from yoloface.errors import YolofaceError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface wider` to `parser`."""
    parser.add_argument(
        "--ground-truth", type=Path, required=True, metavar="DIR", help="the four .mat files"
    )
    add_source = parser.add_mutually_exclusive_group(required=True).add_argument
    add_source("--images", type=Path, metavar="DIR", help="the validation images, or a subset")
    add_source("--predictions", type=Path, metavar="DIR", help="a submission directory or zip file")
    add_model_arguments(parser)
    add_augment_argument(parser)
    add_json_argument(parser)
    add_output_arguments(parser, "wider")


def run_command(args: Namespace) -> int:
    """Print the AP of each difficulty and return the exit status."""
    from yoloface.evaluation import wider
    from yoloface.evaluation.submission import read_submission, write_submission
    from yoloface.inference import load
    from yoloface.io.files import create_run_directory
    from yoloface.io.images import write_image
    from yoloface.visualization.plots import plot_pr_curves

    if args.predictions and (args.weights or args.img_size is not None or args.augment):
        raise YolofaceError(
            "--weights, --img-size and --augment have no effect with --predictions; "
            "to evaluate a model, pass --images"
        )
    ground_truth = wider.load_ground_truth(args.ground_truth)
    if args.images:
        image_size = wider.IMAGE_SIZE if args.img_size is None else args.img_size
        detector = load(args.weights, img_size=image_size, device=args.device, augment=args.augment)
        predictions = wider.predict_images(detector, args.images, ground_truth)
    else:
        predictions = read_submission(args.predictions, ground_truth)
    curves = wider.evaluate_predictions(predictions, ground_truth)
    aps = {difficulty: 100 * curve.compute_ap() for difficulty, curve in curves.items()}
    labeled_curves = {f"{name.title()} AP {aps[name]:.2f}": curve for name, curve in curves.items()}

    run_directory = create_run_directory(args.project, args.name)
    if args.images:
        write_submission(run_directory / "submission", predictions)
    write_image(run_directory / "pr_curves.png", plot_pr_curves(labeled_curves))
    is_subset = len(predictions) < len(ground_truth)
    if is_subset:
        logger.info(
            "Evaluated a subset: %d of %d validation images", len(predictions), len(ground_truth)
        )
    logger.info("Saved the results to %s", run_directory)
    metrics = aps | {"images": len(predictions), "subset": is_subset}
    print(json.dumps(metrics) if args.json else "\n".join(labeled_curves))
    return 0
