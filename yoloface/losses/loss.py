"""The YOLOv5-face loss: box, objectness, class and landmark terms.

Shapes use B images, L levels, A anchors per cell, C channels per anchor, N targets, K landmarks
and M anchor matches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import torch
from torch import Tensor

from yoloface.config.loss_schema import IgnoreConfig, LossConfig
from yoloface.losses.anchor_grid import AnchorGrid
from yoloface.losses.assigner import AnchorAssigner, Assigner, Assignment
from yoloface.losses.functional import compute_bce_loss, compute_ciou, compute_wing_loss
from yoloface.losses.ignore import apply_ignore_regions
from yoloface.models.coder import Coder, decode_centers, decode_landmarks, decode_sizes
from yoloface.structures import TargetColumn

OBJECTNESS_LEVEL_WEIGHTS = (4.0, 1.0, 0.4, 0.1, 0.1)  # smallest stride first
# Unclipped boxes can extend past 1. A larger value than this indicates pixel coordinates.
_MAX_NORMALIZED_COORDINATE = 2.0


@dataclass(frozen=True)
class LossTerms:
    """The scalar loss terms, each multiplied by its weight.

    `total` is their sum times the batch size. A field with a `metric_name` is logged to
    TensorBoard and `results.csv` under that name.
    """

    box: Tensor = field(metadata={"metric_name": "loss/box"})
    objectness: Tensor = field(metadata={"metric_name": "loss/objectness"})
    classes: Tensor = field(metadata={"metric_name": "loss/class"})
    landmarks: Tensor = field(metadata={"metric_name": "loss/landmarks"})
    total: Tensor
    assignment: Assignment

    def to_metrics(self) -> Tensor:
        """Return the values of `LOSS_METRIC_NAMES` as a detached 1-D tensor on the loss's device.

        Anchor counts are per image. This does not synchronize with the device.
        """
        terms = [getattr(self, term.name) for term in _METRIC_FIELDS]
        masks = [getattr(self.assignment, name) for name in _ANCHOR_MASK_NAMES]
        anchor_counts = [mask.sum() / self.assignment.grid.batch_size for mask in masks]
        return torch.stack([*terms, *anchor_counts]).detach()


_METRIC_FIELDS = [term for term in fields(LossTerms) if "metric_name" in term.metadata]
_ANCHOR_MASK_NAMES = ("positive", "ignored")
LOSS_METRIC_NAMES: tuple[str, ...] = (
    *(term.metadata["metric_name"] for term in _METRIC_FIELDS),
    *(f"anchors/{name}" for name in _ANCHOR_MASK_NAMES),
)


class FaceLoss:
    """The detection loss, with ignore regions.

    Args:
        coder: The strides, anchors and channel layout of the network's head.
        config: The loss weights and variants.
        ignore: The rules for ignore regions. Its `classes` must be indices.
        assigner: The strategy that matches anchors to targets. The default is `AnchorAssigner`
            with `config.anchor_ratio`.
    """

    def __init__(
        self,
        coder: Coder,
        config: LossConfig | None = None,
        ignore: IgnoreConfig | None = None,
        assigner: Assigner | None = None,
    ) -> None:
        self.coder = coder
        self.config = config or LossConfig()
        self.ignore_config = ignore or IgnoreConfig()
        if names := [name for name in self.ignore_config.classes if isinstance(name, str)]:
            raise ValueError(
                f"ignore.classes must contain indices, got {names}; FaceLoss has no class names, "
                "so pass names to load_dataset(ignored_classes=...) instead"
            )
        self.assigner = assigner or AnchorAssigner(self.config.anchor_ratio)
        self._grid_cache: dict[tuple[torch.device, torch.Size], AnchorGrid] = {}

    def __call__(self, maps: Sequence[Tensor], targets: Tensor) -> LossTerms:
        """Return the loss terms of a batch.

        Args:
            maps: The head output [B, A, H, W, C] of each level.
            targets: [N, 6 + 2K] image index, class, box center and size, and landmarks, in
                normalized coordinates. A missing landmark is -1. Targets must be on the device of
                `maps` or on the CPU, and their values are validated only on the CPU.
        """
        config, channels = self.config, self.coder.channels
        targets = self._prepare_targets(maps, targets)
        assignment = self._assign_anchors(maps, targets)
        grid, matches = assignment.grid, assignment.matches
        flat_outputs = grid.flatten(maps)
        predictions = flat_outputs.index_select(0, matches.anchor_indices).float()  # [M, C]
        matched_targets = targets[matches.target_indices]  # [M, 6 + 2K]

        # Upstream's weights are tuned for three levels and 80 classes.
        level_scale = 3 / len(maps)
        ciou = self._compute_ciou(predictions, matched_targets, assignment)
        box = sum_level_means(1 - ciou, matches.valid_mask, assignment)
        box = box * (config.box * level_scale)
        objectness_logits = flat_outputs[:, channels.OBJECTNESS].float()
        objectness = self._compute_objectness_loss(objectness_logits, ciou.detach(), assignment)
        objectness = objectness * (config.objectness * level_scale * (1.4 if len(maps) == 4 else 1))
        classes = self._compute_class_loss(predictions, matched_targets, assignment)
        classes = classes * (config.classes * channels.class_count / 80 * level_scale)
        landmarks = self._compute_landmark_loss(predictions, matched_targets, assignment)
        landmarks = landmarks * (config.landmarks * level_scale)
        total = (box + objectness + classes + landmarks) * grid.batch_size
        return LossTerms(box, objectness, classes, landmarks, total, assignment)

    def assign(self, maps: Sequence[Tensor], targets: Tensor) -> Assignment:
        """Return the positive and ignored anchors, for the same arguments as a call of the loss."""
        return self._assign_anchors(maps, self._prepare_targets(maps, targets))

    @torch.no_grad()
    def _assign_anchors(self, head_outputs: Sequence[Tensor], targets: Tensor) -> Assignment:
        grid = self._get_anchor_grid(head_outputs)
        matches = self.assigner(grid, head_outputs, targets)
        return apply_ignore_regions(grid, matches, targets, self.ignore_config)

    def _prepare_targets(self, head_outputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        """Validate `targets`, and return them as float32 on the device of `head_outputs`."""
        landmark_count = self.coder.channels.landmark_count
        column_count = TargetColumn.LANDMARKS.start + 2 * landmark_count
        if targets.ndim != 2 or targets.shape[1] != column_count:
            raise ValueError(
                f"targets must have shape [N, {column_count}] for {landmark_count} landmarks, "
                f"got {list(targets.shape)}"
            )
        if targets.is_cpu:  # reading values from another device would synchronize with it
            validate_target_values(targets, batch_size=len(head_outputs[0]))
        return targets.to(head_outputs[0].device, non_blocking=targets.is_cpu).float()

    def _get_anchor_grid(self, head_outputs: Sequence[Tensor]) -> AnchorGrid:
        # Cached because construction copies to the device, which CUDA graph capture forbids.
        key = (head_outputs[0].device, head_outputs[0].shape)
        if key not in self._grid_cache:
            self._grid_cache[key] = AnchorGrid(self.coder, head_outputs)
        return self._grid_cache[key]

    def _compute_ciou(self, predictions: Tensor, targets: Tensor, assignment: Assignment) -> Tensor:
        """Return the CIoU [M] of matched predictions [M, C] and targets [M, 6 + 2K]."""
        channels, grid, matches = self.coder.channels, assignment.grid, assignment.matches
        strides = grid.strides[matches.level_indices, None]
        # Centers are relative to the cell's corner, which preserves precision in large images.
        centers = decode_centers(predictions[:, channels.CENTER], 0 * strides, strides)
        target_centers = targets[:, TargetColumn.CENTER] * grid.image_size - matches.cells * strides
        sizes = decode_sizes(predictions[:, channels.SIZE], matches.anchor_sizes)
        target_sizes = targets[:, TargetColumn.SIZE] * grid.image_size
        return compute_ciou(centers, sizes, target_centers, target_sizes)

    def _compute_objectness_loss(
        self, logits: Tensor, ciou: Tensor, assignment: Assignment
    ) -> Tensor:
        """Return the BCE of `logits` [anchor count]. A positive's target is its highest CIoU."""
        matches = assignment.matches
        objectness_targets = torch.zeros_like(logits).scatter_reduce_(
            0, matches.anchor_indices, ciou.clamp(min=0) * matches.valid_mask, "amax"
        )
        losses = compute_bce_loss(
            logits, objectness_targets, self.config.objectness_positive, self.config.focal_gamma
        )
        return self._reduce_objectness_losses(losses, assignment)

    def _reduce_objectness_losses(self, losses: Tensor, assignment: Assignment) -> Tensor:
        """Return the weighted sum of the level means of `losses` [anchor count]."""
        # Ignored anchors stay in the denominator, so they do not rescale the other gradients.
        level_losses = (losses * ~assignment.ignored).split(assignment.grid.counts)
        levels = zip(level_losses, OBJECTNESS_LEVEL_WEIGHTS, strict=False)
        return torch.stack([level.mean() * weight for level, weight in levels]).sum()

    def _compute_class_loss(
        self, predictions: Tensor, targets: Tensor, assignment: Assignment
    ) -> Tensor:
        """Return the BCE of the positives' class logits, or 0 for a one-class model."""
        channels = self.coder.channels
        if channels.class_count == 1:
            return predictions.new_zeros(())
        class_indices = torch.arange(channels.class_count, device=predictions.device)
        one_hot = (targets[:, TargetColumn.CLASS, None] == class_indices).float()
        logits = predictions[:, channels.classes]
        losses = compute_bce_loss(
            logits, one_hot, self.config.class_positive, self.config.focal_gamma
        )
        return sum_level_means(losses.mean(dim=1), assignment.matches.valid_mask, assignment)

    def _compute_landmark_loss(
        self, predictions: Tensor, targets: Tensor, assignment: Assignment
    ) -> Tensor:
        """Return the regression loss of the positives' labeled landmarks."""
        channels, grid, matches = self.coder.channels, assignment.grid, assignment.matches
        shape = (channels.landmark_count, 2)
        target_landmarks = targets[:, TargetColumn.LANDMARKS].unflatten(1, shape)  # [M, K, 2]
        labeled_mask = (target_landmarks[..., 0] >= 0) & (target_landmarks[..., 1] >= 0)
        strides = grid.strides[matches.level_indices, None, None]
        landmarks = decode_landmarks(
            predictions[:, channels.landmarks].unflatten(1, shape),
            matches.cells[:, None],
            matches.anchor_sizes[:, None],
            strides,
        )
        errors = landmarks - target_landmarks * grid.image_size
        if self.config.landmark_loss == "wing":
            losses = compute_wing_loss(errors / strides)
        else:
            box_areas = (targets[:, TargetColumn.SIZE] * grid.image_size).prod(dim=1)
            losses = errors.abs() / box_areas.sqrt().clamp(min=1)[:, None, None]
        labeled_counts = labeled_mask.sum(dim=1)
        loss_sums = (losses * labeled_mask[..., None]).sum(dim=(1, 2))
        mean_losses = loss_sums / (2 * labeled_counts).clamp(min=1)
        return sum_level_means(mean_losses, labeled_counts * matches.valid_mask, assignment)


