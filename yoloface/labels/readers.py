"""Detects the format of a label source, and reads it into image records."""

import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from yoloface.config.dataset_spec import LabelSource, fold_name
from yoloface.errors import YolofaceError
from yoloface.io.images import is_image_path
from yoloface.labels.formats.coco import read_coco
from yoloface.labels.formats.cvat import read_cvat
from yoloface.labels.formats.documents import read_json
from yoloface.labels.formats.label_studio import read_label_studio
from yoloface.labels.formats.per_image import read_label_file
from yoloface.labels.formats.wider import parse_image_header, read_retinaface, read_wider
from yoloface.labels.formats.yolo import YoloReader
from yoloface.labels.image_paths import ImageLocator, contains_images, read_image_list
from yoloface.labels.matching import (
    IMAGE_DIRECTORY_NAMES,
    LABEL_DIRECTORY_NAMES,
    LabelMatcher,
    find_subdirectories,
)
from yoloface.labels.records import ImageRecord, MissingLabelsError, ParseContext, iter_lines


def read_label_source(source: LabelSource, context: ParseContext) -> Iterator[ImageRecord]:
    """Yield one record per image of `source`, whose paths are absolute."""
    path = source.labels
    context.dependency_paths.append(str(path))
    with context.catch_errors(path):
        if path.is_dir():
            yield from _read_directory(path, source.images, context)
        elif path.suffix.lower() == ".json":
            yield from _read_json_source(path, source.images, context)
        elif path.suffix.lower() == ".xml":
            yield from read_cvat(path, source.images, source.subset, context)
        else:
            yield from _read_text_source(path, source.images, context)


def _read_directory(
    directory: Path, image_directory: Path | None, context: ParseContext
) -> Iterator[ImageRecord]:
    if not image_directory and not contains_images(directory):
        image_directory = _find_image_directory(directory)
    roots = (image_directory, directory) if image_directory else None
    label_paths = LabelMatcher(context, roots).match_directory(image_directory or directory)
    yield from _read_label_files(image_directory or directory, label_paths, label_paths, context)


def _find_image_directory(label_directory: Path) -> Path | None:
    """Return the image directory of a label directory such as `labels/train` or `Annotations`."""
    for path in (label_directory, label_directory.parent):
        if path.name.lower() in LABEL_DIRECTORY_NAMES:
            for image_root in find_subdirectories(path.parent, IMAGE_DIRECTORY_NAMES):
                return image_root / label_directory.relative_to(path)
    return None


def _read_json_source(
    path: Path, image_directory: Path | None, context: ParseContext
) -> Iterator[ImageRecord]:
    content = read_json(path)
    if isinstance(content, list):
        yield from read_label_studio(content, path, image_directory, context)
    elif "shapes" in content:
        raise YolofaceError(f"{path}: is the LabelMe file of one image; pass its directory")
    else:
        yield from read_coco(content, path, image_directory, context)


def _read_text_source(
    path: Path, image_directory: Path | None, context: ParseContext
) -> Iterator[ImageRecord]:
    lines = [text for _, text in itertools.islice(iter_lines(path), 2000)]
    if not lines:
        raise MissingLabelsError(f"{path}: the file is empty")
    if lines[0].startswith("#"):
        names = [parse_image_header(text)[0] for text in lines if text.startswith("#")]
        yield from read_retinaface(
            path, ImageLocator(path, image_directory, names, context), context
        )
    elif path.parent.parent.name == "ImageSets":  # Pascal VOC lists image names without a suffix
        image_directory = image_directory or path.parents[2] / "JPEGImages"
        locator = ImageLocator(path, image_directory, [], context)
        image_paths = [locator.resolve_path(text) for _, text in iter_lines(path)]
        yield from _read_listed_images(path, image_paths, context)
    elif not is_image_path(lines[0].strip('"')):
        raise YolofaceError(
            f"{path}: unknown format; the first line must be an image path, got {lines[0][:60]!r}"
        )
    elif len(lines) > 1 and lines[1].isdecimal():
        names = [text for text in lines if is_image_path(text)]
        yield from read_wider(path, ImageLocator(path, image_directory, names, context), context)
    else:
        yield from _read_listed_images(path, read_image_list(path, context.settings.root), context)


def _read_listed_images(
    list_path: Path, image_paths: list[str], context: ParseContext
) -> Iterator[ImageRecord]:
    label_paths = LabelMatcher(context).match_images(image_paths)
    # The list may differ from the directory in letter case or Unicode form.
    actual_paths = {fold_name(path): path for path in label_paths}
    image_paths = [
        path if path in label_paths else actual_paths.get(fold_name(path), path)
        for path in image_paths
    ]
    yield from _read_label_files(list_path, image_paths, label_paths, context)


def _read_label_files(
    source_path: Path,
    image_paths: Collection[str],
    label_paths: dict[str, str | None],
    context: ParseContext,
) -> Iterator[ImageRecord]:
    if not image_paths:
        raise MissingLabelsError(f"{source_path}: contains no images")
    yolo_reader, has_labels = YoloReader(context), False
    for image_path in image_paths:
        label_path = label_paths.get(image_path)
        if label_path and (record := read_label_file(image_path, label_path, yolo_reader, context)):
            has_labels = True
            yield record
        else:
            context.add_warning("images without a label file, which are background", image_path)
            yield ImageRecord(image_path, str(source_path))
    yolo_reader.report_polygons()
    if not has_labels and not context.errors:
        example = os.path.basename(os.path.splitext(next(iter(image_paths)))[0])
        raise MissingLabelsError(
            f"{source_path}: no label file was found for any image; expected {example}.txt, .xml "
            "or .json next to the image, or with labels/ in place of images/ in its path. "
            "`yoloface autolabel` labels images with a model"
        )
