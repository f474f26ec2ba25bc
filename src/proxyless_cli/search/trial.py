"""Short fine-tunings of pretrained networks. They rank networks much as retrainings do."""

import math
from functools import cache, partial

import torch
from torch import nn

from proxyless_cli import cores
from proxyless_cli.config import Settings
from proxyless_cli.data.dataset import Dataset, Loaders
from proxyless_cli.spaces.space import Choices, SearchSpace
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import FeatureTeacher
from proxyless_cli.training.learner import Learner
from proxyless_cli.training.retraining import QUICK_CALIBRATION_IMAGES, calibrate, sample_images
from proxyless_cli.training.scoring import Score, score

# A trial's length, in units of `space.audition_steps`.
SHORT, USUAL, LONG = 1, 4, 10
# Stands for a loss that is not a number, which could be neither ranked nor stored.
_DIVERGED = 1e9
_MOST_IMAGES = 4000
# On a few hundred images, chance outweighs the differences between good networks.
_LEAST_HELD_OUT = 1000
# A short trial leaves some networks less sure of themselves than others, which says little.
_TEMPERATURES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2)


def fitted(
    space: SearchSpace, choices: Choices, loaders: Loaders, compute: Compute
) -> tuple[nn.Sequential, nn.Sequential]:
    """A network with its starting weights, and the layers that teach it."""
    images, network = cache(partial(sample_images, loaders)), space.architecture(choices).build()
    return space.initialize(network, images, compute.uses_kernels), space.teacher_layers(images)


class Trials:
    def __init__(self, settings: Settings, dataset: Dataset, compute: Compute, steps: int) -> None:
        self._settings, self._compute, self._steps = settings, compute, steps
        self._dataset = dataset.for_trials(_MOST_IMAGES, _LEAST_HELD_OUT)
        self._loaders = cache(self._load)

    def _load(self, resolution: int) -> Loaders:
        return self._dataset.resized(resolution).load(self._compute.device, cutout=False)

    def score(self, space: SearchSpace, choices: Choices, length: int = USUAL) -> Score:
        compute, seed = self._compute, self._settings.seed
        loaders = self._loaders(space.template.resolution)
        torch.manual_seed(seed)
        network, teacher = fitted(space, choices, loaders, compute)
        learner = Learner(network, self._settings.optimizer, compute)
        learner.teacher = FeatureTeacher(teacher, network, compute)
        steps = self._steps * length
        for number in range(steps):
            learner.step(loaders.train.random((seed,), number), (number + 0.5) / steps)
            cores.offer()
        calibrate(network, loaders, compute, QUICK_CALIBRATION_IMAGES)
        result = score(network, loaders.val, compute, _TEMPERATURES)
        return result if math.isfinite(result.loss) else result._replace(loss=_DIVERGED)
