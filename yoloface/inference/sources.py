"""Expands the values of `--source` into images, videos, streams and cameras."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yoloface.errors import ImageError, YolofaceError
from yoloface.io.files import read_path_list, walk_directory
from yoloface.io.images import has_image_signature, is_image_path, is_unsupported_image_path
from yoloface.io.video import (
    AUDIO_SUFFIXES,
    STREAM_SCHEMES,
    has_video_signature,
    is_stream_url,
    is_video_path,
    redact_url,
)

if TYPE_CHECKING:
    from yoloface.io.video_reader import VideoReader

# A search does not open these to look for a signature. Datasets have one label file per image.
_SKIPPED_SUFFIXES = (".txt", ".json", ".xml", ".yaml", ".csv", *AUDIO_SUFFIXES)
# A URL that `read_path_list` has normalized like a relative path.
_LISTED_URL = re.compile(rf"(?:^|[/\\])({'|'.join(STREAM_SCHEMES)}):[/\\](.*)", re.IGNORECASE)


class MediaSource(NamedTuple):
    """One image, video, stream or camera."""

    location: str | int  # a path, a stream URL or a camera index
    is_video: bool
    output_stem: str  # the unique path of its outputs in the output directory, without a suffix

    def open_video(self, timeout: float) -> VideoReader:
        """Return a reader of the frames. `timeout` is the wait for a stream, in seconds."""
        from yoloface.io.video_reader import open_video  # PyAV takes 0.1 s to import

        return open_video(self.location, timeout)


def find_sources(
    patterns: Iterable[str], excluded_directory: Path | None = None
) -> tuple[list[MediaSource], list[ImageError]]:
    """Return the sources that paths, globs, list files, URLs and camera indices refer to.

    The second value has an error for each unreadable directory and each URL in a list file.
    Image files in an unsupported format are included, so that reading them reports them. Searches
    skip `excluded_directory`, so that earlier outputs are not read as inputs.
    """
    live_sources: list[tuple[str | int, bool, str]] = []
    paths: list[str] = []
    directories: set[str] = set()
    errors: list[ImageError] = []
    for pattern in map(os.path.expanduser, patterns):
        if is_stream_url(pattern):
            live_sources.append((pattern, True, "stream"))
        elif pattern.isdecimal() and not os.path.exists(pattern):
            live_sources.append((int(pattern), True, f"camera{pattern}"))
        elif results := list(_expand_pattern(pattern, excluded_directory)):
            errors += [result for result in results if isinstance(result, ImageError)]
            matches = [result for result in results if isinstance(result, str)]
            paths += matches
            directories.update(
                [pattern] if os.path.isdir(pattern) else map(os.path.dirname, matches)
            )
        elif "://" in pattern:
            raise YolofaceError(
                f"{redact_url(pattern)}: the URL scheme must be one of {', '.join(STREAM_SCHEMES)}"
            )
        else:
            raise YolofaceError(f"{pattern}: no image or video was found")

    root = os.path.commonpath([os.path.abspath(directory) for directory in directories] or ["."])
    prefix_length = len(os.path.join(root, ""))
    file_sources = [
        (path, _is_video_file(path), os.path.abspath(path)[prefix_length:])
        for path in dict.fromkeys(paths)
    ]
    return _assign_output_stems([*file_sources, *live_sources]), errors


def _assign_output_stems(entries: list[tuple[str | int, bool, str]]) -> list[MediaSource]:
    """Return a source per (location, is_video, output path), with no output file in common."""
    default_stems = {os.path.splitext(path)[0].casefold() for _, _, path in entries}
    # The labels and crops of a video's frames have the stems `video/000000`, `video/000001`...
    frame_directories = {
        directory
        for directory, name in map(os.path.split, default_stems)
        if re.fullmatch(r"\d{6,}", name)
    }
    used_stems: set[str] = set()

    def has_collision(stem: str, is_video: bool) -> bool:
        # a.jpg and a.png would share a label file, as would A.jpg on many file systems.
        if stem in used_stems or (is_video and stem in frame_directories):
            return True
        # The annotated copy of crops/a_0.jpg would replace the first crop of a.jpg.
        crop = re.fullmatch(r"crops[/\\](.+)_\d+", stem)
        return bool(crop and {crop[1], os.path.dirname(crop[1])} & (default_stems | used_stems))

    sources: list[MediaSource] = []
    for location, is_video, output_path in entries:
        stem, suffix = os.path.splitext(output_path)
        while has_collision(stem.casefold(), is_video):
            stem += f"_{suffix[1:] or len(sources)}"
        used_stems.add(stem.casefold())
        sources.append(MediaSource(location, is_video, stem))
    return sources


def _expand_pattern(pattern: str, excluded_directory: Path | None) -> Iterator[str | ImageError]:
    if os.path.isfile(pattern):
        yield from _read_list_file(pattern) if pattern.lower().endswith(".txt") else [pattern]
        return
    prefix = os.path.join(os.path.abspath(excluded_directory), "") if excluded_directory else None
    if prefix and os.path.join(os.path.abspath(pattern), "").startswith(prefix):
        prefix = None
    matches = [pattern] if os.path.isdir(pattern) else sorted(glob.glob(pattern, recursive=True))
    for match in matches:
        parent, name = os.path.split(match)
        errors: list[str] = []
        is_directory = os.path.isdir(match)
        for directory, names in (
            walk_directory(match, errors) if is_directory else [(parent, [name])]
        ):
            if prefix and os.path.join(os.path.abspath(directory), "").startswith(prefix):
                continue
            paths = (os.path.join(directory, name) for name in names)
            yield from filter(_is_media_file, paths)
        yield from map(ImageError, errors)


def _read_list_file(list_path: str) -> Iterator[str | ImageError]:
    for path in read_path_list(Path(list_path)):
        if (match := _LISTED_URL.search(path)) and not os.path.exists(path):
            url = redact_url(f"{match[1]}://{match[2]}")
            yield ImageError(f"{url}: a URL in {list_path} is not followed; pass it as the source")
        else:
            yield path


def _is_media_file(path: str) -> bool:
    """Return whether the suffix or, for an unknown suffix, the content is an image's or video's."""
    return is_video_path(path) or _is_image_file(path) or has_video_signature(_read_prefix(path))


def _is_image_file(path: str) -> bool:
    if is_image_path(path) or is_unsupported_image_path(path):
        return True
    return not is_video_path(path) and has_image_signature(_read_prefix(path))


def _is_video_file(path: str) -> bool:
    """Return whether to read `path` as a video, which FFmpeg identifies by its content."""
    return is_video_path(path) or (not _is_image_file(path) and os.path.isfile(path))


def _read_prefix(path: str) -> bytes:
    """Return the first kilobyte of a regular file that could be an image or a video, or b""."""
    if path.lower().endswith(_SKIPPED_SUFFIXES):
        return b""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(1024)
