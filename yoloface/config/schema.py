"""The training configuration. Its defaults are the recommended settings for a new model."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from yoloface.config.data_schema import (
    AugmentConfig,
    DataConfig,
    DistillConfig,
    InputSize,
    UnitInterval,
)
from yoloface.config.loss_schema import IgnoreConfig, LossConfig, OptimizerConfig
from yoloface.config.model_spec import ModelSpec
from yoloface.config.parsing import StrictModel, validate_config

DEFAULT_MODEL = "yolov5n-0.5"

FitnessMetric = Literal["ap50", "ap50_95", "precision", "recall", "nme"]


class ScheduleConfig(StrictModel):
    """The duration of a run and its learning rate schedule."""

    epochs: PositiveInt | None = 100
    """Epoch limit. Setting it unsets `minutes`."""
    minutes: PositiveFloat | None = None
    """Time limit for the whole process, in minutes. Setting it unsets `epochs`."""
    early_stop_epochs: PositiveInt | None = None
    """Stop at a validation if `val.fitness` has not improved for this many epochs. `null` never
    stops early."""
    warmup_steps: int = Field(50, ge=0)
    """Minimum length of the warmup, in batches."""
    warmup_epochs: NonNegativeFloat = 0.0
    """Minimum length of the warmup, in epochs."""
    warmup_momentum: float = Field(0.8, gt=0, lt=1)
    """SGD momentum at the start of the warmup."""
    warmup_bias_rate: NonNegativeFloat = 0.0
    """Learning rate of the biases at the start of the warmup. Other learning rates start at 0."""
    cool_from: PositiveInt | None = 1000
    """Step at which inverse square root decay starts. After it, the learning rate is multiplied by
    `sqrt(cool_from / step)`, so one base rate suits short and long runs. `null` disables it."""
    decay: Literal["linear", "cosine"] = "linear"
    """Shape of the decay to `final_rate`."""
    hold: float = Field(0.5, ge=0, lt=1)
    """Fraction of the run before that decay starts."""
    final_rate: UnitInterval = 0.0
    """Final learning rate, as a fraction of the base rate."""

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if (self.epochs is None) == (self.minutes is None):
            raise ValueError(
                "set exactly one of epochs and minutes, "
                f"got epochs={self.epochs} and minutes={self.minutes}"
            )
        return self


class TrainConfig(StrictModel):
    """Batching, numerical precision and the device."""

    batch_size: int = Field(16, ge=1, le=4096)
    """Images per batch, summed over all processes."""
    accumulate_to: int = Field(0, ge=0, le=65536)
    """Accumulate gradients over `round(accumulate_to / batch_size)` batches per step."""
    ema: float = Field(0.998, ge=0, lt=1)
    """Maximum decay of the exponential moving average (EMA) of the weights. The EMA is the model
    that is validated and saved."""
    objectness_prior: float | None = Field(0.01, gt=0, lt=1)
    """Initial objectness probability of a new head. `null` assumes 8 faces per 640x640 image."""
    freeze: Literal["none", "backbone"] = "none"
    """`backbone` freezes the backbone's weights and batch norm statistics."""
    single_class: bool = False
    """Train all classes that are not ignored as one class."""
    fit_anchors: int | None = Field(None, ge=1, le=32)
    """Replace the model's anchors by this many per level, fitted to the training boxes with
    k-means. `null` keeps the model's anchors."""
    sync_batch_norm: bool = False
    """Synchronize batch norm statistics across GPUs."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on a device with native support for it, else float16 on a GPU and
    float32 on a CPU."""
    cuda_graph: bool = False
    """Replay each step as a CUDA graph. Requires a single GPU and a precision other than
    float16."""
    device: str = Field("auto", coerce_numbers_to_str=True)
    """`auto`, `cpu`, `cuda`, a GPU index, or a list such as `0,1` for one process per device."""
    checkpoint_every: NonNegativeInt = 1
    """Epochs between saves of `last.pt`. 0 saves it only when the run ends or is interrupted."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seed of the weight initialization, the image order and the augmentation."""

    @field_validator("device", mode="before")
    @classmethod
    def _join_devices(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


class ValConfig(StrictModel):
    """Validation during training."""

    image_size: InputSize | None = None
    """Long side of the validation images in pixels, which also becomes the model's default for
    detection. `null` is `data.image_size`."""
    min_size: NonNegativeFloat = 0.0
    """Faces with both sides below this size, in pixels of the source image, are ignored."""
    every: NonNegativeInt | None = None
    """Epochs between validations. 0 validates only the starting and the final weights. `null`
    validates as often as 10% of the run time allows, or 2.5% with `schedule.minutes`."""
    fitness: dict[FitnessMetric, NonNegativeFloat] = {"ap50": 0.2, "ap50_95": 0.6, "nme": 0.2}
    """The score that selects `best.pt`: the name of one metric, or the weights of a mean of `ap50`,
    `ap50_95`, `precision`, `recall` and `nme`. NME counts as `max(100 - 5 * nme, 0)` times the
    fraction of faces detected, and is left out if the validation split has no landmarks."""

    @field_validator("fitness", mode="before")
    @classmethod
    def _parse_fitness(cls, value: Any) -> Any:
        return {value: 1.0} if isinstance(value, str) else value

    @field_validator("fitness")
    @classmethod
    def _validate_fitness(cls, weights: dict[FitnessMetric, float]) -> dict[FitnessMetric, float]:
        if not any(weights.values()):
            raise ValueError(f"at least one weight must be positive, got {weights}")
        return weights


class Config(StrictModel):
    """A complete training configuration."""

    version: Literal[1] = 1
    """Version of this file format."""
    model: ModelSpec | None = None
    """Architecture: a bundled name, a model YAML file or an inline model spec. `null` is the
    architecture of `weights`, or `yolov5n-0.5` without weights."""
    weights: str | None = None
    """Checkpoint to start from: a yoloface or upstream `.pt` file, or a bundled name. When it is
    set, the defaults of the other keys come from `finetune.yaml`."""
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    ignore: IgnoreConfig = IgnoreConfig()
    loss: LossConfig = LossConfig()
    distill: DistillConfig = DistillConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    train: TrainConfig = TrainConfig()
    val: ValConfig = ValConfig()

    @property
    def validation_image_size(self) -> int:
        """The long side of the validation images, in pixels."""
        return self.val.image_size or self.data.image_size

    def replace_values(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy with `values`, whose keys are `section.key` or top-level keys."""
        content = self.model_dump()
        for key, value in values.items():
            section, _, name = key.rpartition(".")
            (content[section] if section else content)[name] = value
        return validate_config(type(self), content, "the configuration")
