from itertools import product

import numpy as np
import pytest
import torch
from helpers import cpu, tiny_space

from proxyless_cli.config import ReinforceConfig
from proxyless_cli.search.algorithms.reinforce import Reinforce
from proxyless_cli.search.objective import Objective, Term
from proxyless_cli.search.supernet import Supernet

SPACE = tiny_space(widths=[16], depths=[2], strides=[1], expansions=[3])


def accuracy(choices, batch=None):
    return torch.tensor(0.5 + 0.1 * choices[0] - 0.08 * choices[1] + 0.05 * choices[0] * choices[1])


def make(**settings):
    """Records each gradient in place of applying it."""
    supernet = Supernet(SPACE, cpu())
    supernet.accuracy = accuracy
    objective = Objective([Term("ms", SPACE.costs(lambda block: block.macs), weight=0.3)])
    algorithm = Reinforce(ReinforceConfig("reinforce", **settings), supernet, objective, steps=1)
    algorithm.alphas.values[:] = np.random.default_rng(0).normal(size=SPACE.valid.shape)
    gradients = []
    algorithm.alphas.descend = lambda gradient, among: gradients.append(-gradient)
    return algorithm, gradients


def estimates(count, baseline=None, **settings):
    algorithm, gradients = make(**settings)
    algorithm.baseline = baseline
    rng = np.random.default_rng(0)
    for _ in range(count):
        algorithm.update(None, rng)
    return np.array(gradients)


def test_the_estimate_agrees_with_the_exact_gradient():
    algorithm, _ = make()
    costs = algorithm.objective.terms[0].costs
    alphas = torch.tensor(algorithm.alphas.logits(), requires_grad=True)
    p = alphas.softmax(dim=1)
    sum(
        p[0, a] * p[1, b] * accuracy((a, b)) * (costs.mean / costs.total((a, b))) ** 0.3
        for a, b in product(*(range(len(slot)) for slot in SPACE.slots))
    ).backward()
    sampled = estimates(1500)
    error = np.abs(sampled.mean(axis=0) - alphas.grad.numpy())
    assert (error <= 4 * sampled.std(axis=0) / np.sqrt(len(sampled))).all()
    assert error.max() < 0.1 * alphas.grad.abs().max()


def test_the_baseline_lowers_the_variance():
    without = estimates(300, baseline=0.0, beta=1.0)
    assert estimates(300).var(axis=0).sum() < 0.2 * without.var(axis=0).sum()


def test_beta_near_one_is_a_long_memory():
    algorithm, _ = make(beta=0.99)
    algorithm.baseline = 100.0
    algorithm.update(None, np.random.default_rng(0))
    assert algorithm.baseline == pytest.approx(99, abs=0.01)


def test_measured_latency_replaces_the_model():
    algorithm, _ = make(latency="measure", samples=50)
    timed = []
    mean = algorithm.objective.terms[0].costs.mean
    algorithm.measure = lambda networks, **_: [timed.append(n) or 2 * mean for n in networks]
    algorithm.supernet.accuracy = lambda *_: torch.tensor(1.0)
    for seed in range(2):
        algorithm.update(None, np.random.default_rng(seed))
    assert algorithm.baseline == pytest.approx(0.5**0.3)
    assert len(timed) == len(set(timed))
