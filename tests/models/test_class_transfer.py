import pytest
import torch
import yaml

from yoloface.config import ModelSpec
from yoloface.models import Network
from yoloface.models.class_transfer import match_classes

from helpers import TINY_MODEL_YAML


def make_model(class_names, landmark_count=5):
    spec = ModelSpec(
        **yaml.safe_load(TINY_MODEL_YAML), nc=len(class_names), landmarks=landmark_count
    )
    return Network(spec).eval()


def predict_scores(network):
    """Return objectness times class probability, as [anchor count, class count]."""
    images = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    predictions = network.coder(network(images))[0]
    return predictions[:, 4:5] * predictions[:, network.coder.channels.classes]


@pytest.mark.parametrize(
    ("class_names", "source_class_names", "expected"),
    [
        (["cat", "Face"], ["face"], {1: 0}),
        (["mask", "no_mask"], ["face"], {0: 0, 1: 0}),
        (["b", "c", "a"], ["a", "b"], {0: 1, 2: 0}),
        (["mask", "person"], ["face", "mask"], {0: 1, 1: 0}),
        (["a", "b"], ["0", "1"], {0: 0, 1: 1}),
        (["a", "a"], ["a", "a"], {0: 0, 1: 1}),
        (["x", "y", "z"], ["a", "b"], {}),
    ],
)
def test_classes_are_matched_by_name(class_names, source_class_names, expected):
    assert match_classes(class_names, source_class_names) == expected


@pytest.mark.parametrize(
    ("class_names", "expected_ratios"),
    [
        (["cat", "dog", "face"], [0.05, 0.05, 0.95]),
        (["mask", "no_mask"], [0.95, 0.95]),
        (["person"], [1]),
    ],
)
def test_adding_classes_to_a_one_class_model_preserves_face_scores(class_names, expected_ratios):
    source, target = make_model(["face"]), make_model(class_names)
    target.load_matching_weights(source, class_names, ["face"])
    ratios = predict_scores(target) / predict_scores(source)
    expected = torch.tensor(expected_ratios).float().expand_as(ratios)
    torch.testing.assert_close(ratios, expected, rtol=0, atol=0.003)


def test_reordered_classes_keep_their_own_scores():
    source_class_names, class_names = ["face", "plate"], ["plate", "cat", "face"]
    source, target = make_model(source_class_names), make_model(class_names, landmark_count=4)
    summary = target.load_matching_weights(source, class_names, source_class_names)
    torch.testing.assert_close(predict_scores(target)[:, [2, 0]], predict_scores(source))
    assert summary.endswith("class 'plate', class 'face'")
