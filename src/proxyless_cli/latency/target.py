"""The hardware that a run aims at: where its prices come from, and whether it can be measured."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np
import torch

from proxyless_cli import cores
from proxyless_cli.architecture.network import Architecture
from proxyless_cli.config import HardwareConfig
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.latency.profile import Profile, load_profile
from proxyless_cli.latency.profiler import extend_profile, measure_profile
from proxyless_cli.latency.tables import profile_from_tables
from proxyless_cli.ops.base import Block
from proxyless_cli.run_files import PROFILE
from proxyless_cli.runtimes.board import Board
from proxyless_cli.runtimes.cuda import Cuda
from proxyless_cli.runtimes.formats import FORMATS
from proxyless_cli.runtimes.phone import Phone
from proxyless_cli.runtimes.runtime import Device, Local, Runtime
from proxyless_cli.runtimes.timing import Timing, converted
from proxyless_cli.spaces.space import SearchSpace
from proxyless_cli.storage import cache_folder, fingerprint
from proxyless_cli.terminal import say

BUILT_IN = {path.stem: path for path in Path(__file__).with_name("profiles").glob("*.json")}

_ONLY_FOR = {
    "host": ["board"],
    "benchmark": ["mobile"],
    "serial": ["mobile"],
    "cores": ["mobile", "board"],
}
_HOW_TO_REACH = {
    "gpu": "PyTorch finds no CUDA device to measure here. Run this on a machine that has one",
    "board": "Name the board to measure with the host key, such as pi@raspberrypi.local",
    "mobile": "Measuring a phone needs the benchmark key, the path of LiteRT's benchmark_model for "
    "Android (ai.google.dev/edge/litert/models/measurement). Give that",
}

# A cached profile serves a space or network if it lacks at most this share of its blocks.
_MOST_LACKING = 0.15
# How often, and for how long each time, a finished network is timed.
_ROUNDS, _SECONDS = 9, 0.08


def _open_profile(config: HardwareConfig) -> Profile | None:
    if config.benchmark and config.profile in BUILT_IN:
        # The phone itself takes the place of the estimate.
        config.profile = None
    if not (name := config.profile):
        return None
    if name in BUILT_IN:
        return load_profile(BUILT_IN[name])
    path = Path(name, PROFILE) if Path(name).is_dir() else Path(name)
    if not path.exists():
        raise UserError(
            f"hardware.profile: there is no file {path}, and no built-in profile of that name. "
            + suggestion(name, BUILT_IN)
        )
    config.profile = str(path.absolute())
    is_table = path.suffix.lower() in (".yaml", ".yml")
    return profile_from_tables([path]) if is_table else load_profile(path)


def _as_profiled(config: HardwareConfig, device: Device) -> HardwareConfig:
    """The settings under which a profile was made, if this kind of hardware can have them."""
    runtimes = {kind.runtime: name for name, kind in FORMATS.items()}
    if device.runtime not in runtimes:
        return config
    made = {key: getattr(device, key) for key in ("threads", "batch", "precision")}
    usual, config = HardwareConfig("none"), copy(config)
    for key, value in made.items():
        if getattr(config, key) not in (value, getattr(usual, key)):
            say(f"The profile was made with {key}={value}, so that applies.", "yellow")
    vars(config).update({key: value for key, value in made.items() if value})
    config.runtime, config.cores = runtimes[device.runtime], list(device.cores)
    return config


def _reach(config: HardwareConfig) -> Runtime | None:
    if config.name == "gpu":
        return Cuda(config) if torch.cuda.is_available() else None
    if config.runtime == "torch":
        return None
    if config.name == "cpu":
        return Local(config)
    return Board(config) if config.host else Phone(config) if config.benchmark else None


class Target:
    """`runtime` is None when the hardware is out of reach; `profile`, until there is one."""

    def __init__(self, config: HardwareConfig, needed: bool = True) -> None:
        """If the target is `needed`, having neither a runtime nor a profile is an error."""
        for key, names in _ONLY_FOR.items():
            if getattr(config, key) and config.name not in names:
                raise UserError(f"The {key} key is for {' or '.join(names)}, not {config.name}.")
        self.profile = _open_profile(config)
        if self.profile and config.name in ("flops", "none"):
            raise UserError(f"hardware={config.name} takes no profile. Use hardware=cpu or mobile.")
        if self.profile and config.precision == "int8" != self.profile.device.precision:
            raise UserError(f"The profile of {self.profile.device} was not made in int8.")
        self.config = _as_profiled(config, self.profile.device) if self.profile else config
        self.runtime = self._matching_runtime()
        if needed and config.name in _HOW_TO_REACH and not (self.runtime or self.profile):
            raise UserError(
                f"{_HOW_TO_REACH[config.name]}, or use a profile made elsewhere: "
                f"hardware={config.name} hardware.profile=FILE."
            )

    def _matching_runtime(self) -> Runtime | None:
        """Timings on any other device than the profile's would contradict its prices."""
        config = self.config
        if self.profile is None:
            return _reach(config)
        if config.name == "cpu" and not FORMATS[config.runtime].is_installed():
            return None
        runtime = _reach(config)
        if runtime and runtime.device != self.profile.device:
            if config.host or config.benchmark:
                say(f"Measuring nothing: the profile was not made on {runtime.device}.", "yellow")
            return None
        return runtime

    @property
    def name(self) -> str:
        source = self.runtime or self.profile
        return str(source.device) if source else self.config.name

    def _cache(self) -> Path:
        assert self.runtime is not None
        folder = cache_folder("profiles") / fingerprint(self.runtime.device)
        folder.mkdir(exist_ok=True)
        return folder

    def _nearest_cached(self, blocks: list[Block]) -> Profile | None:
        """The newest profile that has all these blocks or, failing that, nearly all."""
        usable = []
        for path in sorted(self._cache().glob("*.json"), key=lambda path: -path.stat().st_mtime):
            try:
                profile = load_profile(path)
            except UserError:
                continue  # Made by another release.
            if not (lacking := profile.lacking(blocks)):
                return profile
            if len(lacking) <= _MOST_LACKING * len(blocks):
                usable.append(profile)
        return usable[0] if usable else None

    def profile_for(self, space: SearchSpace, afresh: bool = False) -> Profile | None:
        """A profile that prices the space, measuring whatever the cache lacks."""
        if self.config.profile or self.runtime is None:
            return self.profile
        blocks = space.blocks
        path = self._cache() / f"{fingerprint(blocks)}.json"
        with cores.one_at_a_time(path):
            cached = None if afresh else self._nearest_cached(blocks)
            if cached is None:
                say(f"Profiling {len(blocks)} blocks on {self.name}.")
                self.profile = measure_profile(space, self.runtime)
            elif lacking := cached.lacking(blocks):
                say(f"Profiling the {len(lacking)} blocks that the cached profile lacks.")
                self.profile = extend_profile(cached, lacking, self.runtime)
            else:
                say(f"Using the cached profile of {self.name}.")
                self.profile = cached
            if self.profile is not cached:
                self.profile.save(path)
        return self.profile

    def profile_covering(self, architecture: Architecture) -> Profile | None:
        """A profile that can price one network, without measuring anything."""
        if self.profile is None and self.runtime is not None:
            self.profile = self._nearest_cached(architecture.blocks)
        return self.profile

    def measure(
        self,
        architectures: Sequence[Architecture],
        rounds: int = _ROUNDS,
        seconds: float = _SECONDS,
    ) -> list[float]:
        assert self.runtime is not None
        subjects = [(network.build, network.input_shape) for network in architectures]
        with converted(self.runtime, subjects) as files:
            return self.measure_files(files, rounds, seconds)

    def measure_files(
        self, files: Sequence[Path], rounds: int = _ROUNDS, seconds: float = _SECONDS
    ) -> list[float]:
        assert self.runtime is not None
        times = Timing(self.runtime, files, [seconds] * len(files)).run(rounds)
        return np.median(times, axis=1).tolist()
