"""Whole searches: what they find, and the limits that they keep."""

from itertools import islice, product

import numpy as np
import pytest
import torch
from helpers import (
    QUICK_PROFILE,
    SHORT,
    TINY,
    TINY_DATA,
    TINY_TREE,
    read,
    read_metrics,
    run,
    tiny_space,
    write_images,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from proxyless_cli.latency.target import Target
from proxyless_cli.ops import Op, register_op
from proxyless_cli.ops.choice import Choice
from proxyless_cli.ops.mobile import ConvBlock
from proxyless_cli.ops.primitives import Classifier
from proxyless_cli.search.knapsack import best_fitting
from proxyless_cli.search.objective import Objective, Term
from proxyless_cli.spaces.space import SearchSpace

LEARNING = ["gradient", "reinforce", "darts", "one_shot"]


class Scramble(nn.Module):
    """Hands each image another one's features."""

    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x):
        return x.roll(self.shift, dims=0)


@register_op("scramble")
class ScrambleOp(Op):
    shift: int

    def layers(self, shape):
        return [Scramble(self.shift)]


@pytest.mark.parametrize(
    "algorithm",
    [
        ["algorithm=gradient"],
        ["algorithm=gradient", "algorithm.paths=all"],
        ["algorithm=reinforce"],
        ["algorithm=darts"],
        ["algorithm=one_shot", "algorithm.samples=120"],
    ],
    ids=" ".join,
)
def test_a_planted_best_path_is_found(algorithm, tmp_path, monkeypatch):
    planted = [2, 0, 1]
    slots = [
        Choice(tuple(ScrambleOp(3**n * ((i - best) % 3)) for i in range(3)))
        for n, best in enumerate(planted)
    ]
    space = SearchSpace([ConvBlock(32, 5, 4), *slots, ConvBlock(32, 3, 2), Classifier(10)], 8)
    monkeypatch.setattr("proxyless_cli.commands.search.make_space", lambda *_: space)
    schedule = ["warmup_epochs=4", "epochs=10", "data.resolution=8", "data.augment=none"]
    result = run("search", tmp_path / "s", "hardware=none", *schedule, *algorithm)
    assert result["finalists"][0]["choices"] == planted
    assert result["val_top1"] > 25


def test_the_supernet_learns(tmp_path):
    arguments = ["data.samples=null", "data.augment=none", "warmup_epochs=2", "epochs=4"]
    result = run("search", tmp_path / "s", *TINY, "hardware=none", *arguments)
    assert result["val_top1"] > 70
    assert result["predicted_ms"] is result["measured_ms"] is result["space_ms"] is None
    assert result["images_trained"] == 6 * (1458 // 32 * 32)


@pytest.mark.parametrize("algorithm", LEARNING)
def test_a_higher_lambda2_gives_a_faster_network(algorithm, tmp_path):
    arguments = [*TINY, "epochs=4", "hardware=mobile", f"algorithm={algorithm}"]
    free, pressed = (run("search", tmp_path / w, *arguments, f"lambda2={w}") for w in ("0", "20"))
    assert pressed["predicted_ms"] < 0.9 * free["predicted_ms"]


@pytest.mark.parametrize("algorithm", [*LEARNING, "random"])
def test_every_algorithm_keeps_a_budget_and_considers_using_it(algorithm, tmp_path):
    arguments = ["hardware=mobile", f"algorithm={algorithm}", "budget_ms=0.09"]
    result = run("search", tmp_path / "s", *TINY, *arguments)
    assert result["space_ms"][0] < 0.09 < result["space_ms"][2]
    assert 0.95 * 0.09 <= max(f["predicted_ms"] for f in result["finalists"]) <= 0.09
    assert result["predicted_ms"] <= 0.09
    assert all((result["val_top1"] or 0) >= (f["val_top1"] or 0) for f in result["finalists"])


def test_a_budget_steers_lambda2(tmp_path):
    result = run(
        "search",
        tmp_path / "s",
        *TINY,
        "hardware=mobile",
        "budget_ms=0.06",
        "epochs=16",
        "lambda2=0",
    )
    last = read_metrics(tmp_path / "s")[-1]
    assert result["space_ms"][1] > 1.25 * 0.06
    assert last["derived_ms"] == pytest.approx(0.06, rel=0.1)


def test_limits_on_size_hold_together_in_the_tree_space(tmp_path):
    limits = ["max_params=24000", "max_macs=700000", "hardware=none"]
    result = run("search", tmp_path / "s", *TINY_TREE, *TINY_DATA, *SHORT, *limits)
    assert result["params"] <= 24000
    assert result["macs"] <= 700000


def test_an_impossible_budget_is_refused_with_the_range(refusal, tmp_path):
    message = refusal("search", *TINY, "hardware=mobile", "budget_ms=0.001", "out=s")
    assert "budget_ms=0.001" in message
    assert "range from" in message
    assert not (tmp_path / "s" / "checkpoint.pt").exists()


def slow_down(monkeypatch, factor):
    def measure(self, architectures, **_):
        return [factor * self.profile.predict(network) for network in architectures]

    monkeypatch.setattr(Target, "measure", measure)


def test_the_winner_steps_down_until_it_measures_within_the_budget(tmp_path, monkeypatch):
    slow_down(monkeypatch, 1.15)
    fastest, _, slowest = run("search", "a", *TINY, *QUICK_PROFILE, "algorithm=random")["space_ms"]
    budget = 1.15 * (fastest + slowest) / 2
    result = run("search", tmp_path / "s", *TINY, f"budget_ms={budget}")
    assert all(finalist["measured_ms"] <= budget for finalist in result["finalists"])
    assert max(finalist["measured_ms"] for finalist in result["finalists"]) > 0.9 * budget


def test_a_budget_that_nothing_measures_within_is_an_error(refusal, monkeypatch):
    slow_down(monkeypatch, 1e4)
    assert "No network measured within" in refusal("search", *TINY, *QUICK_PROFILE, "budget_ms=1")


@given(seed=st.integers(0, 1000), share=st.floats(0, 1), fill=st.sampled_from([0, 0.9]))
def test_the_knapsack_agrees_with_enumeration(seed, share, fill):
    space = tiny_space()
    costs = space.costs(lambda block: block.macs)
    limit = costs.least + share * (costs.most - 1 - costs.least)
    scores = np.where(
        space.valid, np.random.default_rng(seed).normal(size=space.valid.shape), -np.inf
    )
    everything = product(*(range(len(slot)) for slot in space.slots))
    fitting = [choices for choices in everything if fill * limit <= costs.total(choices) <= limit]
    fitting.sort(key=lambda choices: -scores[range(len(choices)), choices].sum())
    found = best_fitting(scores, Objective([Term("macs", costs, limit=limit)]), fill)
    assert list(islice(found, 3)) == fitting[:3]


def test_test_images_influence_nothing(tmp_path):
    weights = []
    for seed in (1, 2):
        root = write_images(tmp_path / f"data{seed}" / "train").parent
        write_images(root / "val", seed=seed, size=(10 * seed, 50))
        out = tmp_path / f"s{seed}"
        run(
            "search",
            out,
            "data=folder",
            f"data.root={root}",
            *TINY,
            "hardware=flops",
            "data.resolution=null",
        )
        weights.append(torch.load(out / "checkpoint.pt")["task"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert read(tmp_path / "s1" / "architecture.json") == read(
        tmp_path / "s2" / "architecture.json"
    )
