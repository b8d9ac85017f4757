"""Label the images that have no label file with a model. Existing labels are never changed."""

import dataclasses
import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from yoloface.cli.arguments import (
    add_augment_argument,
    add_model_arguments,
    add_threshold_arguments,
)
from yoloface.errors import ImageError, YolofaceError

logger = logging.getLogger(__name__)

DEFAULT_IGNORE_THRESHOLD = 0.2


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface autolabel`."""
    parser.add_argument(
        "directory", type=Path, metavar="IMAGE_DIRECTORY", help="an image or dataset directory"
    )
    add_model_arguments(parser)
    add_threshold_arguments(parser)
    parser.add_argument(
        "--ignore-thres",
        type=float,
        metavar="C",
        help="detections with a score from this to --conf-thres become ignore regions "
        f"(default: {DEFAULT_IGNORE_THRESHOLD})",
    )
    add_augment_argument(parser)


def run_command(args: Namespace) -> int:
    """Write the label files and return the exit status, which is 1 if any image was unreadable."""
    from yoloface.inference import load
    from yoloface.labels.autolabel import LabelWriter
    from yoloface.labels.progress import track_progress

    detector = load(
        args.weights,
        img_size=args.img_size,
        conf_thres=args.conf_thres,
        iou_thres=args.iou_thres,
        device=args.device,
        augment=args.augment,
    )
    conf_thres, ignore_thres = detector.conf_thres, args.ignore_thres
    if ignore_thres is None:
        ignore_thres = min(DEFAULT_IGNORE_THRESHOLD, conf_thres)
    if not 0 <= ignore_thres <= conf_thres:
        raise YolofaceError(f"--ignore-thres must be in [0, {conf_thres}], got {ignore_thres}")
    detector = dataclasses.replace(detector, conf_thres=ignore_thres)
    writer = LabelWriter(args.directory, detector.backend.metadata)

    image_paths = list(writer.label_paths)
    results = track_progress(detector.attempt(image_paths), "Labeling", len(image_paths))
    face_count = region_count = error_count = 0
    for result, image_path in zip(results, image_paths, strict=True):
        if isinstance(result, ImageError):
            logger.error("%s", result)
            error_count += 1
            continue
        uncertain_mask = result.scores < conf_thres
        annotations = result.to_annotations().mark_ignored(uncertain_mask)
        writer.write_labels(image_path, annotations, result.size)
        region_count += int(uncertain_mask.sum())
        face_count += int((~uncertain_mask).sum())

    logger.info(
        "Labeled %d images with %d boxes and %d ignore regions; %d images already had labels. "
        "The new labels are the model's predictions: review them with `yoloface check %s`",
        len(image_paths) - error_count,
        face_count,
        region_count,
        writer.labeled_count,
        shlex.quote(str(writer.root)),
    )
    if error_count:
        logger.error("Unreadable images: %d; remove them before training", error_count)
    return 1 if error_count else 0
