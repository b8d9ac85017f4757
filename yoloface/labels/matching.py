"""Pairs images with their label files, for the formats that have one label file per image."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from yoloface.config.dataset_spec import fold_name
from yoloface.io.images import is_image_path, is_unsupported_image_path
from yoloface.labels.formats.documents import MULTI_IMAGE_FORMATS, detect_document_format
from yoloface.labels.formats.per_image import (
    LABEL_SUFFIXES,
    is_label_file,
    is_readable_label_path,
    read_image_name,
)
from yoloface.labels.formats.yolo import CLASS_FILE_NAMES
from yoloface.labels.image_paths import UPLOAD_PREFIX, walk_dataset
from yoloface.labels.records import ParseContext

IMAGE_DIRECTORY_NAMES = ("images", "jpegimages", "img", "imgs")
LABEL_DIRECTORY_NAMES = ("labels", "annotations", "ann")


class LabelMatcher:
    """Assigns each label file to at most one image, and reports those that it cannot assign."""

    def __init__(self, context: ParseContext, roots: tuple[Path, Path] | None = None) -> None:
        """`roots` is an image directory and a label directory with the same subdirectories."""
        self._context = context
        self._roots = roots
        self._list_directory = functools.cache(self._list_directory_uncached)
        self._label_directories: dict[str, None] = {}  # those that were searched, in order
        self._used_paths: set[str] = set()

    def match_directory(self, directory: Path) -> dict[str, str | None]:
        """Return the label path, or None, for each image under `directory`, in sorted order."""
        listings = dict(walk_dataset(directory))
        self._context.dependency_paths += listings
        label_paths: dict[str, str | None] = {}
        for parent, names in listings.items():
            if any(map(is_image_path, names)):
                label_paths |= self._match_images(parent)
            for name in filter(is_unsupported_image_path, names):
                message = "images skipped because their format is not supported"
                self._context.add_warning(message, os.path.join(parent, name))
        for label_root in self._list_label_directories(str(directory)):
            if label_root not in listings:
                label_listings = dict(walk_dataset(label_root))
                self._context.dependency_paths += label_listings
                listings |= label_listings
        others = [parent for parent in listings if parent not in self._label_directories]
        self._match_across_directories(label_paths, others)
        self._report_unused([*self._label_directories, *others])
        self._report_multi_image_files(label_paths, listings)
        return label_paths

    def match_images(self, image_paths: Iterable[str]) -> dict[str, str | None]:
        """Return the label path, or None, for each of `image_paths` and the images beside them."""
        label_paths: dict[str, str | None] = {}
        for directory in dict.fromkeys(map(os.path.dirname, image_paths)):
            label_paths |= self._match_images(directory)
        self._report_unused(self._label_directories)
        return label_paths

    def _list_directory_uncached(self, directory: str) -> list[str]:
        self._context.dependency_paths.append(directory)
        names = os.listdir(directory) if os.path.isdir(directory) else []
        return sorted(name for name in names if not name.startswith("."))

    def _list_label_directories(self, image_directory: str) -> list[str]:
        """Return the directories that may have the labels of `image_directory`, by priority."""
        if self._roots:
            relative_path = os.path.relpath(image_directory, self._roots[0])
            return [os.path.normpath(self._roots[1] / relative_path)]
        siblings = []
        if split_path := split_at_image_directory(image_directory):
            parent, rest = split_path
            siblings = [os.path.join(path, *rest) for path in self._find_label_roots(str(parent))]
        return [
            *siblings[:1],
            image_directory,
            *siblings[1:],
            *self._find_label_roots(image_directory),
        ]

    def _find_label_roots(self, parent: str) -> list[str]:
        self._context.dependency_paths += [os.path.join(parent, n) for n in LABEL_DIRECTORY_NAMES]
        return [str(path) for path in find_subdirectories(Path(parent), LABEL_DIRECTORY_NAMES)]

    def _list_label_files(self, directory: str, suffix: str) -> list[str]:
        return [
            os.path.join(directory, name)
            for name in self._list_directory(directory)
            if name.lower().endswith(suffix) and name.lower() not in CLASS_FILE_NAMES
        ]

    def _match_images(self, directory: str) -> dict[str, str | None]:
        names = filter(is_image_path, self._list_directory(directory))
        images = [os.path.join(directory, name) for name in names]
        label_paths: dict[str, str | None] = dict.fromkeys(images)
        label_directories = self._list_label_directories(directory)
        self._label_directories |= dict.fromkeys(label_directories)
        for suffix in LABEL_SUFFIXES:
            for label_directory in label_directories:
                files = self._list_label_files(label_directory, suffix)
                for image, file in self._match_files(images, files).items():
                    selected = label_paths[image]
                    if not selected or not is_readable_label_path(selected):
                        label_paths[image] = file
                    elif is_label_file(file):
                        message = "label files not read because their image has another one"
                        self._context.add_warning(message, f"{file} (read {selected})")
        return label_paths

    def _match_files(self, images: list[str], files: list[str]) -> dict[str, str]:
        """Return the file of each image that has one, by the strictest rule that matches."""
        matches: dict[str, str] = {}
        for get_image_key, get_file_key in _MATCHING_RULES:
            if not files:
                break
            candidates_by_key = _group_by(get_image_key, (i for i in images if i not in matches))
            if not candidates_by_key:
                break
            for key, group in _group_by(get_file_key, files).items():
                if not (candidates := candidates_by_key.get(key)):
                    continue
                self._used_paths.update(group)
                if len(candidates) > 1 and len(group) == 1:
                    name = read_image_name(group[0])
                    candidates = [i for i in candidates if _get_name(i) == name] or candidates
                if len(candidates) == len(group) == 1:
                    matches[candidates[0]] = group[0]
                else:
                    self._report_ambiguous(candidates, group)
            files = [file for file in files if file not in self._used_paths]
        return matches

    def _match_across_directories(
        self, label_paths: dict[str, str | None], directories: list[str]
    ) -> None:
        """Match the files in unconventional `directories` to images whose stem is unique."""
        files = [
            file
            for directory in directories
            for suffix in LABEL_SUFFIXES
            for file in self._list_label_files(directory, suffix)
        ]
        images_by_stem = _group_by(_get_folded_stem, label_paths if files else ())
        for stem, group in _group_by(_get_folded_stem, files).items():
            images = images_by_stem.get(stem, [])
            is_unique = len(images) == len(group) == 1
            if is_unique and not label_paths[images[0]] and is_label_file(group[0]):
                label_paths[images[0]] = group[0]
                self._used_paths.add(group[0])

    def _report_ambiguous(self, images: list[str], files: list[str]) -> None:
        if not any(map(is_label_file, files)):
            return
        if len(images) > 1:
            names = " and ".join(map(_get_name, images))
            example = _get_name(images[0]) + os.path.splitext(files[0])[1]
            message = f"matches both {names}; rename an image, or name the file {example}"
        else:
            message = f"it and {files[1]} both match {images[0]}; remove one of them"
        self._context.add_error(files[0], 0, message)

    def _report_multi_image_files(
        self, label_paths: dict[str, str | None], directories: Iterable[str]
    ) -> None:
        """Report each file with many images' labels whose images would all be background."""
        for directory in directories:
            parent, name = os.path.split(directory)
            prefix = os.path.join(
                parent if name.lower() in LABEL_DIRECTORY_NAMES else directory, ""
            )
            files = (
                file
                for suffix in (".json", ".xml")
                for file in self._list_label_files(directory, suffix)
                if file not in self._used_paths
                and detect_document_format(file) in MULTI_IMAGE_FORMATS
            )
            if file := next(files, None):
                labels = [label for image, label in label_paths.items() if image.startswith(prefix)]
                if labels and not any(labels):
                    message = (
                        f"has the labels of many images, but {prefix} is read as a directory with "
                        "one label file per image; list this file as a source in a dataset YAML"
                    )
                    self._context.add_error(file, 0, message)

    def _report_unused(self, directories: Iterable[str]) -> None:
        for directory in directories:
            for suffix in LABEL_SUFFIXES:
                for file in self._list_label_files(directory, suffix):
                    if file not in self._used_paths and is_label_file(file):
                        self._context.dependency_paths.append(file)
                        self._context.add_warning("label files that match no image", file)


