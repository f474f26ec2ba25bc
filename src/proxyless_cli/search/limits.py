"""Building the objective from the settings, and refusing limits that no network meets."""

import numpy as np

from proxyless_cli.config import Settings
from proxyless_cli.errors import UserError
from proxyless_cli.latency.profile import Profile
from proxyless_cli.search.knapsack import best_fitting
from proxyless_cli.search.objective import Objective, Term
from proxyless_cli.spaces.space import SearchSpace
from proxyless_cli.terminal import say

_KEYS = {"ms": "budget_ms", "macs": "max_macs", "params": "max_params"}


def _amount(name: str, value: float) -> str:
    return f"{value:.4g} ms" if name == "ms" else f"{value:,.0f}"


def _report_range(term: Term) -> None:
    costs = term.costs
    least, mean, most = (_amount(term.name, v) for v in (costs.least, costs.mean, costs.most))
    if term.name == "ms":
        say(f"Latency in this space: fastest {least}, mean {mean}, slowest {most}.")
    else:
        noun = "MACs" if term.name == "macs" else "Parameters"
        say(f"{noun} in this space: fewest {least}, mean {mean}, most {most}.")
    if term.limit is not None and term.limit < costs.least:
        raise UserError(
            f"No network in this space meets {_KEYS[term.name]}={term.limit:.10g}: they range from "
            f"{least} to {most}. Raise the limit, or choose a smaller data.resolution or space."
        )


def make_objective(settings: Settings, space: SearchSpace, profile: Profile | None) -> Objective:
    costs = {"macs": space.costs(lambda b: b.macs), "params": space.costs(lambda b: b.params)}
    weighted = "macs" if settings.hardware.name == "flops" else None
    if profile is not None:
        weighted, costs = "ms", {"ms": space.costs(profile.price, profile.overhead_ms)} | costs
    terms = []
    for name, cost in costs.items():
        limit = getattr(settings, _KEYS[name])
        if name == weighted or limit:
            # A limit that every network meets leaves no reason to save.
            weighs = name == weighted and (limit is None or limit < cost.most)
            terms.append(Term(name, cost, settings.lambda2 if weighs else 0.0, limit))
            _report_range(terms[-1])
    objective = Objective(terms)
    if len(objective.binding) > 1 and not any(
        best_fitting(np.where(space.valid, 0, -np.inf), objective)
    ):
        keys = " and ".join(_KEYS[term.name] for term in objective.binding)
        raise UserError(f"No network in this space meets {keys} together. Raise one of them.")
    return objective
