import pytest

from yoloface import YolofaceError
from yoloface.config import load_config
from yoloface.config.search_space import Range, get_config_value, load_search_space

from helpers import write_file


def parse_space(text, *overrides):
    return load_search_space(write_file("space.yaml", text), load_config(None, overrides))


@pytest.mark.parametrize("cfg", [None, "finetune", "published", "quickstart"])
def test_default_space_contains_the_base_config(cfg):
    config = load_config(cfg)
    space = load_search_space(None, config)
    assert all(get_config_value(config, key) in dimension for key, dimension in space.items())
    assert ("optimizer.muon_rate" in space) == (config.optimizer.kind == "muon")


def test_default_space_omits_a_disabled_loss_term():
    assert "loss.landmarks" not in load_search_space(None, load_config(None, ["loss.landmarks=0"]))


def test_ranges_take_the_type_of_their_key():
    text = """
    augment.mosaic: {low: 0, high: 1}
    train.batch_size: {factor: 2}
    optimizer:
      rate: {low: 1e-4, high: 1e-2, log: true}
      kind: {choices: [sgd, muon]}
    """
    space = parse_space(text, "train.batch_size=16")
    assert space == {
        "augment.mosaic": Range(0, 1),
        "train.batch_size": Range(8, 32, is_log=True),
        "optimizer.rate": Range(1e-4, 1e-2, is_log=True),
        "optimizer.kind": ["sgd", "muon"],
    }
    assert [space[key].is_integer for key in list(space)[:3]] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimizer.rat: {factor: 2}", "did you mean 'optimizer.rate'"),
        ("optimizer.rate: [0.001, 0.01]", r"optimizer.rate: expected \{low"),
        ("optimizer.rate: {low: 0.1}", "expected low and high"),
        ("optimizer.rate: {low: 0.1, high: 0.01}", r"low \(0.1\) must be less than high"),
        ("augment.mosaic: {low: 0, high: 1, log: true}", "low must be positive"),
        ("augment.mosaic: {low: 0, high: 2}", "space.yaml: augment.mosaic: .*less than or equal"),
        ("augment.degrees: {factor: 2}", "factor needs a positive value"),
        ("augment.crop: {low: 64, high: 128}", "use choices"),
        ("optimizer.kind: {choices: [sgd, lion]}", "lion"),
        ("val.min_size: {low: 0, high: 9}", "changes the metric"),
        ("data: {choices: [a.yaml]}", "changes the metric"),
        ("{}", "no keys"),
    ],
)
def test_invalid_space_error_names_the_key_and_the_cause(text, message):
    with pytest.raises(YolofaceError, match=message):
        parse_space(text)
