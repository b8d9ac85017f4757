import logging
import os
import random
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

import yoloface
from yoloface.models import load_checkpoint


@pytest.fixture
def fine_tune(checkpoint_path, synthetic_dataset_path):
    def run():
        return yoloface.train_model(
            "quickstart",
            data=synthetic_dataset_path,
            weights=checkpoint_path,
            epochs=1,
            device="cpu",
            overrides={"model": None, "optimizer.rate": 1e-4},
        )

    return run


def get_process_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_num_threads(),
        cv2.getNumThreads(),
        torch.is_grad_enabled(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        list(warnings.filters),
        (logging.getLogger("yoloface").level, list(logging.getLogger().handlers)),
        dict(os.environ),
        os.getcwd(),
    )


def test_second_run_in_a_process_gives_the_same_weights_and_changes_no_process_state(fine_tune):
    with ThreadPoolExecutor() as executor:  # Only the main thread can install signal handlers.
        first = executor.submit(fine_tune).result()
    torch.rand(3)
    expected_state = get_process_state()
    second = fine_tune()
    assert get_process_state() == expected_state
    assert (first.run_directory.name, second.run_directory.name) == ("exp", "exp2")
    weights = [load_checkpoint(run.last_weights).network.state_dict() for run in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_train_evaluate_and_export_report_the_same_metrics(fine_tune, synthetic_dataset_path):
    result = fine_tune()
    onnx_path = yoloface.export_model(result.best_weights, "faces.onnx")
    assert result.metrics["ap50"] > 50
    for weights in (result.best_weights, onnx_path):
        metrics = yoloface.evaluate_model(weights, data=synthetic_dataset_path, device="cpu")
        for name in ("ap50", "ap50_95", "nme"):
            assert metrics[name] == pytest.approx(result.metrics[name], abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": 0}, "schedule.epochs: Input should be greater than 0"),
        ({"epochs": 1, "minutes": 1}, "set exactly one of epochs and minutes"),
        ({"overrides": {"ignore.minsize": 8}}, "did you mean 'ignore.min_size'"),
        ({"img_size": (1, 2, 3)}, "img_size takes one or two values"),
        ({}, "data.dataset is not set"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(yoloface.YolofaceError, match=message):
        yoloface.train_model(**arguments)
