"""Video source names and the frame record. PyAV is imported only by the reader and the writer."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from yoloface.structures import Array

if TYPE_CHECKING:
    from av import Packet

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".lrv", ".insv", ".mkv", ".webm"),
    *(".avi", ".divx", ".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2ts"),
    *(".m2t", ".wmv", ".asf", ".flv", ".ogv", ".ogm", ".mxf", ".dv", ".dav", ".rm", ".rmvb"),
    *(".nut", ".y4m", ".ivf", ".mjpg", ".mjpeg", ".mj2", ".h264", ".264", ".h265", ".265"),
    *(".hevc", ".wtv", ".braw", ".r3d", ".amv", ".bik", ".m3u8"),
)
# Audio files in the container formats of _VIDEO_SIGNATURE.
AUDIO_SUFFIXES = (".m4a", ".m4b", ".m4p", ".m4r", ".3ga", ".aac", ".aax", ".mka", ".weba", ".wma")
_VIDEO_SIGNATURE = re.compile(
    rb""".{4}ftyp(?!M4[ABP])            # MP4, QuickTime
    | \x1a\x45\xdf\xa3                  # Matroska, WebM
    | RIFF.{4}AVI
    | FLV\x01
    | \x30\x26\xb2\x75                  # ASF
    | \x00\x00\x01\xba                  # MPEG program stream
    | (?=.*\x00)(?:(?:G.{187}){4} | (?:.{4}G.{187}){4})  # MPEG transport stream, not text
    """,
    re.DOTALL | re.VERBOSE,
)
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
DEFAULT_TIMEOUT_SECONDS = 10.0


class VideoFrame(NamedTuple):
    """One decoded frame."""

    image: Array  # RGB [H,W,3], rotated as a player displays it
    frame_index: int  # among the decoded frames, including those that a live source dropped
    time: Fraction  # the presentation time, in seconds; strictly increasing
    duration: Fraction  # in seconds
    pixel_aspect_ratio: Fraction = Fraction(1)
    audio_packets: Sequence[Packet[Any]] = ()  # those demuxed since the previous frame


def is_video_path(path: str) -> bool:
    """Return whether `path` has the suffix of a video file."""
    return path.lower().endswith(VIDEO_SUFFIXES)


def has_video_signature(prefix: bytes) -> bool:
    """Return whether `prefix`, the first kilobyte of a file, is that of a common video format."""
    return _VIDEO_SIGNATURE.match(prefix) is not None


def is_stream_url(source: str) -> bool:
    """Return whether `source` is a URL with one of the STREAM_SCHEMES."""
    scheme, separator, _ = source.partition("://")
    return bool(separator) and scheme.lower() in STREAM_SCHEMES


def redact_url(url: str) -> str:
    """Return `url` without its user name, password and query, which can contain credentials."""
    return re.split(r"[?#&;]", re.sub(r"(?<=://).*@", "", url, count=1), maxsplit=1)[0]
