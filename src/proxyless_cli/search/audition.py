"""Chooses a pretrained space's backbone, input size and cut.

These change the shape of every slot, so they cannot be slots themselves. Promising combinations
are fine-tuned briefly, and the best few for longer.
"""

from statistics import mean

import numpy as np

from proxyless_cli.config import PretrainedSpaceConfig, Settings
from proxyless_cli.search.entrants import Entrant, Lineup
from proxyless_cli.search.trial import Trials
from proxyless_cli.terminal import say, track

# How many get a first trial, and how many a decisive one.
_FIRST, _DECISIVE = 22, 5


def _ranked(
    entrants: list[Entrant], lineup: Lineup, trials: Trials, lambda2: float
) -> list[Entrant]:
    """The few that took a decisive trial, best first."""
    networks = {entrant: lineup.filled(entrant) for entrant in entrants}
    costs = {e: lineup.cost(e, networks[e]) if lambda2 else 1.0 for e in entrants}

    def demerit(entrant: Entrant) -> float:
        return entrant.loss + lambda2 * costs[entrant] / mean(costs.values())

    def tried(some: list[Entrant], what: str, decisive: bool = False) -> list[Entrant]:
        for entrant in track(some, f"Trying {len(some)} {what}"):
            entrant.loss = trials.score(entrant.space, networks[entrant], decisive).loss
        return sorted(some, key=demerit)

    if len(entrants) > _DECISIVE:
        # Each backbone and cut is tried at one size. The better it does, the more sizes follow.
        scouts = tried(list({e.cut: e for e in reversed(entrants)}.values()), "backbones and cuts")
        places = {scout.cut: place for place, scout in enumerate(scouts)}
        others = [entrant for entrant in entrants if entrant not in scouts]
        others.sort(key=lambda entrant: places[entrant.cut] + entrant.oddness)
        others = tried(others[: _FIRST - len(scouts)], "more sizes")
        entrants = sorted(scouts + others, key=demerit)[:_DECISIVE]
    return tried(entrants, "for longer", decisive=True)


def audition(
    lineup: Lineup, trials: Trials | None, settings: Settings
) -> tuple[PretrainedSpaceConfig, int]:
    """The winner's space and resolution. Without `trials` it is drawn by lot."""
    if len(lineup.combinations) == 1 or not (entrants := lineup.entrants()):
        # If nothing fits, the search says why, with the range of the smallest space.
        return lineup.smallest()
    if trials is None or len(entrants) == 1:
        drawn = entrants[np.random.default_rng(settings.seed).integers(len(entrants))]
        return drawn.config, drawn.resolution
    # A damaged image should stop the run now, and not after all the trials.
    lineup.dataset.check_images()
    weighs = not settings.budget_ms and settings.hardware.name != "none"
    ranked = _ranked(entrants, lineup, trials, weighs * settings.lambda2)
    for entrant in ranked:
        say(f"  {describe(entrant.config, entrant.resolution)}: held-out loss {entrant.loss:.3f}")
    return ranked[0].config, ranked[0].resolution


def describe(config: PretrainedSpaceConfig, resolution: int) -> str:
    return f"{config.backbone}, {config.stages} stages, {resolution} px"
