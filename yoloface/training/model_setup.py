"""Selection and initialization of the model that a run trains."""

import logging
from dataclasses import dataclass, replace

import torch

from yoloface.config import Config, ModelSpec, load_table
from yoloface.config.schema import DEFAULT_MODEL
from yoloface.errors import YolofaceError
from yoloface.labels import DatasetSplits, LabelTable
from yoloface.models import Checkpoint, Network, load_checkpoint
from yoloface.ops.anchors import fit_kmeans_anchors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedModel:
    """The model from which a run starts."""

    checkpoint: Checkpoint
    teacher: Checkpoint | None = None
    """Supervises the landmark head, if the training labels have only boxes."""
    should_validate_start: bool = False
    """Whether `checkpoint` is pretrained, and so a candidate for best.pt."""


def resolve_model(config: Config, dataset: DatasetSplits) -> ResolvedModel:
    """Return the model at step 0, with the classes of `dataset`.

    The architecture is `config.model`, else that of `config.weights`, else the default model.
    Tensors of `config.weights` that fit it are loaded, and the others are initialized from
    `config.train.seed`. This seeds torch's CPU generator.
    """
    torch.default_generator.manual_seed(config.train.seed)
    pretrained = load_checkpoint(config.weights) if config.weights else None
    spec = config.model or (pretrained.network.spec if pretrained else load_table(DEFAULT_MODEL))
    if config.train.fit_anchors:
        spec = _fit_anchors(spec, dataset.splits["train"], config)
    teacher = pretrained if pretrained and _needs_teacher(pretrained, spec, dataset) else None
    landmark_count = teacher.network.spec.landmarks if teacher else dataset.landmark_count
    spec = spec.model_copy(update={"nc": len(dataset.class_names), "landmarks": landmark_count})
    network = Network(spec, config.train.objectness_prior)
    conf_thres = pretrained.conf_thres if pretrained else None
    checkpoint = Checkpoint(network, dataset.class_names, conf_thres=conf_thres)
    if pretrained is None:
        return ResolvedModel(checkpoint)

    summary = network.load_matching_weights(
        pretrained.network,
        class_names=dataset.class_names,
        source_class_names=pretrained.class_names,
    )
    logger.info("Loaded from %s: %s", config.weights, summary)
    # Without validation landmarks, fitness cannot penalize a randomly initialized landmark head,
    # so such a model is not a candidate for best.pt.
    has_new_landmarks = landmark_count not in (0, pretrained.network.spec.landmarks)
    is_comparable = not has_new_landmarks or dataset.splits["val"].annotations.landmark_mask.any()
    teacher = teacher and replace(teacher, training_state=None)
    return ResolvedModel(checkpoint, teacher, bool(is_comparable))


def _needs_teacher(pretrained: Checkpoint, spec: ModelSpec, dataset: DatasetSplits) -> bool:
    """Return whether the pretrained landmark head is kept although no label supervises it."""
    source = pretrained.network.spec
    if (
        not source.landmarks
        or dataset.landmarks_disabled
        or dataset.landmark_count not in (0, source.landmarks)
        or dataset.has_landmark_labels
    ):
        return False
    if spec.anchor_sizes.shape != source.anchor_sizes.shape:
        logger.warning(
            "The training labels have no landmarks, and the starting weights cannot supervise "
            "them: their (levels, anchors per level) are %s, and the model's are %s",
            source.anchor_sizes.shape[:2],
            spec.anchor_sizes.shape[:2],
        )
        return False
    logger.info(
        "The training labels have no landmarks, so the starting weights supervise the landmark "
        "head. To remove the head, set kpt_shape: [0, 2] in the dataset YAML."
    )
    return True


def _fit_anchors(spec: ModelSpec, labels: LabelTable, config: Config) -> ModelSpec:
    anchors_per_level, level_count = config.train.fit_anchors or 0, len(spec.anchors)
    box_sizes = labels.get_box_sizes(config.data.image_size)[~labels.annotations.ignore_mask]
    if len(box_sizes) < anchors_per_level * level_count:
        raise YolofaceError(
            f"train.fit_anchors={anchors_per_level} needs at least "
            f"{anchors_per_level * level_count} training boxes, got {len(box_sizes)}"
        )
    anchors = fit_kmeans_anchors(box_sizes, level_count, anchors_per_level)
    logger.info("Fitted anchors: %s", anchors)
    return ModelSpec.model_validate(spec.model_dump() | {"anchors": anchors})
