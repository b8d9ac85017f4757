"""Detects corruption and truncation in a video, most of which FFmpeg skips without an error."""

import math
from typing import Any

import av

# These demuxers skip invalid data, which leaves a gap in both the file position and the time.
# The values bound the container's own overhead after a packet: (bytes, fraction of its size).
_MAX_OVERHEAD_BY_FORMAT = {
    "matroska": (256, 0.0),
    "flv": (256, 0.0),
    "mpegts": (2048, 0.1),
    "asf": (0, 0.1),  # plus two blocks: a position is that of the enclosing fixed-size block
}


class CorruptionMonitor:
    """Decodes the packets of a video stream, and records the signs of missing data."""

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._container, self._stream = container, stream
        self._format_names = container.format.name.split(",")
        self._corrupt_count = 0
        self._missing_segment_seconds: float | None = None
        self._start_seconds = math.inf  # the earliest start time of a packet of any stream
        self._end_seconds = 0.0  # the latest end time of a packet of any stream
        self._max_next_position = math.inf
        self._previous_position = 0
        self._block_size = math.inf  # of ASF: the smallest distance between two positions
        self._key_frame_seconds, self._video_end_seconds = -math.inf, 0.0  # in decoding order
        self._frame_seconds = 1 / float(stream.guessed_rate or 30)

    def inspect_packet(self, packet: av.Packet[Any]) -> None:
        """Record the position and time of a packet. Pass the packets of all streams, in order."""
        format_name = self._format_names[0]
        timestamp = packet.dts if packet.pts is None or format_name == "mpegts" else packet.pts
        start_seconds = float((timestamp or 0) * packet.time_base)
        if packet.pos is not None and format_name in _MAX_OVERHEAD_BY_FORMAT:
            has_time_gap = start_seconds > self._end_seconds + self._frame_seconds / 2
            max_position = self._max_next_position
            if format_name == "asf":
                if self._previous_position and packet.pos > self._previous_position:
                    self._block_size = min(self._block_size, packet.pos - self._previous_position)
                self._previous_position = packet.pos
                max_position += 2 * self._block_size
            self._corrupt_count += has_time_gap and packet.pos > max_position
            overhead_bytes, overhead_fraction = _MAX_OVERHEAD_BY_FORMAT[format_name]
            size = packet.size + sum(data.data_size for data in packet.iter_sidedata())
            self._max_next_position = packet.pos + size * (1 + overhead_fraction) + overhead_bytes
        duration_seconds = float((packet.duration or 0) * packet.time_base)
        self._start_seconds = min(self._start_seconds, start_seconds)
        self._end_seconds = max(self._end_seconds, start_seconds + duration_seconds)

    def decode_packet(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        """Return the frames that a video packet completes. None returns the buffered frames."""
        if packet is not None:
            self.inspect_packet(packet)
            if "hls" in self._format_names:
                self._record_segment_gap(packet)
        try:
            frames = self._stream.decode(packet)
        except av.EOFError:
            return []
        except av.FFmpegError:
            self._corrupt_count += 1
            return []
        is_corrupt = packet is not None and packet.is_corrupt
        self._corrupt_count += is_corrupt or any(
            frame.is_corrupt or frame.decode_error_flags for frame in frames
        )
        return frames

    def describe_corruption(self) -> str | None:
        """Return a description of the corruption, or None. Call it after the last packet."""
        if self._is_truncated():
            return f"is truncated or damaged: its data ends at {self._end_seconds:.2f} s"
        # The start time of a playlist, which the reader shifts to 0, includes skipped segments.
        if "hls" in self._format_names and self._start_seconds > 2 * self._frame_seconds:
            return "is damaged: its first segment is missing"
        if self._missing_segment_seconds is not None:
            return f"is damaged: a segment is missing at {self._missing_segment_seconds:.2f} s"
        if self._corrupt_count:
            return f"is damaged (corrupt packets: {self._corrupt_count})"
        return None

    def _record_segment_gap(self, packet: av.Packet[Any]) -> None:
        """Record a playlist segment that FFmpeg skipped because it could not be opened.

        A segment consists of whole groups of pictures, so the gap ends at a key frame. It must be
        comparable to the previous group, to distinguish it from a variable frame rate.
        """
        if packet.dts is None:
            return
        start_seconds = float(packet.dts * packet.time_base)
        if packet.is_keyframe:
            group_seconds = self._video_end_seconds - self._key_frame_seconds
            if start_seconds - self._video_end_seconds > group_seconds / 2:
                self._missing_segment_seconds = self._video_end_seconds
            self._key_frame_seconds = start_seconds
        duration_seconds = float((packet.duration or 0) * packet.time_base)
        self._video_end_seconds = start_seconds + (duration_seconds or self._frame_seconds)

    def _is_truncated(self) -> bool:
        container, stream = self._container, self._stream
        if "mp4" in self._format_names:  # its duration depends on edit lists, but it has an index
            entries, file_size = stream.index_entries, container.size or 0
            return len(entries) > 0 and 0 < file_size < entries[-1].pos + entries[-1].size
        if "mpegts" in self._format_names:  # it declares no duration, but has fixed-size packets
            return all((container.size or 0) % size for size in (188, 192, 204))
        if "avi" in self._format_names:  # FFmpeg shortens the duration of a truncated AVI
            declared_seconds = float(stream.frames * stream.time_base)
        elif container.duration_estimation_method == "stream":
            declared_seconds = (container.duration or 0) / av.time_base
        else:
            return False
        return self._end_seconds < declared_seconds - max(2 * self._frame_seconds, 0.1)
