"""What profiling needs from a runtime, and the timing that is the same for all of them."""

import os
import platform
import socket
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import nn

from proxyless_cli import cores
from proxyless_cli.ops.base import Shape
from proxyless_cli.storage import fingerprint
from proxyless_cli.terminal import progress


@dataclass(frozen=True)
class Device:
    """Everything that a latency depends on. Timings are reused only when all of it is equal."""

    name: str
    machine: str | None = None
    runtime: str | None = None
    runtime_version: str | None = None
    threads: int | None = None
    batch: int | None = None
    precision: str | None = None

    def __str__(self) -> str:
        if self.runtime is None:
            return self.name
        return f"{self.name}, {self.runtime}, threads {self.threads}, batch {self.batch}"


def machine_id() -> str:
    """Hashed, because profiles get shared."""
    return fingerprint(socket.gethostname(), platform.system(), os.cpu_count())


class Runtime(Protocol):
    device: Device

    def convert(self, module: nn.Module, shape: Shape, path: Path) -> None: ...

    def time(self, path: Path, seconds: float) -> float:
        """Load the model afresh, and give its warm median in ms over about this long."""


# Builds a module, and gives its input shape.
Subject = tuple[Callable[[], nn.Module], Shape]


def time_interleaved(
    runtime: Runtime, subjects: Sequence[Subject], rounds: int, seconds: Sequence[float]
) -> np.ndarray:
    """Milliseconds, subjects by rounds. Taking turns spreads a slow spell over all subjects."""
    times = np.empty((len(subjects), rounds))
    with (
        tempfile.TemporaryDirectory(prefix="proxyless-") as folder,
        progress("Timing", len(subjects) * (rounds + 1)) as advance,
    ):
        paths = [Path(folder, str(index)) for index in range(len(subjects))]
        with torch.random.fork_rng(devices=[]):
            for (build, shape), path in zip(subjects, paths, strict=True):
                runtime.convert(build().eval(), shape, path)
                cores.offer()
                advance()
        with cores.alone():
            for turn in range(rounds):
                for index in np.random.default_rng(turn).permutation(len(subjects)):
                    times[index, turn] = runtime.time(paths[index], seconds[index])
                    advance()
    return times
