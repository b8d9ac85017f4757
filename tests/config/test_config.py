import shutil
from pathlib import Path

import pytest

from yoloface import YolofaceError
from yoloface.config import load_config, load_table
from yoloface.config.loader import dump_config

from helpers import ROOT, TINY_MODEL_YAML, write_file

PUBLISHED_HYP = """
lr0: 0.01
lrf: 0.2
momentum: 0.937
weight_decay: 5e-4
warmup_epochs: 3.0
warmup_momentum: 0.8
warmup_bias_lr: 0.1
box: 0.05
cls: 0.5
landmark: 0.005
cls_pw: 1.0
obj: 1.0
obj_pw: 1.0
iou_t: 0.20
anchor_t: 4.0
fl_gamma: 0.0
hsv_h: 0.015
hsv_s: 0.7
hsv_v: 0.4
degrees: 0.0
translate: 0.1
scale: 0.5
shear: 0.5
perspective: 0.0
flipud: 0.0
fliplr: 0.5
mosaic: 0.5
mixup: 0.0
"""


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("configs/models/*.yaml")]),
    ids=lambda path: path.stem,
)
def test_bundled_config_loads_by_name_and_round_trips(path):
    config = load_config(path.stem)
    assert load_config(path) == config
    assert load_config(write_file("saved/config.yaml", dump_config(config))) == config


def test_later_sources_take_precedence_and_paths_are_relative_to_their_file():
    write_file("base/net.yaml", TINY_MODEL_YAML)
    write_file(
        "base/a.yaml",
        "model: net.yaml\ndata: {dataset: d.yaml, image_size: 320}\nloss: {box: 1, classes: 1}",
    )
    write_file("b.yaml", "extends: base/a.yaml\nloss:\n  box: 2\n  objectness: 2\noptimizer:\n")
    config = load_config(
        "b.yaml", ["loss.objectness=3e-1", "augment.zoom=[1, 2]", "model.width_multiple=2"]
    )
    assert (config.loss.classes, config.loss.box, config.loss.objectness) == (1, 2, 0.3)
    assert config.augment.zoom == (1, 2)
    assert config.data.dataset == str(Path("base/d.yaml").absolute())
    assert config.model == load_table("base/net.yaml").model_copy(update={"width_multiple": 2})


def test_epochs_and_minutes_unset_each_other():
    assert load_config("quickstart", flags={"schedule.epochs": 3}).schedule.minutes is None
    assert load_config("published", ["schedule.minutes=3"]).schedule.epochs is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "ignore:\n  treshold: 1",
            "my.yaml: unknown key 'ignore.treshold'; did you mean 'ignore.threshold'?",
        ),
        ("los:\n  box: 1", "my.yaml: unknown key 'los'; did you mean 'loss'?"),
        (
            "ignore: {threshold: 2}",
            "my.yaml: ignore.threshold: Input should be less than or equal to 1",
        ),
        ("loss: {box: .nan}", "my.yaml: loss.box: Input should be a finite number"),
        ("loss: 3", "my.yaml: loss: Input should be"),
        ("schedule: {epochs: 1, minutes: 1}", "my.yaml: schedule: set exactly one of epochs"),
        ("loss: {box: 1}\nloss: {classes: 1}", "my.yaml:2: duplicate key 'loss'"),
        ("loss:\n\tbox: 1", "indent YAML with spaces, not tabs"),
        ("model: yolov9", "my.yaml: model: yolov9: no such file; the bundled files are"),
        ("extends: my.yaml", "extends itself"),
        (
            "weights: !!python/object/apply:os.getcwd []",
            "my.yaml:1: could not determine a constructor",
        ),
    ],
)
def test_error_names_the_file_that_set_the_value(text, message):
    write_file("my.yaml", text)
    with pytest.raises(YolofaceError) as error:
        load_config(write_file("child.yaml", "extends: my.yaml\ntrain: {seed: 1}"))
    assert message in str(error.value)


def test_invalid_override_names_the_command_line():
    with pytest.raises(YolofaceError, match="the command line: unknown key 'train.batchsize'"):
        load_config("quickstart", ["train.batchsize=3"])


def test_byte_order_mark_and_crlf_do_not_change_the_config():
    text = (ROOT / "configs" / "quickstart.yaml").read_text()
    assert load_config(write_file("w.yaml", "\ufeff" + text.replace("\n", "\r\n"))) == load_config(
        "quickstart"
    )


def test_model_yaml_with_upstream_hyp_file_equals_the_published_config(caplog):
    config = load_config(
        write_file("net.yaml", TINY_MODEL_YAML), hyp=write_file("hyp.yaml", PUBLISHED_HYP)
    )
    assert config == load_config("published", ["model=net.yaml"])
    assert not caplog.text


def test_every_upstream_hyp_key_sets_a_config_key():
    text = "lr0: 0.003\nscale: 0.25\nmixup: 0.2\nflipud: 0.1\nperspective: 0.0005\nfl_gamma: 1.5"
    config = load_config(hyp=write_file("hyp.yaml", f"{text}\nanchors: 3.63"))
    augment = config.augment
    assert (config.optimizer.rate, augment.zoom) == (0.003, (0.75, 1.25))
    assert (augment.mixup, augment.flip_vertical, augment.perspective) == (0.2, 0.1, 0.0005)
    assert (config.loss.focal_gamma, config.train.fit_anchors) == (1.5, 4)
    assert load_config(hyp=write_file("hyp.yaml", "anchors: 0")).train.fit_anchors is None
    with pytest.raises(YolofaceError, match="hyp.yaml: unknown key 'copy_paste'"):
        load_config(hyp=write_file("hyp.yaml", "copy_paste: 0.1"))


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("epochs=3", "use schedule.epochs"),
        ("train.epochs=3", "use schedule.epochs"),
        ("lr0=0.01", "use optimizer.rate"),
        ("optimizer.lr=0.01", "use optimizer.rate"),
        ("imgsz=320", "use data.image_size"),
        ("image_size=320", "use data.image_size or val.image_size"),
        ("batch-size=8", "use train.batch_size"),
        ("fliplr=0", "use augment.mirror"),
        ("optimizer=SGD", "use optimizer.kind=sgd"),
        ("model=best.pt", "use weights=best.pt"),
        ("name=faces", "use --name"),
    ],
)
def test_misplaced_or_foreign_key_names_the_config_key(override, hint):
    with pytest.raises(YolofaceError, match=f"the command line: .*{hint}"):
        load_config(overrides=[override])


def test_wider_config_of_an_installed_package_leaves_the_dataset_unset(monkeypatch):
    directory = shutil.copytree(ROOT / "configs", Path("site-packages/configs").absolute())
    monkeypatch.setattr("yoloface.config.loader.CONFIG_DIRECTORY", directory)
    assert load_config("widerface").data.dataset is None


def test_ignored_class_with_leading_zeros_is_a_name():
    config = load_config(None, ["ignore.classes=[007, 7, -2, no]"])
    assert config.ignore.classes == ["007", 7, -2, "no"]
    assert config.replace_values({"ignore.min_size": 1}).ignore.classes == config.ignore.classes
