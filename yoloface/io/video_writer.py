"""Encodes MP4 files that play in browsers: H.264 video in 4:2:0, with AAC or MP3 audio."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import cv2

from yoloface.errors import ImageError
from yoloface.io.video import VideoFrame
from yoloface.io.video_reader import VideoReader
from yoloface.ops.images import get_image_size, resize_image
from yoloface.structures import Array, Size

_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "23"}
_BT601_COLORSPACE, _LIMITED_RANGE = 6, 1  # what OpenCV's conversion to YUV produces


class VideoWriter:
    """Writes frames with their timestamps. Use it as a context manager.

    The first frame creates the file and sets the frame size. A failed write raises ImageError.

    Args:
        fps: The nominal frame rate. It guides only the encoder's rate control.
        time_base: The resolution of the timestamps, in seconds.
        audio_streams: The source streams of the frames' audio packets. Their container must stay
            open until the writer is closed.
    """

    def __init__(
        self,
        path: Path,
        fps: Fraction = Fraction(30),
        time_base: Fraction = Fraction(1, 90_000),
        audio_streams: Sequence[av.AudioStream] = (),
    ) -> None:
        self._path = path
        self._fps = min(max(fps, Fraction(1)), Fraction(240)).limit_denominator(1001)
        # MP4 stores durations as 32-bit multiples of 1 / timescale.
        timescale = time_base.denominator if time_base.denominator <= 10**6 else 90_000
        self._time_base = Fraction(1, timescale * -(-1000 // timescale))
        self._audio_streams = audio_streams
        self._audio_tracks: dict[int, _AudioTrack] = {}
        self._container: av.container.OutputContainer | None = None
        self._durations: dict[int | None, int] = {}  # by timestamp, of the frames in the encoder
        self._last_timestamp: int | None = None
        self._has_failed = False

    @classmethod
    def from_reader(cls, path: Path, reader: VideoReader) -> Self:
        """Return a writer with the timing and audio streams of `reader`."""
        return cls(path, reader.fps, reader.time_base, reader.audio_streams)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._container is None:
            return
        if self._has_failed:
            with suppress(av.FFmpegError, OSError):
                self._container.close()
            return
        with self._wrap_write_errors(), self._container:
            self._mux_video(self._stream.encode(None))
            for track in self._audio_tracks.values():
                self._container.mux(track.flush_packets())

    def write_frame(self, frame: VideoFrame) -> None:
        """Append a frame and its audio. A frame of another size than the first is resized."""
        with self._wrap_write_errors():
            if self._container is None:
                self._create_file(get_image_size(frame.image), frame.pixel_aspect_ratio)
            image = resize_image(frame.image, self._size)
            width, height = self._size
            if width % 2 or height % 2:  # 4:2:0 requires even dimensions
                image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            planes: Array = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
            encoder_frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
            timestamp = round(frame.time / self._time_base)
            if self._last_timestamp is not None:
                timestamp = max(timestamp, self._last_timestamp + 1)
            encoder_frame.pts = self._last_timestamp = timestamp
            encoder_frame.time_base = self._time_base
            self._durations[timestamp] = max(round(frame.duration / self._time_base), 1)
            self._mux_video(self._stream.encode(encoder_frame))
        self.write_audio(frame.audio_packets)

    def write_audio(self, packets: Iterable[av.Packet[Any]]) -> None:
        """Append packets of the source's audio streams. Without a prior frame, they are dropped."""
        if self._container is not None:
            with self._wrap_write_errors():
                for packet in packets:
                    track = self._audio_tracks[packet.stream_index]
                    self._container.mux(track.convert_packet(packet))

    def _create_file(self, size: Size, pixel_aspect_ratio: Fraction) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(
            f"file:{self._path.absolute()}", "w", "mp4", container_options={"movflags": "faststart"}
        )
        self._size = size
        self._stream = self._container.add_stream("libx264", self._fps, _ENCODER_OPTIONS)
        self._stream.time_base = self._time_base
        encoder = self._stream.cctx
        encoder.width, encoder.height = (length + length % 2 for length in size)
        encoder.pix_fmt, encoder.time_base = "yuv420p", self._time_base
        encoder.colorspace, encoder.color_range = _BT601_COLORSPACE, _LIMITED_RANGE
        encoder.sample_aspect_ratio = pixel_aspect_ratio
        encoder.thread_type = "FRAME"
        self._audio_tracks = {
            source.index: _AudioTrack(self._container, source) for source in self._audio_streams
        }

    def _mux_video(self, packets: Iterable[av.Packet[Any]]) -> None:
        assert self._container is not None
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    @contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._has_failed = True
            raise ImageError(f"{self._path}: cannot be written: {error.strerror}") from None


class _AudioTrack:
    """Copies a source stream that browsers play in MP4, and transcodes any other to AAC."""

    def __init__(self, container: av.container.OutputContainer, source: av.AudioStream) -> None:
        decoder = source.cctx
        codec_name = decoder.codec.canonical_name
        self._source = source
        self._last_timestamp: int | None = None
        # MP4 does not allow MP3 below 16 kHz.
        self._is_copied = codec_name == "aac" or (
            codec_name == "mp3" and decoder.sample_rate >= 16_000
        )
        if self._is_copied:
            self._stream = container.add_stream_from_template(source)
        else:
            layout = {1: "mono", 6: "5.1"}.get(decoder.channels, "stereo")
            sample_rate = 44_100 if decoder.sample_rate == 44_100 else 48_000
            self._stream = container.add_stream("aac", sample_rate, layout=layout)

    def convert_packet(self, packet: av.Packet[Any]) -> list[av.Packet[Any]]:
        """Return the output packets for a source packet: none if it is corrupt."""
        if self._is_copied:
            packet.stream = self._stream
            return [] if packet.is_corrupt else self._drop_unordered_packets([packet])
        try:
            frames = self._source.decode(packet)
            packets = [encoded for frame in frames for encoded in self._stream.encode(frame)]
        except av.FFmpegError, ValueError:
            return []
        return self._drop_unordered_packets(packets)

    def flush_packets(self) -> list[av.Packet[Any]]:
        """Return the packets that the encoder still buffers."""
        return [] if self._is_copied else self._drop_unordered_packets(self._stream.encode(None))

    def _drop_unordered_packets(self, packets: Iterable[av.Packet[Any]]) -> list[av.Packet[Any]]:
        """Return the packets whose timestamps increase, because the muxer rejects any other."""
        ordered = []
        for packet in packets:
            previous = self._last_timestamp
            if packet.dts is not None and (previous is None or packet.dts > previous):
                self._last_timestamp = packet.dts
                ordered.append(packet)
        return ordered
