"""A short fine-tuning of one pretrained network. It ranks networks much as a retraining does."""

import torch
from torch import nn

from proxyless_cli import cores
from proxyless_cli.config import OptimizerConfig
from proxyless_cli.data.dataset import Loaders
from proxyless_cli.spaces.pretrained import PretrainedSpace
from proxyless_cli.spaces.space import Choices
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import FeatureTeacher
from proxyless_cli.training.learner import Learner
from proxyless_cli.training.retraining import QUICK_CALIBRATION_IMAGES, calibrate, sample_images
from proxyless_cli.training.scoring import Score, score

# A decisive trial takes this many times `space.audition_steps`.
LONG = 4


def fitted(
    space: PretrainedSpace, choices: Choices, loaders: Loaders, compute: Compute
) -> nn.Sequential:
    network = space.architecture(choices).build()
    return space.initialize(network, sample_images(loaders), compute.uses_kernels)


def try_out(
    space: PretrainedSpace,
    choices: Choices,
    steps: int,
    *,
    loaders: Loaders,
    optimizer: OptimizerConfig,
    compute: Compute,
    seed: int,
) -> Score:
    torch.manual_seed(seed)
    network = fitted(space, choices, loaders, compute)
    learner = Learner(network, optimizer, compute)
    learner.teacher = FeatureTeacher(space.backbone_layers(), network, compute)
    for number in range(steps):
        learner.step(loaders.train.random((seed,), number), (number + 0.5) / steps)
        cores.offer()
    calibrate(network, loaders, compute, QUICK_CALIBRATION_IMAGES)
    return score(network, loaders.val, compute)
