"""Chooses a pretrained space's backbone, input size and cut.

These change the shape of every slot, so they cannot be slots themselves. Each combination is
pruned by rule until it fits, and fine-tuned for a moment; the best few go on for longer.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from proxyless_cli.architecture.backbones import describe_backbone
from proxyless_cli.architecture.network import Architecture
from proxyless_cli.config import BACKBONES, PretrainedSpaceConfig, Settings
from proxyless_cli.data.dataset import Dataset, Loaders
from proxyless_cli.errors import UserError
from proxyless_cli.latency.regression import UnpricedError
from proxyless_cli.latency.target import Target
from proxyless_cli.search.trial import LONG, try_out
from proxyless_cli.spaces import make_space
from proxyless_cli.spaces.pretrained import PRUNINGS, PretrainedSpace, possible_cuts
from proxyless_cli.terminal import say, track
from proxyless_cli.training.compute import Compute

_USUAL_BACKBONE = "mobilenetv3_large_100"
# How many take part in each round, and for how many times `audition_steps`.
_ROUNDS = [(20, 1), (5, LONG)]
# If there are more, those pruned about this hard go first.
_LIKELIEST = 3
_MOST_IMAGES = 4000


@dataclass
class Entrant:
    config: PretrainedSpaceConfig
    space: PretrainedSpace
    pruning: int
    network: Architecture
    cost: float
    loss: float = 0.0

    @property
    def resolution(self) -> int:
        return self.network.resolution


class Audition:
    def __init__(
        self, settings: Settings, dataset: Dataset, target: Target, compute: Compute
    ) -> None:
        self._settings: Any = settings
        self._dataset, self._target, self._compute = dataset, target, compute
        self._limited = bool(settings.budget_ms or settings.max_macs or settings.max_params)
        self._loaders = cache(self._load)

    def _load(self, resolution: int) -> Loaders:
        sample = self._dataset.resized(resolution).sampled(_MOST_IMAGES)
        return sample.load(self._compute.device, cutout=False)

    def _space(self, config: PretrainedSpaceConfig, resolution: int) -> PretrainedSpace:
        space = make_space(config, len(self._dataset.card.classes), resolution)
        assert isinstance(space, PretrainedSpace)
        return space

    def _cost(self, network: Architecture) -> float:
        if self._target.profile:
            return self._target.profile.predict(network)
        if self._target.runtime:
            return self._target.measure([network], rounds=1, seconds=0.01)[0]
        return network.macs

    def _enter(self, config: PretrainedSpaceConfig, space: PretrainedSpace) -> Entrant | None:
        """The least pruned version that meets the limits."""
        settings = self._settings

        @cache
        def entrant(pruning: int) -> Entrant:
            network = space.architecture(space.pruned(pruning))
            return Entrant(config, space, pruning, network, self._cost(network))

        def fits(pruning: int) -> bool:
            network, cost = entrant(pruning).network, entrant(pruning).cost
            amounts = {"budget_ms": cost, "max_macs": network.macs, "max_params": network.params}
            return all(
                amount <= (getattr(settings, key) or amount) for key, amount in amounts.items()
            )

        # The whole backbone goes first: it raises if the profile cannot price it.
        pruning = 0 if fits(0) else bisect_left(range(len(PRUNINGS)), True, lo=1, key=fits)
        return entrant(pruning) if pruning < len(PRUNINGS) else None

    def combinations(self) -> list[tuple[PretrainedSpaceConfig, int]]:
        config, side = self._settings.space, self._dataset.typical_side
        names = [config.backbone] if config.backbone else list(BACKBONES)
        names = names if config.backbone or self._limited else [_USUAL_BACKBONE]
        # Enlarging helps a pretrained network, but only so far.
        sizes = [size for size in config.resolutions if size <= 2 * side] or [
            min(config.resolutions)
        ]
        sizes = [self._settings.data.resolution] if self._settings.data.resolution else sizes
        found = []
        for name in names:
            backbone = describe_backbone(name)
            for stages in [config.stages] if config.stages else possible_cuts(backbone):
                found += [(replace(config, backbone=name, stages=stages), s) for s in sorted(sizes)]
        return found

    def _entrants(self, combinations: list[tuple[PretrainedSpaceConfig, int]]) -> list[Entrant]:
        entrants: dict[tuple, Entrant] = {}
        unpriced: dict[str | None, UserError] = {}
        for config, resolution in track(combinations, "Fitting backbones to the limits"):
            space = self._space(config, resolution)
            try:
                entrant = self._enter(config, space)
            except UnpricedError as error:
                unpriced[config.backbone] = error
                continue
            if entrant:
                # Under a limit, a larger input that needs no more pruning replaces a smaller one.
                rank = entrant.pruning if self._limited else resolution
                entrants[config.backbone, config.stages, rank] = entrant
        for name, reason in unpriced.items():
            say(f"Leaving out {name}. {reason}", "yellow")
        return sorted(entrants.values(), key=lambda entrant: abs(entrant.pruning - _LIKELIEST))

    def _loss(self, entrant: Entrant, length: int) -> float:
        settings, space = self._settings, entrant.space
        return try_out(
            space,
            space.pruned(entrant.pruning),
            length * settings.space.audition_steps,
            loaders=self._loaders(entrant.resolution),
            optimizer=settings.optimizer,
            compute=self._compute,
            seed=settings.seed,
        ).loss

    def winner(self, by_lot: bool = False) -> tuple[PretrainedSpaceConfig, int]:
        combinations = self.combinations()
        if len(combinations) == 1 or not (entrants := self._entrants(combinations)):
            # The search then reports why nothing fits, with the range of the smallest space.
            spaces = (self._space(config, size) for config, size in combinations)
            fewest = [space.costs(lambda block: block.macs).least for space in spaces]
            return combinations[fewest.index(min(fewest))]
        settings = self._settings
        if by_lot:
            drawn = entrants[np.random.default_rng(settings.seed).integers(len(entrants))]
            return drawn.config, drawn.resolution
        weighs = not settings.budget_ms and settings.hardware.name != "none"
        per_cost = weighs * settings.lambda2 * len(entrants) / sum(e.cost for e in entrants)
        for count, length in _ROUNDS:
            entrants = entrants[:count]
            for entrant in track(entrants, f"Trying {len(entrants)} backbones, sizes and cuts"):
                entrant.loss = self._loss(entrant, length)
            entrants.sort(key=lambda entrant: entrant.loss + per_cost * entrant.cost)
        for entrant in entrants:
            name = describe(entrant.config, entrant.resolution)
            say(f"  {name}: validation loss {entrant.loss:.3f}")
        return entrants[0].config, entrants[0].resolution


def describe(config: PretrainedSpaceConfig, resolution: int) -> str:
    return f"{config.backbone}, {config.stages} stages, {resolution} px"
