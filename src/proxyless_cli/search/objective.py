"""What a network costs, how much that weighs in the loss, and the limits that it must meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from proxyless_cli.spaces.space import Costs

# A steered weight is a proportional-integral controller on log(cost / limit). The integral
# gain is spread over the search, so that short and long searches take the same course.
_PROPORTIONAL_GAIN = 4.0
_INTEGRAL_GAIN = 10.0
# A distant limit would wind the integral up, and the search would overshoot it.
_LARGEST_ERROR = 0.15
# A negative weight spends a budget that the search would leave unused.
_LEAST_WEIGHT = -1.0


@dataclass
class Term:
    """One additive cost. With a limit, its weight is steered."""

    name: str
    costs: Costs
    weight: float = 0.0
    limit: float | None = None
    integral: float = field(init=False)

    def __post_init__(self) -> None:
        self.integral = self.weight

    def steer(self, probabilities: np.ndarray, steps: int, least: float) -> None:
        assert self.limit is not None
        error = math.log(self.costs.expected(probabilities) / self.limit)
        error = min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
        self.integral = max(least, self.integral + _INTEGRAL_GAIN / steps * error)
        self.weight = max(least, self.integral + _PROPORTIONAL_GAIN * error)


class Objective:
    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = list(terms)

    @property
    def binding(self) -> list[Term]:
        """The terms whose limit rules out some network."""
        return [term for term in self.terms if term.limit and term.limit < term.costs.most]

    def term(self, name: str) -> Term | None:
        return next((term for term in self.terms if term.name == name), None)

    def cost_gradient(self) -> np.ndarray | float:
        """d(loss)/dp. Each cost counts in units of its mean under uniform sampling."""
        return sum(term.weight * term.costs.table / term.costs.mean for term in self.terms)

    def penalty(self, choices: Sequence[int]) -> float:
        return sum(term.weight * term.costs.total(choices) / term.costs.mean for term in self.terms)

    def reward_factor(self, choices: Sequence[int], measured_ms: float | None = None) -> float:
        """(T / cost) ** weight, where T is the limit or, without one, the mean."""
        factor = 1.0
        for term in self.terms:
            cost = measured_ms if measured_ms and term.name == "ms" else term.costs.total(choices)
            factor *= ((term.limit or term.costs.mean) / cost) ** term.weight
        return factor

    def fits(self, choices: Sequence[int]) -> bool:
        return all(
            term.limit is None or term.costs.total(choices) <= term.limit for term in self.terms
        )

    def steer(self, probabilities: np.ndarray, steps: int) -> None:
        # Several limits cannot all be used up, so then none pushes upwards.
        least = _LEAST_WEIGHT if len(self.binding) == 1 else 0.0
        for term in self.binding:
            term.steer(probabilities, steps, least)

    def state_dict(self) -> dict[str, list[float]]:
        return {term.name: [term.weight, term.integral] for term in self.terms}

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        for term in self.terms:
            term.weight, term.integral = state[term.name]
