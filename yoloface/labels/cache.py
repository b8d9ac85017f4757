"""An on-disk cache of named arrays, invalidated when a file that they depend on changes."""

import hashlib
import logging
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from yoloface.errors import YolofaceError
from yoloface.io.files import get_cache_directory, replace_atomically
from yoloface.structures import Array

logger = logging.getLogger(__name__)

_CACHE_VERSION = 6  # increment when a reader or a validation rule changes
_TIMESTAMP_RESOLUTION_NS = 20_000_000  # file timestamps may lag the clock by this much


def get_cache_path(*settings: object) -> Path:
    """Return the path of the cache file for a source that is parsed with `settings`."""
    key = hashlib.sha256(repr((_CACHE_VERSION, settings)).encode()).hexdigest()[:32]
    return get_cache_directory() / "labels" / f"{key}.npz"


def load_label_cache(path: Path) -> dict[str, Array] | None:
    """Return the cached arrays, or None if the cache file is missing, corrupt or stale."""
    try:
        with np.load(path) as arrays:
            dependency_paths = arrays["dependency_paths"].tobytes().split(b"\0")
            if _compute_fingerprint(dependency_paths) != str(arrays["fingerprint"]):
                return None
            return {name: arrays[name] for name in arrays if name != "dependency_paths"}
    except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
        return None


def save_label_cache(
    path: Path, arrays: dict[str, Any], dependency_paths: list[str], start_time_ns: int
) -> None:
    """Write `arrays` to `path`. A write error is logged, not raised.

    `start_time_ns` is when parsing started. A dependency changed since then makes the cache stale.
    """
    encoded_paths = [os.fsencode(dependency) for dependency in dict.fromkeys(dependency_paths)]
    fingerprint = _compute_fingerprint(encoded_paths, start_time_ns - _TIMESTAMP_RESOLUTION_NS)
    try:
        with replace_atomically(path) as temporary_path:
            np.savez(
                temporary_path,
                dependency_paths=np.frombuffer(b"\0".join(encoded_paths), np.uint8),
                fingerprint=fingerprint,
                **arrays,
            )
    except YolofaceError as error:
        logger.warning("The labels were not cached and will be parsed again next time. %s", error)


def _compute_fingerprint(paths: Iterable[bytes], max_ctime_ns: float = float("inf")) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            digest.update(b"absent")
            continue
        # An editor can restore the modification time, but not the change time.
        ctime_ns = min(status.st_ctime_ns, max_ctime_ns)
        digest.update(f"{status.st_size} {status.st_mtime_ns} {ctime_ns};".encode())
    return digest.hexdigest()
