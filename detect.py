"""Entry point that is equivalent to `yoloface detect`."""

import sys

from yoloface.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["detect", *sys.argv[1:]]))
