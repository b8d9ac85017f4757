"""The WIDER FACE evaluation protocol. An image's key is `<event>/<file stem>`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io

from yoloface.errors import YolofaceError
from yoloface.evaluation.pr_curve import PRCurve
from yoloface.inference import Detections, Detector
from yoloface.inference.detector import get_worker_count
from yoloface.io.files import walk_directory
from yoloface.io.images import DecodedImage, is_image_path, read_image
from yoloface.ops.boxes import compute_iou, convert_xyxy_to_xywh
from yoloface.structures import Array
from yoloface.utils.concurrency import map_in_threads

DIFFICULTIES = ("easy", "medium", "hard")
IMAGE_SIZE = 640
PADDING_MULTIPLE = 64
_IOU_THRESHOLD = 0.5
_SCORE_THRESHOLDS = 1 - np.arange(1, 1001) / 1000

Predictions = Mapping[str, Array]  # by image key: [N, 5] left, top, width, height, score


@dataclass(frozen=True)
class WiderGroundTruth:
    """The faces of one image."""

    boxes: Array  # [M, 4] left, top, width, height
    difficulty_mask: Array  # [3, M] whether the face counts in each of `DIFFICULTIES`


def load_ground_truth(directory: Path) -> dict[str, WiderGroundTruth]:
    """Return the ground truth by image key, from the four .mat files in `directory`."""
    face_columns = _load_mat_variables(
        directory / "wider_face_val.mat", "event_list", "file_list", "face_bbx_list"
    )
    difficulty_columns = [
        _load_mat_variables(directory / f"wider_{difficulty}_val.mat", "gt_list")[0]
        for difficulty in DIFFICULTIES
    ]
    ground_truth = {}
    for event, *image_columns in zip(*face_columns, *difficulty_columns, strict=True):
        for name, boxes, *face_lists in zip(*(cell[:, 0] for cell in image_columns), strict=True):
            difficulty_mask = np.zeros((len(DIFFICULTIES), len(boxes)), bool)
            for mask, matlab_indices in zip(difficulty_mask, face_lists, strict=True):
                mask[matlab_indices.ravel().astype(int) - 1] = True  # they start at 1
            key = f"{event[0]}/{name[0]}"
            ground_truth[key] = WiderGroundTruth(boxes.astype(float), difficulty_mask)
    return ground_truth


def index_keys_by_stem(image_keys: Collection[str]) -> dict[str, str]:
    """Return the image keys by file stem, which is unique across events."""
    return {key.partition("/")[2]: key for key in image_keys}


def convert_detections(detections: Detections) -> Array:
    """Return `detections` as predictions [N, 5]: left, top, width, height and score."""
    return np.column_stack([convert_xyxy_to_xywh(detections.boxes), detections.scores])


def predict_images(
    detector: Detector, image_directory: Path, image_keys: Collection[str]
) -> dict[str, Array]:
    """Return the predictions for the images under `image_directory` that are in `image_keys`."""
    keys_by_stem = index_keys_by_stem(image_keys)
    image_paths = {
        keys_by_stem[Path(name).stem]: Path(parent, name)
        for parent, file_names in walk_directory(image_directory)
        for name in file_names
        if is_image_path(name) and Path(name).stem in keys_by_stem
    }
    if not image_paths:
        raise YolofaceError(f"{image_directory}: contains no WIDER FACE validation image")
    long_side = max(detector.backend.fixed_size or [detector.img_size])
    thread_count = get_worker_count()

    # Given paths, the Detector would use approximate JPEG decoding, which moves AP by up to 0.3.
    def decode_image(path: Path) -> DecodedImage:
        return DecodedImage(*read_image(path, long_side), str(path))

    images = map_in_threads(decode_image, image_paths.values(), thread_count, 3 * thread_count)
    results = detector.with_evaluation_thresholds(PADDING_MULTIPLE).stream(images)
    return dict(zip(image_paths, map(convert_detections, results), strict=True))


def evaluate_predictions(
    predictions: Predictions, ground_truth: Mapping[str, WiderGroundTruth]
) -> dict[str, PRCurve]:
    """Return the curve of each difficulty over the images of `predictions`.

    `PRCurve.compute_ap` returns the official AP.
    """
    image_matches = [_match_image(rows, ground_truth[key]) for key, rows in predictions.items()]
    scores, true_positive_mask, counted_masks = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*image_matches, strict=True)
    )
    if len(scores):  # the protocol rescales the scores to [0, 1]
        score_range = np.ptp(scores)
        scores = (scores - scores.min()) / score_range if score_range else np.ones_like(scores)
    face_counts = np.sum([ground_truth[key].difficulty_mask.sum(axis=1) for key in predictions], 0)
    curves = {}
    for difficulty, mask, face_count in zip(DIFFICULTIES, counted_masks, face_counts, strict=True):
        curve = PRCurve.from_matches(scores[mask], true_positive_mask[mask], int(face_count))
        curves[difficulty] = curve.sample_at_thresholds(_SCORE_THRESHOLDS)
    return curves


def _match_image(predictions: Array, ground_truth: WiderGroundTruth) -> tuple[Array, Array, Array]:
    """Return descending scores [N], a true positive mask [N] and a mask [3, N] of those counted."""
    predictions = predictions[np.argsort(-predictions[:, 4], kind="stable")].astype(float)
    ious = compute_iou(_convert_to_xyxy(predictions), _convert_to_xyxy(ground_truth.boxes))
    # An extra column represents the background. It is the argmax if no IoU reaches 0.5.
    face_indices = np.column_stack([ious, np.full(len(ious), _IOU_THRESHOLD)]).argmax(axis=1)
    first_match_mask = np.zeros(len(predictions), bool)
    first_match_mask[np.unique(face_indices, return_index=True)[1]] = True
    true_positive_mask = first_match_mask & (face_indices < len(ground_truth.boxes))
    counted_mask = np.column_stack([ground_truth.difficulty_mask, np.ones(len(DIFFICULTIES), bool)])
    return predictions[:, 4], true_positive_mask, counted_mask[:, face_indices]


def _convert_to_xyxy(boxes: Array) -> Array:
    """Return xyxy boxes [N, 4]. The protocol's IoU adds 1 pixel to each width and height."""
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4] + 1], axis=1)


def _load_mat_variables(path: Path, *variable_names: str) -> list[Array]:
    if not path.is_file():
        raise YolofaceError(
            f"{path}: no such file; it is in the ground_truth directory of WIDER FACE's eval_tools"
        )
    try:
        content = scipy.io.loadmat(path, variable_names=variable_names)
        return [content[name][:, 0] for name in variable_names]
    except (OSError, ValueError, KeyError, scipy.io.matlab.MatReadError) as error:
        raise YolofaceError(f"{path}: is not a WIDER FACE ground truth file") from error
