"""Measure fine-tuning on a shifted domain, with the default settings.

The domain is made from WIDER FACE: each image is converted to inverted gray, which resembles a
thermal image, or to noisy low light. The script prints one Markdown row per training set size, and
one for labels that have only boxes.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import yoloface
from yoloface.io.images import read_image, write_image
from yoloface.io.yolo_format import format_yolo_labels
from yoloface.labels import LabelTable, load_dataset
from yoloface.structures import Array
from yoloface.utils.memory import disable_malloc_trim

METRIC_NAMES = ("ap50", "ap50_95", "nme")


def invert_gray(image: Array, rng: np.random.Generator) -> Array:
    """Return the inverted luminance of an RGB image, in three channels."""
    return cv2.cvtColor(255 - cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def add_low_light_noise(image: Array, rng: np.random.Generator) -> Array:
    """Return an RGB image at 15% brightness, with Gaussian noise of 8 gray levels."""
    return (0.15 * image + rng.normal(0, 8, image.shape)).clip(0, 255).astype(np.uint8)


DOMAINS = {
    "inverted": invert_gray,
    "low-light": add_low_light_noise,
    "unchanged": lambda image, rng: image,
}


def write_split(
    directory: Path, table: LabelTable, indices: Sequence[int], domain: str, has_landmarks: bool
) -> None:
    """Write the images `indices` of `table` in `domain`, each with its label file."""
    for index in indices:
        image, _ = read_image(table.get_image_path(index))
        shifted = DOMAINS[domain](image, np.random.default_rng(index))
        write_image(directory / f"{index}.jpg", shifted)
        annotations = table.get_annotations(index)
        if not has_landmarks:
            annotations = replace(annotations, landmarks=annotations.landmarks[:, :0])
        labels = format_yolo_labels(annotations, table.get_image_size(index))
        (directory / f"{index}.txt").write_text(labels)


def parse_arguments() -> argparse.Namespace:
    """Return the command line arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("wider", type=Path, help="a dataset YAML with landmarks in both splits, or its directory")
    add("overrides", nargs="*", metavar="section.key=value", help="config overrides")
    add("--weights", default="bundled")
    add("--domain", choices=DOMAINS, default="inverted")
    add("--sizes", type=int, nargs="*", default=[30, 150, 1000], help="training set sizes")
    add("--box-only-size", type=int, default=150, help="size of the box-only row; 0 omits it")
    add(
        "--box-only-domain",
        choices=DOMAINS,
        default="unchanged",
        help="by default unshifted, where the starting model's landmarks are worth keeping",
    )
    add("--val-size", type=int, help="use only this many validation images")
    return parser.parse_intermixed_args()


def main() -> None:
    """Print the table."""
    args = parse_arguments()
    disable_malloc_trim()
    splits = load_dataset(args.wider / "wider.yaml" if args.wider.is_dir() else args.wider).splits
    train_order = np.random.default_rng(0).permutation(len(splits["train"])).tolist()
    val_indices = np.random.default_rng(0).permutation(len(splits["val"]))[: args.val_size].tolist()
    runs = [(args.domain, size, True) for size in args.sizes]
    if args.box_only_size:
        runs.append((args.box_only_domain, args.box_only_size, False))

    print("| domain | images | labels | AP50 | AP50-95 | NME | best epoch | last AP50 | seconds |")
    print("|---" * 9 + "|")
    for domain, size, has_landmarks in runs:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_split(
                directory / "train", splits["train"], train_order[:size], domain, has_landmarks
            )
            write_split(directory / "val", splits["val"], val_indices, domain, has_landmarks=True)
            (directory / "data.yaml").write_text("{train: train, val: val}")
            start_time = time.monotonic()
            result = yoloface.train_model(
                "finetune",
                data=directory / "data.yaml",
                weights=args.weights,
                overrides=args.overrides,
                project=directory / "runs",
            )
        before, after, last = result.initial_metrics, result.metrics, result.results[-1]
        if not has_landmarks:  # best.pt could be the starting weights, which would prove nothing.
            after = {name: last[f"val/{name}"] for name in METRIC_NAMES}
        cells = [
            domain,
            f"{size:,}",
            "boxes and landmarks" if has_landmarks else "boxes (after: last.pt)",
            *(f"{format_metric(before[m])} → {format_metric(after[m])}" for m in METRIC_NAMES),
            f"{result.metrics['epoch']:g}",
            format_metric(last["val/ap50"]),
            f"{time.monotonic() - start_time:.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def format_metric(value: float | None) -> str:
    """Return `value` with two decimals, or a dash for None."""
    return "-" if value is None else f"{value:.2f}"


if __name__ == "__main__":
    main()
