import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yoloface
from yoloface.evaluation import EvaluationResult, evaluate_detector
from yoloface.evaluation.evaluator import ImageResult
from yoloface.evaluation.matching import SIZE_RANGES
from yoloface.labels import load_dataset
from yoloface.ops.boxes import compute_box_areas, convert_xyxy_to_xywh
from yoloface.structures import Annotations

from helpers import make_detections


def make_ground_truth(boxes, classes, landmarks=None):
    landmarks = np.zeros((len(classes), 0, 2)) if landmarks is None else np.array(landmarks, float)
    return Annotations(np.reshape(boxes, (-1, 4)).astype(float), np.array(classes, int), landmarks)


def compute_image_metrics(detections, ground_truth):
    image_result = ImageResult.from_detections(detections, ground_truth)
    return EvaluationResult([image_result], ["face"]).compute_metrics()


def compute_coco_precision(result):
    """Return pycocotools' precision [thresholds, recalls, classes, size ranges, 1]."""
    class_ids = range(len(result.class_names))
    annotations, predictions = [], []
    for image_id, image_result in enumerate(result.image_results):
        boxes, classes = image_result.ground_truth.boxes, image_result.ground_truth.classes
        for box, area, class_id in zip(
            convert_xyxy_to_xywh(boxes).tolist(), compute_box_areas(boxes), classes, strict=True
        ):
            entry = {"image_id": image_id, "bbox": box, "area": area, "iscrowd": int(class_id < 0)}
            for category_id in class_ids if class_id < 0 else [class_id]:
                annotations.append(entry | {"id": len(annotations) + 1, "category_id": category_id})
        for detection in image_result.detections:
            predictions.append(
                {
                    "image_id": image_id,
                    "bbox": convert_xyxy_to_xywh(detection.boxes)[0].tolist(),
                    "score": detection.scores[0],
                    "category_id": detection.classes[0],
                }
            )
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(result.image_results))],
        "annotations": annotations,
        "categories": [{"id": class_id} for class_id in class_ids],
    }
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(predictions), "bbox")
    evaluator.params.maxDets = [100_000]
    area_ranges = [[low**2, high**2] for low, high in SIZE_RANGES.values()]
    evaluator.params.areaRng = [[0, np.inf], *area_ranges]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"]


def assert_equals_pycocotools(result):
    def assert_ap(actual, precision):
        expected = 100 * precision[precision >= 0].mean() if (precision >= 0).any() else None
        assert actual == pytest.approx(expected, abs=1e-3)

    precision, metrics = compute_coco_precision(result), result.compute_metrics()
    assert_ap(metrics["ap50"], precision[0, :, :, 0])
    assert_ap(metrics["ap50_95"], precision[:, :, :, 0])
    for size_index, ap in enumerate(metrics["ap50_by_size"].values(), start=1):
        assert_ap(ap, precision[0, :, :, size_index])
    for name, ap in metrics["ap50_by_class"].items():
        assert_ap(ap, precision[0, :, result.class_names.index(name), 0])


@given(st.integers(0, 10**6))
def test_ap_equals_pycocotools_on_random_images_with_ignore_regions(seed):
    rng, image_results = np.random.default_rng(seed), []
    for count in (12, *rng.integers(0, 12, 3)):
        corners, sizes = rng.uniform(0, 100, (count, 2)), np.exp(rng.uniform(2, 5, (count, 1)))
        boxes = np.hstack([corners, corners + sizes])
        ground_truth = make_ground_truth(boxes, rng.integers(-1, 2, count))
        indices = rng.integers(0, max(count, 1), 2 * count)
        detections = make_detections(
            boxes[indices] + rng.uniform(-0.25, 0.25, (len(indices), 4)) * sizes[indices],
            np.sort(rng.random(len(indices)))[::-1],
            rng.integers(0, 2, len(indices)),
        )
        image_results.append(ImageResult.from_detections(detections, ground_truth))
    assert_equals_pycocotools(EvaluationResult(image_results, ["a", "b"]))


