"""The data of one run, with every setting that the config left open decided."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from proxyless_cli import team
from proxyless_cli.architecture.weights import ModelCard
from proxyless_cli.config import DataConfig
from proxyless_cli.data.augment import Augmentation, Normalizer
from proxyless_cli.data.batches import Batches
from proxyless_cli.data.images import DECODING_ERRORS, Images, View
from proxyless_cli.data.pixels import Pixels, open_all
from proxyless_cli.data.sources import open_source
from proxyless_cli.data.splits import Splits, at_most, hold_out, make_splits
from proxyless_cli.errors import UserError

_LARGEST_SHIFTED = 64
_USUAL_CROP_PCT = 0.875
# Training crops come from a copy this much larger than the input, so few are enlarged by much.
_CROP_HEADROOM = 1.25
_MOST_STRETCH = 4
_MOST_LENT = 1 / 3


class Loaders(NamedTuple):
    train: Batches
    val: Batches
    test: Batches


def _typical_side(images: Images) -> int:
    sides = []
    for index in np.linspace(0, len(images) - 1, 64, dtype=int):
        with contextlib.suppress(*DECODING_ERRORS):
            sides.append(images.short_side(index))
    return int(np.median(sides)) if sides else _LARGEST_SHIFTED


def inference_view(card: ModelCard) -> View:
    return View(card.resolution, card.crop_pct)


def held_out_batches(
    pixels: Pixels, images: Images, card: ModelCard, size: int, device: torch.device
) -> Batches:
    return Batches(pixels, images.labels, size, Normalizer(card, device), device)


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    splits: Splits
    card: ModelCard
    augment: str
    typical_side: int

    def resized(self, resolution: int) -> Self:
        return replace(self, card=replace(self.card, resolution=resolution))

    def for_trials(self, most: int, least_held_out: int) -> Self:
        """At most `most` images a split, and validation images for test ones.

        Up to a third of the training images make up for a small validation split.
        """
        train, val, seed = *self.splits[:2], self.config.split_seed
        share = min(_MOST_LENT, (least_held_out - len(val)) / len(train))
        # Training must keep a full batch.
        if share > 0 and len(train) >= 2 * self.config.batch_size:
            train, lent = hold_out(train, "trial", share, seed)
            val = val.joined(lent)
        train, val = (at_most(images, most, seed) for images in (train, val))
        return replace(self, splits=Splits(train, val, val))

    def check_images(self) -> None:
        open_all([(images, View(1, None)) for images in self.splits])

    def epochs(self, usual: float) -> int:
        stretch = self.config.stretch_below / len(self.splits.train)
        return math.ceil(usual * min(max(stretch, 1), _MOST_STRETCH))

    def describe(self) -> str:
        counts = " / ".join(f"{len(images):,}" for images in self.splits)
        classes, size = len(self.card.classes), self.card.resolution
        return f"{classes} classes at {size} px; {counts} training / validation / test images"

    def load(self, device: torch.device, cutout: bool) -> Loaders:
        config, card = self.config, self.card
        fewest = min(config.batch_size, len(self.splits.train), len(self.splits.val))
        if fewest < 2 * team.size():
            raise UserError(
                f"A batch of {fewest} images is too small for {team.size()} processes: each needs "
                "two. Use fewer processes, or a larger data.batch_size and data.val_fraction."
            )
        views = [inference_view(card)] * 3
        if self.augment == "crop":
            views[0] = View(round(card.resolution * _CROP_HEADROOM), None)
        train, *held_out = open_all(list(zip(self.splits, views, strict=True)))
        augmentation = Augmentation(
            self.augment, config.flip, config.min_crop_area, config.cutout * cutout, card.resolution
        )
        labels, normalize = self.splits.train.labels, Normalizer(card, device)
        return Loaders(
            Batches(train, labels, config.batch_size, normalize, device, augmentation),
            *(
                held_out_batches(pixels, images, card, config.batch_size, device)
                for pixels, images in zip(held_out, self.splits[1:], strict=True)
            ),
        )


def _augmentation(config: DataConfig, side: int) -> str:
    if config.augment == "auto":
        return "shift" if side <= _LARGEST_SHIFTED else "crop"
    return config.augment


def make_card(config: DataConfig, classes: Iterable[str], resolution: int, side: int) -> ModelCard:
    """For a network that is trained on images of about this `side`."""
    crop_pct = config.crop_pct or (
        _USUAL_CROP_PCT if _augmentation(config, side) == "crop" else 1.0
    )
    return ModelCard(tuple(classes), resolution, crop_pct, tuple(config.mean), tuple(config.std))


def open_dataset(config: DataConfig, preferred_resolution: int) -> Dataset:
    source = open_source(config)
    splits = make_splits(source, config)
    is_noise = config.name == "synthetic"
    side = preferred_resolution if is_noise else _typical_side(splits.train)
    resolution = config.resolution or max(4, min(side, preferred_resolution))
    card = make_card(config, source.classes, resolution, side)
    return Dataset(config, splits, card, _augmentation(config, side), side)
