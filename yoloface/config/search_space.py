"""The hyperparameter search space of `yoloface tune`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from yoloface.config.loader import load_config
from yoloface.config.parsing import StrictModel, iter_dotted_keys, read_yaml, validate_config
from yoloface.config.schema import Config
from yoloface.errors import YolofaceError, format_suggestion
from yoloface.io.files import CONFIG_DIRECTORY

DEFAULT_SEARCH_SPACE_PATH = CONFIG_DIRECTORY / "search_spaces" / "default.yaml"
# These keys define the fitness, so trials that differ in them could not be compared.
_METRIC_KEYS = (
    "data.dataset",
    "train.single_class",
    "ignore.classes",
    "val.min_size",
    "val.fitness",
)


@dataclass(frozen=True)
class Range:
    """A closed interval. It contains only integers if both bounds are integers."""

    low: float
    high: float
    is_log: bool = False

    @property
    def is_integer(self) -> bool:
        """Whether only integers are sampled."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


type SearchSpace = dict[str, Range | Sequence[JsonValue]]  # a range or choices, by config key


class _DimensionSpec(StrictModel):
    low: float | None = None
    high: float | None = None
    log: bool = False
    factor: float | None = Field(None, gt=1)
    choices: list[JsonValue] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        keys = self.model_dump(exclude_defaults=True).keys()
        if keys not in ({"low", "high"}, {"low", "high", "log"}, {"factor"}, {"choices"}):
            raise ValueError(
                f"expected low and high (and optionally log), factor, or choices, got {list(keys)}"
            )
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g})")
            if self.log and self.low <= 0:
                raise ValueError(f"with log, low must be positive, got {self.low:g}")
        return self


def load_search_space(path: str | Path | None, config: Config) -> SearchSpace:
    """Return the search space in the YAML file `path` (None: the default) around `config`.

    The default space omits the keys that have no effect with `config`.
    """
    source = DEFAULT_SEARCH_SPACE_PATH if path is None else Path(path).expanduser()
    entries = _flatten_sections(read_yaml(source))
    if path is None:
        entries = {key: entry for key, entry in entries.items() if _is_active(key, entry, config)}
    if not entries:
        raise YolofaceError(f"{source}: contains no keys to search")
    space: SearchSpace = {}
    for key, entry in entries.items():
        _validate_key(key, source)
        location = f"{source}: {key}"
        if not isinstance(entry, dict):
            raise YolofaceError(
                f"{location}: expected {{low: L, high: H}}, {{factor: F}} or {{choices: [...]}}, "
                f"got {entry!r}"
            )
        spec = validate_config(_DimensionSpec, entry, location)
        try:
            space[key] = _resolve_dimension(key, spec, config)
        except YolofaceError as error:
            cause = str(error).removeprefix(f"the arguments: {key}: ")
            raise YolofaceError(f"{location}: {cause}") from None
    return space


def get_config_value(config: Config, key: str) -> JsonValue:
    """Return the value of the dotted `key` as JSON types, or None if its section is unset."""
    value: Any = config.model_dump(mode="json")
    for name in key.split("."):
        value = value and value.get(name)
    return value


def _flatten_sections(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` by dotted key, so that a space may be nested like a config file."""
    entries: dict[str, Any] = {}
    for key, entry in content.items():
        is_section = isinstance(entry, dict) and not entry.keys() & _DimensionSpec.model_fields
        if is_section and key in Config.model_fields:
            entries |= {f"{key}.{name}": item for name, item in entry.items()}
        else:
            entries[key] = entry
    return entries


def _is_active(key: str, entry: dict[str, Any], config: Config) -> bool:
    if key == "optimizer.muon_rate":
        return config.optimizer.kind == "muon"
    return "factor" not in entry or bool(get_config_value(config, key))


def _validate_key(key: str, source: Path) -> None:
    valid_keys = list(iter_dotted_keys(Config))
    if key not in valid_keys and not key.startswith("model."):
        raise YolofaceError(f"{source}: unknown key '{key}'{format_suggestion(key, valid_keys)}")
    if any(f"{metric_key}.".startswith(f"{key}.") for metric_key in _METRIC_KEYS):
        raise YolofaceError(f"{source}: {key} cannot be searched, because it changes the metric")


def _resolve_dimension(key: str, spec: _DimensionSpec, config: Config) -> Range | list[JsonValue]:
    """Return the range or the choices of `key`, whose bounds or values must all be valid."""

    def apply_value(value: JsonValue) -> JsonValue:
        return get_config_value(load_config(config, {key: value}), key)

    if spec.choices is not None:
        for choice in spec.choices:
            apply_value(choice)
        return spec.choices
    low, high = spec.low, spec.high
    if spec.factor is not None:
        base_value = get_config_value(config, key)
        if not isinstance(base_value, int | float) or base_value <= 0:
            raise YolofaceError(
                f"factor needs a positive value in the base config, got {base_value!r}; "
                "use low and high"
            )
        low, high = base_value / spec.factor, base_value * spec.factor
        if isinstance(base_value, int):
            low, high = max(round(low), 1), round(high)
    # The schema converts each bound to the key's type, which tells integer keys from others.
    bounds = apply_value(low), apply_value(high)
    if not (type(bounds[0]) in (int, float) and type(bounds[1]) in (int, float)):
        raise YolofaceError("the key does not have a numeric value; use choices")
    return Range(*bounds, is_log=spec.log or spec.factor is not None)  # type: ignore[arg-type]
