"""Infers the splits of a dataset from the layout of a directory that has no dataset YAML."""

import itertools
import logging
import os
import re
from pathlib import Path

from yoloface.config.dataset_spec import (
    SPLIT_ALIASES,
    SPLIT_NAMES,
    DatasetSpec,
    LabelSource,
    load_dataset_spec,
)
from yoloface.errors import YolofaceError
from yoloface.io.images import is_image_path
from yoloface.labels.formats.cvat import list_cvat_subsets
from yoloface.labels.formats.documents import MULTI_IMAGE_FORMATS, detect_document_format
from yoloface.labels.image_paths import EXCLUDED_DIRECTORIES, contains_images
from yoloface.labels.matching import IMAGE_DIRECTORY_NAMES, LabelMatcher, find_subdirectories
from yoloface.labels.records import ParseContext, iter_lines

logger = logging.getLogger(__name__)

type SourcesBySplit = dict[str, list[LabelSource]]

_YAML_SUFFIXES = (".yaml", ".yml")
_SPLIT_KEY = re.compile(rf"(^|[{{,])\s*[\"']?({'|'.join(SPLIT_ALIASES)})[\"']?\s*:", re.I | re.M)
_WIDER_FILE_NAME = re.compile(r"label(v2)?\.txt|.*_bbx_gt\.txt", re.I)
_ANNOTATION_DIRECTORY_NAMES = ("annotations", "labels", "wider_face_split")
_MAX_MULTI_IMAGE_FILE_COUNT = 50  # a directory with more JSON or XML files has one per image


def find_dataset_yaml(path: Path) -> Path | None:
    """Return `path` if it is a YAML file, or else the dataset YAML in the directory `path`."""
    if not path.is_dir():
        return path if path.suffix.lower() in _YAML_SUFFIXES else None
    names = [name for name in _list_names(path) if name.lower().endswith(_YAML_SUFFIXES)]
    for stem in ("data", "dataset"):
        if preferred := [name for name in names if Path(name).stem.lower() == stem]:
            return path / preferred[0]
    names = [name for name in names if _has_split_key(path / name)]
    if len(names) > 1:
        raise YolofaceError(f"{path}: has several dataset YAMLs ({', '.join(names)}); pass one")
    return path / names[0] if names else None


def resolve_dataset_spec(path: str | Path) -> tuple[DatasetSpec, Path | None]:
    """Return the spec of a dataset YAML, a directory or a label file, and its YAML or None."""
    path = Path(path).expanduser()
    if not path.exists():
        raise YolofaceError(f"{path}: no such file or directory")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar") and path.is_file():
        raise YolofaceError(f"{path}: is an archive; extract it and pass the directory")
    path = _enter_wrapper_directories(path)
    if yaml_path := find_dataset_yaml(path):
        spec = load_dataset_spec(yaml_path)
        updates = {name: list(map(_resolve_source, spec.get_sources(name))) for name in SPLIT_NAMES}
        return spec.model_copy(update=updates), yaml_path
    path = Path(os.path.abspath(path))
    if path.is_dir():
        root, sources = path, _discover_sources(path)
    elif path.name == "obj.data":
        root, sources = path.parent, _discover_sources(path.parent)
    else:
        root, sources = path.parent, _expand_subsets(path, "train")
    for split in SPLIT_NAMES:
        for source in sources.get(split, []):
            subset = f", subset {source.subset}" if source.subset else ""
            logger.info("Found %s in %s%s", split, source.labels, subset)
    return DatasetSpec.model_validate({"path": root, **sources}), None


def find_dataset_root(directory: Path) -> Path:
    """Return the dataset directory that `directory` is a part of, such as `images/train`."""
    root = directory
    for _ in range(2):  # images/train or train/images
        is_part = root.name.lower() in IMAGE_DIRECTORY_NAMES or _is_split_directory(root)
        if is_part and not find_dataset_yaml(root):
            root = root.parent
    return root


