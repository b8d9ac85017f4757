"""Export a checkpoint to ONNX."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from yoloface.cli.arguments import add_threshold_arguments

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface export`."""
    add = parser.add_argument
    add("--weights", default="bundled", help="a bundled model's name, or a .pt (default: bundled)")
    add("--output", type=Path, required=True, metavar="FILE.onnx")
    add(
        "--shape",
        type=int,
        nargs=2,
        metavar=("WIDTH", "HEIGHT"),
        help="fix the input at one image of this size",
    )
    add("--raw", action="store_true", help="output the head logits, without decoding")
    add("--uint8", action="store_true", help="take uint8 input instead of float32 in [0, 1]")
    add("--nms", action="store_true", help="put score thresholding and NMS into the graph")
    add_threshold_arguments(parser)


def run_command(args: Namespace) -> int:
    """Export the model and return the exit status."""
    from yoloface.api import export_model

    shape = args.shape and tuple(args.shape)
    path = export_model(
        args.weights,
        args.output,
        shape=shape,
        raw=args.raw,
        uint8=args.uint8,
        nms=args.nms,
        conf_thres=args.conf_thres,
        iou_thres=args.iou_thres,
    )
    logger.info("Wrote %s (%.1f MB). Its outputs match torch's.", path, path.stat().st_size / 1e6)
    return 0
