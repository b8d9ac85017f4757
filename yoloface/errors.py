"""Errors for invalid user input. The CLI prints them without a traceback."""

import difflib
from collections.abc import Iterable


class YolofaceError(Exception):
    """An invalid file, config value or argument. The message names the location and the remedy."""


class ImageError(YolofaceError):
    """An image or a video that cannot be read."""


class DivergenceError(YolofaceError):
    """The loss or the weights of a training run are not finite."""


def format_suggestion(value: str, valid_values: Iterable[str]) -> str:
    """Return an error message suffix that suggests the closest valid value, or "" if none is."""
    closest = difflib.get_close_matches(value.lower(), list(valid_values), n=1)
    return f"; did you mean '{closest[0]}'?" if closest else ""
