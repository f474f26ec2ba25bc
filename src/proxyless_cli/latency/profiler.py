"""Times each block of a space, and calibrates their sum against whole networks."""

import itertools
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import least_squares

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.latency.profile import Check, Entry, Profile
from proxyless_cli.latency.regression import Regression
from proxyless_cli.ops.base import Block
from proxyless_cli.runtimes.runtime import Runtime
from proxyless_cli.runtimes.timing import REFERENCE, Subject, Timing, converted
from proxyless_cli.spaces.space import SearchSpace, draw
from proxyless_cli.storage import cache_folder, fingerprint
from proxyless_cli.terminal import say

_BLOCK_SECONDS = 0.006
_NETWORK_SECONDS, _ENOUGH_CALLS = 0.03, 40
_QUIET_PCT, _MOST_PASSES, _PATIENCE_SECONDS = 2, 3, 165

# A block costs less inside a network than alone, where it pays for a call and for layout changes
# at both ends. It also costs more, because its weights no longer stay in the cache.
# Each term's starting value and bounds:
_TERMS = {
    "alone_ms": (1.0, 0.5, 2.0),
    "call": (0.0, -np.inf, 0.0),
    "boundary": (0.0, -np.inf, 0.0),
    "weights": (0.0, 0.0, np.inf),
}
# Whatever the terms say, a block keeps this share of its time alone.
_LEAST_SHARE = 0.2
# A network that is off by more than this share counts less: it was probably disturbed.
_OUTLIER = 0.02


def _typical(times: np.ndarray) -> np.ndarray:
    """Each row's fastest round, times what all rows usually lose to disturbances.

    A disturbance only ever slows a model, so the fastest round compares models best.
    """
    fastest = times.min(axis=1, keepdims=True)
    return fastest[:, 0] * np.median(times / fastest)


def _terms(blocks: list[Block], times: np.ndarray) -> np.ndarray:
    sizes = [[1, b.shape.size + b.op.output_shape(b.shape).size, b.params] for b in blocks]
    return np.column_stack([times.min(axis=1), sizes])


