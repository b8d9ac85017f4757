"""The progress bar of the operations that read every image of a dataset."""

import logging
import sys
from collections.abc import Iterable

from tqdm import tqdm

logger = logging.getLogger(__name__)

_DELAY_SECONDS = 1  # a faster operation shows no bar


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterable[T]:
    """Return `items`, with a progress bar on standard error if INFO logging is enabled."""
    return tqdm(
        items,
        description,
        total,
        unit=" images",
        delay=_DELAY_SECONDS,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        disable=not logger.isEnabledFor(logging.INFO),
    )
