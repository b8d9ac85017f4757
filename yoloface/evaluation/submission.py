"""WIDER FACE submissions: `<event>/<image>.txt` with a name, a count and one line per face."""

import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from yoloface.errors import YolofaceError
from yoloface.evaluation.wider import Predictions, index_keys_by_stem
from yoloface.io.files import read_text, walk_directory
from yoloface.labels.records import ParseContext
from yoloface.structures import Array

MAX_FILE_BYTES = 20_000_000  # per member of a zip file; a crowded image needs about 100 kB


def write_submission(output_directory: Path, predictions: Predictions) -> None:
    """Write one text file per image under `output_directory`."""
    for key, rows in predictions.items():
        path = output_directory / f"{key}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = ["{:.2f} {:.2f} {:.2f} {:.2f} {:.5f}".format(*row) for row in rows.tolist()]
        path.write_text("\n".join([path.stem, str(len(rows)), *lines, ""]))


def read_submission(source: Path, image_keys: Collection[str]) -> dict[str, Array]:
    """Return the predictions in a directory or zip file. Each must be for one of `image_keys`."""
    keys_by_stem = index_keys_by_stem(image_keys)
    predictions = {}
    for path, text in _iter_prediction_files(source):
        key = keys_by_stem.get(PurePosixPath(path.replace("\\", "/")).stem)
        if key is None:
            raise YolofaceError(f"{path}: is not named after an image of the validation set")
        if key in predictions:
            raise YolofaceError(f"{path}: is the second prediction file for image {key}")
        predictions[key] = _parse_predictions(path, text)
    if not predictions:
        raise YolofaceError(f"{source}: contains no <event>/<image>.txt files")
    return predictions


def _iter_prediction_files(source: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and the content of each text file."""
    if source.is_dir():
        for directory, names in walk_directory(source):
            paths = [str(Path(directory, name)) for name in names if name.lower().endswith(".txt")]
            yield from ((path, read_text(path)) for path in paths)
        return
    try:
        with zipfile.ZipFile(source) as archive:
            for member in archive.infolist():
                name = PurePosixPath(member.filename).name
                if not name.lower().endswith(".txt") or name.startswith("."):
                    continue
                if member.file_size > MAX_FILE_BYTES:
                    raise zipfile.BadZipFile(f"{member.filename} exceeds {MAX_FILE_BYTES} bytes")
                with io.TextIOWrapper(archive.open(member), encoding="utf-8-sig") as file:
                    yield f"{source}/{member.filename}", file.read()
    except (OSError, zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise YolofaceError(
            f"{source}: is not a directory or a zip file of predictions: {error}"
        ) from None


def _parse_predictions(path: str, text: str) -> Array:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    header, body = list(lines.values())[:2], dict(list(lines.items())[2:])
    if len(header) < 2 or header[1].strip() != str(len(body)):
        raise YolofaceError(f"{path}: expected the image name, a count, and that many rows")
    try:
        rows = np.loadtxt(body.values(), ndmin=2, comments=None) if body else np.empty((0, 5))
        if rows.shape[1] == 5 and np.isfinite(rows).all():
            return rows
    except ValueError:
        pass
    context = ParseContext()  # slower than loadtxt, but it reports the line and the cause
    for line_number, line in body.items():
        context.parse_numbers(path, line_number, line, (5,))
    raise YolofaceError("\n".join(context.errors) or f"{path}: expected 5 numbers per row")
