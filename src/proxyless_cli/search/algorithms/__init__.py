"""One file for each `algorithm=` option."""

from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.search.algorithms.darts import Darts
from proxyless_cli.search.algorithms.gradient import Gradient
from proxyless_cli.search.algorithms.one_shot import OneShot
from proxyless_cli.search.algorithms.random import Random
from proxyless_cli.search.algorithms.reinforce import Reinforce

# A plugin may add to this; `algorithm.name` picks from it.
ALGORITHMS: dict[str, type[Algorithm]] = {
    "gradient": Gradient,
    "reinforce": Reinforce,
    "darts": Darts,
    "one_shot": OneShot,
    "random": Random,
}
