"""Merges config files, an upstream hyp file and overrides into a training configuration."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from yoloface.config.data_schema import SYNTHETIC_DATASET
from yoloface.config.hyp import load_hyp_overrides
from yoloface.config.key_hints import get_key_hint
from yoloface.config.model_spec import load_table
from yoloface.config.parsing import StrictModel, find_yaml, parse_yaml, read_yaml, validate_config
from yoloface.config.schema import Config
from yoloface.errors import YolofaceError
from yoloface.io.files import BUNDLED_MODELS, CONFIG_DIRECTORY

type Overrides = Sequence[str] | Mapping[str, Any]

_SECTIONS = [
    name for name, field in Config.model_fields.items() if isinstance(field.default, StrictModel)
]
_DURATION_KEYS = ("schedule.epochs", "schedule.minutes")
_PATH_KEYS = ("weights", "data.dataset", "distill.teacher")
_CLASS_NAMES_KEY = "ignore.classes"  # read as typed: YAML's boolean `no` would become the index 0
_BUILT_IN_NAMES = (*BUNDLED_MODELS, SYNTHETIC_DATASET)
_ARGUMENT_SOURCE = "the arguments"


def load_config(
    cfg: str | Path | Config | None = None,
    overrides: Overrides = (),
    *,
    hyp: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Config:
    """Return the configuration that results from the arguments. Later ones take precedence.

    Args:
        cfg: A config file, a model YAML, the bundled name of either, or a `Config`.
        hyp: An upstream hyp file. It also makes `published.yaml` the base of `cfg`.
        overrides: `section.key=value` strings, or values by dotted key.
        flags: Values by dotted key.
    """
    merger = _ConfigMerger()
    if hyp is not None:
        merger.merge_file(CONFIG_DIRECTORY / "published.yaml")
    if isinstance(cfg, Config):
        merger.merge_values(cfg.model_dump(), "cfg")
    elif cfg is not None:
        merger.merge_file(_find_config_file(cfg, Path()))
    if hyp is not None:
        merger.merge_values(load_hyp_overrides(Path(hyp)), str(hyp))
    if isinstance(overrides, Mapping):
        merger.merge_values(overrides, _ARGUMENT_SOURCE)
    else:
        for override in [overrides] if isinstance(overrides, str) else overrides:
            merger.merge_values(_parse_override(override), "the command line")
    merger.merge_values(flags or {}, _ARGUMENT_SOURCE)
    if merger.content.get("weights"):
        # The learning rates for a new network would destroy pretrained weights.
        merger.apply_defaults(CONFIG_DIRECTORY / "finetune.yaml")
    return validate_config(Config, merger.content, merger.get_source)


def dump_config(config: Config) -> str:
    """Return `config` as YAML text that `load_config` reads back unchanged."""
    content = config.model_dump()
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)


def get_path_values(config: Config) -> dict[str, str]:
    """Return the paths in `config` by dotted key, without unset keys and bundled names."""
    values = {key: operator.attrgetter(key)(config) for key in _PATH_KEYS}
    return {key: value for key, value in values.items() if value not in (None, *_BUILT_IN_NAMES)}


def _parse_override(override: str) -> dict[str, Any]:
    key, separator, text = override.partition("=")
    if not separator:
        raise YolofaceError(f"expected an override of the form section.key=value, got '{override}'")
    key = key.strip()
    return {key: parse_yaml(text, override, keep_strings=key == _CLASS_NAMES_KEY)}


def _find_config_file(name: str | Path, base_directory: Path) -> Path:
    try:
        return find_yaml(name, base_directory, CONFIG_DIRECTORY)
    except YolofaceError as error:
        try:
            return find_yaml(name, base_directory, CONFIG_DIRECTORY / "models")
        except YolofaceError:
            raise error from None


class _ConfigMerger:
    """Merges values from several sources, and records the source of each key for error messages."""

    def __init__(self) -> None:
        self.content: dict[str, Any] = {}
        self._sources: dict[str, str] = {}

    def merge_file(self, path: Path, descendants: tuple[Path, ...] = ()) -> None:
        """Merge the file that `path` extends, then `path`. `descendants` extend `path`."""
        if path.resolve() in descendants:
            raise YolofaceError(f"{path}: extends itself")
        values = read_yaml(path)
        if "backbone" in values:
            values = {"model": values}
        if (parent := values.pop("extends", None)) is not None:
            try:
                parent_path = _find_config_file(str(parent), path.parent)
            except YolofaceError as error:
                raise YolofaceError(f"{path}: extends: {error}") from None
            self.merge_file(parent_path, (*descendants, path.resolve()))
        values = _flatten_sections(values)
        if isinstance(values.get(_CLASS_NAMES_KEY), list | bool):
            strings = read_yaml(path, keep_strings=True)
            values[_CLASS_NAMES_KEY] = (
                strings[_CLASS_NAMES_KEY]
                if _CLASS_NAMES_KEY in strings
                else strings["ignore"]["classes"]
            )
        self.merge_values(values, str(path), path.parent)

    def merge_values(
        self, values: Mapping[str, Any], source: str, base_directory: Path = Path()
    ) -> None:
        """Merge nested or dotted `values`, whose relative paths start in `base_directory`."""
        for key, value in _flatten_sections(values).items():
            if hint := get_key_hint(key, value):
                raise YolofaceError(f"{source}: {hint}")
            try:
                value = _resolve_path_value(key, value, base_directory)
            except YolofaceError as error:
                raise YolofaceError(f"{source}: {key}: {error}") from None
            section, separator, name = key.partition(".")
            if separator and section in (*_SECTIONS, "model"):
                previous = self.content.get(section)
                previous = previous if isinstance(previous, dict) else {}
                self.content[section] = previous | {name: value}
            else:
                self.content[key] = value
            self._sources[key] = source

    def apply_defaults(self, path: Path) -> None:
        """Take from the file `path` every section key that is not set yet."""
        defaults = _ConfigMerger()
        defaults.merge_file(path)
        for name in _SECTIONS:
            if isinstance(section := self.content.get(name, {}), dict):
                self.content[name] = defaults.content.get(name, {}) | section

    def get_source(self, key: str) -> str:
        """Return the last source that set the dotted `key`, its parent or one of its children."""
        sources = [
            source
            for merged_key, source in self._sources.items()
            if f"{key}.".startswith(f"{merged_key}.") or merged_key.startswith(f"{key}.")
        ]
        return sources[-1] if sources else "the configuration"


def _flatten_sections(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` by dotted key. One duration key that is set unsets the other."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if key in _SECTIONS and isinstance(value, dict | None):
            flat_values |= {f"{key}.{name}": item for name, item in (value or {}).items()}
        elif key == "data" and isinstance(value, str | Path):
            flat_values["data.dataset"] = value
        else:
            flat_values[key] = value
    if any(flat_values.get(key) is not None for key in _DURATION_KEYS):
        return dict.fromkeys(_DURATION_KEYS) | flat_values
    return flat_values


def _resolve_path_value(key: str, value: Any, base_directory: Path) -> Any:
    """Return `value` as an absolute path or a loaded model spec, if `key` names a file."""
    if not isinstance(value, str | Path):
        return value
    if key == "model":
        return load_table(value, base_directory).model_dump()
    if key not in _PATH_KEYS or value in _BUILT_IN_NAMES:
        return value
    path = os.path.abspath(base_directory / Path(value).expanduser())
    # The WIDER FACE configs point to data/ of a clone. An installed package has no such directory.
    is_missing_from_package = base_directory == CONFIG_DIRECTORY and not os.path.exists(path)
    return path if value and not is_missing_from_package else None
