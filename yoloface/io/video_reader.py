"""Decodes video files, network streams and cameras."""

import errno
import itertools
import math
import os
import ssl
import struct
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, Self

import av
import cv2
from av.video.reformatter import VideoReformatter

from yoloface.errors import ImageError, YolofaceError
from yoloface.io.video import STREAM_SCHEMES, VideoFrame, is_stream_url, redact_url
from yoloface.io.video_corruption import CorruptionMonitor
from yoloface.ops.images import apply_exif_orientation

_DEFAULT_FPS = Fraction(30)
_STREAM_PROTOCOLS = ",".join((*STREAM_SCHEMES, "tcp", "tls", "udp", "rtp", "crypto", "httpproxy"))
_MAX_TIMESTAMP_GAP_SECONDS = 10
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders text files as video with these
# The EXIF orientation for the signs of the entries a, b, c, d of a display matrix.
_ORIENTATION_BY_MATRIX = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def open_video(source: str | int, timeout: float) -> VideoReader:
    """Return a reader for a file path, a stream URL or a camera index, or raise ImageError.

    `timeout` is the number of seconds to wait for a stream's server, to connect or for data.
    """
    if not timeout > 0:
        raise YolofaceError(f"timeout must be a positive number of seconds, got {timeout}")
    return _CameraReader(source) if isinstance(source, int) else _ContainerReader(source, timeout)


class VideoReader(ABC):
    """Iterates once over the frames of a video. Use it as a context manager.

    If frames are missing or corrupt, iteration returns all that decode, and leaving the context
    raises ImageError. Consumers can thus finish the frames that they have buffered.

    A live source is decoded in a background thread. Iteration returns its newest frame, and drops
    the frames that arrived while the consumer was busy.

    Attributes:
        name: The path, the URL without credentials, or the camera's name.
        frame_count: The number of frames that the container declares, or 0.
        trailing_audio_packets: After iteration, the audio that follows the last frame.
    """

    name: str
    is_live = False
    frame_count = 0
    fps = _DEFAULT_FPS
    time_base = Fraction(1, 90_000)
    audio_streams: Sequence[av.AudioStream] = ()
    trailing_audio_packets: Sequence[av.Packet[Any]] = ()
    _error: ImageError | None = None
    _thread: threading.Thread | None = None
    _is_closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        self._is_closing = True
        if self._thread:
            self._thread.join()
        self._release_source()
        if self._error and exception_type is None:
            raise self._error

    def __iter__(self) -> Iterator[VideoFrame]:
        return self._iter_newest_frames() if self.is_live else self._decode_frames()

    @abstractmethod
    def _decode_frames(self) -> Iterator[VideoFrame]: ...

    @abstractmethod
    def _release_source(self) -> None: ...

    def _iter_newest_frames(self) -> Iterator[VideoFrame]:
        condition = threading.Condition()
        newest: VideoFrame | None = None
        has_ended = False

        def receive_frames() -> None:
            nonlocal newest, has_ended
            try:
                for frame in self._decode_frames():
                    if self._is_closing:
                        break
                    with condition:
                        if newest:  # the audio of a dropped frame is kept
                            packets = [*newest.audio_packets, *frame.audio_packets]
                            frame = frame._replace(audio_packets=packets)
                        newest = frame
                        condition.notify()
            except Exception as error:
                self._error = ImageError(f"{self.name}: the stream failed: {error}")
            finally:
                with condition:
                    has_ended = True
                    condition.notify()

        self._thread = threading.Thread(target=receive_frames, daemon=True)
        self._thread.start()
        while True:
            with condition:
                while not (newest or has_ended):
                    condition.wait()
                frame, newest = newest, None
            if frame is None:
                return
            yield frame


class _CameraReader(VideoReader):
    """Reads a camera through OpenCV, which resolves a camera index on every operating system."""

    is_live = True

    def __init__(self, camera_index: int) -> None:
        self.name = f"camera {camera_index}"
        self._capture = cv2.VideoCapture(camera_index)
        if not self._capture.isOpened():
            raise ImageError(f"{self.name}: cannot be opened")

    def _decode_frames(self) -> Iterator[VideoFrame]:
        start_time = None
        for index in itertools.count():
            is_read, image = self._capture.read()
            if not is_read:
                self._error = ImageError(f"{self.name}: stopped after {index} frames")
                return
            now = Fraction(time.perf_counter_ns(), 10**9)
            start_time = start_time or now
            image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
            yield VideoFrame(image, index, now - start_time, 1 / self.fps)

    def _release_source(self) -> None:
        self._capture.release()


