"""The output of the format readers, and the state and parsing functions that they share."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from yoloface.config.dataset_spec import DatasetSpec
from yoloface.config.model_spec import MAX_CLASSES, MAX_LANDMARKS
from yoloface.errors import YolofaceError
from yoloface.io.files import read_text
from yoloface.structures import FACE_LANDMARK_NAMES, IGNORE_CLASS, MISSING_LANDMARK, Size

type Label = int | str  # a class or a landmark as a label file identifies it: by index or by name

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")


class MissingLabelsError(YolofaceError):
    """A source does not exist, or has no images or no label files."""


@dataclass(slots=True)
class ImageRecord:
    """The unvalidated annotations of one image."""

    image_path: str
    label_path: str
    position: int = 0  # the line or entry of `label_path` that names the image, or 0
    is_normalized: bool = False  # whether coordinates are fractions of the image size, not pixels
    declared_size: Size | None = None  # the image size that the label file states
    # Each annotation is [position, class index, x1, y1, x2, y2, then x and y per landmark]. Class
    # indices and landmark columns refer to ParseContext.class_labels and .landmark_labels.
    annotations: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class ParseSettings:
    """Everything apart from the files that affects how a source is parsed."""

    root: Path = Path()  # the dataset directory
    has_class_names: bool = False  # if true, class name files such as classes.txt are not read
    landmark_count: int | None = None  # None if the dataset YAML does not declare it
    values_per_landmark: int | None = None  # kpt_shape[1]
    hash_images: bool = False  # whether to compute the keys of the automatic split

    @classmethod
    def from_spec(cls, spec: DatasetSpec, split: str) -> Self:
        """Return the settings for the sources of `split`."""
        return cls(
            root=spec.path,
            has_class_names=bool(spec.names),
            landmark_count=spec.landmark_count,
            values_per_landmark=spec.kpt_shape[1] if spec.kpt_shape else None,
            hash_images=split == "train" and not spec.val,
        )

    @property
    def text_landmark_count(self) -> int:
        """The landmark count of the text formats. Disabled landmarks are parsed, then dropped."""
        return self.landmark_count or len(FACE_LANDMARK_NAMES)


@dataclass
class ParseContext:
    """The settings, the labels and the diagnostics that are collected while a source is parsed."""

    settings: ParseSettings = ParseSettings()
    errors: list[str] = field(default_factory=list)
    dependency_paths: list[str] = field(default_factory=list)  # a change invalidates the cache
    class_labels: dict[Label, int] = field(default_factory=dict)  # the index of each used class
    landmark_labels: dict[Label, int] = field(default_factory=dict)  # the column of each landmark
    # The names that the files declare, in their order, whether or not an annotation uses them.
    declared_classes: list[str] = field(default_factory=list)
    declared_landmarks: list[str] = field(default_factory=list)
    _warning_counts: Counter[str] = field(default_factory=Counter)
    _warning_examples: dict[str, list[str]] = field(default_factory=dict)
    _landmark_columns: dict[tuple[str, ...] | int, list[int] | None] = field(default_factory=dict)

    def add_error(self, path: str | Path, position: float, message: str) -> None:
        """Record `path:position: message`. A `position` of 0 is omitted."""
        self.errors.append(f"{format_location(path, position)}: {message}")

    def add_warning(self, message: str, example: str) -> None:
        """Count one occurrence of `message`, a plural noun phrase, and keep the first examples."""
        self._warning_counts[message] += 1
        examples = self._warning_examples.setdefault(message, [])
        if len(examples) < 10:
            examples.append(example)

    def format_warnings(self) -> list[str]:
        """Return one line per distinct warning, with its count and examples."""
        lines = []
        for message, count in self._warning_counts.items():
            examples = self._warning_examples[message]
            ellipsis = ", ..." if count > len(examples) else ""
            lines.append(f"{message} ({count:,}): {', '.join(examples)}{ellipsis}")
        return lines

    def catch_errors(self, path: str | Path, position: int = 0) -> _ErrorRecorder:
        """Return a context manager that records the error of a malformed JSON or XML value."""
        return _ErrorRecorder(self, path, position)

    def add_annotation(
        self,
        record: ImageRecord,
        position: int,
        label: Label | None,
        box: Sequence[float],
        landmarks: Sequence[float] = (),
        landmark_names: tuple[str, ...] = (),
    ) -> None:
        """Append an annotation to `record`, or raise ValueError.

        Args:
            position: The line or entry of the label file, for error messages.
            label: The class, or None for an ignore region.
            box: x1, y1, x2, y2.
            landmarks: Empty, or x and y per landmark. A negative coordinate means missing.
            landmark_names: The name of each landmark, or empty if their order identifies them.
        """
        class_index = IGNORE_CLASS
        if label is not None:
            class_index = self.class_labels.setdefault(label, len(self.class_labels))
            if class_index > MAX_CLASSES:
                raise ValueError(f"the labels have more than {MAX_CLASSES:,} classes")
        if self.settings.landmark_count == 0:
            landmarks = ()
        if landmarks and (columns := self._get_columns(landmark_names or len(landmarks) // 2)):
            scattered = [MISSING_LANDMARK] * (2 * len(self.landmark_labels))
            for index, column in enumerate(columns):
                scattered[2 * column : 2 * column + 2] = landmarks[2 * index : 2 * index + 2]
            landmarks = scattered
        record.annotations.append([position, class_index, *box, *landmarks])

    def _get_columns(self, names_or_count: tuple[str, ...] | int) -> list[int] | None:
        """Return the column of each landmark, or None if the columns are 0, 1, 2, ..."""
        if names_or_count not in self._landmark_columns:
            labels: Sequence[Label]
            if isinstance(names_or_count, int):
                counts = (key for key in self._landmark_columns if isinstance(key, int))
                expected = self.settings.landmark_count or next(counts, names_or_count)
                if names_or_count != expected:
                    raise ValueError(
                        f"expected {expected} landmarks, got {names_or_count}; every annotation "
                        "must have the count of kpt_shape, unless its landmarks have names"
                    )
                labels = range(names_or_count)
            else:
                labels = names_or_count
            if len({*self.landmark_labels, *labels}) > MAX_LANDMARKS:
                raise ValueError(f"the labels have more than {MAX_LANDMARKS:,} landmarks")
            known = self.landmark_labels
            columns = [known.setdefault(label, len(known)) for label in labels]
            is_identity = columns == list(range(len(columns)))
            self._landmark_columns[names_or_count] = None if is_identity else columns
        return self._landmark_columns[names_or_count]

    def parse_numbers(
        self,
        path: str,
        line_number: int,
        text: str,
        allowed_counts: Sequence[int],
        get_hint: Callable[[int], str] = lambda _: "",
    ) -> list[float] | None:
        """Return the whitespace-separated numbers in `text`.

        Record an error and return None unless all are finite and their count is allowed.
        `get_hint` returns the end of the message for a count that is not allowed.
        """
        tokens = text.split()
        try:
            values = list(map(float, tokens))
        except ValueError:
            self.add_error(path, line_number, _describe_invalid_tokens(tokens))
            return None
        if not math.isfinite(sum(values)):
            message = "a value is not finite; use -1 for a missing landmark"
        elif len(values) not in allowed_counts:
            *first, last = sorted(set(allowed_counts))
            expected = f"{', '.join(map(str, first))} or {last}" if first else str(last)
            message = f"expected {expected} values, got {len(values)}{get_hint(len(values))}"
        else:
            return values
        self.add_error(path, line_number, message)
        return None


def format_location(path: str | Path, position: float) -> str:
    """Return `path:position`, or `path` if `position` is 0."""
    return f"{path}:{int(position)}" if position else str(path)


def iter_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield the 1-based number and the stripped text of each non-blank line."""
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if text := line.strip():
            yield line_number, text


