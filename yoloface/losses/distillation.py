"""Knowledge distillation: a teacher's objectness, boxes and landmarks as additional targets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from yoloface.config import Config
from yoloface.errors import YolofaceError
from yoloface.losses.anchor_grid import AnchorGrid, get_candidate_indices
from yoloface.losses.assigner import AnchorMatches, Assignment
from yoloface.losses.functional import compute_bce_loss
from yoloface.losses.loss import FaceLoss, sum_level_means
from yoloface.models.coder import Coder, decode_centers, decode_landmarks, decode_sizes
from yoloface.structures import Channels

DISTILLATION_METRIC_NAME = "loss/distill"
# The teacher's box and landmarks are untrained at anchors with a lower objectness than this.
_MIN_TEACHER_OBJECTNESS = 0.1


class DistillationLoss(FaceLoss):
    """The terms of `FaceLoss`, with the teacher's prediction at each anchor as the target.

    Args:
        coder: The student's coder.
        teacher_coder: The teacher's coder, which must have the same anchor grid.
        config: The training configuration; its `loss`, `ignore` and `distill` sections apply.
    """

    def __init__(self, coder: Coder, teacher_coder: Coder, config: Config) -> None:
        super().__init__(coder, config.loss, config.ignore.model_copy(update={"classes": []}))
        _validate_teacher(coder, teacher_coder, config)
        self.teacher_coder = teacher_coder
        self.distill_config = config.distill

    def compute_distillation_loss(
        self,
        head_outputs: Sequence[Tensor],
        teacher_outputs: Sequence[Tensor],
        assignment: Assignment,
    ) -> Tensor:
        """Return the weighted scalar loss per image. Ignored anchors receive no gradient.

        Args:
            head_outputs: The student's output [B, A, H, W, C] of each level.
            teacher_outputs: The teacher's outputs for the same images.
            assignment: The ground truth assignment, from `LossTerms.assignment`.
        """
        grid, terms = assignment.grid, self.distill_config.terms
        flat_outputs, teacher_flat_outputs = (
            grid.flatten(head_outputs),
            grid.flatten(teacher_outputs),
        )
        teacher_logits = teacher_flat_outputs[:, Channels.OBJECTNESS].float()
        teacher_objectness = teacher_logits.sigmoid()
        losses = []
        if "objectness" in terms:
            logits = flat_outputs[:, Channels.OBJECTNESS].float()
            # Subtracting the teacher's entropy makes this a KL divergence, whose minimum is 0.
            divergences = compute_bce_loss(logits, teacher_objectness) - compute_bce_loss(
                teacher_logits, teacher_objectness
            )
            losses.append(
                self._reduce_objectness_losses(divergences, assignment) * self.config.objectness
            )

        selected_mask = (teacher_objectness > _MIN_TEACHER_OBJECTNESS) & ~assignment.ignored
        (anchor_indices,) = get_candidate_indices(selected_mask)
        weights = (teacher_objectness * selected_mask)[anchor_indices]
        matches, targets = self._decode_teacher(
            teacher_flat_outputs[anchor_indices].float(), anchor_indices, weights, grid
        )
        teacher_assignment = Assignment(grid, matches, selected_mask, assignment.ignored)
        predictions = flat_outputs.index_select(0, anchor_indices).float()
        if "box" in terms:
            ciou = self._compute_ciou(predictions, targets, teacher_assignment)
            losses.append(sum_level_means(1 - ciou, weights, teacher_assignment) * self.config.box)
        if "landmarks" in terms:
            landmark_loss = self._compute_landmark_loss(predictions, targets, teacher_assignment)
            losses.append(landmark_loss * self.config.landmarks)
        return torch.stack(losses).sum() * (self.distill_config.weight * 3 / len(head_outputs))

    def _decode_teacher(
        self, outputs: Tensor, anchor_indices: Tensor, weights: Tensor, grid: AnchorGrid
    ) -> tuple[AnchorMatches, Tensor]:
        """Return matches and normalized targets [M, 6 + 2K] for the teacher's outputs [M, C]."""
        level_indices = torch.bucketize(anchor_indices, grid.level_offsets, right=True) - 1
        indices_in_level = anchor_indices - grid.level_offsets[level_indices]
        cell_indices = indices_in_level // grid.anchors_per_cell
        indices_in_cell = indices_in_level % grid.anchors_per_cell
        widths, heights = grid.grid_sizes[level_indices].unbind(-1)
        cells = torch.stack([cell_indices % widths, cell_indices // widths % heights], dim=-1)
        matches = AnchorMatches(
            target_indices=torch.arange(len(outputs), device=outputs.device),
            level_indices=level_indices,
            cells=cells,
            anchor_sizes=grid.anchors[level_indices, indices_in_cell],
            anchor_indices=anchor_indices,
            valid_mask=weights,  # the loss terms multiply by this mask, so it can hold weights
        )

        channels, strides = self.teacher_coder.channels, grid.strides[level_indices, None]
        anchor_sizes = self.teacher_coder.anchors[level_indices, indices_in_cell]
        offsets = outputs[:, channels.landmarks].unflatten(1, (channels.landmark_count, 2))
        coordinates = [
            decode_centers(outputs[:, channels.CENTER], cells, strides)[:, None],
            decode_sizes(outputs[:, channels.SIZE], anchor_sizes)[:, None],
            decode_landmarks(offsets, cells[:, None], anchor_sizes[:, None], strides[:, None]),
        ]
        normalized = (torch.cat(coordinates, dim=1) / grid.image_size).flatten(1)
        # The image index and class columns are not read.
        return matches, torch.nn.functional.pad(normalized, (2, 0))


def _validate_teacher(coder: Coder, teacher_coder: Coder, config: Config) -> None:
    terms = config.distill.terms
    required = {
        "strides": (coder.strides, teacher_coder.strides),
        "anchors per cell": (coder.anchors.shape[1], teacher_coder.anchors.shape[1]),
    }
    if "objectness" in terms or "box" in terms:
        required["anchors"] = (coder.anchors.tolist(), teacher_coder.anchors.tolist())
    if "landmarks" in terms:
        required["landmark count"] = (
            coder.channels.landmark_count,
            teacher_coder.channels.landmark_count,
        )
    for name, (expected, actual) in required.items():
        if actual != expected:
            raise YolofaceError(
                f"distill.teacher: {config.distill.teacher} must have the student's {name}, "
                f"{expected}, got {actual}"
            )
