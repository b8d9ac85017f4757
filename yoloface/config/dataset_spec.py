"""The dataset YAML: the label sources of each split, the class names and the landmark layout."""

import logging
import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from yoloface.config.model_spec import MAX_CLASSES, MAX_LANDMARKS
from yoloface.config.parsing import StrictModel, read_yaml, validate_config
from yoloface.errors import YolofaceError

logger = logging.getLogger(__name__)

SPLIT_NAMES = ("train", "val", "test")
# The names that other tools use for each split, in lower case. CVAT's unnamed subset is `default`.
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "default"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
DEFAULT_VAL_FRACTION = 0.1

# Other tools write these keys. They do not affect the labels.
_UNUSED_KEYS = (
    *("download", "roboflow", "channels", "minival", "skeleton", "kpt_oks_sigmas"),
    *("description", "license", "url"),
)
_NULL_VALUES = ("", "~", "null", "Null", "NULL")
_FRACTION = re.compile(r"0?\.\d+")


class LabelSource(StrictModel):
    """One source of images and labels of a split."""

    labels: Path
    """A directory, an image list, or a file with the labels of many images."""
    images: Path | None = None
    """The image directory, if it is not at a conventional location relative to `labels`."""
    subset: str | None = None
    """The subset to read from a CVAT project's XML file. By default, all images are read."""


class DatasetSpec(StrictModel):
    """The content of a dataset YAML."""

    path: Path = Path()
    train: list[LabelSource] = []
    val: list[LabelSource] = []
    test: list[LabelSource] = []
    val_fraction: float = Field(DEFAULT_VAL_FRACTION, gt=0, lt=1)
    """The fraction of `train` that is held out if `val` has no source. `val: 0.2` sets it."""
    nc: int | None = Field(None, ge=1, le=MAX_CLASSES)
    names: list[str] = Field([], max_length=MAX_CLASSES)
    kpt_shape: (
        tuple[Annotated[int, Field(ge=0, le=MAX_LANDMARKS)], Annotated[int, Field(ge=2, le=3)]]
        | None
    ) = None
    kpt_names: list[str] = Field([], max_length=MAX_LANDMARKS)
    flip_idx: list[int] | None = None

    @field_validator(*SPLIT_NAMES, mode="before")
    @classmethod
    def _parse_sources(cls, value: Any) -> Any:
        items = value if isinstance(value, list) else [value]
        items = [{"labels": item} if isinstance(item, str | Path) else item for item in items]
        return [_normalize_separators(item) for item in items]

    @field_validator("names", mode="before")
    @classmethod
    def _parse_names(cls, value: Any) -> Any:
        if isinstance(value, str) and "," not in value:
            return [value]
        if not isinstance(value, dict):
            return value
        if set(value) != {str(index) for index in range(len(value))}:
            indices = ", ".join(list(value)[:20])
            raise ValueError(f"the class indices must start at 0, without gaps, got {indices}")
        return [value[str(index)] for index in range(len(value))]

    @field_validator("kpt_names", mode="before")
    @classmethod
    def _parse_landmark_names(cls, value: Any) -> Any:
        """Accept one list, or one list per class. Lists that differ name no shared landmarks."""
        if not isinstance(value, dict):
            return value
        lists = list(value.values())
        return lists[0] if lists and all(names == lists[0] for names in lists) else []

    @field_validator("names", "kpt_names")
    @classmethod
    def _validate_unique(cls, names: list[str]) -> list[str]:
        first_indices: dict[str, int] = {}
        for index, name in enumerate(names):
            if not name.strip():
                raise ValueError(f"entry {index} is empty")
            if (first_index := first_indices.setdefault(fold_name(name), index)) != index:
                raise ValueError(
                    f"entries {first_index} ({names[first_index]!r}) and {index} ({name!r}) are "
                    "duplicates; names must differ by more than letter case"
                )
        return names

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.names and self.nc not in (None, len(self.names)):
            raise ValueError(f"nc is {self.nc}, but names has {len(self.names)} entries")
        if self.kpt_names and self.landmark_count not in (0, len(self.kpt_names)):
            raise ValueError(
                f"kpt_shape has {self.landmark_count} landmarks, "
                f"but kpt_names has {len(self.kpt_names)} entries"
            )
        if order := self.flip_idx:
            indices = list(range(self.landmark_count or len(order)))
            if sorted(order) != indices or [order[index] for index in order] != indices:
                raise ValueError(
                    f"flip_idx must list the 0-based flip index of each of the {len(indices)} "
                    f"landmarks, got {order}; kpt_shape: [K, 2] sets the landmark count"
                )
        return self

    @property
    def landmark_count(self) -> int | None:
        """The number of landmarks that `kpt_shape` or `kpt_names` declares, or None."""
        return self.kpt_shape[0] if self.kpt_shape else len(self.kpt_names) or None

    def get_sources(self, split: str) -> list[LabelSource]:
        """Return the sources of `split`, which is one of SPLIT_NAMES."""
        return {"train": self.train, "val": self.val, "test": self.test}[split]