def convert_xywh_to_xyxy(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    """Return (x1, y1, x2, y2) for a box with the top-left corner (x, y)."""
    return x, y, x + width, y + height


def parse_landmark_triples(triples: Sequence[float], min_flag: float) -> list[float]:
    """Return x and y per (x, y, flag) triple. A flag below `min_flag` means missing."""
    landmarks: list[float] = []
    for x, y, flag in zip(triples[::3], triples[1::3], triples[2::3], strict=True):
        landmarks += (x, y) if flag >= min_flag else (MISSING_LANDMARK, MISSING_LANDMARK)
    return landmarks


def _describe_invalid_tokens(tokens: list[str]) -> str:
    text = " ".join(tokens)[:60]
    if any(_DECIMAL_COMMA.fullmatch(token) for token in tokens):
        return f"the values have decimal commas, got '{text}'; write 0.5, not 0,5"
    if any("," in token or ";" in token for token in tokens):
        return f"the values must be separated by spaces, got '{text}'"
    return f"expected only numbers, got '{text}'"


@dataclass(slots=True)
class _ErrorRecorder:
    """A class because it is entered once per shape, where `contextmanager` is measurably slower."""

    context: ParseContext
    path: str | Path
    position: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or isinstance(error, MissingLabelsError):
            return False
        if isinstance(error, YolofaceError):
            self.context.errors.append(str(error))
            return True
        if isinstance(error, KeyError):
            message = f"{error} is missing"
        elif isinstance(error, TypeError | AttributeError | IndexError | OverflowError):
            message = f"a value has the wrong type or length: {error}"
        elif isinstance(error, ValueError):
            message = str(error)
        else:
            return False
        self.context.add_error(self.path, self.position, message)
        return True
