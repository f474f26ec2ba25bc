"""A network with its optimiser: the weight step of warm-up, search and retraining."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from proxyless_cli import team
from proxyless_cli.config import OptimizerConfig
from proxyless_cli.data.batches import Batch
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import Teacher


def _make_optimizer(
    network: nn.Module, config: OptimizerConfig, fused: bool
) -> torch.optim.Optimizer:
    parameters = list(network.parameters())
    linear = {p for m in network.modules() if isinstance(m, nn.Linear) for p in m.parameters()}
    groups = [
        {
            "params": [p for p in parameters if (p.dim() > 1, p in linear) == (decays, is_linear)],
            "weight_decay": config.weight_decay * decays,
            "lr_factor": (config.classifier_lr_factor or 1.0) if is_linear else 1.0,
        }
        for decays in (True, False)
        for is_linear in (False, True)
    ]
    if config.name == "adamw":
        return torch.optim.AdamW(groups, 0.0, (config.momentum, 0.999), fused=fused)
    optimizer = torch.optim.SGD(groups, 0.0, config.momentum, nesterov=True, fused=fused)
    # Fused SGD fails on a step where only some parameters have momentum yet, as in a supernet.
    for parameter in parameters:
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


class Learner:
    teacher: Teacher | None = None

    def __init__(self, network: nn.Module, config: OptimizerConfig, compute: Compute) -> None:
        self.network, self._config, self._compute = compute.prepare(network), config, compute
        self._optimizer = _make_optimizer(network, config, fused=compute.device.type != "mps")
        self._forward = network
        if team.size() > 1:
            # A hint that 1x1 kernels set off wrongly, and a name that older PyTorch needs.
            warnings.filterwarnings("ignore", "Grad strides do not match|`broadcast_buffers`")
            # All ranks run the same paths, so the other paths' gradients stay None.
            self._forward = DistributedDataParallel(
                network, broadcast_buffers=False, find_unused_parameters=True
            )

    def _schedule(self, progress: float) -> float:
        ramp = min(1.0, progress / self._config.ramp) if self._config.ramp else 1.0
        return ramp * (1 + math.cos(math.pi * progress)) / 2

    def step(self, batch: Batch, progress: float, lr_factor: float = 1.0) -> dict[str, Tensor]:
        peak = self._config.lr or self._config.scratch_lr
        for group in self._optimizer.param_groups:
            group["lr"] = peak * lr_factor * group["lr_factor"] * self._schedule(progress)
        with self._compute.autocast():
            logits = self._forward(batch.images)
            smoothing = self._config.label_smoothing
            loss = functional.cross_entropy(logits, batch.labels, label_smoothing=smoothing)
            taught = self.teacher.taught(loss, batch.images, logits) if self.teacher else loss
        taught.backward()
        self._optimizer.step()
        # Gradients go back to None, so momentum and decay skip the paths that the next step omits.
        self._optimizer.zero_grad()
        correct = logits.argmax(dim=1) == batch.labels
        return {"train_loss": loss.detach(), "train_top1": 100 * correct.float().mean()}

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
