"""Search for the hyperparameters with the best validation fitness."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from yoloface.cli.arguments import add_json_argument
from yoloface.errors import YolofaceError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `yoloface tune` to `parser`."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="section.key=value", help="overrides of the base config")
    add("--cfg", help="the base config: a file or a bundled name such as finetune")
    add("--data", help="a dataset YAML or directory")
    add("--weights", help="the checkpoint from which each trial starts")
    add("--trials", type=int, required=True, metavar="N", help="trials in the whole study")
    add_duration = parser.add_mutually_exclusive_group().add_argument
    add_duration("--epochs", type=int, metavar="N", help="epoch limit per trial")
    add_duration("--minutes", type=float, metavar="M", help="time limit per trial")
    add("--space", type=Path, metavar="FILE", help="a search space YAML (default: the bundled one)")
    add(
        "--storage", metavar="URL", help="an SQLAlchemy database URL (default: SQLite in --project)"
    )
    add("--device", help="auto, cpu, cuda or a GPU index")
    add(
        "--project",
        type=Path,
        default=Path("runs/tune"),
        metavar="DIR",
        help="default: %(default)s",
    )
    add("--name", default="exp", help="the study's name; a study with equal settings is continued")
    add_json_argument(parser)


def run_command(args: Namespace) -> int:
    """Run the study, print its best trial, and return the exit status."""
    from yoloface.config import load_config
    from yoloface.config.search_space import load_search_space
    from yoloface.utils.memory import disable_malloc_trim

    flags = {
        "data.dataset": args.data,
        "weights": args.weights,
        "schedule.epochs": args.epochs,
        "schedule.minutes": args.minutes,
        "train.device": args.device,
    }
    flags = {key: value for key, value in flags.items() if value is not None}
    config = load_config(args.cfg, args.overrides, flags=flags)
    space = load_search_space(args.space, config)
    try:
        from yoloface.training.tuning import run_study
    except ModuleNotFoundError as error:
        if error.name != "optuna":
            raise
        raise YolofaceError("yoloface tune requires Optuna: pip install optuna") from None

    disable_malloc_trim()
    result = run_study(config, space, args.trials, args.project, args.name, args.storage)
    print(json.dumps(result.to_dict()) if args.json else result.format_summary())
    return 0
