"""Detect faces in images, videos, network streams or a camera."""

import logging
import math
import os
import signal
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from yoloface.cli.arguments import (
    add_augment_argument,
    add_model_arguments,
    add_output_arguments,
    add_threshold_arguments,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface detect`."""
    add = parser.add_argument
    add(
        "--source",
        required=True,
        nargs="+",
        help="images, videos, directories, globs, list files, stream URLs or a camera index",
    )
    add_model_arguments(parser)
    add_threshold_arguments(parser)
    add_augment_argument(parser)
    add(
        "--timeout",
        type=float,
        default=10,
        metavar="SECONDS",
        help="how long to wait for the server of a stream URL (default: 10)",
    )
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--save-img", action="store_true", help="write annotated images and videos (default)"
    )
    add_exclusive(
        "--no-images", action="store_true", help="do not write annotated images or videos"
    )
    add("--save-txt", action="store_true", help="write labels in the training format")
    add("--save-crop", action="store_true", help="write aligned 112x112 face crops")
    add_output_arguments(parser, "detect")


def run_command(args: Namespace) -> int:
    """Run detection, and return 1 if any file failed, 128 + the number of a stop signal, or 0."""
    # numpy and OpenCV each start an OpenBLAS thread pool at import, which spins and is not used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from yoloface.inference import load
    from yoloface.inference.detections import validate_landmark_count
    from yoloface.inference.pipeline import DetectionPipeline
    from yoloface.inference.sources import find_sources
    from yoloface.inference.writers import ResultWriter
    from yoloface.io.files import create_run_directory

    sources, search_errors = find_sources(args.source, excluded_directory=args.project)
    detector = load(
        args.weights,
        img_size=args.img_size,
        conf_thres=args.conf_thres,
        iou_thres=args.iou_thres,
        device=args.device,
        augment=args.augment,
    )
    if args.save_crop:
        validate_landmark_count(len(detector.backend.metadata.landmarks))
    output_directory = create_run_directory(args.project, args.name)
    writer = ResultWriter(output_directory, not args.no_images, args.save_txt, args.save_crop)
    pipeline = DetectionPipeline(detector, writer, args.timeout)
    counts, signal_number = pipeline.counts, None
    try:
        with _interrupt_on_stop_signals(), _disable_opencv_threads():
            pipeline.process_sources(sources, search_errors)
    except KeyboardInterrupt as interrupt:
        signal_number = interrupt.args[0] if interrupt.args else signal.SIGINT
        logger.warning("Stopped by %s.", signal.Signals(signal_number).name)

    logger.info(
        "Detected %d faces in %d images or frames in %.1f s. Results are in %s",
        counts.face_count,
        counts.image_count,
        time.monotonic() - args.start_time,
        output_directory,
    )
    if counts.error_count:
        logger.error("Files that could not be read or written completely: %d", counts.error_count)
    return 128 + signal_number if signal_number else min(counts.error_count, 1)


@contextmanager
def _interrupt_on_stop_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt(signal number) on SIGINT, SIGTERM or SIGHUP, so that files close."""
    interrupt_time = -math.inf

    def raise_interrupt(signal_number: int, frame: object) -> None:
        nonlocal interrupt_time
        # A signal sent to both the process and its group arrives twice. The second must not
        # interrupt the closing of the files.
        if time.monotonic() > interrupt_time + 2:
            interrupt_time = time.monotonic()
            raise KeyboardInterrupt(signal_number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)  # Windows has no SIGHUP
                if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
                    previous_handler = signal.signal(number, raise_interrupt)
                    stack.callback(signal.signal, number, previous_handler)
        yield


@contextmanager
def _disable_opencv_threads() -> Iterator[None]:
    """Run OpenCV in the calling thread: its own pool would compete with one worker per core."""
    import cv2

    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)
