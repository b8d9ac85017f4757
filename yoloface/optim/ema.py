"""Exponential moving average (EMA) of a network's weights."""

import copy
import math

import torch
from torch import Tensor

from yoloface.models import Network

_DECAY_RAMP_UPDATES = 2000


class ModelEMA:
    """The EMA of the parameters and floating-point buffers of `network`.

    Args:
        network: The network being trained. Its tensors must be updated in place.
        decay: The decay that `update` approaches, in [0, 1).

    Attributes:
        network: A frozen copy in evaluation mode, which holds the averaged weights.
    """

    def __init__(self, network: Network, decay: float) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._decay = decay
        self._ema_tensors = _get_float_tensors(self.network)
        self._model_tensors = _get_float_tensors(network)

    def update(self, update_count: int) -> None:
        """Average in the current weights, with decay `decay * (1 - exp(-update_count / 2000))`.

        The ramp prevents the initial weights from dominating a short run.
        """
        decay = self._decay * (1 - math.exp(-update_count / _DECAY_RAMP_UPDATES))
        torch._foreach_lerp_(self._ema_tensors, self._model_tensors, 1 - decay)

    def is_finite(self) -> bool:
        """Return whether all averaged and current weights are finite. This synchronizes."""
        norms = torch._foreach_norm(self._ema_tensors + self._model_tensors)
        return bool(torch.stack(norms).isfinite().all())


def _get_float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
