"""The profile file: a device's cost for each block, and a regression for all other blocks."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.latency.regression import Regression
from proxyless_cli.ops.base import AnyOp, Block, Shape, is_registered
from proxyless_cli.runtimes.runtime import Device
from proxyless_cli.storage import blaming, read_json, stamp, unstamp, write_json

VERSION = 1

Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Entry:
    op: AnyOp
    shape: Shape
    ms: Cost  # inside a network
    alone_ms: Cost | None = None  # as a model of its own
    spread_ms: Cost | None = None

    @property
    def block(self) -> Block:
        return Block(self.op, self.shape)


@dataclass(frozen=True)
class Check:
    """A whole network that was timed, and kept out of the calibration."""

    predicted_ms: float
    measured_ms: float


@dataclass(frozen=True)
class Profile:
    device: Device
    regression: dict[str, Cost]
    overhead_ms: Cost = 0.0
    entries: tuple[Entry, ...] = ()
    calibration: dict[str, float] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    errors: dict[str, float | None] = field(default_factory=dict)
    credit: str | None = None
    unit: Literal["ms"] = "ms"

    @cached_property
    def table(self) -> dict[Block, float]:
        return {entry.block: entry.ms for entry in self.entries}

    def price(self, block: Block) -> float:
        if block in self.table:
            return self.table[block]
        return Regression(self.regression).predict(block)

    def predict(self, architecture: Architecture) -> float:
        return self.overhead_ms + sum(map(self.price, architecture.blocks))

    def lacking(self, blocks: list[Block]) -> list[Block]:
        """Those whose price is only the regression's estimate."""
        return [block for block in blocks if block not in self.table and not block.is_free]

    def save(self, path: Path) -> None:
        write_json(path, stamp("profile", VERSION) | _FORMAT.dump_python(self, mode="json"))


_FORMAT = TypeAdapter(Profile)


def load_profile(path: Path) -> Profile:
    with blaming(path):
        fields = unstamp(read_json(path), "profile", VERSION, path)
        if isinstance(entries := fields.get("entries"), list):
            # Networks that need no plugin can be priced without it.
            fields["entries"] = list(filter(is_registered, entries))
        return _FORMAT.validate_python(fields)