def _inside_ms(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.maximum(terms @ weights, _LEAST_SHARE * terms[:, 0])


def _entries(blocks: list[Block], times: np.ndarray, calibration: dict[str, float]) -> list[Entry]:
    terms = _terms(blocks, times)
    inside = _inside_ms(terms, np.array([calibration[name] for name in _TERMS]))
    figures = np.column_stack([inside, terms[:, 0], np.ptp(times, axis=1)]).tolist()
    return [Entry(*block, *row) for block, row in zip(blocks, figures, strict=True)]


def _calibrate(terms: np.ndarray, uses: np.ndarray, ms: np.ndarray) -> tuple[dict, float]:
    """The terms' weights, and a network's overhead. `uses` counts each block in each network."""
    # Solved in units in which each term is as large as a network's time.
    units: np.ndarray = np.append(
        ms.mean() / np.maximum((uses @ terms).mean(axis=0), 1e-30), ms.mean()
    )
    start, low, high = np.array([*_TERMS.values(), (0, 0, np.inf)]).T / units

    def errors(scaled: np.ndarray) -> np.ndarray:
        values = scaled * units
        return (uses @ _inside_ms(terms, values[:-1]) + values[-1]) / ms - 1

    fit = least_squares(
        errors, start, "2-point", (low, high), "dogbox", loss="soft_l1", f_scale=_OUTLIER
    )
    *weights, overhead = (fit.x * units).tolist()
    return dict(zip(_TERMS, weights, strict=True)), overhead


def _network_seconds(runtime: Runtime, sample: Path) -> float:
    """A small network's median has settled long before the usual time is up."""
    ms: float = Timing(runtime, [sample], [_BLOCK_SECONDS]).run(rounds=1).item()
    return min(_NETWORK_SECONDS, max(_BLOCK_SECONDS, _ENOUGH_CALLS * ms / 1000))


def _time(
    runtime: Runtime, blocks: list[Block], networks: list[Architecture]
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Each one's milliseconds in each round, and the drift. Noise adds rounds, if there is time."""
    rounds, start = runtime.config.rounds, time.monotonic()
    subjects: list[Subject] = [(partial(op.build, shape), shape) for op, shape in blocks]
    subjects += [(network.build, network.input_shape) for network in networks]
    job = fingerprint(runtime.device, blocks, networks, rounds)
    journal = cache_folder("profiles") / f"{job}.npy"
    times = np.empty((len(subjects), 0))
    with converted(runtime, [*subjects, REFERENCE]) as (*files, reference):
        seconds = [_BLOCK_SECONDS] * len(blocks)
        if networks:
            seconds += [_network_seconds(runtime, files[-1])] * len(networks)
        timing = Timing(runtime, files, seconds, reference)
        for passes in itertools.count(1):
            times = np.hstack([times, timing.run(rounds, journal)])
            noise = (_repeat_rmse_pct(times[len(blocks) :]) if networks else None) or 0
            next_ends = (time.monotonic() - start) * (1 + 1 / passes)
            if noise <= _QUIET_PCT or passes == _MOST_PASSES or next_ends > _PATIENCE_SECONDS:
                break
            say(f"Repeated timings differ by {noise:.1f}%, so everything is timed again.")
    return times[: len(blocks)], times[len(blocks) :], timing.drift_pct


def sample_networks(space: SearchSpace, count: int, seed: int) -> list[Architecture]:
    """From light to heavy. Uniform draws would all lie near the mean, where budgets seldom do."""
    rng = np.random.default_rng(seed)
    macs = space.costs(lambda block: block.macs).table
    weight = macs / np.maximum(macs.max(axis=1, keepdims=True), 1)
    logits = (np.where(space.valid, tilt * weight, -np.inf) for tilt in rng.uniform(-6, 3, count))
    return [space.architecture(draw(tilted, rng)[:, 0].tolist()) for tilted in logits]


def _rmse_pct(predicted: np.ndarray, measured: np.ndarray) -> float:
    return 100 * float(np.sqrt(np.mean((predicted / measured - 1) ** 2)))


def measure_profile(space: SearchSpace, runtime: Runtime) -> Profile:
    blocks, networks = space.blocks, sample_networks(space, runtime.config.networks, seed=0)
    block_times, network_times, drift_pct = _time(runtime, blocks, networks)
    measured = _typical(network_times)
    fitted = len(networks) * 3 // 5
    counts = (Counter(network.blocks) for network in networks[:fitted])
    uses = np.array([[count[block] for block in blocks] for count in counts])
    calibration, overhead = _calibrate(_terms(blocks, block_times), uses, measured[:fitted])
    entries = tuple(_entries(blocks, block_times, calibration))
    regression = Regression.fit({entry.block: entry.ms for entry in entries}).coefficients
    profile = Profile(runtime.device, regression, overhead, entries, calibration)

    predicted = np.array([profile.predict(network) for network in networks[fitted:]])
    macs = np.array([[network.macs / networks[0].macs, 1] for network in networks])
    by_macs = macs @ lstsq((macs / measured[:, None])[:fitted], np.ones(fitted))[0]
    errors = {
        "heldout_rmse_pct": _rmse_pct(predicted, measured[fitted:]),
        "macs_rmse_pct": _rmse_pct(by_macs[fitted:], measured[fitted:]),
        "repeat_rmse_pct": _repeat_rmse_pct(network_times),
        "drift_pct": drift_pct,
    }
    checks = tuple(map(Check, predicted.tolist(), measured[fitted:].tolist()))
    return replace(profile, checks=checks, errors=errors)


def _repeat_rmse_pct(times: np.ndarray) -> float | None:
    """How far the even rounds and the odd rounds disagree about the same networks."""
    if times.shape[1] < 2:
        return None
    return _rmse_pct(_typical(times[:, ::2]), _typical(times[:, 1::2]))


def extend_profile(profile: Profile, blocks: list[Block], runtime: Runtime) -> Profile:
    """Add a few blocks, such as a classifier for other classes, under the same calibration."""
    times, *_ = _time(runtime, blocks, [])
    added = _entries(blocks, times, profile.calibration)
    return replace(profile, entries=(*profile.entries, *added))
