"""Schema of a model YAML: a network as a list of `[from, repeats, block, args]` layers."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from yoloface.config.parsing import StrictModel, find_yaml, read_yaml, validate_config
from yoloface.io.files import CONFIG_DIRECTORY
from yoloface.structures import Array

MAX_LANDMARKS = 1000
MAX_CLASSES = 10_000

# Input layer indices, repeat count, block name, block arguments.
LayerSpec = tuple[int | list[int], Annotated[int, Field(ge=1, le=100)], str, list[Any]]


class ModelSpec(StrictModel):
    """The architecture of a network. Field names are the keys of the model YAML."""

    nc: int = Field(1, ge=1, le=MAX_CLASSES)
    """Class count. Training replaces it with the dataset's class count."""
    landmarks: int = Field(5, ge=0, le=MAX_LANDMARKS)
    """Landmark count per face. Training replaces it with the dataset's landmark count."""
    ch: Literal[3] = Field(3, exclude=True)
    """Input channel count. Accepted because upstream checkpoints contain it."""
    depth_multiple: float = Field(1.0, gt=0, le=10)
    """Multiplier of every repeat count above 1."""
    width_multiple: float = Field(1.0, gt=0, le=10)
    """Multiplier of every block's output channel count."""
    activation: Literal["silu", "relu"] = "silu"
    """`relu` replaces every SiLU with ReLU."""
    anchors: list[list[PositiveFloat]] = Field(min_length=1, max_length=5)
    """One flat list of width, height pairs per level, in pixels, smallest stride first."""
    backbone: list[LayerSpec] = Field(min_length=1, max_length=500)
    """The layers that `train.freeze=backbone` freezes."""
    head: list[LayerSpec] = Field(min_length=1, max_length=500)
    """The remaining layers. The last one is `Detect`."""

    @model_validator(mode="after")
    def _validate_anchors(self) -> Self:
        value_counts = [len(level) for level in self.anchors]
        if not value_counts[0] or value_counts[0] % 2 or len(set(value_counts)) > 1:
            raise ValueError(
                "anchors: every level must have the same number of width, height pairs, "
                f"got {value_counts} values per level"
            )
        return self

    @property
    def anchor_sizes(self) -> Array:
        """Anchor widths and heights in pixels, as float32 [levels, anchors per level, 2]."""
        return np.array(self.anchors, np.float32).reshape(len(self.anchors), -1, 2)


def load_table(name: str | Path, start: Path = Path()) -> ModelSpec:
    """Return the `ModelSpec` of a model YAML.

    Args:
        name: A file path, or the name of a bundled model such as `yolov5s`.
        start: The directory against which a relative path is resolved.
    """
    path = find_yaml(name, start, CONFIG_DIRECTORY / "models")
    return validate_config(ModelSpec, read_yaml(path), path)
