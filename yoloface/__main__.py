"""Entry point of `python -m yoloface`."""

from yoloface.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
