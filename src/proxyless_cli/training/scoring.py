"""Running a network over held-out images."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from proxyless_cli import cores, team
from proxyless_cli.data.batches import Batch
from proxyless_cli.training.compute import Compute


class Score(NamedTuple):
    loss: float
    labels: np.ndarray
    predictions: np.ndarray

    @property
    def top1(self) -> float:
        return 100 * float(np.mean(self.labels == self.predictions))

    def confusion(self) -> list[list[int]]:
        """[true class, predicted class, images] for each pair that occurs."""
        pairs, counts = np.unique([self.labels, self.predictions], axis=1, return_counts=True)
        return np.vstack([pairs, counts]).T.tolist()


@contextmanager
def inference(network: nn.Module, compute: Compute) -> Iterator[None]:
    network.eval()
    with torch.no_grad(), compute.autocast():
        yield
    network.train()


def score(
    network: nn.Module,
    batches: Iterable[Batch],
    compute: Compute,
    temperatures: Sequence[float] = (1.0,),
) -> Score:
    """The loss is that at the best of the `temperatures`, by which logits are divided."""
    rows = []
    team.average_statistics(network)
    with inference(network, compute):
        for images, labels in batches:
            logits = network(images).float()
            scaled = (logits / temperature for temperature in temperatures)
            losses = [functional.cross_entropy(each, labels, reduction="none") for each in scaled]
            rows.append((torch.stack(losses, dim=1), labels, logits.argmax(dim=1)))
    shares = team.gather([[tensor.cpu() for tensor in row] for row in rows])
    columns = zip(*chain.from_iterable(shares), strict=True)
    table, labels, predictions = map(torch.cat, columns)
    return Score(table.mean(dim=0).min().item(), labels.numpy(), predictions.numpy())


def recalibrate(network: nn.Module, batches: Iterable[Batch], compute: Compute) -> None:
    """Replace BatchNorm's running statistics with the average over these batches."""
    norms = {norm: norm.momentum for norm in network.modules() if isinstance(norm, nn.BatchNorm2d)}
    with torch.no_grad(), compute.autocast():
        for seen, batch in enumerate(batches, start=1):
            for norm in norms:
                norm.momentum = 1 / seen
            network(batch.images)
            cores.offer()
    for norm, momentum in norms.items():
        norm.momentum = momentum
    team.average_statistics(network)