def split_at_image_directory(directory: str | Path) -> tuple[Path, tuple[str, ...]] | None:
    """Return the path before and the components after the last `images` of `directory`, or None.

    The other IMAGE_DIRECTORY_NAMES count only if there is no `images` component.
    """
    parts = Path(directory).parts
    for names in (IMAGE_DIRECTORY_NAMES[:1], IMAGE_DIRECTORY_NAMES):
        for index in reversed(range(len(parts))):
            if parts[index].lower() in names:
                return Path(*parts[:index]), parts[index + 1 :]
    return None


def find_subdirectories(parent: Path, names: Iterable[str]) -> list[Path]:
    """Return the existing directory in `parent` for each of `names`, in a common letter case."""
    directories = []
    for name in names:
        spellings = (name, name.capitalize(), name.upper(), name.replace("jpegi", "JPEGI"))
        paths = (parent / spelling for spelling in spellings)
        if path := next(filter(os.path.isdir, paths), None):
            directories.append(path)
    return directories


def _group_by(get_key: Callable[[str], str], paths: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_key(path)].append(path)
    return groups


def _get_name(path: str) -> str:
    return path.rpartition(os.sep)[2]


def _get_stem(path: str) -> str:
    return _get_name(path).rpartition(".")[0]


def _get_folded_stem(path: str) -> str:
    """Return the folded file name without any image or label suffixes: `A.jpg.txt` is `a`."""
    name = fold_name(_get_name(path))
    while name.endswith(LABEL_SUFFIXES) or is_image_path(name):
        name = name.rpartition(".")[0].rstrip()
    return name


# Pairs of key functions for an image and a label file, from the strictest rule to the loosest.
_MATCHING_RULES: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (_get_name, _get_stem),  # a.jpg.txt
    (_get_stem, _get_stem),  # a.txt
    (lambda image: fold_name(_get_name(image)), lambda file: fold_name(_get_stem(file))),
    (_get_folded_stem, _get_folded_stem),
    (_get_folded_stem, lambda file: UPLOAD_PREFIX.sub("", _get_folded_stem(file))),
    (_get_name, read_image_name),  # the image name inside an XML or JSON file
]