class _ContainerReader(VideoReader):
    """Reads a file or a network stream through FFmpeg."""

    def __init__(self, source: str, timeout: float) -> None:
        is_url = is_stream_url(source)
        self.name = redact_url(source) if is_url else source
        self._timeout = timeout
        try:
            self._container = _open_url(source, timeout) if is_url else _open_file(source)
        except av.FFmpegError as error:
            cause = self._describe_error(error)
            raise ImageError(f"{self.name}: cannot be read as a video: {cause}") from None
        streams = self._container.streams
        stream = streams.best("video")
        if (
            not isinstance(stream, av.VideoStream)
            or stream.cctx is None
            or stream.cctx.name in _TEXT_CODECS
        ):
            self._container.close()
            raise ImageError(f"{self.name}: has no video stream that FFmpeg can decode")
        stream.cctx.thread_type = "AUTO"
        self._stream, self._reformatter = stream, VideoReformatter()
        self.frame_count = stream.frames
        self.fps = _to_fraction(stream.guessed_rate or stream.average_rate) or _DEFAULT_FPS
        self.time_base = _to_fraction(stream.time_base)
        self.audio_streams = [a for a in streams.audio if a.cctx and a.cctx.sample_rate]

        self._format_name = self._container.format.name
        is_playlist = self._format_name == "hls"
        has_size = (self._container.size or 0) > 0 and not is_playlist
        self.is_live = is_url and (
            self._format_name == "rtsp" or not (self._container.duration or has_size)
        )
        # A live playlist delivers seconds of video at once, which must not count as a backlog.
        self._should_pace = self.is_live and is_playlist

    def _release_source(self) -> None:
        self._container.close()

    def _decode_frames(self) -> Iterator[VideoFrame]:
        monitor = CorruptionMonitor(self._container, self._stream)
        audio_indices = {stream.index for stream in self.audio_streams}
        audio_packets: list[av.Packet[Any]] = []
        previous, frame_count = None, 0
        for packet in itertools.chain(self._demux_packets(), [None]):  # None flushes the decoder
            if packet is not None and packet.stream_index != self._stream.index:
                monitor.inspect_packet(packet)
                if packet.stream_index in audio_indices:
                    audio_packets.append(packet)
                continue
            for decoded in monitor.decode_packet(packet):
                frame = self._convert_frame(decoded, previous)._replace(audio_packets=audio_packets)
                if previous and self._should_pace:  # slightly faster than real time, to catch up
                    time.sleep(min(0.9 * float(frame.time - previous.time), 1))
                previous = frame
                audio_packets, frame_count = [], frame_count + 1
                yield frame
        self.trailing_audio_packets = audio_packets
        if self._error or self._is_closing:
            return
        if frame_count == 0:
            self._error = ImageError(f"{self.name}: cannot be read as a video: no frame decodes")
        # A live stream is joined between key frames, so decoding errors are normal there.
        elif not self.is_live and (cause := monitor.describe_corruption()):
            self._error = ImageError(f"{self.name}: {cause}; {frame_count} frames were decoded")

    def _convert_frame(self, decoded: av.VideoFrame, previous: VideoFrame | None) -> VideoFrame:
        frame_time = (decoded.best_effort_timestamp or 0) * self.time_base
        if previous and frame_time <= previous.time:  # the timestamp is missing or invalid
            frame_time = previous.time + previous.duration
        orientation = _get_orientation(decoded)
        aspect_ratio = _to_fraction(self._stream.sample_aspect_ratio) or Fraction(1)
        image = self._reformatter.reformat(decoded, format="rgb24", threads=1).to_ndarray()
        return VideoFrame(
            image=apply_exif_orientation(image, orientation),
            frame_index=previous.frame_index + 1 if previous else 0,
            time=frame_time,
            duration=max(decoded.duration, 0) * self.time_base or 1 / self.fps,
            pixel_aspect_ratio=1 / aspect_ratio if orientation >= 5 else aspect_ratio,
        )

    def _demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the packets of all streams until the end or a read error, which sets `_error`.

        The timestamps of broadcast formats and live streams start anywhere and can jump. They are
        shifted to a continuous timeline that starts at 0.
        """
        is_discontinuous = self._container.format.flags & av.format.Flags.ts_discont.value
        start_seconds = Fraction(self._container.start_time or 0, av.time_base)
        offsets: dict[int, int] = {}
        next_timestamps: dict[int, int] = {}
        try:
            for packet in self._container.demux():
                if self._is_closing:
                    return
                if packet.size == 0:
                    continue
                if (self.is_live or is_discontinuous) and packet.dts is not None:
                    index, time_base = packet.stream_index, _to_fraction(packet.time_base)
                    offsets.setdefault(index, -round(start_seconds / time_base))
                    gap = packet.dts - next_timestamps.get(index, packet.dts)
                    if not -0.5 < gap * time_base < _MAX_TIMESTAMP_GAP_SECONDS:
                        offsets[index] -= gap
                    next_timestamps[index] = packet.dts + (packet.duration or 1)
                    packet.dts += offsets[index]
                    packet.pts = None if packet.pts is None else packet.pts + offsets[index]
                yield packet
        except av.FFmpegError as error:
            if self.is_live and error.errno == errno.EIO:  # the server closed the connection
                return
            self._error = ImageError(f"{self.name}: ended early: {self._describe_error(error)}")

    def _describe_error(self, error: av.FFmpegError) -> str:
        if isinstance(error, av.ExitError | TimeoutError):
            return f"no data arrived within the timeout of {self._timeout:g} s"
        return str(error.strerror)  # str(error) would include the URL with its credentials


def _open_file(path: str) -> av.container.InputContainer:
    # The whitelist also applies to what a playlist refers to, so a file opens no connection.
    options = {"protocol_whitelist": "file"}
    if path.lower().endswith((".m3u8", ".m3u")):
        options["live_start_index"] = "0"  # without an end tag, the default skips early segments
    return av.open(f"file:{os.path.abspath(path)}", "r", container_options=options)


def _open_url(url: str, timeout: float) -> av.container.InputContainer:
    scheme, _, location = url.partition("://")
    scheme, options = scheme.lower(), {"protocol_whitelist": _STREAM_PROTOCOLS}
    if scheme in ("rtsp", "rtsps"):  # UDP loses packets while the process is busy
        options["rtsp_flags"] = "prefer_tcp"
    if scheme in ("https", "rtsps", "rtmps"):
        options["tls_verify"] = "1"
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
    return av.open(f"{scheme}://{location}", "r", container_options=options, timeout=timeout)


def _to_fraction(value: av.AVRational | None) -> Fraction:
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def _get_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation that is nearest to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    signs = [round(value / (math.hypot(a, b) or 1)) for value in (a, b, c, d)]
    return _ORIENTATION_BY_MATRIX.get((signs[0], signs[1], signs[2], signs[3]), 1)
