"""Chooses a pretrained space's backbone, input size, cut and width.

These change the shape of every slot, so they cannot be slots themselves. Promising combinations
are fine-tuned briefly, and the best few for longer.
"""

from functools import cache
from statistics import mean

import numpy as np

from proxyless_cli.config import Settings
from proxyless_cli.search.entrants import Entrant, Lineup
from proxyless_cli.search.trial import LONG, SHORT, USUAL, Trials
from proxyless_cli.terminal import say, track

# How many get a usual trial, and how many a long one.
_CONTENDERS, _FAVOURITES = 7, 3


def _ranked(
    entrants: list[Entrant], lineup: Lineup, trials: Trials, lambda2: float
) -> list[Entrant]:
    """The few that took the last trial, best first."""
    filled = cache(lineup.filled)
    costs = {
        e: lineup.cost(e, e.space.architecture(filled(e))) if lambda2 else 1.0 for e in entrants
    }
    mean_cost = mean(costs.values())

    def demerit(entrant: Entrant) -> float:
        return entrant.loss + lambda2 * costs[entrant] / mean_cost

    def tried(some: list[Entrant], what: str, length: int) -> list[Entrant]:
        for entrant in track(some, f"Trying {len(some)} {what}"):
            entrant.loss = trials.score(entrant.space, filled(entrant), length).loss
        return sorted(some, key=demerit)

    if len(entrants) > _CONTENDERS:
        # Each backbone and cut is tried at one size. The better it does, the more sizes follow.
        scouts = list({entrant.cut: entrant for entrant in reversed(entrants)}.values())
        places = [scout.cut for scout in tried(scouts, "backbones and cuts", SHORT)]
        entrants = sorted(entrants, key=lambda e: places.index(e.cut) + e.oddness)[:_CONTENDERS]
    if not any(entrant.pruning for entrant in entrants):
        return tried(entrants, "input sizes", USUAL)
    if len(entrants) > _FAVOURITES:
        entrants = tried(entrants, "input sizes", USUAL)[:_FAVOURITES]
    # Hard pruning at a large size starts behind light pruning at a small one, and passes it late.
    return tried(entrants, "for longer", LONG)


def audition(lineup: Lineup, trials: Trials | None, settings: Settings) -> Entrant:
    """Without `trials` the winner is drawn by lot."""
    if lineup.is_settled or not (entrants := lineup.entrants()):
        # If nothing fits, the search says why, with the range of the smallest space.
        return lineup.smallest()
    if trials is None or len(entrants) == 1:
        return entrants[np.random.default_rng(settings.seed).integers(len(entrants))]
    # A damaged image should stop the run now, and not after all the trials.
    lineup.dataset.check_images()
    weighs = not settings.budget_ms and settings.hardware.name != "none"
    ranked = _ranked(entrants, lineup, trials, weighs * settings.lambda2)
    for entrant in ranked:
        say(f"  {entrant}: held-out loss {entrant.loss:.3f}")
    return ranked[0]
