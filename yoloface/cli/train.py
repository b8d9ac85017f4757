"""Train a detector."""

import logging
import os
import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING

from yoloface.cli.arguments import add_output_arguments
from yoloface.errors import YolofaceError
from yoloface.utils.launch import START_TIME_VARIABLE, TorchrunRequiredError, launch_torchrun

if TYPE_CHECKING:
    from yoloface.training import TrainingResult

logger = logging.getLogger(__name__)

# Flags with the same name and meaning as arguments of train_model.
_COMMON_ARGUMENTS = ("data", "device", "workers", "project", "start_time")
_NEW_RUN_ARGUMENTS = ("cfg", "weights", "hyp", "epochs", "minutes", "batch_size", "img_size")

# Upstream's flags, as config overrides.
_FLAG_TO_OVERRIDE = {
    "--sync-bn": "train.sync_batch_norm=true",
    "--multi-scale": "augment.multi_scale=0.5",
    "--adam": "optimizer.kind=adamw",
    "--single-cls": "train.single_class=true",
    "--noautoanchor": "train.fit_anchors=null",
    "--notest": "val.every=0",
    "--nosave": "train.checkpoint_every=0",
}
# Upstream's flags that change nothing here, with the equivalent.
_FLAG_TO_EQUIVALENT = {
    "--cache-images": "images are always cached, up to data.cache_gb",
    "--rect": "training inputs are square. To train on crops instead of padded images, use "
    "augment.placement=crop, the default without --hyp. Validation inputs are always rectangular",
    "--image-weights": "each epoch uses every image once. To use images with many faces more "
    "often, raise augment.crowd_bias and augment.mosaic",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `yoloface train` to `parser`."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="section.key=value", help="config overrides")
    add("--cfg", help="a config file or model YAML, or a bundled name such as quickstart")
    add("--data", help="a dataset YAML or a directory of labeled images")
    add("--weights", help="a checkpoint to start from, or 'bundled'; '' starts from scratch")
    add("--hyp", help="an upstream hyp file, applied on top of the 'published' config")
    add_duration = parser.add_mutually_exclusive_group().add_argument
    add_duration("--epochs", type=int, metavar="N", help="epoch limit")
    add_duration("--minutes", type=float, metavar="M", help="time limit for the whole process")
    add("--batch-size", type=int, metavar="N", help="images per batch, summed over all processes")
    add("--img-size", nargs="+", metavar="N", help="long side for training, then for validation")
    add("--device", help="auto, cpu, cuda, a GPU index, or a list such as 0,1")
    add("--workers", type=int, metavar="N", help="data loader processes")
    add("--resume", nargs="?", const="", metavar="RUN", help="resume a run (default: the latest)")
    add_output_arguments(parser, "train")
    add("--exist-ok", action="store_true", help="use an existing run directory without weights")

    add = parser.add_argument_group("flags of upstream's train.py").add_argument
    descriptions = _FLAG_TO_OVERRIDE | {
        flag: f"no effect: {equivalent}" for flag, equivalent in _FLAG_TO_EQUIVALENT.items()
    }
    for flag, description in descriptions.items():
        add(
            flag,
            action="append_const",
            const=flag,
            dest="upstream_flags",
            default=[],
            help=description,
        )
    add("--evolve", action="store_true", help=SUPPRESS)
    add("--local-rank", "--local_rank", help=SUPPRESS)  # passed by torch.distributed.launch


def run_command(args: Namespace) -> int:
    """Train or resume, and return the exit status."""
    from yoloface.utils.memory import disable_malloc_trim

    if args.evolve:
        raise YolofaceError("--evolve is not supported; use `yoloface tune` instead")
    disable_malloc_trim()
    args.start_time = float(os.environ.get(START_TIME_VARIABLE, args.start_time))
    try:
        result = _start_or_resume(args)
    except TorchrunRequiredError as error:
        return launch_torchrun(error.process_count, args.command_line, args.start_time)
    logger.info("Done. The best weights are %s", shlex.quote(str(result.best_weights)))
    return 0


def _start_or_resume(args: Namespace) -> TrainingResult:
    from yoloface.api import resume_training, train_model

    overrides = _collect_overrides(args)
    common = {name: getattr(args, name) for name in _COMMON_ARGUMENTS}
    new_run = {name: getattr(args, name) for name in _NEW_RUN_ARGUMENTS}
    if args.resume is None:
        new_run |= {"cfg": args.cfg or None, "name": args.name, "exist_ok": args.exist_ok}
        return train_model(**new_run, **common, overrides=overrides)
    flags = [f"--{name.replace('_', '-')}" for name, value in new_run.items() if value is not None]
    if flags or overrides:
        raise YolofaceError(
            "--resume uses the run's saved config, and only --data, --device and --workers can "
            f"change; got {' '.join(flags + overrides)}"
        )
    return resume_training(args.resume, **common)


def _collect_overrides(args: Namespace) -> list[str]:
    """Return the config overrides, and remove those that argparse put in `args.img_size`."""
    overrides = []
    for flag in args.upstream_flags:
        if flag in _FLAG_TO_OVERRIDE:
            overrides.append(_FLAG_TO_OVERRIDE[flag])
        else:
            logger.warning("%s has no effect: %s", flag, _FLAG_TO_EQUIVALENT[flag])
    overrides += args.overrides
    if args.img_size:
        overrides += [token for token in args.img_size if "=" in token]
        args.img_size = [token for token in args.img_size if "=" not in token]
    return overrides
