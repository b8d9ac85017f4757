"""Typed YAML files: training configurations, model specs and dataset specs."""

from yoloface.config.data_schema import AugmentConfig, DataConfig, DistillConfig
from yoloface.config.dataset_spec import DatasetSpec, load_dataset_spec
from yoloface.config.loader import load_config
from yoloface.config.loss_schema import IgnoreConfig, LossConfig, OptimizerConfig
from yoloface.config.model_spec import ModelSpec, load_table
from yoloface.config.schema import Config, ScheduleConfig, TrainConfig, ValConfig

__all__ = [
    "AugmentConfig",
    "Config",
    "DataConfig",
    "DatasetSpec",
    "DistillConfig",
    "IgnoreConfig",
    "LossConfig",
    "ModelSpec",
    "OptimizerConfig",
    "ScheduleConfig",
    "TrainConfig",
    "ValConfig",
    "load_config",
    "load_dataset_spec",
    "load_table",
]
