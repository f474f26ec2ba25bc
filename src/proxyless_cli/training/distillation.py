"""A trained model whose outputs are a second target."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyless_cli.architecture.weights import ModelCard
from proxyless_cli.errors import UserError
from proxyless_cli.training.compute import Compute

_TEMPERATURE = 2.0


class Teacher:
    def __init__(
        self, network: nn.Module, card: ModelCard, pupil: ModelCard, compute: Compute
    ) -> None:
        if (card.classes, card.mean, card.std) != (pupil.classes, pupil.mean, pupil.std):
            raise UserError("The teacher must have this data's classes, data.mean and data.std.")
        self._network, self._resolution = compute.prepare(network).eval(), card.resolution

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        with torch.no_grad():
            resized = functional.interpolate(images, self._resolution, mode="bilinear")
            targets = (self._network(resized) / _TEMPERATURE).softmax(dim=1)
        # The factor keeps the gradient's size the same at any temperature.
        return _TEMPERATURE**2 * functional.cross_entropy(logits / _TEMPERATURE, targets)
