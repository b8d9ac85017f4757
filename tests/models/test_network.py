import pytest
import torch
import yaml
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from yoloface import YolofaceError
from yoloface.config import ModelSpec, load_table
from yoloface.models import BLOCK_REGISTRY, Network, register_block
from yoloface.models.registry import BUILT_IN_BLOCK_NAMES

from helpers import ROOT, TINY_MODEL_YAML

UPSTREAM_PARAMETER_COUNTS = {
    "yolov5n-0.5": 447_456,
    "yolov5n": 1_725_744,
    "yolov5s": 7_074_640,
    "yolov5m": 21_063_024,
    "yolov5l": 46_626_832,
    "yolov5n6": 2_548_832,
    "yolov5s6": 12_386_176,
    "yolov5m6": 35_484_960,
    "yolov5l6": 76_674_112,
    "blazeface": 181_736,
}


def make_model(**overrides):
    return Network(ModelSpec(**yaml.safe_load(TINY_MODEL_YAML) | overrides))


def make_model_with_layer(layer):
    """Return the tiny model with `layer` as layer 4, before the second level of the head."""
    return make_model(head=[layer, [[2, 4], 1, "Detect", ["nc", "anchors"]]])


@pytest.fixture
def restored_registry():
    built_in_blocks = dict(BLOCK_REGISTRY)
    yield
    BLOCK_REGISTRY.clear()
    BLOCK_REGISTRY.update(built_in_blocks)


@pytest.mark.parametrize(("name", "expected_count"), UPSTREAM_PARAMETER_COUNTS.items())
def test_parameter_count_matches_upstream(name, expected_count):
    parameters = Network(load_table(name)).parameters()
    assert sum(parameter.numel() for parameter in parameters) == expected_count


@pytest.mark.parametrize("name", ["yolov5n-0.5", "yolov5n", "yolov5s"])
def test_output_shapes_at_800_pixels(name):
    with torch.no_grad():
        outputs = Network(load_table(name)).eval()(torch.zeros(1, 3, 800, 800))
    assert [output.shape for output in outputs] == [(1, 3, n, n, 16) for n in (100, 50, 25)]


def test_channels_last_gives_the_same_outputs_and_gradients():
    torch.manual_seed(0)
    network, images = Network(load_table("yolov5n-0.5")).double(), torch.rand(2, 3, 64, 96).double()
    results = []
    for memory_format in (torch.contiguous_format, torch.channels_last):
        network.model.to(memory_format=memory_format)
        outputs = network(images.contiguous(memory_format=memory_format))
        loss = sum(output.square().sum() for output in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, list(network.parameters()))])
    torch.testing.assert_close(*results, check_stride=False)


def test_load_matching_weights_keeps_boxes_when_class_and_landmark_counts_differ():
    source, target = make_model(), make_model(nc=3, landmarks=4)
    assert target.load_matching_weights(source).endswith("boxes and objectness, class '0'")
    images = torch.rand(1, 3, 32, 32)
    for expected, actual in zip(source.eval()(images), target.eval()(images), strict=True):
        assert actual.shape[-1] == 5 + 8 + 3
        torch.testing.assert_close(actual[..., :5], expected[..., :5])
    assert "boxes and objectness, landmarks" in make_model(nc=2).load_matching_weights(source)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ([-1, 1, "__import__('os').getcwd()", []], "unknown block"),
        ([-1, 1, "conv", [8]], "did you mean 'Conv'"),
        ([-1, 1, "Conv", ["2**3"]], r"must be a channel count .* got '2\*\*3'"),
        ([7, 1, "Conv", [8]], r"earlier layers, got \[7\]"),
        ([-1, 1, "Conv", [8, 3, 0]], "stride"),
        ([-1, 1, "Conv", [8, 10**30]], "[Oo]verflow"),
        ([-1, 1, "SPP", [8, [3] * 1000]], "at most 16 values, got 1000"),
        ([-1, 1, "nn.Upsample", [None, 1000]], "125,000 values per image pixel"),
        ([[0, 3], 1, "Concat", [1]], "Sizes of tensors must match"),
    ],
)
def test_error_names_the_invalid_layer(layer, message):
    with pytest.raises(YolofaceError, match=f"layer 4 .*{message}"):
        make_model_with_layer(layer)


@pytest.mark.parametrize(("repeats", "expected_stride"), [(3, 128), (4, 256), (6, 1024)])
def test_large_strides_are_inferred(repeats, expected_stride):
    network = make_model_with_layer([-1, repeats, "Conv", [8, 3, 2]])
    assert network.coder.strides == (8, expected_stride)


def test_stride_above_the_limit_is_rejected():
    with pytest.raises(YolofaceError, match="stride must be at most 1024"):
        make_model_with_layer([-1, 20, "Conv", [8, 3, 2]])


