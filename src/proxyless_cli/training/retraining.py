"""Training one architecture."""

from typing import Any

import torch
from torch import Tensor, nn

from proxyless_cli import team
from proxyless_cli.config import OptimizerConfig
from proxyless_cli.data.dataset import Loaders
from proxyless_cli.ops.tree import DropPath
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import Teacher
from proxyless_cli.training.learner import Learner
from proxyless_cli.training.loop import Phase, Step
from proxyless_cli.training.scoring import recalibrate, score

CALIBRATION_IMAGES = 2000
# Enough for a curve or a trial.
QUICK_CALIBRATION_IMAGES = 256
_SAMPLE_PIXELS = 256 * 96**2


def sample_images(loaders: Loaders) -> Tensor:
    """On the CPU, for fitting starting weights: a few hundred small images, or fewer large ones."""

    def draw() -> Tensor:
        batches = [loaders.train.random((0,), 0).images.cpu()]
        count = min(QUICK_CALIBRATION_IMAGES, max(32, _SAMPLE_PIXELS // batches[0][0, 0].numel()))
        for number in range(1, count // loaders.train.size):
            batches.append(loaders.train.random((0,), number).images.cpu())
        return torch.cat(batches)[:count]

    return team.from_leader(draw)


def calibrate(network: nn.Module, loaders: Loaders, compute: Compute, images: int) -> None:
    """Recompute BatchNorm's statistics on the same training images every time."""
    count = min(loaders.train.per_epoch, -(-images // loaders.train.size))
    recalibrate(network, (loaders.train.random((0,), number) for number in range(count)), compute)


class Retraining:
    def __init__(
        self,
        network: nn.Module,
        loaders: Loaders,
        config: OptimizerConfig,
        compute: Compute,
        teacher: Teacher | None = None,
    ) -> None:
        self._learner = Learner(network, config, compute)
        self._learner.teacher = teacher
        self._loaders, self._config, self._compute = loaders, config, compute
        self._drop_paths = [module for module in network.modules() if isinstance(module, DropPath)]
        self._weights = {name: p.detach() for name, p in network.named_parameters()}
        self._averages = {n: w.clone() for n, w in self._weights.items() if config.average}

    def step(self, step: Step) -> dict[str, Tensor]:
        for module in self._drop_paths:
            module.rate = self._config.drop_path * step.progress
        batch = self._loaders.train.random(step.stream("train"), step.number)
        metrics = self._learner.step(batch, step.progress)
        # A plain mean at first, so that the starting weights do not linger in a short run.
        share = max(1 - self._config.average, 1 / (step.number + 1))
        for name, average in self._averages.items():
            average.lerp_(self._weights[name], share)
        return metrics

    def evaluate(self, phase: Phase) -> dict[str, Any]:
        result = score(self._learner.network, self._loaders.val, self._compute)
        return {"val_loss": result.loss, "val_top1": result.top1}

    def finish(self) -> None:
        for name, average in self._averages.items():
            self._weights[name].copy_(average)
        for module in self._drop_paths:
            module.rate = 0.0
        # The running statistics lag in a short run, and suit neither averages nor DropPath's end.
        calibrate(self._learner.network, self._loaders, self._compute, CALIBRATION_IMAGES)

    def state_dict(self) -> dict[str, Any]:
        return self._learner.state_dict() | {"averages": self._averages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learner.load_state_dict(state)
        for name, average in self._averages.items():
            average.copy_(state["averages"][name])
