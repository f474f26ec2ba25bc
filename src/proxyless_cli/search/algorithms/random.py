"""The baseline that learns nothing: one random network, at the limit if there is one."""

import numpy as np

from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.spaces.space import Choices


class Random(Algorithm):
    trains_weights = False
    trains_alphas = False

    def finalists(self, rng: np.random.Generator) -> list[Choices]:
        choices = self.draw_fitting(rng)
        return [choices] if choices else []
