"""Element-wise loss functions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

FOCAL_ALPHA = 0.25


def compute_ciou(centers1: Tensor, sizes1: Tensor, centers2: Tensor, sizes2: Tensor) -> Tensor:
    """Return the Complete IoU [M] of M box pairs, given as centers [M, 2] and sizes [M, 2].

    Unlike torchvision's `complete_box_iou_loss`, no intermediate shape depends on the values, so a
    CUDA graph can capture it.
    """
    eps = 1e-7
    min1, max1 = centers1 - sizes1 / 2, centers1 + sizes1 / 2
    min2, max2 = centers2 - sizes2 / 2, centers2 + sizes2 / 2

    intersection = _compute_area((max1.minimum(max2) - min1.maximum(min2)).clamp(min=0))
    iou = intersection / (_compute_area(sizes1) + _compute_area(sizes2) - intersection + eps)
    squared_diagonal = (max1.maximum(max2) - min1.minimum(min2)).square().sum(dim=-1)
    squared_distance = (centers1 - centers2).square().sum(dim=-1)
    angle_difference = _compute_aspect_angle(sizes1 + eps) - _compute_aspect_angle(sizes2 + eps)
    aspect_penalty = (4 / math.pi**2) * angle_difference.square()
    alpha = (aspect_penalty / (1 - iou + aspect_penalty + eps)).detach()
    return iou - squared_distance / (squared_diagonal + eps) - alpha * aspect_penalty


def compute_wing_loss(errors: Tensor, width: float = 10, curvature: float = 2) -> Tensor:
    """Return the Wing loss of each element: logarithmic where `|error| < width`, else linear."""
    magnitudes = errors.abs()
    logarithmic_part = width * torch.log1p(magnitudes.clamp(max=width) / curvature)
    return logarithmic_part + (magnitudes - width).clamp(min=0)


def compute_bce_loss(
    logits: Tensor, targets: Tensor, positive_weight: float = 1, focal_gamma: float = 0
) -> Tensor:
    """Return the binary cross-entropy (BCE) of each element, in the shape of `logits`.

    Args:
        logits: The predictions, before the sigmoid.
        targets: Probabilities in [0, 1], in the shape of `logits`.
        positive_weight: The `pos_weight` of the BCE.
        focal_gamma: If above 0, return the focal loss with this gamma and `FOCAL_ALPHA`.
    """
    pos_weight = None if positive_weight == 1 else logits.new_full((), positive_weight)
    losses = binary_cross_entropy_with_logits(
        logits, targets, pos_weight=pos_weight, reduction="none"
    )
    if not focal_gamma:
        return losses
    probabilities = logits.sigmoid()
    error_probabilities = probabilities * (1 - targets) + (1 - probabilities) * targets
    alpha = FOCAL_ALPHA * targets + (1 - FOCAL_ALPHA) * (1 - targets)
    # For gamma < 1 the derivative of the power is infinite at 0, which a saturated sigmoid reaches.
    return losses * alpha * error_probabilities.clamp(min=1e-12) ** focal_gamma


def _compute_area(sizes: Tensor) -> Tensor:
    widths, heights = sizes.unbind(-1)
    return widths * heights


def _compute_aspect_angle(sizes: Tensor) -> Tensor:
    return torch.atan2(*sizes.unbind(-1))
