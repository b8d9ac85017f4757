"""The `data`, `augment` and `distill` sections of a training configuration."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from yoloface.config.parsing import StrictModel

SYNTHETIC_DATASET = "drawn"
MAX_INPUT_SIZE = 8192

UnitInterval = Annotated[float, Field(ge=0, le=1)]
InputSize = Annotated[int, Field(ge=32, le=MAX_INPUT_SIZE)]


class DataConfig(StrictModel):
    """The dataset and how it is loaded."""

    dataset: str | None = None
    """A dataset YAML or directory, or `drawn` for the built-in synthetic faces."""
    image_size: InputSize = 640
    """Long side, in pixels, to which each image is resized before augmentation."""
    cache_gb: NonNegativeFloat = 4.0
    """Memory limit of the decoded image cache, per machine. Other images are read from disk."""
    workers: int | None = Field(None, ge=0, le=256)
    """Number of loader processes. The default depends on the core count and the device."""


class AugmentConfig(StrictModel):
    """Training augmentation."""

    crop: dict[int, InputSize] = {0: 192, 1000: 256, 5000: 320, 20_000: 448, 50_000: 640}
    """Input size in pixels, as `{first step: size}` or as one number for the whole run. It is
    capped at `data.image_size`, which `null` selects."""
    placement: Literal["crop", "centre"] = "crop"
    """`crop` takes a random crop of each image. `centre` centers the image, or joins the four
    images of a mosaic at one corner."""
    face_focus: UnitInterval = 0.9
    """With `crop` placement, the probability that a crop contains a randomly selected face."""
    close_up: UnitInterval = 0.02
    """Probability that such a face is enlarged to fill most of the crop. Only faces of at least 40
    pixels qualify; an image with none is resampled."""
    translate: UnitInterval = 0.1
    """With `centre` placement, the maximum translation as a fraction of the input size."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.35, 1.5)
    """Range of the scale factor: log-uniform with `crop` placement, uniform with `centre`."""
    degrees: float = Field(0.0, ge=0, le=180)
    """Maximum rotation angle."""
    rotate: UnitInterval = 1.0
    """Probability of a rotation."""
    shear: float = Field(0.0, ge=0, le=45)
    """Maximum shear angle, in degrees."""
    mirror: UnitInterval = 0.5
    """Probability of a horizontal flip."""
    flip_vertical: UnitInterval = 0.0
    """Probability of a vertical flip."""
    perspective: float = Field(0.0, ge=0, le=0.001)
    """Maximum of the two projective entries of the warp matrix, in 1/pixels."""
    multi_scale: float = Field(0.0, ge=0, le=0.75)
    """Maximum relative change of the input size, which is sampled for each step."""
    occlusion: UnitInterval = 0.0
    """Probability that a face of 20 pixels or more is partly covered by a random patch."""
    mixup: UnitInterval = 0.0
    """Probability that a mosaic is blended with a second one, keeping the labels of both."""
    mosaic: UnitInterval = 0.6
    """Probability that a sample is a mosaic of four images."""
    crowd_bias: float = Field(0.25, ge=0, le=2)
    """The other three mosaic images are sampled with weight `(1 + face count) ** crowd_bias`."""
    hsv: tuple[UnitInterval, UnitInterval, UnitInterval] = (0.0, 0.0, 0.0)
    """Maximum relative change of hue, saturation and value."""
    photometric: list[dict[str, Any]] = []
    """Albumentations image-only transforms, each as `name` and the transform's arguments."""

    @field_validator("crop", mode="before")
    @classmethod
    def _parse_crop_schedule(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {0: MAX_INPUT_SIZE if value is None else value}
        if not {0, "0"} & value.keys():
            raise ValueError(f"expected an input size for step 0, got steps {list(value)}")
        return value

    @field_validator("zoom")
    @classmethod
    def _validate_zoom_range(cls, value: tuple[float, float]) -> tuple[float, float]:
        if value[0] > value[1]:
            raise ValueError(f"expected [minimum, maximum], got {list(value)}")
        return value


class DistillConfig(StrictModel):
    """Knowledge distillation from a trained model."""

    teacher: str | None = None
    """A checkpoint or bundled model with the same anchors, whose predictions are added as targets.
    Ignored anchors still receive no gradient."""
    weight: PositiveFloat = 1.0
    """Weight of the teacher's terms, relative to the same terms of the labels."""
    terms: list[Literal["objectness", "box", "landmarks"]] = Field(
        ["objectness", "box", "landmarks"], min_length=1
    )
    """The teacher's outputs that supervise the student."""
