"""Times many models in turns, through disconnects and slow spells."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from proxyless_cli.terminal import Advance, progress, say, track

# Builds a module, and gives its input shape.
Subject = tuple[Callable[[], nn.Module], Shape]

_REFERENCE_SHAPE = Shape(32, 28, 28)
REFERENCE: Subject = partial(MBConv(32, 192).build, _REFERENCE_SHAPE), _REFERENCE_SHAPE
_REFERENCE_SECONDS = 0.01
# The reference block is timed after this many models. If it is this much slower than it was at
# the start, the device rests and they are timed again.
_GROUP = 25
_SLOWED, _LOOKS = 1.15, 3
REST_SECONDS = 3.0
_MOST_RESTS = 10
_RECONNECTIONS = 3
# Older timings are not mixed with new ones.
_JOURNAL_SECONDS = 24 * 3600


@contextmanager
def converted(runtime: Runtime, subjects: Sequence[Subject]) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(prefix="proxyless-") as folder:
        files = [Path(folder, str(index)) for index in range(len(subjects))]
        with torch.random.fork_rng(devices=[]):
            for (build, shape), file in zip(track(subjects, "Converting"), files, strict=True):
                runtime.convert(build().eval(), shape, file)
                cores.offer()
        yield files


class Timing:
    """Taking turns spreads what is left of a slow spell over all files."""

    def __init__(
        self,
        runtime: Runtime,
        files: Sequence[Path],
        seconds: Sequence[float],
        reference: Path | None = None,
    ) -> None:
        """With the file of `REFERENCE`, slow spells are noticed and waited out."""
        self._runtime, self._files, self._seconds = runtime, files, seconds
        self._reference = reference
        self._usual_ms: float | None = None
        self._slowdowns: list[float] = []
        self._rests = 0

    @property
    def drift_pct(self) -> float | None:
        """How much slower the reference block stayed at worst, among the timings that were kept."""
        return 100 * (max(self._slowdowns) - 1) if self._slowdowns else None

    def run(self, rounds: int, journal: Path | None = None) -> np.ndarray:
        """Milliseconds, files by rounds. With a `journal`, a stopped run can be continued."""
        times = np.full((len(self._files), rounds), np.nan)
        if (
            journal
            and journal.exists()
            and time.time() - journal.stat().st_mtime < _JOURNAL_SECONDS
        ):
            times = np.load(journal)
            say(f"Continuing from {np.isfinite(times).mean():.0%} of the timings.")
        with progress("Timing", int(np.isnan(times).sum())) as advance:
            self._time_until_done(times, journal, advance)
        if journal:
            journal.unlink(missing_ok=True)
        return times

    def _time_until_done(self, times: np.ndarray, journal: Path | None, advance: Advance) -> None:
        failures = 0
        while missing := np.isnan(times).sum():
            try:
                with cores.alone(), self._runtime.session():
                    self._time_missing(times, journal, advance)
            except DisconnectedError as error:
                failures = failures + 1 if np.isnan(times).sum() == missing else 1
                if failures > _RECONNECTIONS:
                    kept = " The timings so far are kept: the same command continues from them."
                    raise DisconnectedError(f"{error}{kept * bool(journal)}") from error
                say(f"{error} Trying again.", "yellow")
                time.sleep(REST_SECONDS * failures)

    def _time_missing(self, times: np.ndarray, journal: Path | None, advance: Advance) -> None:
        count, rounds = times.shape
        cells = [
            (index, turn)
            for turn in range(rounds)
            for index in np.random.default_rng(turn).permutation(count)
            if np.isnan(times[index, turn])
        ]
        if self._reference and self._usual_ms is None:
            self._usual_ms = median(self._time_reference() for _ in range(5))
        for start in range(0, len(cells), _GROUP):
            group = cells[start : start + _GROUP]
            while True:
                timed = [self._runtime.time(self._files[i], self._seconds[i]) for i, _ in group]
                if self._stayed_steady():
                    break
            times[tuple(np.transpose(group))] = timed
            advance(len(group))
            if journal:
                with replacing(journal) as aside, aside.open("wb") as file:
                    np.save(file, times)

    def _time_reference(self) -> float:
        assert self._reference is not None
        return self._runtime.time(self._reference, _REFERENCE_SECONDS)

    def _slowdown(self, usual_ms: float) -> float:
        """One slow timing may be a hiccup, which the other rounds make up for."""
        for _ in range(_LOOKS):
            if (slowdown := self._time_reference() / usual_ms) <= _SLOWED:
                break
        return slowdown

    def _stayed_steady(self) -> bool:
        """If not, rests the device until it recovers. One that never does is timed as it is."""
        if self._usual_ms is None:
            return True
        rested = False
        while (slowdown := self._slowdown(self._usual_ms)) > _SLOWED:
            if self._rests == _MOST_RESTS:
                break
            self._rests, rested = self._rests + 1, True
            rest = f"Rest {self._rests} of at most {_MOST_RESTS}."
            say(f"The device is {slowdown - 1:.0%} slower than at first: busy, or hot. {rest}")
            time.sleep(REST_SECONDS)
        self._slowdowns.append(slowdown)
        return not rested