def validate_target_values(targets: Tensor, batch_size: int) -> None:
    """Raise `ValueError` if `targets` [N, 6 + 2K] are in pixels or have an invalid image index."""
    if not len(targets):
        return
    # Non-finite values are left to produce a non-finite loss, which the trainer reports.
    coordinates = targets[:, TargetColumn.CENTER.start :].nan_to_num(nan=0, posinf=0)
    if (max_coordinate := coordinates.max().item()) > _MAX_NORMALIZED_COORDINATE:
        raise ValueError(
            f"targets must be in normalized coordinates, got a value of {max_coordinate:g}; "
            "divide pixel coordinates by the input width and height"
        )
    min_index, max_index = (value.item() for value in targets[:, TargetColumn.IMAGE].aminmax())
    if min_index < 0 or max_index >= batch_size:
        raise ValueError(
            f"targets[:, 0] must be image indices in [0, {batch_size}), "
            f"got values from {min_index:g} to {max_index:g}"
        )


def sum_level_means(values: Tensor, weights: Tensor, assignment: Assignment) -> Tensor:
    """Return the sum over levels of the weighted mean of `values` [M]. An empty level adds 0."""
    levels = torch.arange(len(assignment.grid.counts), device=values.device)
    level_mask = assignment.matches.level_indices == levels[:, None]  # [L, M]
    level_weights = (level_mask * weights).float()
    level_weights = level_weights / level_weights.sum(dim=1, keepdim=True).clamp(min=1)
    return (values * level_weights.sum(dim=0)).sum()