def is_multi_image_file(path: Path) -> bool:
    """Return whether `path` is a file with the labels of many images, unlike an image list."""
    if not path.is_file() or path.suffix.lower() in (".json", ".xml"):
        return path.is_file()
    lines = [text for _, text in itertools.islice(iter_lines(path), 2)]
    is_wider = len(lines) == 2 and is_image_path(lines[0]) and lines[1].isdecimal()
    return is_wider or any(line.startswith("#") for line in lines)


def _resolve_source(source: LabelSource) -> LabelSource:
    """Return `source`, or the one file that has all labels of the directory that it names."""
    directory = source.labels
    if source.images or not os.path.isdir(directory):
        return source
    paths = _list_multi_image_files(directory)
    if len(paths) != 1 or any(LabelMatcher(ParseContext()).match_directory(directory).values()):
        return source
    return source.model_copy(update={"labels": paths[0]})


def _has_split_key(path: Path) -> bool:
    with open(path, errors="replace", encoding="utf-8-sig") as file:
        return bool(_SPLIT_KEY.search(file.read(1 << 16)))


def _list_names(directory: Path) -> list[str]:
    names = sorted(os.listdir(directory))
    return [name for name in names if not name.startswith(".") and name not in EXCLUDED_DIRECTORIES]


def _enter_wrapper_directories(path: Path) -> Path:
    """Return the innermost directory of a chain such as an extracted `export/export/`."""
    while path.is_dir() and len(names := _list_names(path)) == 1:
        child = path / names[0]
        is_conventional = names[0].lower() in IMAGE_DIRECTORY_NAMES or _is_split_directory(child)
        if is_conventional or child.is_symlink() or not child.is_dir():
            break
        path = child
    return path


