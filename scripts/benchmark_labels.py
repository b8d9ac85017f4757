"""Times the indexing of a large dataset in Pascal VOC and in LabelMe form.

The dataset is one directory without a YAML, so the times include the automatic split. Like WIDER
FACE, it has 12 faces per image on average; in LabelMe form, half of them have five landmarks.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark_utils import parse_peak_megabytes, print_table_header, print_table_row

IMAGE_SIZE = (640, 480)
FACE_OFFSETS = {
    "left_eye": (0.3, 0.35),
    "right_eye": (0.7, 0.35),
    "nose": (0.5, 0.55),
    "left_mouth": (0.35, 0.75),
    "right_mouth": (0.65, 0.75),
}
LOAD_SCRIPT = """
import sys, time
from yoloface.labels import load_dataset
start_time = time.perf_counter()
dataset = load_dataset(sys.argv[1])
box_count = sum(len(table.annotations) for table in dataset.splits.values())
print(time.perf_counter() - start_time, box_count, open("/proc/self/status").read())
"""


def format_voc(name: str, boxes: list[list[int]]) -> str:
    """Return the file that LabelImg writes for `boxes`, each x, y and side length."""
    objects = "".join(
        "\t<object>\n\t\t<name>face</name>\n\t\t<pose>Unspecified</pose>\n"
        "\t\t<truncated>0</truncated>\n\t\t<difficult>0</difficult>\n\t\t<bndbox>\n"
        f"\t\t\t<xmin>{x}</xmin>\n\t\t\t<ymin>{y}</ymin>\n\t\t\t<xmax>{x + side}</xmax>\n"
        f"\t\t\t<ymax>{y + side}</ymax>\n\t\t</bndbox>\n\t</object>\n"
        for x, y, side in boxes
    )
    size = f"<width>{IMAGE_SIZE[0]}</width><height>{IMAGE_SIZE[1]}</height><depth>3</depth>"
    header = f"\t<filename>{name}</filename>\n\t<size>{size}</size>\n"
    return f"<annotation>\n{header}{objects}</annotation>"


def format_labelme(name: str, boxes: list[list[int]]) -> str:
    """Return the file that LabelMe writes for `boxes`, without embedded image data."""
    shapes = []
    for group_id, (x, y, side) in enumerate(boxes):
        common = {"group_id": group_id, "description": "", "flags": {}, "mask": None}
        corners = [[x, y], [x + side, y + side]]
        shapes.append({"label": "face", "points": corners, "shape_type": "rectangle", **common})
        for label, (x_offset, y_offset) in FACE_OFFSETS.items() if group_id % 2 else ():
            point = [x + x_offset * side, y + y_offset * side]
            shapes.append({"label": label, "points": [point], "shape_type": "point", **common})
    size = {"imageWidth": IMAGE_SIZE[0], "imageHeight": IMAGE_SIZE[1]}
    content = {"version": "5.5.0", "shapes": shapes, "imagePath": name, "imageData": None, **size}
    return json.dumps(content, indent=2)


def write_dataset(directory: Path, image_count: int, suffix: str) -> None:
    """Write `image_count` distinct JPEG files, each with a label file that has `suffix`."""
    rng = np.random.default_rng(0)
    buffer = io.BytesIO()
    Image.new("RGB", IMAGE_SIZE, "gray").save(buffer, "JPEG", optimize=True)
    format_labels = {".xml": format_voc, ".json": format_labelme}[suffix]
    directory.mkdir()
    for index in range(image_count):
        path = directory / f"{index:06}.jpg"
        path.write_bytes(buffer.getvalue() + str(index).encode())  # decoders skip trailing bytes
        boxes = rng.integers([0, 0, 8], [560, 400, 80], (rng.integers(1, 24), 3)).tolist()
        path.with_suffix(suffix).write_text(format_labels(path.name, boxes))


def measure_loading(directory: Path, cache_directory: str) -> tuple[float, int, float]:
    """Return the seconds, the box count and the peak megabytes of loading in a new process."""
    command = [sys.executable, "-c", LOAD_SCRIPT, str(directory)]
    environment = os.environ | {"XDG_CACHE_HOME": cache_directory}
    output = subprocess.check_output(command, env=environment, text=True)
    seconds, box_count, status = output.split(maxsplit=2)
    return float(seconds), int(box_count), parse_peak_megabytes(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=130_000, help="default: %(default)s")
    image_count = parser.parse_args().images
    print_table_header("format", "images", "boxes", "first load (s)", "next load (s)", "peak MB")
    for name, suffix in {"Pascal VOC": ".xml", "LabelMe": ".json"}.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory, "dataset")
            write_dataset(directory, image_count, suffix)
            first_seconds, box_count, megabytes = measure_loading(directory, temporary_directory)
            next_seconds, *_ = measure_loading(directory, temporary_directory)
        counts = (f"{image_count:,}", f"{box_count:,}")
        seconds = (f"{first_seconds:.1f}", f"{next_seconds:.1f}")
        print_table_row(name, *counts, *seconds, f"{megabytes:.0f}")


if __name__ == "__main__":
    main()
