"""Package discovery. The rest of the metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

# Discovery in pyproject.toml cannot rename a directory, and configs/ is installed as
# yoloface/configs/.
setup(
    packages=[
        *find_namespace_packages(include=["yoloface", "yoloface.*"]),
        *(f"yoloface.{name}" for name in find_namespace_packages(include=["configs", "configs.*"])),
    ]
)
