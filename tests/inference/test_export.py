import json
import logging
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import yoloface
from yoloface.cli import main
from yoloface.config import load_table
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.models import Checkpoint, Network, load_checkpoint

from helpers import STORED_CHECKPOINT, write_file

MULTI_CLASS_MODEL_YAML = """
nc: 3
landmarks: 2
anchors: [[8, 10, 16, 20], [24, 30, 40, 50]]
backbone:
  - [-1, 1, Conv, [8, 3, 4]]
  - [-1, 1, Conv, [8, 3, 2]]
head:
  - [[0, 1], 1, Detect, [nc, anchors]]
"""


def export_session(weights, *flags):
    assert main(["export", "--weights", str(weights), "--output", "m.onnx", *flags]) == 0
    return onnxruntime.InferenceSession("m.onnx")


def test_dynamic_export_matches_torch_at_any_batch_and_image_size(image_paths):
    session, checkpoint = export_session(STORED_CHECKPOINT), load_checkpoint(STORED_CHECKPOINT)
    metadata = session.get_modelmeta().custom_metadata_map
    assert [json.loads(metadata[key]) for key in ("names", "strides")] == [["face"], [8, 16]]
    assert json.loads(metadata["landmarks"])[0] == "left eye"
    for shape in [(1, 3, 16, 16), (3, 3, 96, 160), (2, 3, 320, 64)]:
        images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        expected = checkpoint.network.coder(checkpoint.network(images)).detach()
        (actual,) = session.run(["faces"], {"images": images.numpy()})
        np.testing.assert_allclose(actual, expected, atol=0.01)

    backend = TorchBackend(checkpoint, torch.device("cpu"))
    for size in (160, 256, 333):
        torch_results = yoloface.Detector(backend, size, 0.25)(image_paths)
        assert sum(map(len, torch_results)) > 5
        for path in ("m.onnx", STORED_CHECKPOINT):
            detector = yoloface.load(path, img_size=size, conf_thres=0.25, device="cpu")
            for actual, expected in zip(detector(image_paths), torch_results, strict=True):
                np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)
                np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=0.1)


def test_fixed_shape_export_runs_in_opencv_and_in_a_detector(
    upstream_checkpoint_path, reference_data_directory
):
    session = export_session(upstream_checkpoint_path, "--shape", "640", "480")
    images = np.random.default_rng(0).random((1, 3, 480, 640), np.float32)
    network = cv2.dnn.readNetFromONNX("m.onnx")
    network.setInput(images)
    np.testing.assert_allclose(
        network.forward(), session.run(None, {"images": images})[0], atol=0.05
    )

    image_directory = reference_data_directory / "wider/landmarks_val/images/0--Parade"
    fixed, dynamic = (
        yoloface.load(path, device="cpu")(image_directory / "0_Parade_Parade_0_212.jpg")
        for path in ("m.onnx", upstream_checkpoint_path)
    )
    np.testing.assert_allclose(fixed.boxes, dynamic.boxes, atol=0.1)


def test_raw_export_outputs_the_head_convolutions_and_restores_the_log_level():
    logger = logging.getLogger("torch.onnx")
    log_level = logger.level
    session = export_session(STORED_CHECKPOINT, "--raw", "--shape", "64", "32")
    assert logger.level == log_level != logging.ERROR

    network, expected_outputs = load_checkpoint(STORED_CHECKPOINT).network, []
    for convolution in network.model[-1].m:
        convolution.register_forward_hook(lambda _, __, output: expected_outputs.append(output))
    images = torch.rand(1, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        network(images)
    outputs = session.run(["map0", "map1"], {"images": images.numpy()})
    assert [output.shape for output in outputs] == [(1, 32, 4, 8), (1, 32, 2, 4)]
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    with pytest.raises(yoloface.YolofaceError, match="without --raw"):
        yoloface.load("m.onnx")


@pytest.fixture(scope="module")
def multi_class_checkpoint_path(tmp_path_factory):
    """A random three-class model with two landmarks."""
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("multi_class")
    spec = load_table(write_file(directory / "model.yaml", MULTI_CLASS_MODEL_YAML))
    network = Network(spec).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    Checkpoint(network, ["a", "b", "c"], 64).save(directory / "model.pt")
    return directory / "model.pt"


def test_sparse_graph_returns_torchs_candidates_at_any_threshold(multi_class_checkpoint_path):
    checkpoint = load_checkpoint(multi_class_checkpoint_path)
    sparse = yoloface.load(multi_class_checkpoint_path, device="cpu").backend
    dense = TorchBackend(checkpoint, torch.device("cpu"))
    image = np.random.default_rng(0).integers(0, 256, (3, 32, 56), np.uint8)
    counts = []
    for threshold in (0, 0.5, 1):
        actual, expected = (backend([image], threshold, False)[0] for backend in (sparse, dense))
        counts.append(len(actual))
        actual = actual[actual[:, 4] > threshold]
        distances = abs(actual[:, None] - expected).max(axis=2, initial=0)
        assert len(actual) == len(expected)
        assert (distances.min(axis=0, initial=1) < 1e-3).all()
    assert counts[0] > counts[1] > counts[2] == 0


def test_nms_export_equals_the_python_result(multi_class_checkpoint_path):
    flags = ["--nms", "--uint8", "--conf-thres", "0.2", "--iou-thres", "0.3"]
    session = export_session(multi_class_checkpoint_path, *flags)
    images = np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)
    (rows,) = session.run(["detections"], {"images": images.transpose(0, 3, 1, 2)})
    detector = yoloface.load(multi_class_checkpoint_path, conf_thres=0.2, iou_thres=0.3)
    exported_detector = yoloface.load("m.onnx")
    assert exported_detector.conf_thres == 0.2
    assert len(set(rows[:, 6])) > 1
    for index, expected in enumerate(detector(images)):
        actual = rows[rows[:, 0] == index]
        actual = actual[np.argsort(-actual[:, 5])]
        np.testing.assert_allclose(actual[:, 1:5].clip(0, [64, 48] * 2), expected.boxes, atol=0.01)
        np.testing.assert_allclose(actual[:, 5], expected.scores, atol=1e-4)
        np.testing.assert_array_equal(actual[:, 6], expected.classes)
        np.testing.assert_allclose(actual[:, 7:].reshape(-1, 2, 2), expected.landmarks, atol=0.01)
        np.testing.assert_allclose(
            exported_detector(images[index]).boxes, expected.boxes, atol=0.01
        )
    with pytest.raises(yoloface.YolofaceError, match="exported with --nms at conf_thres 0.2"):
        exported_detector(images, conf_thres=0.02)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nms", "--raw"], "cannot be combined"),
        (["--conf-thres", "0.3"], "only to an export with nms"),
    ],
)
def test_conflicting_export_flags_are_rejected(flags, message, capsys):
    assert main(["export", "--output", "m.onnx", *flags]) == 1
    assert message in capsys.readouterr().err


def test_conversion_is_cached_by_checkpoint_content(monkeypatch):
    yoloface.load(STORED_CHECKPOINT, device="cpu")
    monkeypatch.delattr("yoloface.inference.export.export_sparse_graph")
    assert yoloface.load(shutil.copy(STORED_CHECKPOINT, "copy.pt"), device="cpu").img_size == 256


def test_export_that_differs_from_torch_is_not_written(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(
        Network, "fuse_batch_norm", lambda network: Network(network.spec).requires_grad_(False)
    )
    flags = ["--output", "m.onnx", "--shape", "32", "32"]
    assert main(["export", "--weights", str(STORED_CHECKPOINT), *flags]) == 1
    assert "differ from torch's" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()