def test_precision_and_recall_are_taken_at_the_best_f1():
    ground_truth = make_ground_truth(
        [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [0, 50, 99, 99]], [0, 0, 0, -1]
    )
    boxes = [[5, 60, 15, 70], [0, 0, 10, 10], [70, 0, 80, 10], [20, 0, 30, 10], [85, 0, 95, 10]]
    detections = make_detections(boxes, [0.95, 0.9, 0.8, 0.7, 0.1])  # ignored, TP, FP, TP, FP
    metrics = compute_image_metrics(detections, ground_truth)
    actual = [metrics[key] for key in ("faces", "threshold", "precision", "recall")]
    assert actual == pytest.approx([3, 0.7, 200 / 3, 200 / 3])


def test_confusion_matrix_counts_each_box_once():
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(6)]
    ground_truth = make_ground_truth(boxes[:5], [0, 0, 1, 1, -1])
    # Correct, wrong class, in the ignore region, background, duplicate, below the threshold.
    detections = make_detections(
        [boxes[index] for index in (0, 1, 4, 5, 0, 2)], [0.9] * 5 + [0.1], [0, 1, 0, 1, 1, 1]
    )
    result = EvaluationResult([ImageResult.from_detections(detections, ground_truth)], ["a", "b"])
    assert result.compute_confusion_matrix(0.5).tolist() == [[1, 1, 0], [0, 0, 2], [0, 2, 0]]
    assert result.compute_confusion_matrix(1).tolist() == [[0, 0, 2], [0, 0, 2], [0, 0, 0]]


def test_equal_ious_and_chunk_boundaries_match_pycocotools(monkeypatch):
    monkeypatch.setattr("yoloface.ops.boxes._BOXES_PER_CHUNK", 7)
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 12, (120, 2)) * 2  # a coarse lattice makes many IoUs equal
    boxes = np.hstack([corners, corners + rng.choice([15, 17], (120, 1))])
    ground_truth = make_ground_truth(boxes[:40], [0] * 40)
    detections = make_detections(boxes[40:], np.linspace(0.9, 0.1, 80))
    image_result = ImageResult.from_detections(detections, ground_truth)
    assert_equals_pycocotools(EvaluationResult([image_result], ["face"]))


def test_no_detections_score_zero():
    metrics = compute_image_metrics(make_detections([], []), make_ground_truth([[0, 0, 9, 9]], [0]))
    assert (metrics["ap50"], metrics["recall"], metrics["nme"]) == (0, 0, None)


def test_nme_is_normalized_by_the_square_root_of_the_box_area():
    boxes = [[0, 0, 25, 100], [200, 0, 240, 40], [300, 0, 310, 10]]  # matched, unmatched, too small
    ground_truth = make_ground_truth(boxes, [0, 0, 0], [[[10, 10]], [[210, 10]], [[305, 5]]])
    detections = make_detections(boxes[::2], [0.9, 0.8], landmarks=[[[13, 14]], [[0, 0]]])
    metrics = compute_image_metrics(detections, ground_truth)
    assert (metrics["nme"], metrics["nme_matched"]) == pytest.approx((10, 50))


@pytest.mark.parametrize(("model", "nme"), [("yolov5n-0.5", 5.98), ("yolov5-blazeface", 5.82)])
def test_upstream_weights_on_real_images(reference_data_directory, model, nme):
    weights = reference_data_directory / "reference" / "weights" / f"{model}.pt"
    dataset = load_dataset(reference_data_directory / "wider" / "wider.yaml", ["val"])
    detector = yoloface.load(weights, device="cpu")
    result = evaluate_detector(detector, dataset.splits["val"], min_size=8)
    assert result.compute_metrics()["nme"] == pytest.approx(nme, abs=0.1)
    assert_equals_pycocotools(EvaluationResult(result.image_results[::8], ["face"]))
