"""What the algorithms share: binary gates drawn from the alphas, and the most probable result."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, ClassVar, Protocol

import numpy as np

from proxyless_cli.config import AlgorithmConfig
from proxyless_cli.data.batches import Batch
from proxyless_cli.search.alphas import Alphas
from proxyless_cli.search.knapsack import best_fitting
from proxyless_cli.search.objective import Objective
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.spaces.space import Choices, draw

# Half of the finalists must use this much of the limit.
FILL = 0.95


class Measure(Protocol):
    def __call__(self, networks: Sequence[Choices], **effort: Any) -> list[float]:
        """Milliseconds on the target. `effort` may lower the `rounds` and `seconds` spent."""


class Algorithm:
    trains_weights: ClassVar[bool] = True
    trains_alphas: ClassVar[bool] = True
    # Runs with the same kind of warm-up can share one.
    warmup: ClassVar[str] = "single path"

    def __init__(
        self,
        config: AlgorithmConfig,
        supernet: Supernet,
        objective: Objective,
        steps: int,
        measure: Measure | None = None,
    ) -> None:
        """`steps` counts architecture steps. `measure` times networks, if it is given."""
        self.config: Any = config
        self.supernet, self.objective, self.measure = supernet, objective, measure
        self.valid = supernet.space.valid
        self.alphas = Alphas(self.valid, steps, config.lr)

    def route(self, rng: np.random.Generator, progress: float) -> None:
        """Set the supernet's paths for a weight step. In the warm-up, `progress` is 0."""
        self.supernet.select(draw(self.alphas.logits(), rng)[:, 0].tolist())

    def update(self, batch: Batch, rng: np.random.Generator) -> None:
        """One architecture step, on validation images."""
        raise NotImplementedError

    def finalists(self, rng: np.random.Generator) -> list[Choices]:
        """Networks within the limits, to compare on validation images."""
        scores = self.alphas.log_probabilities()
        if not self.objective.binding:
            return [tuple(scores.argmax(axis=1).tolist())]
        count = self.config.finalists
        likeliest = list(islice(best_fitting(scores, self.objective), count))
        fullest = list(islice(best_fitting(scores, self.objective, FILL), count // 2))
        return list(dict.fromkeys(likeliest[:1] + fullest + likeliest))[:count]

    def merit(self, choices: Choices, top1: float, loss: float) -> tuple[float, ...]:
        """The finalist with the most wins."""
        # Trials differ by a handful of images, and the loss tells them apart more surely.
        return (-loss,) if self.supernet.space.pretrained else (top1, -loss)

    def draw_fitting(self, rng: np.random.Generator) -> Choices | None:
        """A random network: uniform without a limit, and just under the limit with one."""
        noise = np.where(self.valid, rng.gumbel(size=self.valid.shape), -np.inf)
        if not self.objective.binding:
            return tuple(noise.argmax(axis=1).tolist())
        full = next(best_fitting(noise, self.objective, FILL), None)
        return full or next(best_fitting(noise, self.objective), None)

    def state_dict(self) -> dict[str, Any]:
        return {"alphas": self.alphas.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.alphas.load_state_dict(state["alphas"])
