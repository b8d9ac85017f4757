"""Evaluates a model on common failure cases: close-ups, rotated faces and images without faces."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import yoloface
from yoloface.data.transforms.affine import warp_sample
from yoloface.evaluation import wider
from yoloface.io.images import read_image, write_image
from yoloface.labels import LabelTable, load_dataset
from yoloface.ops.boxes import compute_intersections, compute_iou
from yoloface.ops.images import get_image_size
from yoloface.structures import FACE_FLIP_INDICES, Array, Sample

from baselines import build_scrfd, build_yunet

CLOSE_UP_SIZE = (640, 480)
BACKGROUND_CROP_SIZE = np.array([400, 300])
Case = tuple[Array, Array]  # an RGB image and its ground truth boxes [N, 4]


def iter_samples(table: LabelTable) -> Iterator[Sample]:
    for index in range(len(table)):
        yield Sample(read_image(table.get_image_path(index))[0], table.get_annotations(index))


def iter_close_up_cases(table: LabelTable, rng: np.random.Generator) -> Iterator[Case]:
    """Yield each face of at least 64 pixels, enlarged to 50-90% of the image height."""
    for sample in iter_samples(table):
        for index in np.flatnonzero(sample.annotations.sizes.max(axis=1, initial=0) >= 64):
            face = sample.annotations[index : index + 1]
            scale = rng.uniform(0.5, 0.9) * CLOSE_UP_SIZE[1] / face.sizes.max()
            position = (CLOSE_UP_SIZE - face.sizes[0] * scale) * rng.uniform(0.2, 0.8, 2)
            matrix = np.column_stack([np.eye(2) * scale, position - face.boxes[0, :2] * scale])
            face_sample = Sample(sample.image, face)
            warped = warp_sample(face_sample, matrix, CLOSE_UP_SIZE, FACE_FLIP_INDICES, 0)
            yield warped.image, warped.annotations.boxes


def iter_rotated_cases(table: LabelTable) -> Iterator[Case]:
    """Yield each image rotated by ±30 degrees, with its uncropped faces of 32 pixels or more."""
    for sample in iter_samples(table):
        width, height = size = get_image_size(sample.image)
        large_faces = sample.annotations[sample.annotations.sizes.min(axis=1) >= 32]
        for degrees in (-30, 30) if len(large_faces) else ():
            matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
            large_face_sample = Sample(sample.image, large_faces)
            warped = warp_sample(large_face_sample, matrix, size, FACE_FLIP_INDICES, 1)
            yield warped.image, warped.annotations.boxes[~warped.annotations.ignore_mask]


def format_recall(detector: yoloface.Detector, cases: Iterator[Case]) -> str:
    best_ious = np.concatenate(
        [compute_iou(boxes, detector(image).boxes).max(axis=1, initial=0) for image, boxes in cases]
    )
    return f"{(best_ious >= 0.5).mean():.1%} of {len(best_ious)}"


def iter_background_crops(
    image_paths: dict[str, Path],
    ground_truth: dict[str, wider.WiderGroundTruth],
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield at most one random crop per image that intersects no labeled face."""
    for key, path in image_paths.items():
        image, xywh_boxes = read_image(path)[0], ground_truth[key].boxes
        max_offset = np.array(get_image_size(image)) - BACKGROUND_CROP_SIZE
        offsets = rng.integers(0, np.maximum(max_offset, 1), (50, 2))
        crop_boxes = np.hstack([offsets, offsets + BACKGROUND_CROP_SIZE])
        face_boxes = np.hstack([xywh_boxes[:, :2], xywh_boxes[:, :2] + xywh_boxes[:, 2:]])
        background_mask = ~compute_intersections(crop_boxes, face_boxes).any(axis=1)
        for left, top, right, bottom in crop_boxes[background_mask][:1]:
            yield image[top:bottom, left:right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wider", type=Path, required=True, help="see data/README.md")
    parser.add_argument("--reference", type=Path, help="with peers/, to evaluate the baselines too")
    parser.add_argument("--weights")
    parser.add_argument("--conf-thres", type=float, help="default: that of `yoloface.load`")
    args = parser.parse_args()
    threshold_options = {} if args.conf_thres is None else {"conf_thres": args.conf_thres}
    detector = yoloface.load(args.weights, **threshold_options)
    rng = np.random.default_rng(0)
    table = load_dataset(args.wider / "wider.yaml", ["val"]).splits["val"]
    print(f"score threshold: {detector.conf_thres}")
    print("recall of close-ups:", format_recall(detector, iter_close_up_cases(table, rng)))
    print("recall of rotated faces:", format_recall(detector, iter_rotated_cases(table)))

    ground_truth = wider.load_ground_truth(args.wider / "ground_truth")
    image_paths = {
        f"{path.parent.name}/{path.stem}": path
        for path in sorted(args.wider.glob("WIDER_val/images/*/*.jpg"))
    }
    detectors = {"yoloface": lambda path: wider.convert_detections(detector(path))}
    if args.reference:
        detectors["YuNet at 0.9"] = build_yunet(args.reference / "peers", 0.9, 2)
        detectors["YuNet at 0.6"] = build_yunet(args.reference / "peers", 0.6, 2)
        detectors["SCRFD-500M at 0.5"] = build_scrfd(args.reference / "peers", 0.5, 2)
    with tempfile.TemporaryDirectory() as directory:
        for index, crop in enumerate(iter_background_crops(image_paths, ground_truth, rng)):
            write_image(Path(directory, f"{index}.png"), crop)
        crop_paths = list(Path(directory).iterdir())
        for name, detect_faces in detectors.items():
            predictions = {key: detect_faces(path) for key, path in image_paths.items()}
            curve = wider.evaluate_predictions(predictions, ground_truth)["hard"]
            false_positive_rate = np.mean([len(detect_faces(path)) for path in crop_paths])
            print(
                f"{name}: dev Hard precision {curve.precision[-1]:.1%}, "
                f"recall {curve.recall[-1]:.1%}; {false_positive_rate:.3f} false positives "
                f"per crop in {len(crop_paths)} crops without faces"
            )


if __name__ == "__main__":
    main()
