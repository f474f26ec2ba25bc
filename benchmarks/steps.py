"""Images a second of one side, `product` or `stock`, at `search` or `retrain`.

The stock side is the same network from ordinary torch.nn layers with PyTorch's defaults: NCHW,
float32, plain SGD, the default allocator, and input already in memory. Its architecture step
is a two-path step with a full backward pass. Both sides run the same paths. The product's time
includes reading and augmenting its input.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Figures, peak_memory_mb, serve, settings_for
from proxyless_cli.architecture.published import published_network
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.ops.choice import MixedOp, Path
from proxyless_cli.search.algorithms import ALGORITHMS
from proxyless_cli.search.objective import Objective
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.search.task import SEARCH, SearchTask
from proxyless_cli.spaces import make_space
from proxyless_cli.spaces.space import SearchSpace, draw
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.loop import Phase, Step
from proxyless_cli.training.retraining import Retraining

EVERY = 5
# So small a rate keeps the alphas uniform, as they are on the stock side.
OVERRIDES = ["data=synthetic", "hardware=none", f"algorithm.every={EVERY}", "algorithm.lr=1e-12"]

Stepper = Callable[[Step], object]


def _retrained(settings: Any) -> torch.nn.Module:
    return published_network("proxyless_mobile", 10, settings.data.resolution).build()


def product(job: str, settings: Any, space: SearchSpace) -> Stepper:
    compute = Compute(settings.trainer)
    loaders = open_dataset(settings.data, settings.data.resolution).load(compute.device, False)
    if job == "retrain":
        return Retraining(_retrained(settings), loaders, settings.optimizer, compute).step
    kind = ALGORITHMS[settings.algorithm.name]
    algorithm = kind(
        settings.algorithm,
        Supernet(space, compute, settings.space.share_weights),
        Objective([]),
        steps=1,
    )
    return SearchTask(algorithm, loaders, settings.optimizer, compute).step


def stock(job: str, settings: Any, space: SearchSpace) -> Stepper:
    device = torch.device(settings.trainer.accelerator)
    network = (_retrained(settings) if job == "retrain" else space.template.build()).to(device)
    slots = [module for module in network.modules() if isinstance(module, MixedOp)]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=4e-5, nesterov=True)
    images = torch.randn(settings.data.batch_size, *space.template.input_shape, device=device)
    labels = torch.randint(10, (len(images),), device=device)
    alphas = torch.zeros(len(slots), 2, device=device, requires_grad=True)
    alpha_optimizer = torch.optim.Adam([alphas], 1e-3, (0.0, 0.999))
    uniform = np.where(space.valid, 0, -np.inf)

    def backward() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(network(images), labels, label_smoothing=0.1).backward()

    def step(step: Step) -> None:
        for slot, (choice,) in zip(slots, draw(uniform, step.rng("paths")).tolist(), strict=False):
            slot.paths = [Path(choice)]
        backward()
        optimizer.step()
        if slots and (step.number + 1) % EVERY == 0:
            gates = torch.tensor([[1.0, 0.0]] * len(slots), device=device, requires_grad=True)
            pairs = draw(uniform, step.rng("gates"), count=2).tolist()
            for slot, pair, gate in zip(slots, pairs, gates, strict=True):
                slot.paths = [Path(pair[0], gate[0]), Path(pair[1], gate[1], active=False)]
            backward()
            alpha_optimizer.zero_grad()
            alphas.softmax(dim=1).backward(gates.grad)
            alpha_optimizer.step()

    return step


def prepare(side: str, job: str, *overrides: str) -> tuple[Any, Stepper]:
    settings = settings_for([*OVERRIDES, "trainer.accelerator=cpu", *overrides])
    space = make_space(settings.space, 10, settings.data.resolution)
    return settings, {"product": product, "stock": stock}[side](job, settings, space)


def measure(side: str, job: str, cycles: str, *overrides: str) -> Figures:
    """The first cycle is not timed: it compiles kernels and grows the heap."""
    settings, stepper = prepare(side, job, *overrides)
    phase = Phase(SEARCH, 1 + int(cycles), EVERY)
    marks = []
    for number in range(phase.steps):
        stepper(Step(phase, (0,), number))
        if number + 1 in (EVERY, phase.steps):
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            marks.append(time.perf_counter())
    rate = int(cycles) * EVERY * settings.data.batch_size / (marks[1] - marks[0])
    return {"rate": rate, "peak_mb": peak_memory_mb()}


if __name__ == "__main__":
    serve(measure)
