import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

import yoloface
from yoloface import YolofaceError
from yoloface.config import ModelSpec
from yoloface.models import Network, load_checkpoint

ARCHITECTURE = {
    "depth_multiple": 0.67,
    "width_multiple": 0.5,
    "anchors": [[8, 4, 16, 8, 24, 12], [32, 16, 48, 24, 64, 32]],
    "backbone": [
        [-1, 1, "Focus", [16, 3]],
        [-1, 1, "DWConv", [32, 3, 2]],
        [-1, 3, "Bottleneck", [32]],
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 3, "BottleneckCSP", [32, "False"]],
    ],
    "head": [[-1, 1, "Conv", [32, 3, 2]], [[4, 5], 1, "Detect", ["nc", "anchors"]]],
}


@pytest.fixture
def convert_to_upstream(monkeypatch):
    """A function that copies a network into classes with upstream's module and class names."""
    for name in ("models", "models.common", "models.yolo"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))

    def create_module(class_name):
        module_name = "models.yolo" if class_name in ("Model", "Detect") else "models.common"
        module_class = type(class_name, (nn.Module,), {"__module__": module_name})
        return vars(sys.modules[module_name]).setdefault(class_name, module_class)()

    def copy_module(module):
        torch_class = next(c for c in type(module).__mro__ if c.__module__.startswith("torch"))
        if torch_class is nn.Module:
            copy = create_module(type(module).__name__)
        else:
            copy = torch_class.__new__(torch_class)
        children = {name: copy_module(child) for name, child in module.named_children()}
        vars(copy).update(vars(module), _modules=children, _buffers=dict(module._buffers))
        return copy

    def convert(network):
        model = create_module("Model")
        model.model = copy_module(network.model)
        model.yaml = ARCHITECTURE | {"nc": network.spec.nc, "anchors": 3, "fork_option": True}
        anchors, strides = network.coder.anchors, torch.tensor(network.coder.strides)
        model.model[-1].register_buffer("anchors", anchors / strides[:, None, None])
        model.model[-1].register_buffer("anchor_grid", anchors.view(2, 1, 3, 1, 1, 2))
        return model

    return convert


def make_model(**overrides):
    return Network(ModelSpec(**ARCHITECTURE | overrides)).eval()


@pytest.mark.parametrize(
    ("class_count", "landmark_count", "activation"),
    [(1, 5, "silu"), (2, 4, "silu"), (3, 0, "silu"), (1, 68, "relu")],
)
def test_fork_checkpoint_loads_with_inferred_landmark_count_and_activation(
    convert_to_upstream, class_count, landmark_count, activation
):
    network = make_model(nc=class_count, landmarks=landmark_count, activation=activation)
    torch.save({"model": convert_to_upstream(network), "best_fitness": np.ones(1)}, "fork.pt")
    loaded = load_checkpoint("fork.pt").network
    assert loaded.spec == network.spec
    images = torch.rand(1, 3, 32, 48)
    torch.testing.assert_close(loaded(images), network(images), rtol=0, atol=0)


def test_license_plate_checkpoint_detects_through_onnx(convert_to_upstream):
    torch.manual_seed(0)
    network = make_model(nc=2, landmarks=4)
    torch.save({"model": convert_to_upstream(network)}, "plate.pt")
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    detections = yoloface.load("plate.pt", img_size=64, conf_thres=0.001, device="cpu")(image)

    images = torch.tensor(image).permute(2, 0, 1)[None] / 255
    predictions = network.coder(network(images))[0].detach()
    scores = predictions[:, 4] * predictions[:, 13:].amax(dim=1)
    assert detections.scores[0] == pytest.approx(scores.max().item(), rel=1e-4)
    assert detections.landmarks.shape[1:] == (4, 2)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["a", "b"], ["a", "b"]), ({1: "b", 0: "a"}, ["a", "b"]), (["face"], ["0", "1"])],
)
def test_class_names_of_a_model_saved_without_a_dict(convert_to_upstream, names, expected):
    model = convert_to_upstream(make_model(nc=2))
    model.names = names
    torch.save(model, "fork.pt")
    assert load_checkpoint("fork.pt").class_names == expected


def test_head_with_an_odd_landmark_channel_count_is_rejected(convert_to_upstream):
    model = convert_to_upstream(make_model(nc=2))
    model.yaml["nc"] = 1
    torch.save({"model": model}, "fork.pt")
    with pytest.raises(YolofaceError, match="51 output channels, which is not 3 anchors"):
        load_checkpoint("fork.pt")


@pytest.mark.parametrize(
    ("activation", "message"),
    [(nn.LeakyReLU(0.1), "got LeakyReLU and SiLU"), (nn.Mish(), "references torch.nn.*Mish")],
)
def test_unsupported_activation_is_named(convert_to_upstream, activation, message):
    model = convert_to_upstream(make_model())
    model.model[3].act = activation
    torch.save({"model": model}, "fork.pt")
    with pytest.raises(YolofaceError, match=message):
        load_checkpoint("fork.pt")
