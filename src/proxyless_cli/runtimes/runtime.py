"""What timing needs from a runtime, however it is reached."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from proxyless_cli.config import HardwareConfig
from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Shape
from proxyless_cli.runtimes import timer
from proxyless_cli.runtimes.formats import FORMATS
from proxyless_cli.storage import fingerprint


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
    cores: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.runtime is None:
            return self.name
        parts = [self.name, self.runtime, f"threads {self.threads}", f"batch {self.batch}"]
        parts += [f"cores {' '.join(map(str, self.cores))}"] * bool(self.cores)
        return ", ".join(parts + ["int8"] * (self.precision == "int8"))


class DisconnectedError(UserError):
    """The device stopped answering. A new session may reach it again."""


class Runtime:
    """Subclasses give `device` and `time`, and `session` if they need a connection."""

    device: Device

    def __init__(self, config: HardwareConfig) -> None:
        self.config, self.format = config, FORMATS[config.runtime]()

    def _device(self, name: str, identity: Any, version: str) -> Device:
        config = self.config
        # The identity is hashed, because profiles get shared.
        known = name, fingerprint(identity), self.format.runtime, version
        return Device(*known, config.threads, config.batch, config.precision, tuple(config.cores))

    def convert(self, module: nn.Module, shape: Shape, path: Path) -> None:
        """`module` has random weights, which do not change its speed."""
        if self.config.precision == "float32":
            path.write_bytes(self.format.convert(module, shape, self.config.batch))
            return
        # Signals that fade give extreme scales, for which runtimes fall back to slow kernels.
        images = torch.randn(2, *shape)
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.train().momentum = 1.0
        with torch.no_grad():
            module(images)
        model = self.format.convert(module.eval(), shape, self.config.batch, for_int8=True)
        path.write_bytes(self.format.quantize(model, images.numpy()))

    @contextmanager
    def session(self) -> Iterator[None]:
        """`time` works inside one. Whatever it left on the device is removed at the end."""
        yield

    def time(self, path: Path, seconds: float) -> float:
        """Load the model afresh, and give its warm median in ms over about this long."""
        raise NotImplementedError


class Local(Runtime):
    """This machine's CPU."""

    def __init__(self, config: HardwareConfig) -> None:
        super().__init__(config)
        about = timer.describe_machine(config.runtime)
        about["name"] += f" ({torch.backends.cpu.get_cpu_capability()})"
        self.device = self._device(**about)

    def time(self, path: Path, seconds: float) -> float:
        config, model = self.config, path.read_bytes()
        return timer.warm_median_ms(config.runtime, model, config.threads, config.batch, seconds)
