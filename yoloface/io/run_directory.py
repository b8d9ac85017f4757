"""The layout of a run directory, and exclusive access to it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from yoloface.errors import YolofaceError
from yoloface.io.files import create_run_directory

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
RESULTS_FILE = "results.csv"
RESULTS_PLOT = "results.png"
CONFUSION_MATRIX_PLOT = "confusion_matrix.png"
BEST_WEIGHTS = "weights/best.pt"
LAST_WEIGHTS = "weights/last.pt"
TEACHER_WEIGHTS = "weights/teacher.pt"
_LOCK_FILE = ".lock"


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Hold the lock of `directory`. The operating system releases it if the process dies.

    Raises:
        YolofaceError: If another run holds the lock.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / _LOCK_FILE, blocking=False))
        except Timeout:
            raise YolofaceError(
                f"{directory}: is locked, because another process is training in it; "
                "stop that process first, or use another run directory"
            ) from None
        yield


@contextmanager
def open_new_run_directory(project: Path, name: str, exist_ok: bool = False) -> Iterator[Path]:
    """Yield a locked directory for a new run: `project/name`, or else a numbered one.

    With `exist_ok`, an existing `project/name` is used unless it contains weights.
    """
    directory = project / name
    if exist_ok and directory.is_dir():
        with lock_run_directory(directory):
            if not any(directory.glob("weights/*.pt")):
                yield directory
                return
        logger.warning("%s contains weights, which --exist-ok never overwrites", directory)
    directory = create_run_directory(project, name)
    with lock_run_directory(directory):
        yield directory


def find_run_directory(run: str | Path | None, project: Path) -> Path:
    """Return the directory of `run`, which is a run directory or a checkpoint inside one.

    Without `run`, return the most recently updated run in `project`.
    """
    if run:
        path = Path(run).expanduser()
        directory = path.absolute().parent.parent if path.suffix == ".pt" else path
        if not (directory / CONFIG_FILE).is_file():
            raise YolofaceError(f"{directory}: not a run directory: {CONFIG_FILE} is missing")
        return directory
    paths = [*project.glob(f"*/{CONFIG_FILE}"), *project.glob(f"*/{RESULTS_FILE}")]
    if not paths:
        raise YolofaceError(f"{project}: contains no run to resume")
    return max(paths, key=lambda path: path.stat().st_mtime).parent
