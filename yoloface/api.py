"""Training, evaluation and export as Python functions. The command line calls the same functions.

torch takes seconds to import, so each function imports it only after its arguments are validated.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yoloface.config import Config, load_config
from yoloface.config.loader import Overrides
from yoloface.errors import YolofaceError
from yoloface.io.run_directory import CONFIG_FILE, find_run_directory
from yoloface.utils.launch import validate_world_size

if TYPE_CHECKING:
    from yoloface.losses import Assigner
    from yoloface.training import TrainingResult
    from yoloface.training.callbacks import CallbackLike

DEFAULT_TRAIN_PROJECT = "runs/train"


def train_model(
    cfg: str | Path | Config | None = None,
    *,
    data: str | Path | None = None,
    weights: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    img_size: int | Sequence[int] | None = None,
    device: str | int | None = None,
    workers: int | None = None,
    hyp: str | Path | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[CallbackLike] = (),
    assigner: Assigner | None = None,
    project: str | Path = DEFAULT_TRAIN_PROJECT,
    name: str = "exp",
    exist_ok: bool = False,
    start_time: float | None = None,
) -> TrainingResult:
    """Train a model in a new run directory, and return its paths and validation metrics.

    An argument that is None leaves the value of `cfg` and `overrides` in effect.

    Args:
        cfg: A config file, a model YAML, the bundled name of either, or a `Config`.
        data: A dataset YAML or a directory of labeled images.
        weights: The checkpoint to start from. An empty string starts from random weights.
        epochs: The epoch limit.
        minutes: The time limit, in place of `epochs`.
        batch_size: Images per batch, summed over all processes.
        img_size: The long side in pixels, or one each for training and validation.
        device: `auto`, `cpu`, `cuda` or a GPU index. Under torchrun, also a list such as `0,1`.
        workers: The number of data loader processes.
        hyp: An upstream hyp file.
        overrides: Config values by dotted key, or `section.key=value` strings.
        callbacks: `Callback` instances, or functions that take the state after each epoch.
        assigner: Replaces the default assignment of targets to anchors.
        project: The parent of the run directory.
        name: The name of the run directory. If it exists, a number is appended.
        exist_ok: Use an existing run directory, unless it contains weights.
        start_time: The `time.monotonic()` from which `minutes` counts. By default, this call.

    Raises:
        YolofaceError: If an input is invalid or training diverges.
        TrainingInterrupted: After SIGINT or SIGTERM, once the run is saved. It is a
            `KeyboardInterrupt`.
    """
    start_time = time.monotonic() if start_time is None else start_time
    flags = _collect_overrides(
        data=data,
        weights=weights,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        device=device,
        workers=workers,
    )
    config = load_config(cfg, overrides, hyp=hyp, flags=flags | _parse_image_size(img_size))
    validate_world_size(config.train.device)

    from yoloface.training.runs import start_run

    return start_run(config, Path(project), name, start_time, callbacks, assigner, exist_ok)


def resume_training(
    run: str | Path | None = None,
    *,
    data: str | Path | None = None,
    device: str | int | None = None,
    workers: int | None = None,
    callbacks: Sequence[CallbackLike] = (),
    assigner: Assigner | None = None,
    project: str | Path = DEFAULT_TRAIN_PROJECT,
    start_time: float | None = None,
) -> TrainingResult:
    """Continue an unfinished run with its saved configuration, and return its result.

    `run` is a run directory or its last.pt; by default, the latest run in `project`. `data` is
    the new location of the same dataset. The other arguments are those of `train_model`. Callbacks
    and the assigner are not saved with a run, so pass them again.
    """
    start_time = time.monotonic() if start_time is None else start_time
    run_directory = find_run_directory(run, Path(project))
    flags = _collect_overrides(data=data, device=device, workers=workers)
    config = load_config(run_directory / CONFIG_FILE, flags=flags)
    validate_world_size(config.train.device)

    from yoloface.training.runs import resume_run

    return resume_run(config, run_directory, start_time, callbacks, assigner)


def evaluate_model(
    weights: str | Path | None = None,
    *,
    data: str | Path,
    split: str = "val",
    cfg: str | Path | None = None,
    overrides: Overrides = (),
    img_size: int | None = None,
    device: str = "auto",
    augment: bool = False,
    project: str | Path | None = None,
    name: str = "exp",
) -> dict[str, Any]:
    """Return the metrics of `yoloface val --json` for a model on one split of a dataset.

    Args:
        weights: A `.pt` or `.onnx` file, or a bundled name. None is the bundled model.
        data: A dataset YAML or a directory of labeled images.
        split: `train`, `val` or `test`.
        cfg: A configuration whose `ignore.classes`, `train.single_class` and `val.min_size` apply.
        overrides: Values for those keys or `val.image_size`, by dotted key or as
            `section.key=value` strings. Any other key is an error.
        img_size: The long side in pixels. By default, the model's.
        device: `auto`, `cpu`, `cuda` or a GPU index.
        augment: Apply test-time augmentation.
        project: The parent of a new directory for the visualizations. None writes no files.
        name: The name of that directory. If it exists, a number is appended.
    """
    from yoloface.evaluation import evaluate_checkpoint

    return evaluate_checkpoint(
        weights,
        data,
        split=split,
        cfg=cfg,
        overrides=overrides,
        img_size=img_size,
        device=device,
        augment=augment,
        project=project,
        name=name,
    )


def export_model(
    weights: str | Path,
    output: str | Path,
    *,
    shape: tuple[int, int] | None = None,
    raw: bool = False,
    uint8: bool = False,
    nms: bool = False,
    conf_thres: float | None = None,
    iou_thres: float | None = None,
) -> Path:
    """Export a checkpoint to ONNX, verify it against torch, and return the path of the file.

    Args:
        weights: A yoloface or upstream `.pt` file, or a bundled name.
        output: The `.onnx` file to write.
        shape: A fixed input width and height in pixels, with batch size 1. By default, dynamic.
        raw: Output the head outputs without decoding.
        uint8: Take pixels as bytes instead of floats in [0, 1].
        nms: Put score thresholding and NMS into the graph.
        conf_thres: The score threshold of `nms`. By default, the model's.
        iou_thres: The IoU threshold of `nms`. By default, 0.5.
    """
    from yoloface.inference.export import export_checkpoint

    return export_checkpoint(
        weights,
        output,
        shape=shape,
        raw=raw,
        uint8=uint8,
        nms=nms,
        conf_thres=conf_thres,
        iou_thres=iou_thres,
    )


_ARGUMENT_TO_CONFIG_KEY = {
    "data": "data.dataset",
    "weights": "weights",
    "epochs": "schedule.epochs",
    "minutes": "schedule.minutes",
    "batch_size": "train.batch_size",
    "device": "train.device",
    "workers": "data.workers",
}


def _collect_overrides(**arguments: Any) -> dict[str, Any]:
    """Return the `arguments` that are not None, by dotted config key."""
    return {
        _ARGUMENT_TO_CONFIG_KEY[name]: value
        for name, value in arguments.items()
        if value is not None
    }


def _parse_image_size(img_size: int | Sequence[int] | None) -> dict[str, Any]:
    if img_size is None:
        return {}
    sizes = img_size if isinstance(img_size, list | tuple) else [img_size]
    if len(sizes) not in (1, 2):
        raise YolofaceError(f"img_size takes one or two values, got {sizes}")
    return {"data.image_size": sizes[0], "val.image_size": sizes[-1]}
