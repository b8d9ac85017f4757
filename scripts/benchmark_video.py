"""Times `detect.py` on 720p video, with and without the annotated output, and checks its memory.

With `--baseline`, another checkout runs the same commands in alternation, with the same network.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from yoloface.io.images import read_image

from benchmark_utils import print_table_header, print_table_row

ROOT = Path(__file__).resolve().parent.parent
CLIP_FRAME_COUNT = 150


def write_panning_video(path: Path, image: np.ndarray, frame_count: int) -> None:
    """Write a 720p H.264 video that repeats a clip of CLIP_FRAME_COUNT frames of `image`."""
    image = cv2.resize(image, (1280, 720))
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "bf": "0"}
        stream = container.add_stream("libx264", 30, options, width=1280, height=720)
        frames = (
            av.VideoFrame.from_ndarray(np.roll(image, 2 * index, axis=1))
            for index in range(CLIP_FRAME_COUNT)
        )
        packets = [packet for frame in frames for packet in stream.encode(frame)]
        packets += stream.encode(None)
        for index in range(frame_count):
            original = packets[index % CLIP_FRAME_COUNT]
            packet = av.Packet(bytes(original))
            packet.stream, packet.is_keyframe = stream, original.is_keyframe
            packet.time_base, packet.pts, packet.dts, packet.duration = (
                Fraction(1, 30),
                index,
                index,
                1,
            )
            container.mux(packet)


def run_detect(checkout: Path, *arguments: object) -> tuple[float, list[float]]:
    """Return the wall time of `detect.py` in seconds, and its resident megabytes every 0.2 s."""
    with tempfile.TemporaryDirectory() as project:
        command = [sys.executable, checkout / "detect.py", "--project", project, "--device", "cpu"]
        start_time, megabytes = time.perf_counter(), []
        with subprocess.Popen([*command, *map(str, arguments)], stderr=subprocess.PIPE) as process:
            while process.returncode is None:
                page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                megabytes.append(page_count * os.sysconf("SC_PAGE_SIZE") / 1e6)
                try:
                    errors = process.communicate(timeout=0.2)[1]
                except subprocess.TimeoutExpired:
                    continue
        if process.returncode:
            raise SystemExit(errors.decode())
        return time.perf_counter() - start_time, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--wider", type=Path, required=True, help="see data/README.md")
    add("--baseline", type=Path, help="another checkout of yoloface, to compare with")
    add("--weights", help="default: the baseline's bundled model, or else this checkout's")
    add("--frames", type=int, default=450, help="length of the timed video")
    add("--repeats", type=int, default=3)
    add("--memory-frames", type=int, default=15_000, help="length of the memory check; 0 skips it")
    args = parser.parse_args()
    image_path = min((args.wider / "WIDER_val/images").rglob("*.jpg"))
    image = read_image(image_path)[0]
    weights = args.weights or (args.baseline or ROOT) / "yoloface/weights/bundled.pt"
    checkouts = {"this checkout": ROOT} | ({"baseline": args.baseline} if args.baseline else {})

    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "video.mp4")
        write_panning_video(video_path, image, args.frames)
        tasks = {
            "one image, seconds": (image_path,),
            "720p with annotated output, frames/s": (video_path,),
            "720p with `--no-images`, frames/s": (video_path, "--no-images"),
        }
        for checkout in checkouts.values():  # fills the cache of ONNX conversions
            run_detect(checkout, "--weights", weights, "--source", image_path)
        print_table_header("whole process", *checkouts)
        for title, arguments in tasks.items():
            durations = [
                [
                    run_detect(checkout, "--weights", weights, "--source", *arguments)[0]
                    for checkout in checkouts.values()
                ]
                for _ in range(args.repeats)
            ]
            medians = map(statistics.median, zip(*durations, strict=True))
            is_video = arguments[0] == video_path
            print_table_row(title, *(args.frames / s if is_video else f"{s:.2f}" for s in medians))

        if args.memory_frames:
            write_panning_video(video_path, image, args.memory_frames)
            # A small input size shortens the run. Decoding and encoding stay at 720p.
            _, megabytes = run_detect(ROOT, "--source", video_path, "--img-size", 160)
            print()
            print_table_header("part of the run", *(f"{index + 1}/5" for index in range(5)))
            peaks = [round(part.max()) for part in np.array_split(megabytes, 5)]
            print_table_row(f"peak MB, {args.memory_frames:,} frames with annotated output", *peaks)


if __name__ == "__main__":
    main()
