"""One-Shot (Bender et al., 2018): train the sum of all paths with dropout, then rank samples."""

import numpy as np

from proxyless_cli.search.algorithms.base import Algorithm
from proxyless_cli.spaces.space import Choices, draw


class OneShot(Algorithm):
    trains_alphas = False
    warmup = "sum"

    def route(self, rng: np.random.Generator, progress: float) -> None:
        kept = self.valid & (rng.random(self.valid.shape) >= self.config.path_dropout * progress)
        emptied = np.flatnonzero(~kept.any(axis=1))
        kept[emptied, draw(self.alphas.logits(), rng)[emptied, 0]] = True
        self.supernet.mix(kept, kept)

    def finalists(self, rng: np.random.Generator) -> list[Choices]:
        drawn = (self.draw_fitting(rng) for _ in range(self.config.samples))
        return [choices for choices in dict.fromkeys(drawn) if choices]

    def merit(self, choices: Choices, top1: float, loss: float) -> tuple[float, ...]:
        if self.objective.binding:
            return super().merit(choices, top1, loss)
        # With no alphas to carry lambda2, it has to act here.
        return (-loss - self.objective.penalty(choices),)
