"""Hints for config keys that lack their section, or that other YOLO tools use."""

from typing import Any

from yoloface.config.hyp import HYP_TO_CONFIG_KEY
from yoloface.config.parsing import iter_dotted_keys
from yoloface.config.schema import Config

_CONFIG_KEYS = tuple(iter_dotted_keys(Config))
_LEARNING_RATE_HINT = "optimizer.rate (and optimizer.muon_rate, for the default optimizer)"
_FOREIGN_KEY_HINTS = HYP_TO_CONFIG_KEY | {
    **dict.fromkeys(("lr", "lr0", "learning_rate"), _LEARNING_RATE_HINT),
    **dict.fromkeys(("imgsz", "img", "img_size"), "data.image_size"),
    **dict.fromkeys(("hsv_h", "hsv_s", "hsv_v"), "augment.hsv"),
    "scale": "augment.zoom",
    "batch": "train.batch_size",
    "nbs": "train.accumulate_to",
    "patience": "schedule.early_stop_epochs",
    "time": "schedule.minutes",
    "cos_lr": "schedule.decay",
    "single_cls": "train.single_class",
    "sync_bn": "train.sync_batch_norm",
    "amp": "train.precision",
    "cache": "data.cache_gb",
    "pretrained": "weights",
    "project": "--project",
    "name": "--name",
    "exist_ok": "--exist-ok",
    "resume": "--resume",
    "cfg": "--cfg",
    "hyp": "--hyp",
}


def get_key_hint(key: str, value: Any) -> str | None:
    """Return the message for a misplaced or foreign dotted `key`, or None for any other key."""
    if key == "optimizer" and isinstance(value, str):
        return f"'optimizer' is a section; use optimizer.kind={value.lower()}"
    if key == "model" and isinstance(value, str) and value.endswith(".pt"):
        return f"'model' takes an architecture; for a checkpoint, use weights={value}"
    if key in _CONFIG_KEYS or key.startswith("model."):
        return None
    name = key.rpartition(".")[2].replace("-", "_")
    matches = [config_key for config_key in _CONFIG_KEYS if config_key.endswith(f".{name}")]
    hint = _FOREIGN_KEY_HINTS.get(name) or " or ".join(matches)
    return f"unknown key '{key}'; use {hint}" if hint else None
