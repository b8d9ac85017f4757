"""Muon (Keller Jordan et al., 2024): Nesterov momentum with an orthogonalized update."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from yoloface.utils.devices import supports_bfloat16


class Muon(torch.optim.Optimizer):
    """Muon for convolution weights [out_channels, in_channels, H, W], in any memory format.

    `torch.optim.Muon` accepts only 2-D weights. This implementation also orthogonalizes all weights
    of the same shape in one batch, and a CUDA graph can capture its step.

    Args:
        params: The weights, or parameter groups.
        lr: The learning rate. Pass a tensor on the device to change it under a CUDA graph.
        momentum: The decay of the gradient's moving average.
        weight_decay: The decoupled weight decay.
    """

    def __init__(
        self, params: Iterable[Any], lr: Tensor | float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weights that have a gradient. The others keep their value and momentum."""
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group)

    def _update_weights(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Update `weights`, which all have the same shape."""
        gradient_by_index = {
            index: _reshape_to_matrix(weight.grad)
            for index, weight in enumerate(weights)
            if weight.grad is not None
        }
        if not gradient_by_index:
            return
        gradients = torch.stack(list(gradient_by_index.values()))
        momentum = group["momentum"]
        buffer = self._get_momentum_buffer(weights)
        if len(gradients) == len(weights):
            averages = buffer.lerp_(gradients, 1 - momentum)
        else:
            # Indexing with a list would copy it to the device, which CUDA graph capture forbids.
            views = [buffer[index] for index in gradient_by_index]
            torch._foreach_lerp_(views, gradients.unbind(), 1 - momentum)
            averages = torch.stack(views)
        directions = orthogonalize_matrices(gradients.lerp(averages, momentum))

        active_weights = [weights[index] for index in gradient_by_index]
        matrices = [_reshape_to_matrix(weight) for weight in active_weights]
        row_count, column_count = gradients.shape[1:]
        scale = max(row_count / column_count, 1) ** 0.5
        updates = (directions * scale + group["weight_decay"] * torch.stack(matrices)) * group["lr"]
        torch._foreach_sub_(matrices, updates.unbind())
        for weight, matrix in zip(active_weights, matrices, strict=True):
            if not weight.is_contiguous(memory_format=torch.channels_last):  # matrix may be a copy
                permuted_weight = weight.permute(0, 2, 3, 1)
                permuted_weight.copy_(matrix.view_as(permuted_weight))

    def _get_momentum_buffer(self, weights: list[Tensor]) -> Tensor:
        """Return the momentum [weight count, rows, columns], stored as the first weight's state."""
        state = self.state[weights[0]]
        shape = (len(weights), len(weights[0]), weights[0][0].numel())
        if not state:
            state["average"] = weights[0].new_zeros(shape)
        elif state["average"].shape != shape:
            # A stored run in which only one of these weights had a gradient has only its momentum.
            state["average"] = state["average"].expand(shape).clone()
        return state["average"]


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return float32 matrices [n, rows, columns] with the singular vectors of `matrices`.

    Five quintic Newton-Schulz iterations move the singular values to about [0.7, 1.2]. They run in
    bfloat16 on devices that support it.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.to(torch.bfloat16 if supports_bfloat16(x.device.type) else torch.float32)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return (x.mT if is_tall else x).float()


def _reshape_to_matrix(weight: Tensor) -> Tensor:
    """Return [out_channels, H * W * in_channels], which is a view of a channels-last weight."""
    return weight.permute(0, 2, 3, 1).reshape(len(weight), -1)
