"""Loading and checking of everything that a run needs, before it writes a file."""

import logging
import os
from dataclasses import dataclass

from yoloface.config import Config
from yoloface.config.dataset_spec import get_default_class_names
from yoloface.data import FaceDataset
from yoloface.data.sampler import DistributedStepSampler
from yoloface.errors import YolofaceError
from yoloface.labels import DatasetSplits, load_dataset
from yoloface.labels.statistics import compute_statistics
from yoloface.models import Checkpoint
from yoloface.training.distributed import DistributedContext
from yoloface.training.model_setup import ResolvedModel, resolve_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSetup:
    """The inputs of a run. `config.model` is the resolved architecture."""

    config: Config
    context: DistributedContext
    dataset: DatasetSplits
    model: ResolvedModel
    train_dataset: FaceDataset
    sampler: DistributedStepSampler


def prepare_run(
    config: Config, context: DistributedContext, saved: Checkpoint | None = None
) -> RunSetup:
    """Return the setup of a new run, or of one that resumes from the checkpoint `saved`."""
    dataset = load_run_dataset(config, context)
    if saved and len(saved.class_names) != len(dataset.class_names):
        # In runs of release 1.1, the classes in ignore.classes have output channels.
        dataset = load_run_dataset(config, context, keep_ignored_names=True)
    model = ResolvedModel(saved) if saved else resolve_model(config, dataset)
    network = model.checkpoint.network
    if network.spec.landmarks and not dataset.landmark_count:
        # Every landmark is unlabeled, so the flip indices have no effect.
        count = network.spec.landmarks
        dataset = dataset.with_landmark_count(count, list(range(count)))
    _validate_fitness(config, dataset)

    config = config.model_copy(update={"model": network.spec})
    anchor_sizes = network.spec.anchor_sizes
    train_dataset = FaceDataset(dataset, config, anchor_sizes, max(network.coder.strides))
    sampler = _build_sampler(config, len(train_dataset), context)
    if saved:
        _validate_resumed_inputs(saved, dataset, sampler)
    if context.is_main_process:
        for line in compute_statistics(dataset, config, anchor_sizes).format_summary():
            logger.info("%s", line)
    return RunSetup(config, context, dataset, model, train_dataset, sampler)


def load_run_dataset(
    config: Config, context: DistributedContext, keep_ignored_names: bool = False
) -> DatasetSplits:
    """Return the `train` and `val` splits of `config`. Rank 0 checks that `val` can be decoded."""
    path = config.data.dataset
    if path is None:
        raise YolofaceError("data.dataset is not set: pass --data, or try --cfg quickstart")
    if not os.path.exists(path):
        raise YolofaceError(f"{path}: data.dataset does not exist; pass its location as --data")
    return load_dataset(
        path,
        ("train", "val"),
        config.ignore.classes,
        single_class=config.train.single_class,
        keep_ignored_names=keep_ignored_names,
        decode_images=["val"] if context.is_main_process else [],
    )


def _validate_fitness(config: Config, dataset: DatasetSplits) -> None:
    names = [name for name, weight in config.val.fitness.items() if weight]
    if names == ["nme"] and not dataset.splits["val"].annotations.landmark_mask.any():
        raise YolofaceError("val.fitness is nme, but the validation split has no landmark labels")


def _build_sampler(
    config: Config, image_count: int, context: DistributedContext
) -> DistributedStepSampler:
    batch_size, world_size = config.train.batch_size, context.world_size
    if min(batch_size, image_count) < world_size:
        raise YolofaceError(
            f"train.batch_size ({batch_size}) and the training image count ({image_count}) must "
            f"both be at least the world size ({world_size})"
        )
    accumulation_steps = max(round(config.train.accumulate_to / batch_size), 1)
    return DistributedStepSampler(
        image_count, batch_size, accumulation_steps, config.train.seed, context.rank, world_size
    )


def _validate_resumed_inputs(
    saved: Checkpoint, dataset: DatasetSplits, sampler: DistributedStepSampler
) -> None:
    assert saved.training_state is not None
    # Release 1.1 stored default names for datasets that name their classes in the label files.
    default_names = get_default_class_names(len(dataset.class_names))
    class_names = default_names if saved.class_names == default_names else dataset.class_names
    comparisons = {
        "class names": (saved.class_names, class_names),
        "landmark count": (saved.network.spec.landmarks, dataset.landmark_count),
        "steps per epoch": (saved.training_state["steps_an_epoch"], sampler.steps_per_epoch),
    }
    for name, (expected, actual) in comparisons.items():
        if expected != actual:
            raise YolofaceError(
                f"Cannot resume with {dataset.path}: the {name} changed from {expected} to "
                f"{actual}. Start a new run, with the run's last.pt as --weights"
            )