def _get_split(name: str) -> str | None:
    """Return the split that a name such as `valid`, `instances_val2017` or `WIDER_train` has."""
    splits = {SPLIT_ALIASES.get(word) for word in re.findall(r"[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def _is_split_directory(path: Path) -> bool:
    # `test_tubes` and `train station` are subjects, not splits.
    words = re.findall(r"[a-z]+", path.name.lower())
    words = [word for word in words if word not in ("obj", "data", "wider", "set", "images")]
    return len(words) == 1 and words[0] in SPLIT_ALIASES and path.is_dir()


def _discover_sources(root: Path) -> SourcesBySplit:
    sources = (
        _find_multi_image_sources(root) or _find_image_lists(root) or _find_split_directories(root)
    )
    if sources:
        return sources
    if (root / "JPEGImages").is_dir():  # the other directories of Pascal VOC have mask images
        return {"train": [LabelSource(labels=root / "JPEGImages")]}
    image_directories = find_subdirectories(root, IMAGE_DIRECTORY_NAMES[:1])
    if image_directories and not any(map(is_image_path, _list_names(root))):
        others = (root / name for name in _list_names(root) if name.lower() != "images")
        _warn_unused([path for path in others if path.is_dir() and contains_images(path)])
        return {"train": [LabelSource(labels=image_directories[0])]}
    return {"train": [LabelSource(labels=root)]}


def _warn_unused(directories: list[Path]) -> None:
    for directory in directories:
        logger.warning("Warning: the images in %s are in no split and are not used", directory)


def _find_multi_image_sources(root: Path, default_split: str | None = None) -> SourcesBySplit:
    """Return the files in `root` or its annotation directory that have many images' labels."""
    paths_by_split: dict[str, list[Path]] = {}
    for directory in (root, *find_subdirectories(root, _ANNOTATION_DIRECTORY_NAMES)):
        for path in _list_multi_image_files(directory):
            split = default_split or _get_split(path.stem) or "train"
            paths_by_split.setdefault(split, []).append(path)
    sources: SourcesBySplit = {}
    for split, paths in paths_by_split.items():
        # COCO has the same images in instances_*.json and person_keypoints_*.json.
        paths = [path for path in paths if "keypoints" in path.name] or paths
        paths = [path for path in paths if not path.name.startswith("captions")] or paths
        if len(paths) > 1:
            raise YolofaceError(
                f"{root}: has several label files for the {split} split "
                f"({', '.join(path.name for path in paths)}); pass one of them instead of the "
                "directory, or list them in a dataset YAML"
            )
        for name, subsets in _expand_subsets(paths[0], split).items():
            sources.setdefault(name, []).extend(subsets)
    return sources


def _list_multi_image_files(directory: Path) -> list[Path]:
    names = _list_names(directory)
    image_stems = {os.path.splitext(name)[0] for name in names if is_image_path(name)}
    names = [name for name in names if os.path.splitext(name)[0] not in image_stems]
    documents = [name for name in names if name.lower().endswith((".json", ".xml"))]
    paths = [
        directory / name for name in documents if len(documents) <= _MAX_MULTI_IMAGE_FILE_COUNT
    ]
    paths = [p for p in paths if detect_document_format(p) in MULTI_IMAGE_FORMATS]
    text_paths = [directory / name for name in names if _WIDER_FILE_NAME.fullmatch(name)]
    return paths + [path for path in text_paths if _starts_with_image_path(path)]


def _starts_with_image_path(path: Path) -> bool:
    with open(path, errors="replace", encoding="utf-8-sig") as file:
        first_line = file.read(4096).strip().partition("\n")[0]
    return any(is_image_path(word.strip('"')) for word in first_line.split())


def _expand_subsets(path: Path, split: str) -> SourcesBySplit:
    """Return the file `path` as one source of `split`, or one source per CVAT subset."""
    subsets = list_cvat_subsets(path) if detect_document_format(path) == "cvat" else []
    if len(subsets) < 2:
        return {split: [LabelSource(labels=path)]}
    sources: SourcesBySplit = {}
    for subset in subsets:
        source = LabelSource(labels=path, subset=subset)
        sources.setdefault(_get_split(subset) or split, []).append(source)
    return sources


def _find_image_lists(root: Path) -> SourcesBySplit:
    """Return lists such as Darknet's train.txt and Pascal VOC's ImageSets/Main/train.txt."""
    for directory in (root, root / "ImageSets" / "Main"):
        sources: SourcesBySplit = {}
        for name in _list_names(directory) if directory.is_dir() else ():
            stem, suffix = os.path.splitext(name.lower())
            if suffix == ".txt" and (split := SPLIT_ALIASES.get(stem)):
                path = directory / name
                if _starts_with_image_path(path) if directory == root else path.stat().st_size:
                    sources.setdefault(split, []).append(LabelSource(labels=path))
        if "train" not in sources and (directory / "trainval.txt").is_file():
            sources = {"test": sources.get("test", [])}
            sources["train"] = [LabelSource(labels=directory / "trainval.txt")]
        if "train" in sources:
            return sources
    return {}


def _find_split_directories(root: Path) -> SourcesBySplit:
    """Return the sources of a layout such as `train/`, `valid/` or `images/train/`."""
    for parent in (root, *find_subdirectories(root, IMAGE_DIRECTORY_NAMES)):
        names = _list_names(parent)
        has_images = any(map(is_image_path, names))
        directories = [parent / name for name in names if not os.path.splitext(name)[1]]
        directories = [path for path in directories if path.is_dir() and contains_images(path)]
        sources: SourcesBySplit = {}
        for directory in filter(_is_split_directory, directories):
            split = _get_split(directory.name) or "train"
            file_sources = _find_multi_image_sources(directory, split)
            for name, found in (file_sources or {split: [LabelSource(labels=directory)]}).items():
                sources.setdefault(name, []).extend(found)
        others = [path for path in directories if not _is_split_directory(path)]
        if "train" in sources or (sources and not others and not has_images):
            _warn_unused(others + [parent] * has_images)
            return sources
    return {}
