"""One optimizer step, and the state that it updates."""

import logging
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yoloface.config import Config
from yoloface.data import Batch
from yoloface.losses import LOSS_METRIC_NAMES, Assigner, FaceLoss
from yoloface.losses.distillation import DISTILLATION_METRIC_NAME, DistillationLoss
from yoloface.models import Network, load_checkpoint
from yoloface.optim import CombinedOptimizer, ModelEMA
from yoloface.training.cuda_graph import CUDAGraphRunner
from yoloface.training.distributed import DistributedContext
from yoloface.training.hardware import resolve_dtype

logger = logging.getLogger(__name__)


class TrainStep:
    """Owns the network, the criterion, the optimizer, the gradient scaler and the EMA."""

    def __init__(
        self,
        network: Network,
        config: Config,
        context: DistributedContext,
        assigner: Assigner | None = None,
    ) -> None:
        self._context, device = context, context.device
        self.dtype = resolve_dtype(config, device)
        network = network.to(device).train()
        network.model.to(memory_format=torch.channels_last)
        if _should_sync_batch_norm(config, context):
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        if config.train.freeze == "backbone":
            network.backbone.requires_grad_(False).eval()

        self.network = network
        # The dataset has already removed ignore.classes and renumbered the other classes.
        ignore_config = config.ignore.model_copy(update={"classes": []})
        self.criterion = FaceLoss(network.coder, config.loss, ignore_config, assigner)
        self.metric_names = LOSS_METRIC_NAMES
        self._distillation: tuple[Network, DistillationLoss] | None = None
        if config.distill.teacher:
            teacher = load_checkpoint(config.distill.teacher).network.fuse_batch_norm().to(device)
            teacher.model.to(self.dtype).to(memory_format=torch.channels_last)
            self._distillation = teacher, DistillationLoss(network.coder, teacher.coder, config)
            self.metric_names += (DISTILLATION_METRIC_NAME,)
        self.optimizer = CombinedOptimizer(network, config)
        self._ddp_model = None
        if context.world_size > 1:
            self._ddp_model = DistributedDataParallel(
                network, find_unused_parameters=bool(network.unused_layer_indices)
            )
        self.ema = ModelEMA(network, config.train.ema)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self._max_gradient_norm = config.optimizer.clip
        self._has_momentum_warmup = config.optimizer.kind == "sgd"
        self.graph_runner = None
        if _should_use_cuda_graph(config, context, self.dtype):
            self.graph_runner = CUDAGraphRunner(self._optimize_batches, device)
        self.global_step = 0

    def run_step(
        self, batches: list[Batch], warmup_factor: float = 1, lr_factor: float = 1
    ) -> Tensor:
        """Accumulate the gradients of `batches`, and update the weights and the EMA.

        Returns the values of `metric_names` as a 1-D tensor on the device, without synchronizing.
        """
        self.optimizer.set_learning_rates(warmup_factor, lr_factor)
        # SGD's momentum is a Python float, so a graph would freeze it at its warmup value.
        is_momentum_constant = warmup_factor == 1 or not self._has_momentum_warmup
        if self.graph_runner and is_momentum_constant:
            metrics = self.graph_runner(batches)
        else:
            metrics = self._optimize_batches(batches)
        self.global_step += 1
        self.ema.update(self.global_step)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        """Return the resumable state, except the EMA, which a checkpoint stores as its weights."""
        return {
            "steps": self.global_step,
            "network": self.network.state_dict(),
            "optimizers": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.global_step = state["steps"]
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizers"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])

    def _optimize_batches(self, batches: list[Batch]) -> Tensor:
        self.network.zero_grad()
        metrics = []
        for index, batch in enumerate(batches):
            is_last = index == len(batches) - 1
            with self._ddp_model.no_sync() if self._ddp_model and not is_last else nullcontext():
                metrics.append(self._accumulate_gradients(batch))
        if self._max_gradient_norm:
            for optimizer in self.optimizer.optimizers:
                self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(
                self.network.parameters(), self._max_gradient_norm, foreach=True
            )
        for optimizer in self.optimizer.optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        return torch.stack(metrics).mean(dim=0)

    def _accumulate_gradients(self, batch: Batch) -> Tensor:
        device = self._context.device
        images = batch.images.to(device, non_blocking=True).to(self.dtype).div_(255)
        with torch.autocast(
            device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False
        ):
            head_outputs = (self._ddp_model or self.network)(images)
        terms = self.criterion(head_outputs, batch.targets)
        loss, metrics = terms.total, terms.to_metrics()
        if self._distillation:
            teacher, distillation_criterion = self._distillation
            distillation_loss = distillation_criterion.compute_distillation_loss(
                head_outputs, teacher(images), terms.assignment
            )
            loss = loss + distillation_loss * len(images)
            metrics = torch.cat([metrics, distillation_loss.detach()[None]])
        # DDP averages gradients over the ranks, but the loss is a sum over the whole batch.
        self._scaler.scale(loss * self._context.world_size).backward()
        return metrics


def _should_sync_batch_norm(config: Config, context: DistributedContext) -> bool:
    is_supported = context.device.type == "cuda" and context.world_size > 1
    if config.train.sync_batch_norm and not is_supported and context.is_main_process:
        logger.warning(
            "train.sync_batch_norm=true has no effect: it requires several GPUs, "
            "got device %s and world size %d",
            context.device,
            context.world_size,
        )
    return config.train.sync_batch_norm and is_supported


def _should_use_cuda_graph(config: Config, context: DistributedContext, dtype: torch.dtype) -> bool:
    is_supported = (
        context.device.type == "cuda" and context.world_size == 1 and dtype != torch.float16
    )
    if config.train.cuda_graph and not is_supported and context.is_main_process:
        logger.warning(
            "train.cuda_graph=true has no effect: it requires one GPU and bfloat16 or float32, "
            "got device %s, world size %d and %s",
            context.device,
            context.world_size,
            dtype,
        )
    return config.train.cuda_graph and is_supported
