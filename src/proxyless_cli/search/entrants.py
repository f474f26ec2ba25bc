"""The backbones, input sizes and cuts that can meet the limits, each pruned by rule to fit."""

import random
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, product
from operator import attrgetter

from proxyless_cli.architecture.backbones import describe_backbone
from proxyless_cli.architecture.network import Architecture
from proxyless_cli.config import BACKBONES, PretrainedSpaceConfig, Settings
from proxyless_cli.data.dataset import Dataset
from proxyless_cli.errors import UserError
from proxyless_cli.latency.regression import Regression
from proxyless_cli.latency.target import Target
from proxyless_cli.spaces import make_space
from proxyless_cli.spaces.pretrained import PRUNINGS, PretrainedSpace, possible_cuts
from proxyless_cli.spaces.space import Choices
from proxyless_cli.terminal import say, track

_USUAL_BACKBONE = "mobilenetv3_large_100"
# Those pruned about this hard are tried first.
_LIKELIEST = 4
# Ever smaller: a `space.width`, and a level of `PRUNINGS`. 0.95 trims 24 and 40 channels to whole
# blocks of 16. A narrower trunk costs less accuracy than middles cut to a quarter.
_RUNGS = [(1, 0), (1, 1), (1, 2), (0.95, 3), (0.95, 4), (0.8, 4), *((0.6, n) for n in range(4, 8))]
# Networks of each backbone that are timed, where there is no profile.
_TIMED = 30


@dataclass(eq=False)
class Entrant:
    config: PretrainedSpaceConfig
    space: PretrainedSpace
    pruning: int
    loss: float = 0.0

    def __str__(self) -> str:
        name, stages, width = *self.cut, self.config.width
        return f"{name}, {stages} stages, width {width:g}, {self.resolution} px"

    @property
    def resolution(self) -> int:
        return self.space.template.resolution

    @property
    def choices(self) -> Choices:
        return self.space.pruned(self.pruning)

    @property
    def network(self) -> Architecture:
        return self.space.architecture(self.choices)

    @property
    def cut(self) -> tuple[str | None, int | None]:
        return self.config.backbone, self.config.stages

    @property
    def oddness(self) -> int:
        return abs(self.pruning - _LIKELIEST)


class Lineup:
    def __init__(
        self, config: PretrainedSpaceConfig, settings: Settings, dataset: Dataset, target: Target
    ) -> None:
        self._config, self._settings = config, settings
        self.dataset, self._target = dataset, target
        self._limited = bool(settings.budget_ms or settings.max_macs or settings.max_params)
        self._prices = cache(self._fit_prices)
        levels = range(len(PRUNINGS))
        self._rungs = [(config.width, level) for level in levels] if config.width else _RUNGS
        self.combinations = [
            pair for name in self._backbones() for pair in self._combinations(name)
        ]

    @property
    def is_settled(self) -> bool:
        return len(self.combinations) == 1 and self._config.width is not None

    def _entrant(self, config: PretrainedSpaceConfig, resolution: int, rung: int) -> Entrant:
        width, pruning = self._rungs[rung]
        config = replace(config, width=width)
        space = make_space(config, len(self.dataset.card.classes), resolution)
        assert isinstance(space, PretrainedSpace)
        return Entrant(config, space, pruning)

    def _fit_prices(self, backbone: str) -> Callable[[Architecture], float]:
        """A regression on a few of its networks. Timed one by one, each would have its own luck."""
        if self._target.profile:
            return self._target.profile.predict
        if not self._target.runtime:
            return lambda network: network.macs
        pairs = self._combinations(backbone)
        drawn = list(product(pairs, range(len(self._rungs))))
        drawn = random.Random(0).sample(drawn, min(_TIMED, len(drawn)))
        # The deepest cut, left whole, has every kind of layer.
        networks = [self._entrant(*pair, rung).network for pair, rung in [(pairs[-1], 0), *drawn]]
        times = self._target.measure(networks, rounds=5, seconds=0.01)
        fit = Regression.fit(dict(zip(networks, times, strict=True)))
        return lambda network: sum(map(fit.predict, network.blocks))

    def cost(self, entrant: Entrant, network: Architecture) -> float:
        return self._prices(entrant.config.backbone)(network)

    def _fits(self, entrant: Entrant, choices: Choices) -> bool:
        network, settings = entrant.space.architecture(choices), self._settings
        counts = (network.macs, settings.max_macs), (network.params, settings.max_params)
        if any(limit and count > limit for count, limit in counts):
            return False
        return not settings.budget_ms or self.cost(entrant, network) <= settings.budget_ms

    def _enter(self, config: PretrainedSpaceConfig, resolution: int) -> Entrant | None:
        """With the lightest pruning that meets the limits."""
        on, rungs = cache(partial(self._entrant, config, resolution)), range(len(self._rungs))
        first = bisect_left(rungs, True, key=lambda rung: self._fits(on(rung), on(rung).choices))
        return on(first) if first in rungs else None

    def filled(self, entrant: Entrant) -> Choices:
        """Its late slots pruned more lightly, so that all entrants use up the limit alike."""
        hard, light = entrant.choices, entrant.space.pruned(max(0, entrant.pruning - 1))
        ladder = list(dict.fromkeys(hard[:n] + light[n:] for n in range(len(hard) + 1)))
        return ladder[bisect_left(ladder[:-1], True, key=partial(self._fits, entrant))]

    def _combinations(self, backbone: str) -> list[tuple[PretrainedSpaceConfig, int]]:
        """From the shallowest cut to the deepest, and from the smallest input to the largest."""
        config, fixed = self._config, self._settings.data.resolution
        # Enlarging helps a pretrained network, but only so far.
        sizes = [size for size in config.resolutions if size <= 2 * self.dataset.typical_side]
        sizes = [fixed] if fixed else sorted(sizes) or [min(config.resolutions)]
        cuts = [config.stages] if config.stages else possible_cuts(describe_backbone(backbone))
        return [(replace(config, backbone=backbone, stages=n), s) for n in cuts for s in sizes]

    def _is_usable(self, backbone: str) -> bool:
        try:
            whole = self._entrant(*self._combinations(backbone)[-1], 0)
            if self._target.profile:
                self._target.profile.predict(whole.network)
        except UserError as reason:
            say(f"Leaving out {backbone}. {reason}", "yellow")
            return False
        return True

    def _backbones(self) -> list[str]:
        if self._config.backbone:
            return [self._config.backbone]
        if self._limited:
            usable = list(filter(self._is_usable, BACKBONES))
        else:
            names = dict.fromkeys([_USUAL_BACKBONE, *BACKBONES])
            usable = list(islice(filter(self._is_usable, names), 1))
        if not usable:
            raise UserError("No backbone is left. Search from scratch with space=small.")
        return usable

    def smallest(self) -> Entrant:
        size = attrgetter("params" if self._settings.max_params else "macs")
        narrowest = (self._entrant(*pair, -1) for pair in self.combinations)
        return min(narrowest, key=lambda entrant: entrant.space.costs(size).least)

    def entrants(self) -> list[Entrant]:
        """The likeliest first."""
        entrants: dict[tuple, Entrant] = {}
        for config, resolution in track(self.combinations, "Fitting backbones to the limits"):
            if entrant := self._enter(config, resolution):
                # Under a limit, a larger input that needs no more pruning replaces a smaller one.
                rung = entrant.config.width, entrant.pruning
                entrants[entrant.cut, rung if self._limited else resolution] = entrant
        usual = self._config.resolution
        return sorted(entrants.values(), key=lambda e: (e.oddness, abs(e.resolution - usual)))
