"""The mathematics of binary gates, against independent computations."""

import copy

import numpy as np
import pytest
import torch
from helpers import cpu, randomized, tiny_space
from torch.nn import functional

from benchmarks.memory import saved_for_backward
from proxyless_cli.config import GradientConfig, OptimizerConfig
from proxyless_cli.data.batches import Batch
from proxyless_cli.ops.chain import use_kernels
from proxyless_cli.ops.choice import MixedOp
from proxyless_cli.search.algorithms import ALGORITHMS
from proxyless_cli.search.objective import Objective, Term
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.spaces.space import draw
from proxyless_cli.training.learner import Learner


def make(name="gradient", paths="two", lambda2=0.7):
    space = tiny_space()
    supernet = Supernet(space, cpu())
    randomized(supernet.network)
    objective = Objective([Term("ms", space.costs(lambda block: block.macs), lambda2)])
    algorithm = ALGORITHMS[name](GradientConfig(name, paths=paths), supernet, objective, steps=100)
    algorithm.alphas.values[:] = np.random.default_rng(0).normal(size=space.valid.shape)
    return algorithm, Batch(torch.randn(8, 3, 8, 8), torch.randint(10, (8,)))


def autograd_alpha_gradient(algorithm, gates, running, batch):
    """The straight-through estimator, in float64, with every path run and no product code."""
    alphas = torch.tensor(algorithm.alphas.values, requires_grad=True)
    probabilities = alphas.masked_fill(~torch.tensor(running), -torch.inf).softmax(dim=1)
    through = torch.tensor(gates).double() + probabilities - probabilities.detach()
    network = copy.deepcopy(algorithm.supernet.network).double()
    use_kernels(network, False)
    x, rows = batch.images.double(), iter(through)
    for layer in network:
        if isinstance(slot := layer[0], MixedOp):
            terms = zip(next(rows), slot.ops, slot.candidates, strict=False)
            x = sum(g * module(x) for g, op, module in terms if op) + (x if slot.residual else 0)
        else:
            x = layer(x)
    (term,) = algorithm.objective.terms
    latency = (probabilities * torch.tensor(term.costs.table)).sum() / term.costs.mean
    (functional.cross_entropy(x, batch.labels) + term.weight * latency).backward()
    return alphas.grad.numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "paths"), [("gradient", "two"), ("gradient", "all"), ("darts", "all")]
)
def test_alpha_gradient_equals_autograd(name, paths, seed):
    algorithm, batch = make(name, paths)
    gates, running = algorithm.sample_gates(np.random.default_rng(seed))
    expected = autograd_alpha_gradient(algorithm, gates, running, batch)
    ours = algorithm.alpha_gradient(gates, running, batch)
    assert np.abs(ours).max() > 1e-3
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_slot_learns_while_zero_is_its_active_path():
    algorithm, batch = make(lambda2=0)
    gates, running = algorithm.sample_gates(np.random.default_rng(0))
    zero = 4
    assert algorithm.supernet.space.slots[1][zero].is_free
    gates[1], running[1] = np.arange(5) == zero, np.isin(np.arange(5), [0, zero])
    assert algorithm.supernet.gate_gradient(gates, running, batch)[1, zero] == 0
    gradient = algorithm.alpha_gradient(gates, running, batch)
    assert gradient[1, zero] == pytest.approx(-gradient[1, 0])
    assert gradient[1, zero] != 0


def test_unsampled_paths_keep_their_probability():
    algorithm, batch = make()
    for seed in range(5):
        before = algorithm.alphas.probabilities()
        _, running = algorithm.sample_gates(np.random.default_rng(seed))
        algorithm.update(batch, np.random.default_rng(seed))
        after = algorithm.alphas.probabilities()
        assert (running.sum(axis=1) == 2).all()
        np.testing.assert_allclose(after[~running], before[~running], atol=1e-12)
        assert (np.abs(after - before)[running] > 1e-5).all()


def test_an_architecture_step_leaves_the_weights_alone():
    algorithm, batch = make()
    algorithm.update(batch, np.random.default_rng(0))
    assert all(p.grad is None and p.requires_grad for p in algorithm.supernet.network.parameters())


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_unsampled_paths_keep_their_weights(name):
    algorithm, batch = make()
    supernet = algorithm.supernet
    learner = Learner(supernet.network, OptimizerConfig(name, lr=0.1, weight_decay=0.1), cpu())
    supernet.select([0] * 4)
    learner.step(batch, 0.5)
    before = copy.deepcopy(supernet.network.state_dict())
    supernet.select([1] * 4)
    for _ in range(2):
        learner.step(batch, 0.5)
    for key, parameter in supernet.network.named_parameters():
        sampled = "candidates" not in key or "candidates.1." in key
        if not sampled or parameter.dim() > 1:
            assert torch.equal(parameter, before[key]) != sampled, key


def test_the_gradient_of_expected_latency_is_the_cost():
    algorithm, _ = make(lambda2=1)
    space, costs = algorithm.supernet.space, algorithm.objective.terms[0].costs
    probabilities = algorithm.alphas.probabilities()
    for slot, column in zip(*space.valid.nonzero(), strict=True):
        nudged = probabilities.copy()
        nudged[slot, column] += 1
        cost = space.slots[slot][column].macs
        assert costs.expected(nudged) - costs.expected(probabilities) == pytest.approx(cost)
        assert algorithm.objective.cost_gradient()[slot, column] == pytest.approx(cost / costs.mean)


def test_pairs_are_drawn_without_replacement_from_the_softmax():
    p = np.array([0.6, 0.3, 0.1])
    pairs = draw(np.log(np.tile(p, (40_000, 1))), np.random.default_rng(0), count=2)
    for first, second in [(0, 1), (1, 0), (2, 1)]:
        share = (pairs == [first, second]).all(axis=1).mean()
        assert share == pytest.approx(p[first] * p[second] / (1 - p[first]), abs=0.01)


@pytest.mark.parametrize("expansions", ["[3,6]", "[3,4,5,6]"])
def test_a_step_saves_about_what_one_path_does(expansions):
    sizes = ["data.resolution=32", "data.batch_size=8", f"space.expansions={expansions}"]
    saved = saved_for_backward(*sizes, draws=2)
    assert saved["weight_step"] <= 1.05 * saved["alone"]
    assert saved["two_path_step"] <= 1.35 * saved["alone"]


def test_shared_candidates_are_slices_of_the_largest_and_train_it():
    space = tiny_space()
    supernet = Supernet(space, cpu(), shared=True)
    largest, smallest = space.architecture([3] * 4), space.architecture([0] * 4)
    assert sum(p.numel() for p in supernet.network.parameters()) == largest.params
    expand, _, _, depthwise, *_ = supernet.network[1][0].candidates[3]
    supernet.select([0] * 4)
    supernet.network(torch.randn(4, 3, 8, 8)).square().sum().backward()
    middle = smallest.layers[1].middle
    assert expand.weight.grad[:middle].all()
    assert not expand.weight.grad[middle:].any()
    assert (
        depthwise.weight.grad.count_nonzero()
        == depthwise.weight.grad[:middle, :, 1:4, 1:4].count_nonzero()
        > 0
    )
