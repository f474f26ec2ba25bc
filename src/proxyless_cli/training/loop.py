"""The loop that drives warm-up, search and retraining, and can stop and resume at any step."""

import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from proxyless_cli import cores, team
from proxyless_cli.config import TrainerConfig
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import CHECKPOINT
from proxyless_cli.terminal import progress
from proxyless_cli.training.checkpoint import is_finite, load_checkpoint, save_checkpoint
from proxyless_cli.training.metrics import MetricsLog
from proxyless_cli.training.signals import act_on, deferred_signals

# Epochs shorter than this do not each get a checkpoint.
_LEAST_CHECKPOINT_SECONDS = 10


class Phase(NamedTuple):
    name: str
    epochs: int
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


class Step(NamedTuple):
    """All randomness derives from `seed` and `number`, so there is no random state to store."""

    phase: Phase
    seed: tuple[int, ...]
    number: int

    @property
    def progress(self) -> float:
        return (self.number + 0.5) / self.phase.steps

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng((*self.stream(purpose), self.number))

    def stream(self, purpose: str) -> tuple[int, ...]:
        return (*self.seed, zlib.crc32(f"{self.phase.name} {purpose}".encode()))


class Task(Protocol):
    def step(self, step: Step) -> dict[str, torch.Tensor]:
        """Metrics to average over the epoch. They stay on the device until it ends."""

    def evaluate(self, phase: Phase) -> dict[str, Any]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Loop:
    """`inputs` describes the settings and data; a checkpoint made from others is refused."""

    def __init__(
        self, task: Task, folder: Path, seed: int, config: TrainerConfig, inputs: dict[str, Any]
    ) -> None:
        self._task, self._seed, self._config, self._inputs = task, seed, config, inputs
        self._path = folder / CHECKPOINT
        self._metrics = MetricsLog(folder, config.tensorboard)
        self._done: dict[str, int] = {}
        self._sums: dict[str, torch.Tensor] = {}
        self._saved_at = time.monotonic()
        self._metrics.restore([])
        if state := team.from_leader(lambda: self._path.exists() and load_checkpoint(self._path)):
            self._resume(state)

    def _resume(self, state: dict[str, Any]) -> None:
        before = state["inputs"]
        if changed := [key for key in before if before[key] != self._inputs.get(key)]:
            raise UserError(
                f"Cannot resume, because this has changed since the checkpoint: "
                f"{', '.join(changed)}. Put it back, or start a new run."
            )
        self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        position = {"done": self._done, "sums": self._sums, "metrics": self._metrics.rows}
        return {"inputs": self._inputs, **position, "task": self._task.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._done, self._sums = state["done"], state["sums"]
        self._metrics.restore(state["metrics"])
        self._task.load_state_dict(state["task"])

    def finished(self, phase: Phase) -> bool:
        return self._done.get(phase.name, 0) >= phase.steps

    def _require_finite(self, state: Any) -> None:
        if not is_finite(state):
            kept = f" The last good checkpoint, {self._path}, is kept." * self._path.exists()
            raise UserError(f"Training diverged to NaN or infinity. Lower optimizer.lr.{kept}")

    def _pool_sums(self) -> None:
        self._sums = {name: team.mean(total) for name, total in self._sums.items()}

    def _save(self) -> None:
        self._pool_sums()
        state = self.state_dict()
        team.from_leader(lambda: self._require_finite(state))
        team.from_leader(lambda: save_checkpoint(self._path, state))
        self._saved_at = time.monotonic()

    def _end_epoch(self, phase: Phase, epoch: int) -> None:
        self._pool_sums()
        self._require_finite(self._sums)
        means = {name: total.item() / phase.steps_per_epoch for name, total in self._sums.items()}
        self._sums = {}
        row = {"phase": phase.name, "epoch": epoch} | means | self._task.evaluate(phase)
        self._metrics.add(row, phase.epochs)

    def run(self, phase: Phase) -> None:
        first = self._done.get(phase.name, 0)
        with deferred_signals() as signals, progress(phase.name, phase.steps, first) as advance:
            for number in range(first, phase.steps):
                step = Step(phase, (self._seed,), number)
                torch.manual_seed(step.rng("dropout").integers(2**62) + team.rank())
                for name, value in self._task.step(step).items():
                    self._sums[name] = value + self._sums.get(name, 0)
                self._done[phase.name] = number + 1
                epoch, into_epoch = divmod(number + 1, phase.steps_per_epoch)
                due = self._config.checkpoint_seconds
                if not into_epoch:
                    self._end_epoch(phase, epoch)
                    due = 0 if self.finished(phase) else min(due, _LEAST_CHECKPOINT_SECONDS)
                signalled = len(signals)
                if team.anywhere(bool(signalled) or time.monotonic() - self._saved_at >= due):
                    self._save()
                # One that came during the save waits for the next.
                act_on(signals, signalled)
                advance()
                cores.offer()
