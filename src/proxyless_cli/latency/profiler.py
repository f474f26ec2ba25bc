"""Times each block of a space, and calibrates their sum against whole networks."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.config import HardwareConfig
from proxyless_cli.latency.profile import Check, Entry, Profile
from proxyless_cli.latency.regression import Regression
from proxyless_cli.ops.base import Block
from proxyless_cli.runtimes.runtime import Runtime, time_interleaved
from proxyless_cli.spaces.space import SearchSpace, draw

_BLOCK_SECONDS = 0.006
_NETWORK_SECONDS = 0.03

# A block costs less inside a network than alone, where it pays for a call and for layout changes
# at both ends. It also costs more, because its weights no longer stay in the cache.
_TERM_BOUNDS = {
    "alone_ms": (0.5, 2.0),
    "call": (-np.inf, 0.0),
    "boundary": (-np.inf, 0.0),
    "weights": (0.0, np.inf),
}
# Whatever the terms say, a block keeps this share of its time alone.
_LEAST_SHARE = 0.05


def _terms(block: Block, alone_ms: float) -> np.ndarray:
    boundary = block.shape.size + block.op.output_shape(block.shape).size
    return np.array([alone_ms, 1, boundary, block.params])


def _entry(block: Block, times: np.ndarray, calibration: dict[str, float]) -> Entry:
    alone_ms = float(np.median(times))
    ms = float(_terms(block, alone_ms) @ [calibration[name] for name in _TERM_BOUNDS])
    return Entry(*block, max(ms, _LEAST_SHARE * alone_ms), alone_ms, float(np.ptp(times)))


def _time(
    runtime: Runtime, blocks: list[Block], networks: list[Architecture], rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    subjects = [(partial(op.build, shape), shape) for op, shape in blocks]
    subjects += [(network.build, network.input_shape) for network in networks]  # type: ignore[misc]
    seconds = [_BLOCK_SECONDS] * len(blocks) + [_NETWORK_SECONDS] * len(networks)
    times = time_interleaved(runtime, subjects, rounds, seconds)
    return times[: len(blocks)], times[len(blocks) :]


def sample_networks(space: SearchSpace, count: int, seed: int) -> list[Architecture]:
    """From light to heavy. Uniform draws would all lie near the mean, where budgets seldom do."""
    rng = np.random.default_rng(seed)
    macs = space.costs(lambda block: block.macs).table
    weight = macs / np.maximum(macs.max(axis=1, keepdims=True), 1)
    logits = (np.where(space.valid, tilt * weight, -np.inf) for tilt in rng.uniform(-6, 3, count))
    return [space.architecture(draw(tilted, rng)[:, 0].tolist()) for tilted in logits]


def _fit_relative(design: np.ndarray, ms: np.ndarray, bounds: list[tuple]) -> np.ndarray:
    relative = design / ms[:, None]
    scale = np.linalg.norm(relative, axis=0) + 1e-30
    low, high = np.array(bounds).T * scale
    return lsq_linear(relative / scale, np.ones(len(ms)), (low, high), method="bvls").x / scale


def _rmse_pct(predicted: np.ndarray, measured: np.ndarray) -> float:
    return 100 * float(np.sqrt(np.mean((predicted / measured - 1) ** 2)))


def measure_profile(space: SearchSpace, runtime: Runtime, config: HardwareConfig) -> Profile:
    blocks, networks = space.blocks, sample_networks(space, config.networks, seed=0)
    block_times, network_times = _time(runtime, blocks, networks, config.rounds)
    terms = {b: _terms(b, np.median(times)) for b, times in zip(blocks, block_times, strict=True)}
    design = np.array([[*sum(terms[b] for b in n.blocks if b in terms), 1] for n in networks])
    measured = np.median(network_times, axis=1)
    fitted = len(networks) * 3 // 5
    bounds = [*_TERM_BOUNDS.values(), (0, np.inf)]
    *weights, overhead = _fit_relative(design[:fitted], measured[:fitted], bounds).tolist()
    calibration = dict(zip(_TERM_BOUNDS, weights, strict=True))
    entries = tuple(map(partial(_entry, calibration=calibration), blocks, block_times))
    regression = Regression.fit({entry.block: entry.ms for entry in entries}).coefficients
    profile = Profile(runtime.device, regression, max(0.0, overhead), entries, calibration)

    predicted = np.array([profile.predict(network) for network in networks[fitted:]])
    macs = np.array([[network.macs, 1] for network in networks])
    by_macs = macs @ _fit_relative(macs[:fitted], measured[:fitted], [(-np.inf, np.inf)] * 2)
    errors = {
        "heldout_rmse_pct": _rmse_pct(predicted, measured[fitted:]),
        "macs_rmse_pct": _rmse_pct(by_macs[fitted:], measured[fitted:]),
        "repeat_rmse_pct": _repeat_rmse_pct(network_times),
    }
    checks = tuple(map(Check, predicted.tolist(), measured[fitted:].tolist()))
    return replace(profile, checks=checks, errors=errors)


def _repeat_rmse_pct(times: np.ndarray) -> float | None:
    """How far the even rounds and the odd rounds disagree about the same networks."""
    if times.shape[1] < 2:
        return None
    return _rmse_pct(np.median(times[:, ::2], axis=1), np.median(times[:, 1::2], axis=1))


def extend_profile(
    profile: Profile, blocks: list[Block], runtime: Runtime, config: HardwareConfig
) -> Profile:
    """Add a few blocks, such as a classifier for other classes, under the same calibration."""
    times, _ = _time(runtime, blocks, [], config.rounds)
    added = map(partial(_entry, calibration=profile.calibration), blocks, times)
    return replace(profile, entries=(*profile.entries, *added))
