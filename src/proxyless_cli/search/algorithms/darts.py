"""First-order DARTS (Liu et al., 2019): every path runs, weighted by its probability."""

import numpy as np

from proxyless_cli.search.algorithms.gradient import Gradient


class Darts(Gradient):
    warmup = "even mixture"

    def sample_gates(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self.alphas.probabilities(), self.valid

    def route(self, rng: np.random.Generator, progress: float) -> None:
        self.supernet.mix(*self.sample_gates(rng))
