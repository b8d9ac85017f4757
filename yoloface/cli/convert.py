"""Write a dataset in COCO or YOLO format, with its images, landmarks and ignore regions."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from yoloface.cli.check import DATA_HELP

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface convert`."""
    add = parser.add_argument
    add("--data", required=True, help=DATA_HELP)
    add("--to", required=True, type=str.lower, choices=["coco", "yolo"], help="the output format")
    add("--output", required=True, type=Path, metavar="DIR", help="a new or empty directory")
    add(
        "--ignore-classes",
        nargs="+",
        default=[],
        metavar="CLASS",
        help="names or indices of classes to write as ignore regions",
    )


def run_command(args: Namespace) -> int:
    """Convert the dataset and return the exit status."""
    from yoloface.config import IgnoreConfig
    from yoloface.labels import load_dataset
    from yoloface.labels.convert import convert_dataset

    ignored_classes = IgnoreConfig(classes=args.ignore_classes).classes
    dataset = load_dataset(args.data, None, ignored_classes)
    yaml_path = convert_dataset(dataset, args.to, args.output)
    counts = ", ".join(f"{len(table):,} {split}" for split, table in dataset.splits.items())
    logger.info("Wrote the images (%s) with %s labels to %s", counts, args.to.upper(), yaml_path)
    return 0
