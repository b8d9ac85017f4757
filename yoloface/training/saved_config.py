"""The config.yaml of a run directory, and its paths after the directory has moved."""

import os
from pathlib import Path

from yoloface.config import Config
from yoloface.config.loader import dump_config, get_path_values
from yoloface.io.files import write_atomically
from yoloface.io.run_directory import CONFIG_FILE


def write_run_config(config: Config, run_directory: Path) -> None:
    """Write config.yaml. Paths inside `run_directory` are relative, so that they move with it."""
    directory = os.path.abspath(run_directory)
    relative_paths = {
        key: Path(path).relative_to(directory).as_posix()
        for key, path in get_path_values(config).items()
        if Path(path).is_relative_to(directory)
    }
    text = dump_config(config.replace_values(relative_paths))
    write_atomically(run_directory / CONFIG_FILE, text.encode())


def relocate_paths(config: Config, old_directory: str, new_directory: Path) -> Config:
    """Return `config` with the paths that moved along with the run directory updated.

    A path changes only if it no longer exists, and exists at the same position relative to
    `new_directory` as it had to `old_directory`.
    """
    moved_paths = {}
    for key, path in get_path_values(config).items():
        candidate = os.path.abspath(new_directory / os.path.relpath(path, old_directory))
        if not os.path.exists(path) and os.path.exists(candidate):
            moved_paths[key] = candidate
    return config.replace_values(moved_paths)
