"""ProxylessNAS's REINFORCE update, with a moving average of the reward as its baseline."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from proxyless_cli.data.batches import Batch
from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.spaces.space import Choices, draw


def policy_gradient(
    probabilities: np.ndarray, samples: np.ndarray, advantages: np.ndarray
) -> np.ndarray:
    """The mean over the samples of advantage times grad log p. `samples` is samples by slots."""
    chosen = np.eye(probabilities.shape[1])[samples]
    return np.tensordot(advantages, chosen - probabilities, axes=1) / len(samples)


class Reinforce(Algorithm):
    baseline: float | None = None

    @cached_property
    def _measured(self) -> dict[Choices, float]:
        return {}

    def _rewards(self, networks: list[Choices], batch: Batch) -> np.ndarray:
        accuracies = torch.stack([self.supernet.accuracy(choices, batch) for choices in networks])
        if self.config.latency == "measure":
            assert self.measure is not None
            if new := list(set(networks) - set(self._measured)):
                times = self.measure(new, rounds=1, seconds=0.005)
                self._measured.update(zip(new, times, strict=True))
        factors = [self.objective.reward_factor(n, self._measured.get(n)) for n in networks]
        return accuracies.cpu().numpy() * np.array(factors)

    def update(self, batch: Batch, rng: np.random.Generator) -> None:
        logits = self.alphas.logits()
        samples = np.array([draw(logits, rng)[:, 0] for _ in range(self.config.samples)])
        rewards = self._rewards(list(map(tuple, samples.tolist())), batch)
        mean = float(rewards.mean())
        baseline = mean if self.baseline is None else self.baseline
        ascent = policy_gradient(self.alphas.probabilities(), samples, rewards - baseline)
        self.alphas.descend(-ascent, self.valid)
        self.baseline = self.config.beta * baseline + (1 - self.config.beta) * mean

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"baseline": self.baseline}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.baseline = state["baseline"]
