"""Package paths, directory traversal and atomic writes."""

import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yoloface.errors import YolofaceError

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel contains the repository's configs/ inside the package.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)
BUNDLED = "bundled"  # the default model
# These names select packaged weights wherever a weights path is accepted.
BUNDLED_MODELS = (BUNDLED, "bundled-medium", "bundled-fast")


def resolve_weights_path(name_or_path: str | Path, suffix: str = ".pt") -> Path:
    """Return the packaged `.pt` or `.onnx` file of a bundled name, or else the argument as a path.

    Only a string can be a name, and `suffix` applies only to names.
    """
    if name_or_path in BUNDLED_MODELS:
        return _PACKAGE_DIRECTORY / "weights" / f"{name_or_path}{suffix}"
    return Path(name_or_path).expanduser()


def get_cache_directory() -> Path:
    """Return the user's directory for label caches and converted models. It is safe to delete."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "yoloface"


def read_text(path: str | Path) -> str:
    """Return the content of a UTF-8 file, without a byte order mark and with `\\n` line ends."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise YolofaceError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise YolofaceError(f"{path}: {error.strerror}") from None


def read_path_list(list_path: Path) -> list[str]:
    """Return the paths in a file with one path per line, resolved against its directory."""
    lines = read_text(list_path).split("\n")
    paths = (line.strip().strip('"').replace("\\", "/") for line in lines)
    directory = str(list_path.parent)
    return [os.path.normpath(os.path.join(directory, path)) for path in paths if path]


def walk_directory(
    directory: str | Path, errors: list[str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Yield `(directory, file_names)` recursively, in sorted order.

    Symbolic links are followed. Hidden files and directories are skipped. An existing directory
    that cannot be listed raises YolofaceError, unless `errors` collects the messages.
    """

    def report_error(error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        if is_missing or os.path.basename(error.filename) == "lost+found":  # only root reads it
            return
        message = f"{error.filename}: cannot be read: {error.strerror}"
        if errors is None:
            raise YolofaceError(message) from error
        errors.append(message)

    ancestors_by_directory: dict[str, frozenset[str]] = {}
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=report_error, followlinks=True
    ):
        ancestors = ancestors_by_directory.pop(parent, frozenset())
        real_path = os.path.realpath(parent)
        if real_path in ancestors:  # a symbolic link cycle
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in subdirectories:
            ancestors_by_directory[os.path.join(parent, name)] = ancestors | {real_path}
        yield parent, sorted(name for name in file_names if not name.startswith("."))


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write `content` to `path`, so that a failed write leaves an existing file unchanged."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is synced and renamed to `path` if the block succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with open(temporary_path, "rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise YolofaceError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def create_run_directory(project: Path, name: str) -> Path:
    """Create and return `project/name`, or the first of `name2`, `name3`, ... that is unused."""
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    for run_number in itertools.count(1):
        run_directory = project / (name if run_number == 1 else f"{name}{run_number}")
        try:
            run_directory.mkdir()
        except FileExistsError:
            continue
        break
    return run_directory
