"""Command-line arguments that several commands share."""

from argparse import ArgumentParser
from pathlib import Path

from yoloface.io.files import BUNDLED, BUNDLED_MODELS


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add `--weights`, `--img-size` and `--device`."""
    parser.add_argument(
        "--weights",
        help=f"{', '.join(BUNDLED_MODELS)}, a yoloface or upstream .pt, or an .onnx "
        f"(default: {BUNDLED})",
    )
    parser.add_argument(
        "--img-size",
        type=int,
        metavar="N",
        help="long side of the network input; 0 keeps each image's size (default: the model's)",
    )
    parser.add_argument(
        "--device", default="auto", help="auto, cpu, cuda or a GPU index (default: auto)"
    )


def add_augment_argument(parser: ArgumentParser) -> None:
    """Add `--augment`."""
    parser.add_argument(
        "--augment",
        action="store_true",
        help="test-time augmentation by flip and scale: more accurate, about 4 times slower",
    )


def add_threshold_arguments(parser: ArgumentParser) -> None:
    """Add `--conf-thres` and `--iou-thres`, which are None unless they are given."""
    parser.add_argument(
        "--conf-thres",
        type=float,
        metavar="C",
        help="score threshold (default: the one stored with the model, or 0.55)",
    )
    parser.add_argument(
        "--iou-thres", type=float, metavar="I", help="IoU threshold of NMS (default: 0.5)"
    )


def add_output_arguments(parser: ArgumentParser, command: str) -> None:
    """Add `--project`, which defaults to `runs/<command>`, and `--name`."""
    parser.add_argument(
        "--project",
        type=Path,
        default=Path("runs", command),
        metavar="DIR",
        help="parent of the run directory (default: %(default)s)",
    )
    parser.add_argument(
        "--name",
        default="exp",
        help="name of the run directory; a number is appended if it exists (default: exp)",
    )


def add_json_argument(parser: ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object on standard output"
    )
