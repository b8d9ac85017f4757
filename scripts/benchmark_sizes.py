"""Times each command as a whole process, on a typical input and on a much larger one."""

import argparse
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import yoloface
from yoloface.evaluation.submission import write_submission
from yoloface.evaluation.wider import load_ground_truth
from yoloface.io.images import read_image, write_image
from yoloface.io.yolo_format import format_yolo_labels
from yoloface.labels import LabelTable, load_dataset

from benchmark_utils import (
    measure_median_seconds,
    parse_peak_megabytes,
    print_table_header,
    print_table_row,
)
from benchmark_video import write_panning_video

# The command reports its own peak memory, because a child's `ru_maxrss` starts at its parent's.
INSTRUMENTED_MAIN = """
import atexit, pathlib, runpy
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
runpy.run_module("yoloface", run_name="__main__")
"""


def time_command(title: str, *arguments: object) -> None:
    start_time = time.perf_counter()
    command = [sys.executable, "-c", INSTRUMENTED_MAIN, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    seconds = time.perf_counter() - start_time
    print_table_row(title, f"{seconds:.2f}", round(parse_peak_megabytes(output)))


def write_inputs(table: LabelTable, ground_truth_directory: Path) -> None:
    image = read_image(table.get_image_path(0))[0]
    write_image(Path("large.jpg"), cv2.resize(image, (8660, 5774)))
    for frame_count in (150, 1500):
        write_panning_video(Path(f"{frame_count}.mp4"), image, frame_count)

    for name, image_count in {"few": len(table), "many": 10 * len(table)}.items():
        Path(name).mkdir()
        Path(f"unlabeled_{name}").mkdir()
        for link_index in range(image_count):
            index, link_path = link_index % len(table), Path(f"{name}/{link_index}.jpg")
            link_path.symlink_to(table.get_image_path(index))
            Path(f"unlabeled_{link_path}").symlink_to(table.get_image_path(index))
            labels = format_yolo_labels(table.get_annotations(index), table.get_image_size(index))
            link_path.with_suffix(".txt").write_text(labels)
    # One face, tiled in 40 rows and 50 columns.
    face_crop = yoloface.load()(image)[0].crops(48)[0]
    crowd_image = np.tile(np.pad(face_crop, ((8, 8), (8, 8), (0, 0))), (40, 50, 1))
    write_image(Path("crowd/crowd.jpg"), crowd_image)
    detections = yoloface.load(img_size=0)(crowd_image)
    labels = format_yolo_labels(detections.to_annotations(), detections.size)
    Path("crowd/crowd.txt").write_text(labels)
    for name in ("few", "many", "crowd"):
        Path(f"{name}.yaml").write_text(f"train: {name}\nval: {name}\n")

    rng, predictions = np.random.default_rng(0), {}
    for key, ground_truth in load_ground_truth(ground_truth_directory).items():
        boxes = np.concatenate([ground_truth.boxes, rng.uniform(5, 500, (200, 4))])
        predictions[key] = np.column_stack([boxes, rng.random(len(boxes))])
    write_submission(Path("submission"), predictions)


def time_api_calls(image_path: str) -> None:
    detector, native_size_detector = yoloface.load(), yoloface.load(img_size=0)
    crowd = native_size_detector("crowd/crowd.jpg")
    calls = {
        "one image": lambda: detector(image_path),
        "a 50-megapixel image": lambda: detector("large.jpg"),
        f"a crowd of {len(crowd):,}, native size": lambda: native_size_detector("crowd/crowd.jpg"),
        "the crowd's `to_json`": crowd.to_json,
        "the crowd's `draw`": crowd.draw,
        "the crowd's `crops`": crowd.crops,
        "the crowd's `save`": lambda: crowd.save("saved.jpg"),
        "pickling a `Detector`": lambda: pickle.loads(pickle.dumps(detector)),
    }
    for title, call in calls.items():
        print_table_row(f"Python: {title}", f"{measure_median_seconds(call, 3, 1):.3f}", "")
    for name, image_count in (("few", "201"), ("many", "2,010")):
        call = functools.partial(yoloface.evaluate_model, data=f"{name}.yaml")
        seconds = measure_median_seconds(call, 1, 0)
        print_table_row(f"Python: `evaluate_model`, {image_count} images", f"{seconds:.2f}", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=Path, required=True, help="see data/README.md")
    wider_directory = parser.parse_args().wider.absolute()
    data, dev_images = wider_directory / "wider.yaml", wider_directory / "WIDER_val" / "images"
    wider = ("wider", "--ground-truth", wider_directory / "ground_truth")
    table = load_dataset(data, ["val"]).splits["val"]
    image_path = str(min(dev_images.rglob("*.jpg")))
    all_outputs = ("--img-size", 0, "--save-txt", "--save-crop")
    tune = ("tune", "--cfg", "finetune", "--data", "crowd.yaml", "--epochs", 1, "--trials")

    def get_convert_arguments(name: str, output_format: str) -> tuple[str, ...]:
        output = ("--to", output_format, "--output", f"{name}_{output_format}")
        return "convert", "--data", f"{name}.yaml", *output

    commands = {
        "`--help`": ("--help",),
        "`detect`: one image": ("detect", "--source", image_path),
        "`detect`: a 50-megapixel image": ("detect", "--source", "large.jpg"),
        "`detect`: 461 images": ("detect", "--source", dev_images),
        "`detect`: 2,010 images of 640 pixels": ("detect", "--source", "many"),
        "`detect --augment`: one image": ("detect", "--source", image_path, "--augment"),
        "`detect --augment`: 201 images": ("detect", "--source", "few", "--augment"),
        "`detect`: the crowd, with labels and crops": ("detect", "--source", "crowd", *all_outputs),
        "`detect`: 150 frames of 720p": ("detect", "--source", "150.mp4"),
        "`detect`: 1,500 frames of 720p": ("detect", "--source", "1500.mp4"),
        "`check`: 3,425 images": ("check", data),
        "`check`: the crowd": ("check", "crowd.yaml"),
        "`autolabel`: 201 images": ("autolabel", "unlabeled_few"),
        "`autolabel`: 2,010 images": ("autolabel", "unlabeled_many"),
        "`convert` to COCO: 2 splits of 201 images": get_convert_arguments("few", "coco"),
        "`convert` to COCO: 2 splits of 2,010": get_convert_arguments("many", "coco"),
        "`convert` to YOLO: 2 splits of 2,010": get_convert_arguments("many", "yolo"),
        "`val`: 201 images": ("val", "--data", data),
        "`val`: 2,010 images": ("val", "--data", "many.yaml"),
        "`val`: the crowd": ("val", "--data", "crowd.yaml", "--img-size", 0),
        "`wider`: 461 images": (*wider, "--images", dev_images),
        "`wider`: a submission for 3,226 images": (*wider, "--predictions", "submission"),
        "`export`": ("export", "--output", "model.onnx"),
        "`export --nms`": ("export", "--nms", "--output", "nms.onnx"),
        "`train`: one epoch on the crowd": ("train", "--data", "crowd.yaml", "--epochs", 1),
        "`tune`: 1 trial of that length": (*tune, 1, "--name", "short"),
        "`tune`: 10 trials": (*tune, 10, "--name", "long"),
    }
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_inputs(table, wider_directory / "ground_truth")
        print_table_header("command", "seconds", "MB")
        for title, arguments in commands.items():
            time_command(title, *arguments)
        time_api_calls(image_path)


if __name__ == "__main__":
    main()
