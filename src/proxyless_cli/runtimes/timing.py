"""Times many models in turns, through disconnects and slow spells."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

from proxyless_cli import cores
from proxyless_cli.ops.base import Shape
from proxyless_cli.ops.mobile import MBConv
from proxyless_cli.runtimes.runtime import DisconnectedError, Runtime
from proxyless_cli.storage import replacing
from proxyless_cli.terminal import Advance, progress, say

# Builds a module, and gives its input shape.
Subject = tuple[Callable[[], nn.Module], Shape]

_REFERENCE_SHAPE = Shape(32, 28, 28)
_REFERENCE: Subject = partial(MBConv(32, 192).build, _REFERENCE_SHAPE), _REFERENCE_SHAPE
_REFERENCE_SECONDS = 0.01
# The reference block is timed after this many models. If it is this much slower than it was at
# the start, the device rests and they are timed again.
_GROUP = 25
_SLOWED = 1.15
REST_SECONDS = 3.0
_MOST_RESTS = 10
_RECONNECTIONS = 3
# Older timings are not mixed with new ones.
_JOURNAL_SECONDS = 24 * 3600


class Timing:
    """Taking turns spreads what is left of a slow spell over all subjects."""

    def __init__(
        self, runtime: Runtime, subjects: Sequence[Subject], rounds: int, seconds: Sequence[float]
    ) -> None:
        self._runtime, self._subjects, self._seconds = runtime, subjects, seconds
        self._times = np.full((len(subjects), rounds), np.nan)
        self._references: list[float] = []
        self._slowdowns: list[float] = []
        self._rests = 0

    @property
    def drift_pct(self) -> float | None:
        """How much slower the reference block was at worst, among the timings that were kept."""
        return 100 * (max(self._slowdowns) - 1) if self._slowdowns else None

    def run(self, journal: Path | None = None) -> np.ndarray:
        """Milliseconds, subjects by rounds. With a `journal`, a stopped run can be continued."""
        if (
            journal
            and journal.exists()
            and time.time() - journal.stat().st_mtime < _JOURNAL_SECONDS
        ):
            self._times = np.load(journal)
            say(f"Continuing from {np.isfinite(self._times).mean():.0%} of the timings.")
        total = len(self._subjects) + int(np.isnan(self._times).sum())
        with (
            tempfile.TemporaryDirectory(prefix="proxyless-") as folder,
            progress("Timing", total) as advance,
        ):
            self._paths = [Path(folder, str(index)) for index in range(len(self._subjects) + 1)]
            with torch.random.fork_rng(devices=[]):
                subjects = [*self._subjects, *[_REFERENCE] * bool(journal)]
                for (build, shape), path in zip(subjects, self._paths, strict=False):
                    self._runtime.convert(build().eval(), shape, path)
                    cores.offer()
                    advance(path != self._paths[-1])
            self._time_until_done(journal, advance)
        if journal:
            journal.unlink(missing_ok=True)
        return self._times

    def _time_until_done(self, journal: Path | None, advance: Advance) -> None:
        failures = 0
        while missing := np.isnan(self._times).sum():
            try:
                with cores.alone(), self._runtime.session():
                    self._time_missing(journal, advance)
            except DisconnectedError as error:
                failures = failures + 1 if np.isnan(self._times).sum() == missing else 1
                if failures > _RECONNECTIONS:
                    kept = " The timings so far are kept: the same command continues from them."
                    raise DisconnectedError(f"{error}{kept * bool(journal)}") from error
                say(f"{error} Trying again.", "yellow")
                time.sleep(REST_SECONDS * failures)

    def _time_missing(self, journal: Path | None, advance: Advance) -> None:
        count, rounds = self._times.shape
        cells = [
            (index, turn)
            for turn in range(rounds)
            for index in np.random.default_rng(turn).permutation(count)
            if np.isnan(self._times[index, turn])
        ]
        if journal and not self._references:
            self._references = [self._time_reference() for _ in range(5)]
        for start in range(0, len(cells), _GROUP):
            group = cells[start : start + _GROUP]
            while True:
                times = [self._runtime.time(self._paths[i], self._seconds[i]) for i, _ in group]
                if not journal or self._stayed_steady():
                    break
            self._times[tuple(np.transpose(group))] = times
            advance(len(group))
            if journal:
                with replacing(journal) as aside, aside.open("wb") as file:
                    np.save(file, self._times)

    def _time_reference(self) -> float:
        return self._runtime.time(self._paths[-1], _REFERENCE_SECONDS)

    def _stayed_steady(self) -> bool:
        """If not, rests the device until it recovers. One that never does is timed as it is."""
        rested = False
        while (slowdown := self._time_reference() / median(self._references)) > _SLOWED:
            if self._rests == _MOST_RESTS:
                break
            self._rests, rested = self._rests + 1, True
            rest = f"Rest {self._rests} of at most {_MOST_RESTS}."
            say(f"The device is {slowdown - 1:.0%} slower than at first: busy, or hot. {rest}")
            time.sleep(REST_SECONDS)
        self._slowdowns.append(slowdown)
        return not rested
