"""ProxylessNAS's gradient update: binary gates, with dL/dg standing in for dL/dp."""

import numpy as np

from proxyless_cli.data.batches import Batch
from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.search.alphas import softmax_gradient
from proxyless_cli.spaces.space import draw


class Gradient(Algorithm):
    def sample_gates(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The gates' values, and which paths take part in this step."""
        running = self.valid
        if self.config.paths == "two":
            running = self._mask(draw(self.alphas.logits(), rng, count=2))
        return self._mask(draw(self.alphas.logits(running), rng)), running

    def _mask(self, columns: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(self.valid)
        np.put_along_axis(mask, columns, True, axis=1)
        return mask & self.valid

    def alpha_gradient(self, gates: np.ndarray, running: np.ndarray, batch: Batch) -> np.ndarray:
        by_gate = self.supernet.gate_gradient(gates, running, batch)
        probabilities = self.alphas.probabilities(running)
        return softmax_gradient(probabilities, by_gate + self.objective.cost_gradient())

    def update(self, batch: Batch, rng: np.random.Generator) -> None:
        gates, running = self.sample_gates(rng)
        self.alphas.descend(self.alpha_gradient(gates, running, batch), running)
