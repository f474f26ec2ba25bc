"""The final choice: finalists that fit, measured where possible, compared on validation images."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from proxyless_cli.errors import UserError
from proxyless_cli.search.algorithms.base import Algorithm, Measure
from proxyless_cli.spaces.space import Choices
from proxyless_cli.terminal import say, track
from proxyless_cli.training.scoring import Score

# Each step down lowers the limit on predicted latency by at least this factor.
_STEP_DOWN = 0.985


@dataclass
class Finalist:
    choices: Choices
    measured_ms: float | None = None
    val_top1: float | None = None
    val_loss: float | None = None


def _within_budget(algorithm: Algorithm, measure: Measure, seed: int) -> list[Finalist]:
    """Lowers the limit on predicted latency until enough finalists measure within the budget."""
    term = algorithm.objective.term("ms")
    assert term is not None
    assert term.limit is not None
    budget, measured = term.limit, dict[Choices, float]()
    while True:
        proposed = algorithm.finalists(np.random.default_rng(seed))
        if new := [choices for choices in proposed if choices not in measured]:
            measured.update(zip(new, measure(new), strict=True))
        fitting = [Finalist(choices, ms) for choices, ms in measured.items() if ms <= budget]
        if 2 * len(fitting) >= len(proposed) or term.limit <= term.costs.least:
            break
        bias = median(measured[choices] / term.costs.total(choices) for choices in proposed)
        term.limit = max(term.costs.least, _STEP_DOWN * min(term.limit, budget / bias))
        say(f"Finalists measure over the budget; stepping down to {term.limit:.4g} ms predicted.")
    term.limit = budget
    if not fitting:
        raise UserError(
            f"No network measured within budget_ms={budget:g}; the fastest took "
            f"{min(measured.values()):.4g} ms. If the machine was busy, resume when it is idle. "
            "Otherwise raise the budget."
        )
    return fitting


def choose(algorithm: Algorithm, validate: Callable[[Choices], Score], seed: int) -> list[Finalist]:
    """The finalists, winner first."""
    measure = algorithm.measure
    latency = algorithm.objective.term("ms")
    if measure and latency and latency.limit:
        finalists = _within_budget(algorithm, measure, seed)
    else:
        finalists = list(map(Finalist, algorithm.finalists(np.random.default_rng(seed))))
    if algorithm.trains_weights:
        merits = {}
        for finalist in track(finalists, "Comparing finalists"):
            result = validate(finalist.choices)
            finalist.val_top1, finalist.val_loss = result.top1, result.loss
            merits[finalist.choices] = algorithm.merit(finalist.choices, result.top1, result.loss)
        finalists.sort(key=lambda finalist: merits[finalist.choices], reverse=True)
    if measure and finalists[0].measured_ms is None:
        (finalists[0].measured_ms,) = measure([finalists[0].choices])
    return finalists