def fold_name(name: str) -> str:
    """Return `name` without differences in letter case, Unicode form and surrounding spaces."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def get_default_class_names(class_count: int) -> list[str]:
    """Return ["face"] for one class, and the indices as strings otherwise."""
    return ["face"] if class_count == 1 else [str(index) for index in range(class_count)]


def load_dataset_spec(path: str | Path) -> DatasetSpec:
    """Return the dataset YAML at `path`, with all of its paths made absolute."""
    path = Path(path)
    document = read_yaml(path, keep_strings=True)
    content: dict[str, Any] = {}
    for key, value in document.items():
        if key in _UNUSED_KEYS or value in _NULL_VALUES:
            continue
        name = SPLIT_ALIASES.get(key.lower(), key)
        if name in content:
            raise YolofaceError(f"{path}: '{key}' sets the {name} split a second time")
        content[name] = value
    if isinstance(value := content.get("val"), str) and _FRACTION.fullmatch(value):
        content["val_fraction"] = content.pop("val")
    spec = validate_config(DatasetSpec, _normalize_separators(content, ("path",)), path)
    return _resolve_paths(spec, path, is_roboflow="roboflow" in document)


def _normalize_separators(mapping: Any, keys: tuple[str, ...] = ("labels", "images")) -> Any:
    if not isinstance(mapping, dict):
        return mapping
    return {
        key: value.replace("\\", "/") if key in keys and isinstance(value, str) else value
        for key, value in mapping.items()
    }


def _resolve_paths(spec: DatasetSpec, yaml_path: Path, is_roboflow: bool) -> DatasetSpec:
    """Return `spec` with absolute paths, based at the first directory that has its first source."""
    yaml_directory = Path(os.path.abspath(yaml_path.parent))
    declared_root = os.path.expanduser(spec.path)

    def resolve_path(root: Path, path: Path) -> Path:
        candidates = [Path(os.path.abspath(root / os.path.expanduser(path)))]
        if path.parts[:1] == ("..",):
            # Roboflow writes ../train/images for a directory that is next to the YAML.
            candidates.insert(0 if is_roboflow else 1, yaml_directory.joinpath(*path.parts[1:]))
        return next(filter(os.path.exists, candidates), candidates[0])

    roots = [
        yaml_directory / declared_root,
        Path.cwd() / declared_root,
        yaml_directory,  # `path` is stale: the dataset was moved together with its YAML
        yaml_directory.parent,  # the sources start with the name of the YAML's directory
    ]
    root = roots[0]
    if sources := spec.train or spec.val or spec.test:
        first_path = sources[0].labels
        if first_path.parts[:1] != (yaml_directory.name,):
            roots.pop()
        root = next((r for r in roots if os.path.exists(resolve_path(r, first_path))), root)
    if root != roots[0]:
        logger.info("%s: its paths are relative to %s", yaml_path, os.path.abspath(root))

    updates: dict[str, Any] = {"path": Path(os.path.abspath(root))}
    for split in SPLIT_NAMES:
        sources = [
            LabelSource(
                labels=resolve_path(root, source.labels),
                images=source.images and resolve_path(root, source.images),
                subset=source.subset,
            )
            for source in spec.get_sources(split)
        ]
        # Roboflow lists all three splits, but exports only those that have images.
        is_optional = is_roboflow and split != "train"
        updates[split] = [s for s in sources if not is_optional or os.path.exists(s.labels)]
    return spec.model_copy(update=updates)
