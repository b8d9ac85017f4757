"""Construction of the optimizers and parameter groups of a training run."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from yoloface.config import Config
from yoloface.models import Network
from yoloface.optim.muon import Muon


class CombinedOptimizer:
    """AdamW or SGD, plus Muon if `config.optimizer.kind` is `muon`.

    Learning rates are tensors on the network's device, so a captured CUDA graph reads their current
    values. They are 0 until `set_learning_rates` is called.

    Attributes:
        optimizers: The optimizers. Stored runs depend on their order and that of their groups.
        learning_rate: The current learning rate of AdamW or SGD.
    """

    def __init__(self, network: Network, config: Config) -> None:
        self._config, self._schedule_config = config.optimizer, config.schedule
        kind, momentum = config.optimizer.kind, config.optimizer.momentum
        weight_decay = config.optimizer.weight_decay
        device = network.coder.anchors.device
        self.learning_rate = 0.0
        self._lr_tensors = torch.zeros(3, device=device)
        lr, bias_lr, muon_lr = self._lr_tensors

        muon_weights, other_conv_weights, biases, norm_weights = _group_parameters(network)
        if kind != "muon":
            muon_weights, other_conv_weights = [], muon_weights + other_conv_weights
        groups = [
            {"params": other_conv_weights, "lr": lr, "weight_decay": weight_decay},
            {"params": norm_weights, "lr": lr, "weight_decay": 0.0},
            {"params": biases, "lr": bias_lr, "weight_decay": 0.0},
        ]
        self.optimizers: list[Optimizer] = [
            SGD(groups, momentum=momentum, nesterov=True, fused=True)
            if kind == "sgd"
            else AdamW(groups, betas=(momentum, 0.99), fused=True, capturable=device.type == "cuda")
        ]
        if muon_weights:
            self.optimizers.append(Muon(muon_weights, muon_lr, momentum, weight_decay))
        if config.optimizer.class_rate and network.spec.nc > 1:
            factor = config.optimizer.class_rate / config.optimizer.rate
            _scale_updates(self.optimizers[0], network.get_class_parameters(), factor)

    def set_learning_rates(self, warmup_factor: float, lr_factor: float) -> None:
        """Set the learning rates, and the momentum of SGD, for the next step.

        Args:
            warmup_factor: Increases from 0 to 1 during warmup.
            lr_factor: The schedule's multiplier of the configured learning rates.
        """
        config, schedule = self._config, self._schedule_config
        self.learning_rate = lr = config.rate * lr_factor * warmup_factor
        bias_lr = lr + schedule.warmup_bias_rate * (1 - warmup_factor)
        muon_lr = config.muon_rate * lr_factor * warmup_factor
        for tensor, value in zip(self._lr_tensors, (lr, bias_lr, muon_lr), strict=True):
            tensor.fill_(value)
        if config.kind == "sgd":
            warmup_part = schedule.warmup_momentum * (1 - warmup_factor)
            for group in self.optimizers[0].param_groups:
                group["momentum"] = config.momentum * warmup_factor + warmup_part

    def state_dict(self) -> list[object]:
        """Return the per-parameter state of each optimizer, without the hyperparameters."""
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state_dict(self, states: list[object]) -> None:
        """Restore the result of `state_dict`."""
        for optimizer, state in zip(self.optimizers, states, strict=True):
            # Optimizer.load_state_dict copies the groups, which would replace the rate tensors.
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups


def _scale_updates(optimizer: Optimizer, views: list[Tensor], factor: float) -> None:
    """Multiply each update that `optimizer` applies to `views` by `factor`.

    This sets a learning rate for part of a parameter, which a parameter group cannot do.
    """
    previous_values = [view.clone() for view in views]

    def save_values(*hook_arguments: object) -> None:
        torch._foreach_copy_(previous_values, views)

    def extrapolate_update(*hook_arguments: object) -> None:
        torch._foreach_lerp_(views, previous_values, 1 - factor)

    optimizer.register_step_pre_hook(save_values)
    optimizer.register_step_post_hook(extrapolate_update)


class _ParameterGroups(NamedTuple):
    muon_weights: list[Tensor]  # dense hidden convolutions
    other_conv_weights: list[Tensor]  # grouped, input and head convolutions
    biases: list[Tensor]
    norm_weights: list[Tensor]  # batch norm scales, and any other parameter of a custom block


def _group_parameters(network: Network) -> _ParameterGroups:
    groups = _ParameterGroups([], [], [], [])
    head_modules = set(network.model[-1].modules())
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            if name == "bias":
                groups.biases.append(parameter)
            elif not isinstance(module, nn.Conv2d) or name != "weight":
                groups.norm_weights.append(parameter)
            elif module.groups > 1 or module.in_channels == 3 or module in head_modules:
                groups.other_conv_weights.append(parameter)
            else:
                groups.muon_weights.append(parameter)
    return groups
