"""Validate a dataset and print its statistics."""

import dataclasses
import json
import logging
import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from yoloface.cli.arguments import add_json_argument, add_output_arguments
from yoloface.errors import YolofaceError

if TYPE_CHECKING:
    from yoloface.labels.statistics import DatasetStatistics

logger = logging.getLogger(__name__)

DATA_HELP = "a dataset YAML, a dataset directory, or a file with the labels of many images"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface check` to `parser`."""
    parser.add_argument("path", nargs="?", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--data", help="the same as DATA (default: the dataset of --cfg)")
    parser.add_argument(
        "--cfg", help="the training config or model YAML whose size, anchors and ignore rules apply"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="section.key=value", help="config overrides"
    )
    add_json_argument(parser)
    add_output_arguments(parser, "check")


def run_command(args: Namespace) -> int:
    """Run `yoloface check` and return the exit status."""
    from yoloface.config import load_config, load_table
    from yoloface.config.dataset_spec import SPLIT_NAMES
    from yoloface.config.schema import DEFAULT_MODEL
    from yoloface.io.files import create_run_directory
    from yoloface.io.images import write_image
    from yoloface.labels import LabelError, load_dataset
    from yoloface.labels.statistics import compute_statistics, render_label_grid

    path, overrides = args.path, args.overrides
    if path and "=" in path and not os.path.exists(path):  # argparse took an override for DATA
        path, overrides = None, [path, *overrides]
    if path and args.data:
        raise YolofaceError(f"expected one dataset, got {path} and --data {args.data}")
    config = load_config(args.cfg, overrides)
    if not (path := path or args.data or config.data.dataset):
        raise YolofaceError(f"DATA is required: {DATA_HELP}")
    try:
        dataset = load_dataset(
            path,
            None,
            config.ignore.classes,
            single_class=config.train.single_class,
            decode_images=SPLIT_NAMES,
        )
        dataset.validate_flip_indices(config.augment.mirror)
    except YolofaceError as error:
        if args.json:
            errors = error.errors if isinstance(error, LabelError) else [str(error)]
            print(json.dumps({"problems": errors}))
        raise
    model_spec = config.model or load_table(DEFAULT_MODEL)
    if config.weights and not config.model:
        from yoloface.models import load_checkpoint

        model_spec = load_checkpoint(config.weights).network.spec
    statistics = compute_statistics(dataset, config, model_spec.anchor_sizes)

    run_directory = create_run_directory(args.project, args.name)
    for split, table in dataset.splits.items():
        write_image(run_directory / f"{split}.jpg", render_label_grid(table))
    logger.info("Saved image grids with the annotations to %s", run_directory)
    if args.json:
        print(
            json.dumps(
                {"problems": [], "warnings": dataset.warnings} | dataclasses.asdict(statistics)
            )
        )
    else:
        _print_statistics(statistics, config.data.image_size)
    return 0


def _print_statistics(statistics: DatasetStatistics, image_size: int) -> None:
    for name, split in statistics.splits.items():
        histograms = {
            "classes": split.classes,
            f"sizes at {image_size}": split.sizes,
            "ignored": split.ignored,
        }
        print(f"{name} ({split.backgrounds:,} background images)")
        for title, counts in histograms.items():
            print(f"  {title}")
            for key, count in counts.items():
                bar = "#" * round(40 * count / max(split.rows, 1))
                print(f"    {key:<32}{count:>10,} {bar}".rstrip())
    for pair in statistics.duplicates:
        print("duplicate:", " = ".join(pair))
    print(*statistics.format_summary(), sep="\n")
