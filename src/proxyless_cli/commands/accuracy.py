"""A trained model's accuracy on the data that a command was given, or inherited."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from proxyless_cli.commands.models import Model
from proxyless_cli.commands.run import Run
from proxyless_cli.data.dataset import held_out_batches, inference_view
from proxyless_cli.data.images import Images
from proxyless_cli.data.pixels import open_all
from proxyless_cli.errors import UserError
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.scoring import score


def has_images(run: Run) -> bool:
    return bool(run.parent or {"data", "data.root"} & run.told)


def _output_positions(model: Model, classes: list[str]) -> np.ndarray:
    positions = {name: position for position, name in enumerate(model.card.classes)}
    if not (unknown := [name for name in classes if name not in positions]):
        return np.array([positions[name] for name in classes])
    if model.names_classes:
        raise UserError(f"The model was not trained on these classes: {', '.join(unknown[:20])}.")
    if len(classes) != len(positions):
        raise UserError(
            f"These weights carry no class names, so the data needs all {len(positions)} classes "
            f"in order, or folders named by output position. It has {len(classes)}."
        )
    return np.arange(len(classes))


class Exam:
    """Held-out images, decoded once, for a model and for its exported forms."""

    def __init__(
        self,
        model: Model,
        classes: list[str],
        test: Images,
        val: Images | None,
        batch_size: int,
        compute: Compute,
    ) -> None:
        self._card, self._compute = model.card, compute
        positions = _output_positions(model, classes)
        splits = {"top1": test} | ({"val_top1": val} if val else {})
        opened = open_all([(images, inference_view(model.card)) for images in splits.values()])
        self._batches = {}
        for (key, images), pixels in zip(splits.items(), opened, strict=True):
            images = replace(images, labels=positions[images.labels])
            self._batches[key] = held_out_batches(
                pixels, images, model.card, batch_size, compute.device
            )

    def figures(self, network: nn.Module) -> dict[str, Any]:
        network = self._compute.prepare(network)
        scores = {key: score(network, split, self._compute) for key, split in self._batches.items()}
        return {key: result.top1 for key, result in scores.items()} | {
            "images": len(self._batches["top1"].labels),
            "classes": self._card.classes,
            "confusion": scores["top1"].confusion(),
        }
