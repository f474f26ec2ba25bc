"""What a step keeps for its backward pass, and each algorithm's peak memory and step time."""

import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.harness import Figures, peak_memory_mb, serve, settings_for
from benchmarks.steps import prepare
from proxyless_cli.data.batches import Batch
from proxyless_cli.search.algorithms.gradient import Gradient
from proxyless_cli.search.objective import Objective
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.search.task import SEARCH
from proxyless_cli.spaces import make_space
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.loop import Phase, Step


def saved_mb(step: Callable[[], object]) -> float:
    """Each storage that autograd holds for the backward pass, counted once."""
    storages = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    return sum(storages.values()) / 2**20


def saved_for_backward(*overrides: str, draws: int = 8) -> Figures:
    """Means over sampled paths. `alone` is each step's active path as a network of its own."""
    settings = settings_for(["trainer.accelerator=cpu", *overrides])
    space = make_space(settings.space, 10, settings.data.resolution)
    compute = Compute(settings.trainer)
    supernet = Supernet(space, compute, settings.space.share_weights)
    algorithm = Gradient(settings.algorithm, supernet, Objective([]), steps=1)
    images = torch.randn(settings.data.batch_size, *space.template.input_shape)
    batch = Batch(images, torch.zeros(len(images), dtype=torch.long))

    def sizes(seed: int) -> tuple[float, float, float]:
        gates, running = algorithm.sample_gates(np.random.default_rng(seed))
        choices = gates.argmax(axis=1).tolist()
        alone = compute.prepare(space.architecture(choices).build())
        supernet.select(choices)
        return (
            saved_mb(lambda: alone(images)),
            saved_mb(lambda: supernet.network(images)),
            saved_mb(lambda: supernet.gate_gradient(gates, running, batch)),
        )

    means = np.mean([sizes(seed) for seed in range(draws)], axis=0).tolist()
    return dict(zip(("alone", "weight_step", "two_path_step"), means, strict=True))


def algorithm_cost(*overrides: str) -> Figures:
    """A cycle is five weight steps and, for those that have one, an architecture step."""
    before = peak_memory_mb()
    _, stepper = prepare("product", "search", *overrides)
    # One-Shot drops more paths as it goes; a long phase keeps it at its start, with all of them.
    phase = Phase(SEARCH, 10**6, 5)
    for first in (0, 5):
        started = time.perf_counter()
        for number in range(first, first + 5):
            stepper(Step(phase, (0,), number))
    return {"step_ms": 200 * (time.perf_counter() - started), "peak_mb": peak_memory_mb() - before}


if __name__ == "__main__":
    serve(lambda name, *rest: {"saved": saved_for_backward, "cost": algorithm_cost}[name](*rest))
