"""A search space is an architecture in which some operations are still choices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.ops.base import Block, Op
from proxyless_cli.ops.choice import Choice
from proxyless_cli.ops.initialization import initialize

# The index of one candidate for each slot.
Choices = tuple[int, ...]
# Draws a few training images.
Sample = Callable[[], Tensor]


@dataclass(frozen=True)
class Costs:
    """An additive cost, such as latency: a fixed part, and a slots-by-candidates table."""

    fixed: float
    table: np.ndarray
    valid: np.ndarray

    def total(self, choices: Sequence[int]) -> float:
        return self.fixed + float(self.table[np.arange(len(self.table)), list(choices)].sum())

    def expected(self, probabilities: np.ndarray) -> float:
        return self.fixed + float((probabilities * self.table).sum())

    @property
    def cheapest(self) -> Choices:
        return tuple(np.where(self.valid, self.table, np.inf).argmin(axis=1).tolist())

    @property
    def least(self) -> float:
        return self.total(self.cheapest)

    @property
    def mean(self) -> float:
        return self.expected(self.valid / self.valid.sum(axis=1, keepdims=True))

    @property
    def most(self) -> float:
        return self.fixed + float(self.table.max(axis=1).sum())


class SearchSpace:
    pretrained = False

    def __init__(self, layers: Sequence[Op], resolution: int) -> None:
        self.template = Architecture(tuple(layers), resolution)
        self.fixed = [block for block in self.template.blocks if not isinstance(block.op, Choice)]
        self.slots = [
            [Block(option, shape) for option in op.options]
            for op, shape in self.template.blocks
            if isinstance(op, Choice)
        ]
        counts = np.array([len(slot) for slot in self.slots])
        if not counts.min():
            raise ValueError("every slot needs a candidate")
        # Tables are padded to the slot with the most candidates.
        self.valid = np.arange(counts.max()) < counts[:, None]

    @property
    def blocks(self) -> list[Block]:
        """Each distinct block that takes time, in any network of the space."""
        blocks = dict.fromkeys(self.fixed + [block for slot in self.slots for block in slot])
        return [block for block in blocks if not block.is_free]

    def architecture(self, choices: Sequence[int]) -> Architecture:
        remaining = iter(choices)
        layers = tuple(
            layer.resolve(lambda choice: choice.options[next(remaining)])
            for layer in self.template.layers
        )
        return Architecture(layers, self.template.resolution)

    def initialize(
        self, network: nn.Sequential, images: Sample | None, kernels: bool
    ) -> nn.Sequential:
        """Give the supernet, or one network of this space, starting weights that suit `images`."""
        return initialize(network)

    def teacher_layers(self, images: Sample) -> nn.Sequential:
        """Trained layers, if any, whose output the first layers of each network should match."""
        return nn.Sequential()

    def costs(self, price: Callable[[Block], float], overhead: float = 0.0) -> Costs:
        table = np.zeros(self.valid.shape)
        table[self.valid] = [price(block) for slot in self.slots for block in slot]
        return Costs(overhead + sum(map(price, self.fixed)), table, self.valid)


def draw(logits: np.ndarray, rng: np.random.Generator, count: int = 1) -> np.ndarray:
    """For each row, `count` different columns drawn in turn from its softmax."""
    return np.argsort(-(logits + rng.gumbel(size=logits.shape)), axis=1, kind="stable")[:, :count]