@pytest.mark.parametrize("arguments", [[8, 3, 3], [8, 2, 2], [8, 3, [1, 2]]])
def test_head_input_without_a_power_of_2_stride_is_rejected(arguments):
    with pytest.raises(YolofaceError, match="layer 5 .*must be a power of 2"):
        make_model_with_layer([-1, 1, "Conv", arguments])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([[-1, 100, "Conv", [8192, 3]]], "parameters up to this layer; the limit is 300,000,000"),
        ([[-1, 1, "Conv", [8, 100_001]]], "parameters up to this layer"),
        ([[-1, 100, "C3", [8192]]], "parameters up to this layer"),
        ([[-1, 1, "Conv", [1024, 3]]] * 40, "parameters up to this layer"),
        ([[[-1, -1], 1, "Concat", []]] * 25, "parameters up to this layer"),
        ([[-1, 100, "Conv", [8]]] * 400, "40,005 blocks, including repeats; the limit is 2,000"),
    ],
)
def test_oversized_model_is_rejected_before_any_weight_is_allocated(layers, message):
    devices = set()
    with (
        register_module_parameter_registration_hook(
            lambda module, name, parameter: devices.add(parameter.device.type)
        ),
        pytest.raises(YolofaceError, match=message),
    ):
        make_model(head=[*layers, [[2, -1], 1, "Detect", []]])
    assert devices <= {"meta"}


def test_layers_that_do_not_reach_the_head_are_listed():
    unused_layers = [[-1, 1, "Conv", [8]], [-1, 1, "Conv", [8]]]
    network = make_model(head=[*unused_layers, [[2, 3], 1, "Detect", []]])
    assert network.unused_layer_indices == [4, 5]
    assert make_model().unused_layer_indices == []


def test_add_sums_its_inputs_and_relu_replaces_silu():
    head = [[[3, 3], 1, "Add", []], [[2, 4], 1, "Detect", ["nc", "anchors"]]]
    network = make_model(head=head, activation="relu").eval()
    x = images = torch.rand(1, 3, 32, 32)
    for layer in network.backbone:
        x = layer(x)
        assert x.min() == 0
    expected = network.model[-1].m[1](2 * x).unflatten(1, (2, 16)).permute(0, 1, 3, 4, 2)
    torch.testing.assert_close(network(images)[1], expected)


class PreActivationBlock(nn.Module):
    """`conv` is declared before `bn`, but runs after it."""

    def __init__(self, in_channels, out_channels, kernel_size=1):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
        self.bn = nn.BatchNorm2d(in_channels)

    def forward(self, x):
        return self.conv(self.bn(x).relu())


def test_registered_block_is_built_with_scaled_channels_and_repeats(restored_registry):
    layer = [-1, 2, "PreActivationBlock", [20, 3]]
    with pytest.raises(YolofaceError, match="unknown block 'PreActivationBlock'"):
        make_model_with_layer(layer)
    assert register_block(PreActivationBlock) is PreActivationBlock
    blocks = make_model_with_layer(layer).model[4]
    assert [block.conv.weight.shape for block in blocks] == [(24, 32, 3, 3), (24, 24, 3, 3)]


class ChannelGate(nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.linear = nn.Linear(channel_count, channel_count)

    def forward(self, x):
        pooled = nn.functional.adaptive_avg_pool2d(x, 1).view(len(x), -1)  # needs len(x) > 0
        return x * self.linear(pooled).sigmoid()[..., None, None]


def test_registered_blocks_without_channel_arguments_have_their_shapes_inferred(restored_registry):
    register_block(ChannelGate, has_channel_arguments=False)
    register_block(nn.PixelUnshuffle, name="SpaceToDepth", has_channel_arguments=False)
    layers = [[-1, 1, "SpaceToDepth", [2]], [-1, 1, "ChannelGate", [128]]]
    network = make_model(head=[*layers, [[2, -1], 1, "Detect", []]])
    assert network.coder.strides == (8, 32)
    assert network(torch.rand(2, 3, 64, 64))[1].shape == (2, 2, 2, 2, 16)


def test_built_in_block_cannot_be_replaced():
    with pytest.raises(ValueError, match="'Conv' is a built-in block"):
        register_block(PreActivationBlock, name="Conv")


def test_fusion_follows_data_flow_instead_of_attribute_order(restored_registry):
    register_block(PreActivationBlock)
    torch.manual_seed(0)
    network = make_model_with_layer([-1, 1, "PreActivationBlock", [32]])
    images = torch.rand(2, 3, 32, 32)
    network(images)  # moves the running statistics away from the identity
    fused = network.fuse_batch_norm()
    torch.testing.assert_close(fused(images), network.eval()(images))
    remaining = [name for name, x in fused.named_modules() if isinstance(x, nn.BatchNorm2d)]
    assert remaining == ["model.4.bn"]


def test_documented_model_yaml_builds_and_every_block_is_documented():
    page = (ROOT / "docs/models.md").read_text()
    model_yaml = page.split("```yaml")[1].split("```")[0]
    assert Network(ModelSpec(**yaml.safe_load(model_yaml))).coder.strides == (8, 16)
    assert [name for name in BUILT_IN_BLOCK_NAMES if f"`{name}`" not in page] == []
