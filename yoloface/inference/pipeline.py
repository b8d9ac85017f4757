"""The pipeline of detect.py: reading, detection and writing overlap, in constant memory."""

import itertools
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TextIO

from yoloface.errors import ImageError, YolofaceError
from yoloface.inference.detections import Detections
from yoloface.inference.detector import Detector, get_worker_count
from yoloface.inference.sources import MediaSource
from yoloface.inference.writers import ResultWriter
from yoloface.io.video import DEFAULT_TIMEOUT_SECONDS, VideoFrame
from yoloface.utils.concurrency import map_in_threads

logger = logging.getLogger(__name__)


@dataclass
class DetectionCounts:
    """The totals of one run. `image_count` includes video frames."""

    image_count: int = 0
    face_count: int = 0
    error_count: int = 0


class DetectionPipeline:
    """Detects faces in sources, and writes `detections.jsonl` and the files of a ResultWriter.

    A file that cannot be read or written is logged and counted, and the run continues. If an
    exception such as KeyboardInterrupt ends the run, the output files are complete up to there.
    """

    _jsonl_file: TextIO

    def __init__(
        self, detector: Detector, writer: ResultWriter, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        self.counts = DetectionCounts()
        self._detector, self._writer, self._timeout = detector, writer, timeout

    def process_sources(
        self, sources: Sequence[MediaSource], search_errors: Iterable[ImageError] = ()
    ) -> None:
        """Report `search_errors`, process the images and then the videos, and update `counts`."""
        for search_error in search_errors:
            self._record_result(search_error)
        jsonl_path = self._writer.output_directory / "detections.jsonl"
        try:
            with open(jsonl_path, "w", encoding="utf-8") as self._jsonl_file:
                self._process_images([source for source in sources if not source.is_video])
                for source in (source for source in sources if source.is_video):
                    try:
                        self._process_video(source)
                    except ImageError as error:
                        self._record_result(error)
        except OSError as error:  # all other files raise ImageError
            raise YolofaceError(f"{jsonl_path}: cannot be written: {error.strerror}") from error

    def _process_images(self, sources: list[MediaSource]) -> None:
        def write_result(
            pair: tuple[MediaSource, Detections | ImageError],
        ) -> list[Detections | ImageError]:
            source, result = pair
            try:
                if isinstance(result, Detections):
                    self._writer.write_result(result, source.output_stem)
            except ImageError as error:
                return [result, error]
            return [result]

        needs_pixels, worker_count = self._writer.needs_pixels, get_worker_count()
        paths = (str(source.location) for source in sources)
        pairs = zip(sources, self._detector.attempt(paths, keep_pixels=needs_pixels), strict=True)
        results = (
            map_in_threads(write_result, pairs, worker_count, 2 * worker_count)
            if needs_pixels
            else map(write_result, pairs)
        )
        for result in itertools.chain.from_iterable(
            _show_progress(results, len(sources), "images")
        ):
            self._record_result(result)

    def _process_video(self, source: MediaSource) -> None:
        from yoloface.io.video_writer import VideoWriter  # PyAV takes 0.1 s to import

        def write_frame(pair: tuple[VideoFrame, Detections]) -> None:
            frame, detections = pair
            self._record_result(detections)
            if reader.is_live:  # another program can follow the file
                self._jsonl_file.flush()
            self._writer.write_result(detections, source.output_stem)
            if self._writer.save_images:
                video_writer.write_frame(frame._replace(image=detections.draw()))

        video_path = self._writer.output_directory / f"{source.output_stem}.mp4"
        with (
            source.open_video(self._timeout) as reader,
            VideoWriter.from_reader(video_path, reader) as video_writer,
        ):
            # A single writer thread keeps the frames in order, and ends before the video is closed.
            pairs = self._detector.detect_frames(reader)
            with closing(map_in_threads(write_frame, pairs, 1, 1 if reader.is_live else 4)) as done:
                for _ in _show_progress(done, reader.frame_count or None, "frames", reader.name):
                    pass
            video_writer.write_audio(reader.trailing_audio_packets)

    def _record_result(self, result: Detections | ImageError) -> None:
        if isinstance(result, ImageError):
            if sys.stderr.isatty():
                sys.stderr.write("\r\033[K")  # erases the progress bar, which is redrawn
            logger.error("%s", result)
            self.counts.error_count += 1
        else:
            self._jsonl_file.write(result.to_json() + "\n")
            self.counts.image_count += 1
            self.counts.face_count += len(result)


def _show_progress[T](
    items: Iterator[T], total: int | None, unit: str, title: str | None = None
) -> Iterable[T]:
    """Return `items`, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty() or total in (0, 1):
        return items
    from tqdm import tqdm  # its import and its lock take 0.05 s

    return tqdm(items, title, total, unit=f" {unit}", leave=False, delay=1)
