"""Translates the `--hyp` files of upstream (deepcam-cn/yolov5-face) to config keys."""

from pathlib import Path
from typing import Any

from pydantic import create_model

from yoloface.config.parsing import StrictModel, read_yaml, validate_config

HYP_TO_CONFIG_KEY = {
    "lr0": "optimizer.rate",
    "momentum": "optimizer.momentum",
    "weight_decay": "optimizer.weight_decay",
    "lrf": "schedule.final_rate",
    "warmup_epochs": "schedule.warmup_epochs",
    "warmup_momentum": "schedule.warmup_momentum",
    "warmup_bias_lr": "schedule.warmup_bias_rate",
    "box": "loss.box",
    "cls": "loss.classes",
    "cls_pw": "loss.class_positive",
    "obj": "loss.objectness",
    "obj_pw": "loss.objectness_positive",
    "landmark": "loss.landmarks",
    "anchor_t": "loss.anchor_ratio",
    "degrees": "augment.degrees",
    "translate": "augment.translate",
    "shear": "augment.shear",
    "fliplr": "augment.mirror",
    "flipud": "augment.flip_vertical",
    "perspective": "augment.perspective",
    "mosaic": "augment.mosaic",
    "mixup": "augment.mixup",
    "fl_gamma": "loss.focal_gamma",
    "anchors": "train.fit_anchors",
}
_HSV_DEFAULTS = {"hsv_h": 0.015, "hsv_s": 0.7, "hsv_v": 0.4}
_UNUSED_KEY = "iou_t"  # It has no effect upstream either.


def load_hyp_overrides(path: Path) -> dict[str, Any]:
    """Return the values of the hyp file `path` by dotted config key."""
    keys = [*HYP_TO_CONFIG_KEY, *_HSV_DEFAULTS, _UNUSED_KEY, "scale"]
    fields: dict[str, Any] = dict.fromkeys(keys, (float, 0.0))
    hyp_type = create_model("Hyp", __base__=StrictModel, **fields)
    hyp = validate_config(hyp_type, read_yaml(path), path).model_dump(exclude_unset=True)

    if "anchors" in hyp:
        # Upstream's hyperparameter search writes fractional counts, and 0 disables the fit.
        hyp["anchors"] = round(hyp["anchors"]) or None
    overrides: dict[str, Any] = {
        config_key: hyp[key] for key, config_key in HYP_TO_CONFIG_KEY.items() if key in hyp
    }
    overrides["augment.hsv"] = [hyp.get(key, default) for key, default in _HSV_DEFAULTS.items()]
    if "scale" in hyp:
        overrides["augment.zoom"] = [1 - hyp["scale"], 1 + hyp["scale"]]
    # Upstream's learning rate and landmark weight are only valid for SGD and Wing loss.
    if "lr0" in hyp:
        overrides["optimizer.kind"] = "sgd"
    if "landmark" in hyp:
        overrides["loss.landmark_loss"] = "wing"
    return overrides
