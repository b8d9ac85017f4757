"""Schemas of the `ignore`, `loss` and `optimizer` config sections."""

import re
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from yoloface.config.data_schema import UnitInterval
from yoloface.config.parsing import StrictModel

_INDEX = re.compile(r"-?(0|[1-9]\d*)")


class IgnoreConfig(StrictModel):
    """Rules that select ignore regions, and the anchors that those regions exclude."""

    classes: list[int | str] = []
    """Names or indices of the classes whose boxes are ignore regions. A negative class is always an
    ignore region."""
    min_size: NonNegativeFloat = 0.0
    """A box whose width and height are both below this value, in pixels of the network input, is
    an ignore region."""
    min_visible: UnitInterval = 0.5
    """A box with less than this fraction of its area inside the augmented image is an ignore
    region."""
    threshold: UnitInterval = 0.5
    """An anchor is ignored when its intersection with one ignore region, divided by the anchor's
    area (IoA), exceeds this value."""
    matched: bool = True
    """Also ignore the anchors that would be positive if the ignore region were a face."""
    wins: bool = False
    """If true, an anchor that is both positive and ignored is ignored. Otherwise it is positive."""

    @field_validator("classes", mode="before")
    @classmethod
    def _parse_classes(cls, value: Any) -> Any:
        """Wrap a single class in a list, and convert indices. Text such as `007` stays a name."""
        classes = [value] if isinstance(value, int | str) else value
        if not isinstance(classes, list | tuple):
            return classes
        return [int(item) if _INDEX.fullmatch(str(item)) else item for item in classes]


class LossConfig(StrictModel):
    """Weights and variants of the loss terms."""

    box: NonNegativeFloat = 0.05
    """Weight of the CIoU loss."""
    objectness: NonNegativeFloat = 3.0
    """Weight of the objectness loss."""
    classes: NonNegativeFloat = 8.0
    """Weight of the class loss at 80 classes. It is multiplied by `class count / 80`."""
    landmarks: NonNegativeFloat = 0.25
    """Weight of the landmark loss."""
    landmark_loss: Literal["relative", "wing"] = "relative"
    """`relative` is the L1 error divided by the square root of the box area. `wing` is Wing loss on
    the error in grid cells; use it with `loss.landmarks=0.005`."""
    objectness_positive: PositiveFloat = 1.0
    """`pos_weight` of the objectness binary cross-entropy."""
    class_positive: PositiveFloat = 1.0
    """`pos_weight` of the class binary cross-entropy."""
    focal_gamma: float = Field(0.0, ge=0, le=10)
    """Above 0, the objectness and class losses are focal losses with this gamma and alpha 0.25."""
    anchor_ratio: float = Field(4.0, gt=1)
    """A box matches an anchor when their widths and their heights both differ by less than this
    factor."""


class OptimizerConfig(StrictModel):
    """Optimizer type and hyperparameters."""

    kind: Literal["muon", "adamw", "sgd"] = "muon"
    """`muon` uses Muon for the dense hidden convolutions and AdamW for all other parameters. `sgd`
    uses Nesterov momentum."""
    rate: PositiveFloat = 0.015
    """Learning rate of AdamW or SGD."""
    class_rate: PositiveFloat | None = None
    """Learning rate of the head's class channels, if there are several classes. `null` is `rate`.
    A new class is not learned at the low `rate` that preserves pretrained weights."""
    muon_rate: PositiveFloat = 0.035
    """Learning rate of Muon."""
    momentum: float = Field(0.85, gt=0, lt=1)
    """Momentum of Muon and SGD, and the first beta of AdamW."""
    weight_decay: NonNegativeFloat = 0.02
    """Weight decay, applied to convolution weights only."""
    clip: PositiveFloat | None = 1.0
    """Maximum gradient norm per step, so that an outlier batch cannot dominate the momentum. With
    `sgd` it also limits the update size. `null` disables clipping."""
