"""Evaluate a model on a dataset split."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from yoloface.cli.arguments import (
    add_augment_argument,
    add_json_argument,
    add_model_arguments,
    add_output_arguments,
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface val` to `parser`."""
    add = parser.add_argument
    add("--data", required=True, help="a dataset YAML or directory")
    add("--split", choices=("train", "val", "test"), default="val", help="default: %(default)s")
    add("--cfg", help="a config whose ignore.classes, train.single_class and val.min_size apply")
    add("overrides", nargs="*", metavar="section.key=value", help="those keys, or val.image_size")
    add_model_arguments(parser)
    add_augment_argument(parser)
    add_json_argument(parser)
    add_output_arguments(parser, "val")


def run_command(args: Namespace) -> int:
    """Print the metrics and return the exit status."""
    from yoloface.api import evaluate_model

    metrics = evaluate_model(
        args.weights,
        data=args.data,
        split=args.split,
        cfg=args.cfg,
        overrides=args.overrides,
        img_size=args.img_size,
        device=args.device,
        augment=args.augment,
        project=args.project,
        name=args.name,
    )
    print(json.dumps(metrics) if args.json else _format_metrics(metrics))
    return 0


def _format_metrics(metrics: dict[str, Any]) -> str:
    lines = []
    for key, entry in metrics.items():
        for subkey, value in entry.items() if isinstance(entry, dict) else [("", entry)]:
            text = "-" if value is None else f"{value:.2f}" if isinstance(value, float) else value
            lines.append(f"{key + ' ' + subkey:<28}{text:>8}")
    return "\n".join(lines)
