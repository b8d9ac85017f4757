"""The command line. Each command module imports its dependencies only when it runs."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Sequence

from yoloface import __version__
from yoloface.cli import autolabel, check, convert, detect, export, train, tune, val, wider
from yoloface.errors import YolofaceError

COMMANDS = {
    "train": train,
    "tune": tune,
    "detect": detect,
    "val": val,
    "wider": wider,
    "check": check,
    "autolabel": autolabel,
    "convert": convert,
    "export": export,
}
_INTERRUPTED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (by default, `sys.argv`), and return its exit status."""
    start_time = time.monotonic()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    args = _parse_arguments(arguments)
    args.start_time = start_time
    args.command_line = arguments

    logging.basicConfig(format="%(message)s")
    logger = logging.getLogger("yoloface")
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        return int(COMMANDS[arguments[0]].run_command(args))
    except YolofaceError as error:
        print(error, file=sys.stderr)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr)
    except KeyboardInterrupt as interrupt:
        if interrupt.args:
            logger.info("%s", interrupt)
        return _INTERRUPTED_STATUS
    return 1


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="yoloface", description="Train and run YOLOv5-face.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments)  # Prints the help, the version or an error, and exits.
    # parse_intermixed_args lets overrides appear between flags, but does not support subparsers.
    return subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])
