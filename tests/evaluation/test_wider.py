import json
from pathlib import Path

import numpy as np
import pytest

from yoloface import YolofaceError
from yoloface.cli import main
from yoloface.evaluation import wider
from yoloface.evaluation.submission import read_submission

from helpers import write_file

EXPECTED_APS = {"yolov5n-0.5": [90.49, 87.12, 67.85], "yolov5-blazeface": [87.11, 85.81, 71.51]}


@pytest.fixture
def run_wider(reference_data_directory, capsys):
    """A function that runs `yoloface wider` and returns the three APs."""

    def run_command(*arguments):
        ground_truth = str(reference_data_directory / "wider" / "ground_truth")
        assert main(["wider", "--json", "--ground-truth", ground_truth, *map(str, arguments)]) == 0
        metrics = json.loads(capsys.readouterr().out)
        assert (metrics["images"], metrics["subset"]) == (461, True)
        return [metrics[difficulty] for difficulty in wider.DIFFICULTIES]

    return run_command


def test_upstream_submission_matches_the_official_evaluator(reference_data_directory, run_wider):
    submission = reference_data_directory / "reference" / "yolov5n-0.5_predictions.zip"
    aps = run_wider("--predictions", submission)
    assert aps == pytest.approx([90.5401, 87.1815, 68.0095], abs=1e-4)


@pytest.mark.parametrize("model", EXPECTED_APS)
def test_upstream_weights_reach_their_ap_through_wider_and_detect(
    reference_data_directory, run_wider, model
):
    weights = reference_data_directory / "reference" / "weights" / f"{model}.pt"
    image_directory = reference_data_directory / "wider" / "WIDER_val" / "images"
    aps = run_wider("--weights", weights, "--images", image_directory, "--device", "cpu")
    assert aps == pytest.approx(EXPECTED_APS[model], abs=0.02)
    assert run_wider("--predictions", "runs/wider/exp/submission") == pytest.approx(aps, abs=0.02)

    source_arguments = ["--source", str(image_directory), "--weights", str(weights)]
    assert main(["detect", *source_arguments, "--conf-thres", "0.02", "--no-images"]) == 0
    predictions = {}
    for line in map(json.loads, Path("runs/detect/exp/detections.jsonl").read_text().splitlines()):
        rows = np.reshape([[*face["box"], face["score"]] for face in line["faces"]], (-1, 5))
        rows[:, 2:4] -= rows[:, :2]
        predictions[str(Path(line["source"]).relative_to(image_directory).with_suffix(""))] = rows
    ground_truth = wider.load_ground_truth(reference_data_directory / "wider" / "ground_truth")
    curves = wider.evaluate_predictions(predictions, ground_truth)
    aps = [100 * curve.compute_ap() for curve in curves.values()]
    assert aps == pytest.approx(EXPECTED_APS[model], abs=0.4)


def test_detections_of_an_uncounted_face_are_ignored_and_duplicates_are_false_positives():
    difficulty_mask = np.array([[True, False], [True, True], [True, True]])
    boxes = np.array([[0.0, 0, 9, 9], [50, 0, 9, 9]])
    predictions = np.array([[50, 0, 9, 9, 0.9], [50, 0, 9, 9, 0.8], [0, 0, 9, 9, 0.7]])
    curves = wider.evaluate_predictions(
        {"e/a": predictions}, {"e/a": wider.WiderGroundTruth(boxes, difficulty_mask)}
    )
    assert curves["easy"].compute_ap() == 1
    assert curves["hard"].compute_ap() == pytest.approx(1 / 2 + 1 / 2 * 2 / 3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", "a\n2\n1 2 3 4 0.5", "that many rows"),
        ("a", "a\n1\n1 2 3 4 0,5", "a.txt:3: .*decimal comma"),
        ("b", "b\n0", "not named after an image"),
    ],
)
def test_invalid_submission_error_names_the_cause(name, text, message):
    write_file(f"submission/e/{name}.txt", text)
    with pytest.raises(YolofaceError, match=message):
        read_submission(Path("submission"), ["e/a"])


def test_submission_with_byte_order_mark_and_crlf_is_read():
    write_file("submission/e/a.TXT", "\ufeffa.jpg\r\n1\r\n1\t2 3 4 5e-1 \r\n\r\n")
    assert read_submission(Path("submission"), ["e/a"])["e/a"].tolist() == [[1, 2, 3, 4, 0.5]]


def test_model_arguments_are_rejected_with_predictions(capsys):
    assert main(["wider", "--ground-truth", "truth", "--predictions", "a.zip", "--augment"]) == 1
    assert "no effect with --predictions" in capsys.readouterr().err
