"""Batches on the training device. Each is a function of its number, so runs resume anywhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proxyless_cli import cores, team
from proxyless_cli.data.augment import Augmentation, Normalizer, to_device
from proxyless_cli.data.pixels import Pixels


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor


def steps_per_epoch(images: int, batch_size: int) -> int:
    """The remainder sits out an epoch: BatchNorm cannot train on a batch of one."""
    return max(1, images // batch_size)


class Batches:
    def __init__(
        self,
        pixels: Pixels,
        labels: np.ndarray,
        size: int,
        normalize: Normalizer,
        device: torch.device,
        augmentation: Augmentation | None = None,
    ) -> None:
        self._pixels, self.labels, self._normalize = pixels, labels, normalize
        self._device, self._augmentation = device, augmentation
        self.size = min(size, len(labels))
        self.per_epoch = steps_per_epoch(len(labels), size)
        self._shuffle: tuple[tuple[int, ...], np.ndarray] | None = None

    def _load(self, indices: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        stored, aspects = self._pixels.take(indices)
        pixels = to_device(stored, self._device)
        if self._augmentation and rng:
            images = self._normalize(self._augmentation.resample(pixels, aspects, rng))
            images = self._augmentation.cut_out(images, rng)
        else:
            images = self._normalize(pixels)
        return Batch(images, to_device(self.labels[indices], self._device))

    def random(self, seed: tuple[int, ...], number: int) -> Batch:
        """This process's share of batch `number` of an endless series of shuffled epochs."""
        epoch, position = divmod(number, self.per_epoch)
        key = (*seed, epoch)
        if self._shuffle is None or self._shuffle[0] != key:
            self._shuffle = key, np.random.default_rng(key).permutation(len(self.labels))
        indices = self._shuffle[1][position * self.size : (position + 1) * self.size]
        rng = np.random.default_rng((*key, position + 1 + team.rank() * self.per_epoch))
        return self._load(indices[team.rank() :: team.size()], rng)

    def __iter__(self) -> Iterator[Batch]:
        """Every image once, in one of the processes. For held-out images, stored ready to use."""
        for start in range(0, len(self.labels), self.size)[team.rank() :: team.size()]:
            yield self._load(np.arange(start, min(start + self.size, len(self.labels))))
            cores.offer()
