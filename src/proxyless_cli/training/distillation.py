"""Trained networks that give a second target, besides the labels."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyless_cli.architecture.weights import ModelCard
from proxyless_cli.errors import UserError
from proxyless_cli.training.compute import Compute

_TEMPERATURE = 2.0
_FEATURE_SHARE = 0.75


class Teacher(Protocol):
    def taught(self, loss: Tensor, images: Tensor, logits: Tensor) -> Tensor:
        """The loss to descend, given the labels' `loss` on the pass that the pupil just made."""


class OutputTeacher:
    """A model of the same classes, whose softened outputs count as much as the labels."""

    def __init__(
        self, network: nn.Module, card: ModelCard, pupil: ModelCard, compute: Compute
    ) -> None:
        if (card.classes, card.mean, card.std) != (pupil.classes, pupil.mean, pupil.std):
            raise UserError("The teacher must have this data's classes, data.mean and data.std.")
        self._network, self._resolution = compute.prepare(network).eval(), card.resolution

    def taught(self, loss: Tensor, images: Tensor, logits: Tensor) -> Tensor:
        with torch.no_grad():
            resized = functional.interpolate(images, self._resolution, mode="bilinear")
            targets = (self._network(resized) / _TEMPERATURE).softmax(dim=1)
        # The factor keeps the gradient's size the same at any temperature.
        return (
            loss + _TEMPERATURE**2 * functional.cross_entropy(logits / _TEMPERATURE, targets)
        ) / 2


class FeatureTeacher:
    """The first layers of the backbone that the pupil was pruned from.

    A few labelled images cannot teach again what pruning removed. The backbone's features can.
    """

    def __init__(self, layers: nn.Sequential, pupil: nn.Sequential, compute: Compute) -> None:
        self._layers = compute.prepare(layers).eval()
        pupil[len(layers) - 1].register_forward_hook(self._note)

    def _note(self, layer: nn.Module, inputs: tuple, features: Tensor) -> None:
        self._features = features

    def taught(self, loss: Tensor, images: Tensor, logits: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self._layers(images).float()
        error = functional.mse_loss(self._features.float(), targets)
        return loss.lerp(error / (targets.var() + 1e-12), _FEATURE_SHARE)
