"""The best-scoring networks that meet every limit: an exact multiple-choice knapsack."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from proxyless_cli.search.objective import Objective
from proxyless_cli.spaces.space import Choices

# The solver may overstep a bound by this much.
_TOLERANCE = 1e-6


def best_fitting(scores: np.ndarray, objective: Objective, fill: float = 0.0) -> Iterator[Choices]:
    """From the highest sum of `scores` down, using at least `fill` of the first binding limit.

    `scores` is slots by candidates, with minus infinity where there is no candidate.
    """
    valid = np.isfinite(scores)
    slots, columns = valid.nonzero()
    one_each = sparse.csr_array((np.ones(len(slots)), (slots, np.arange(len(slots)))))
    constraints = [LinearConstraint(one_each, 1, 1)]
    for position, term in enumerate(objective.binding):
        assert term.limit is not None
        fixed, shares = term.costs.fixed / term.limit, term.costs.table[valid] / term.limit
        least = 0 if position else fill
        constraints.append(LinearConstraint(shares, least - fixed, 1 - fixed + _TOLERANCE))
    while True:
        solution = milp(-scores[valid], constraints=constraints, integrality=1, bounds=(0, 1))
        if solution.x is None:
            return
        taken = solution.x > 0.5
        if objective.fits(choices := tuple(columns[taken].tolist())):
            yield choices
        constraints.append(LinearConstraint(taken.astype(float), ub=len(scores) - 1))
