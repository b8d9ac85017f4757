"""Parses YAML into typed models, with error messages that name the file and the key."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from yoloface.errors import YolofaceError, format_suggestion
from yoloface.io.files import read_text

MAX_YAML_BYTES = 2_000_000
MAX_YAML_VALUES = 50_000  # keys included, with aliases expanded
MAX_YAML_DEPTH = 32
_MAX_PLAIN_SCALAR_LENGTH = 2_000  # converting a longer integer takes quadratic time
_MAX_REPORTED_KEYS = 20


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys. Field docstrings are the documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class _UniqueKeyLoader(yaml.CSafeLoader):
    """Rejects duplicate keys, of which PyYAML would keep the last, and reads dates as strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    problem = f"duplicate key '{key.value}'"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


class _StringLoader(_UniqueKeyLoader):
    """Reads every scalar as the string that was typed, so that `007` and `no` are unchanged."""


def _construct_string(loader: yaml.CSafeLoader, node: Any) -> str:
    return str(loader.construct_scalar(node))


_UniqueKeyLoader.add_constructor("tag:yaml.org,2002:timestamp", _construct_string)
for _tag in ("null", "bool", "int", "float", "value", "binary"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_string)


def parse_yaml(text: str, source: object, *, keep_strings: bool = False) -> Any:
    """Return the value of the YAML document `text`. Error messages start with `source`.

    With `keep_strings`, numbers, booleans and nulls are returned as the strings that were typed.
    """
    try:
        _validate_limits(text, source)
        return yaml.load(text, _StringLoader if keep_strings else _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line_index = error.problem_mark.line if error.problem_mark else 0
        hint = _get_syntax_hint(text.split("\n")[: line_index + 1])
        # PyYAML splits some sentences into a context and a problem that starts with "but".
        is_continuation = (error.problem or "").startswith("but ")
        problem = f"{error.context}, {error.problem}" if is_continuation else error.problem
        raise YolofaceError(f"{source}:{line_index + 1}: {problem}{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError) as error:
        # PyYAML raises built-in errors for a value that contradicts its tag, such as `!!int x`.
        raise YolofaceError(f"{source}: invalid YAML: {error}") from None


def _get_syntax_hint(lines: list[str]) -> str:
    """Return the end of the message for a syntax error in the last of `lines`."""
    if "\t" in lines[-1]:
        return "; indent YAML with spaces, not tabs"
    if lines[-1].startswith("```"):
        return "; remove the Markdown code fence"
    for line_number, line in enumerate(lines, start=1):
        if "\N{NO-BREAK SPACE}" in line:
            return f"; replace the no-break space (U+00A0) in line {line_number} with a space"
    return ""


def _validate_limits(text: str, source: object) -> None:
    """Raise YolofaceError if `text`, with its aliases expanded, exceeds a limit.

    This reads the event stream, so it takes linear time and does not recurse.
    """
    value_count = character_count = 0
    open_collections: list[tuple[str | None, int, int]] = []  # the anchor and both counts so far
    max_depths = [0]  # the greatest depth reached in the document and in each open collection
    anchor_sizes: dict[str | None, tuple[int, int, int]] = {}  # values, characters, height
    for event in yaml.parse(text, yaml.CSafeLoader):
        location = f"{source}:{event.start_mark.line + 1 if event.start_mark else 1}"
        depth = len(open_collections)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count, character_count))
            anchor_sizes[event.anchor] = (0, 0, MAX_YAML_DEPTH + 1)  # an alias to it is a cycle
            max_depths.append(depth + 1)
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first_value, first_character = open_collections.pop()
            max_depth = max_depths.pop()
            counts = (value_count - first_value, character_count - first_character)
            anchor_sizes[anchor] = (*counts, max_depth - depth + 1)
            max_depths[-1] = max(max_depths[-1], max_depth)
        elif isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.ScalarEvent):
                if len(event.value) > _MAX_PLAIN_SCALAR_LENGTH and (event.tag or not event.style):
                    limit = f"{_MAX_PLAIN_SCALAR_LENGTH:,} characters"
                    raise YolofaceError(f"{location}: an unquoted value has more than {limit}")
                anchor_sizes[event.anchor] = (1, len(event.value), 0)
            values, characters, height = anchor_sizes.get(event.anchor, (0, 0, 0))
            value_count += values
            character_count += characters
            max_depths[-1] = max(max_depths[-1], depth + height)
        if max_depths[-1] > MAX_YAML_DEPTH:
            raise YolofaceError(f"{location}: nested more than {MAX_YAML_DEPTH} levels deep")
        if value_count > MAX_YAML_VALUES or character_count > MAX_YAML_BYTES:
            raise YolofaceError(
                f"{location}: more than {MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES:,} "
                "characters, with the aliases expanded"
            )


def read_yaml(path: Path, *, keep_strings: bool = False) -> dict[str, Any]:
    """Return the top-level mapping of the YAML file `path`. See `parse_yaml`."""
    if path.is_file() and (byte_count := path.stat().st_size) > MAX_YAML_BYTES:
        raise YolofaceError(
            f"{path}: a YAML file may have {MAX_YAML_BYTES:,} bytes, got {byte_count:,}"
        )
    content = parse_yaml(read_text(path), path, keep_strings=keep_strings)
    if not isinstance(content, dict):
        raise YolofaceError(f"{path}: expected lines of 'key: value'")
    return {str(key): value for key, value in content.items()}


def find_yaml(name: str | Path, base_directory: Path, bundled_directory: Path) -> Path:
    """Return the file `name` relative to `base_directory`, or the bundled file with that name."""
    path = base_directory / Path(name).expanduser()
    if path.is_file():
        return path
    bundled_paths = {file.stem: file for file in sorted(bundled_directory.glob("*.yaml"))}
    stem = path.name.removesuffix(".yaml")
    if stem in bundled_paths and Path(name).parent.name in ("", bundled_directory.name):
        return bundled_paths[stem]
    raise YolofaceError(f"{path}: no such file; the bundled files are {', '.join(bundled_paths)}")


def validate_config[Model: StrictModel](
    model_type: type[Model], content: Any, source: str | Path | Callable[[str], str]
) -> Model:
    """Return `content` as a `model_type`, or raise YolofaceError with one line per invalid key.

    `source` is the file of `content`, or a function that returns the file that set a dotted key.
    """
    try:
        return model_type.model_validate(content)
    except ValidationError as error:
        lines = []
        for details in error.errors()[:_MAX_REPORTED_KEYS]:
            key = ".".join(str(part) for part in details["loc"])
            message = details["msg"].removeprefix("Value error, ")
            if details["type"] == "extra_forbidden":
                suggestion = format_suggestion(key, iter_dotted_keys(model_type))
                message = f"unknown key '{key}'{suggestion}"
            elif details["type"] == "missing":
                message = f"'{key}' is missing"
            elif isinstance(details["input"], dict | list):
                message = f"{key}: {message}" if key else message
            else:
                message = f"{key}: {message}, got {details['input']!r}"
            lines.append(f"{source(key) if callable(source) else source}: {message}")
        raise YolofaceError("\n".join(lines)) from None


def iter_dotted_keys(model_type: type[StrictModel]) -> Iterator[str]:
    """Yield every key of `model_type`, with nested keys as `section.key`."""
    for name, field in model_type.model_fields.items():
        yield name
        if isinstance(field.default, StrictModel):
            yield from (f"{name}.{key}" for key in iter_dotted_keys(type(field.default)))
