"""Equivalent to `yoloface train`."""

import sys

from yoloface.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
