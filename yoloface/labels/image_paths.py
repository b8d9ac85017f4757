"""Finds the image files that a directory, an image list or a label file refers to."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from yoloface.config.dataset_spec import fold_name
from yoloface.errors import YolofaceError
from yoloface.io.files import read_path_list, walk_directory
from yoloface.io.images import is_image_path
from yoloface.labels.records import MissingLabelsError, ParseContext, iter_lines

# `runs` has this package's output images, and `__MACOSX` has the resource forks of a ZIP archive.
EXCLUDED_DIRECTORIES = ("runs", "__MACOSX")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio prepends it to a file name


def walk_dataset(directory: str | Path) -> Iterator[tuple[str, list[str]]]:
    """Yield `(directory, file_names)` recursively, without the top-level EXCLUDED_DIRECTORIES."""
    excluded = tuple(os.path.join(directory, name, "") for name in EXCLUDED_DIRECTORIES)
    for parent, names in walk_directory(directory):
        if not os.path.join(parent, "").startswith(excluded):
            yield parent, names


def contains_images(directory: Path) -> bool:
    """Return whether there is an image file anywhere under `directory`."""
    return any(any(map(is_image_path, names)) for _, names in walk_dataset(directory))


def read_image_list(list_path: Path, root: Path) -> list[str]:
    """Return the absolute paths of the images that `list_path` lists, one per line.

    A path is relative to the list or to `root`. If it is in neither, its leading directories are
    dropped one at a time: CVAT prepends `data/`, and other tools write another machine's paths.
    """
    paths = read_path_list(list_path)
    lines = (text.strip('"').replace("\\", "/") for _, text in iter_lines(list_path))

    @functools.cache
    def find_directory(directory: str) -> str | None:
        parts = Path(directory).parts
        suffixes = [parts[start:] for start in range(max(len(parts), 1))]
        bases = (list_path.parent, root)
        candidates = (base.joinpath(*suffix) for suffix in suffixes for base in bases)
        return next((os.path.normpath(path) for path in candidates if os.path.isdir(path)), None)

    resolved = []
    for path, line in zip(paths, lines, strict=True):
        directory, name = os.path.split(line)
        actual_directory = find_directory(directory)
        resolved.append(os.path.join(actual_directory, name) if actual_directory else path)
    return resolved


class ImageLocator:
    """Maps the image names in a label file to the files of one image directory.

    A name that is not a relative path of an existing file is matched by its file name, without
    regard to letter case, Unicode form, a missing suffix or Label Studio's upload prefix.
    """

    def __init__(
        self,
        label_path: Path,
        image_directory: Path | None,
        sample_names: Sequence[str],
        context: ParseContext,
        subset: str | None = None,
    ) -> None:
        """Use `image_directory`, or a conventional directory that has one of `sample_names`."""
        self._context = context
        self._label_path = label_path
        self._names_by_path: dict[str, str] = {}
        self._index: dict[str, list[str]] | None = None
        candidates = _list_image_directories(label_path, subset)
        self._directory = image_directory or label_path.parent
        if image_directory or not sample_names:
            return
        sample_names = [name.replace("\\", "/") for name in sample_names[:100]]
        for self._directory in candidates:
            if any(os.path.isfile(self._directory / name) for name in sample_names):
                return
        # Deeper directories are searched first, because they have fewer equal file names.
        for self._directory in sorted(candidates, key=lambda path: -len(path.parts)):
            self._index = None
            if any(map(self._find_matches, sample_names)):
                return
        raise MissingLabelsError(
            f"{label_path}: its images, such as {sample_names[0]}, are not in {candidates[0]} or "
            "another conventional directory; copy them there, or in the dataset YAML use "
            f"{{labels: {label_path.name}, images: DIRECTORY}}"
        )

    def resolve_path(self, name: str) -> str:
        """Return the absolute path for `name`. It does not exist if no file matches."""
        name = name.replace("\\", "/")
        path = os.path.normpath(os.path.join(self._directory, name))
        if not os.path.isfile(path) and (matches := self._find_matches(name)):
            if len(matches) > 1:
                examples = " and ".join(matches[:2])
                raise YolofaceError(f"{self._label_path}: the name {name} matches {examples}")
            path = matches[0]
        if (other_name := self._names_by_path.setdefault(path, name)) != name:
            raise YolofaceError(f"{self._label_path}: {other_name} and {name} both match {path}")
        return path

    def _find_matches(self, name: str) -> list[str]:
        if self._index is None:
            self._index = self._build_index()
        directory, file_name = os.path.split(name)
        keys = (_fold_file_name(file_name), _fold_file_name(UPLOAD_PREFIX.sub("", file_name)))
        matches = self._index.get(keys[0]) or self._index.get(keys[1], [])
        # If the name's directory exists, an equal file name elsewhere is a different image.
        parent = os.path.basename(directory)
        in_parent = [path for path in matches if Path(path).parent.name == parent]
        is_relative = directory and not os.path.isabs(directory)
        has_directory = is_relative and os.path.isdir(os.path.join(self._directory, directory))
        return in_parent if in_parent or has_directory else matches

    def _build_index(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for directory, names in walk_dataset(self._directory):
            self._context.dependency_paths.append(directory)
            for name in filter(is_image_path, names):
                unprefixed = UPLOAD_PREFIX.sub("", name)
                for key in {*map(_fold_file_name, (name, unprefixed, os.path.splitext(name)[0]))}:
                    index[key].append(os.path.join(directory, name))
        return index


def _fold_file_name(name: str) -> str:
    # Label Studio stores an upload with underscores for spaces and without other punctuation.
    return re.sub(r"[^-\w.]", "", fold_name(name).replace(" ", "_"))


def _list_image_directories(label_path: Path, subset: str | None) -> list[Path]:
    """Return the conventional image directories of `label_path`, in order of priority."""
    parent, grandparent = label_path.parent, label_path.parent.parent
    tokens = re.split(r"[_.-]", label_path.stem)  # wider_face_val_bbx_gt, instances_val2017
    prefixes = ("train", "val", "test", "default")
    splits = [token for token in tokens if token.lower().startswith(prefixes)]
    roots = (parent, grandparent)
    candidates = [parent / "images" / subset] if subset else []
    candidates += [parent / "images", parent]
    for split in splits:
        candidates += [root / f"WIDER_{split}" / "images" for root in roots]
        candidates += [root / prefix / split for root in roots for prefix in ("", "images")]
    return [*candidates, grandparent / "images"]
