"""An Android phone, reached with the `adb` program, and timed by LiteRT's `benchmark_model`."""

import hashlib
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which

from proxyless_cli.config import HardwareConfig
from proxyless_cli.errors import UserError
from proxyless_cli.runtimes.runtime import DisconnectedError, Runtime

# One name, so that a session removes what an unplugged one left.
FOLDER = "/data/local/tmp/proxyless"
_TOOL = f"{FOLDER}/benchmark_model"
_LOST = re.compile(r"^(adb|error): .*(device|closed|protocol fault|connection)", re.M)
_STATES = {
    "unauthorized": "Unlock it and allow USB debugging.",
    "offline": "Unplug it and plug it in again.",
    "no": "This user lacks permission for its USB port: see the udev rules for adb.",
}


def median_ms(output: str) -> float | None:
    """`benchmark_model` prints two lines of statistics, in microseconds, the warm-up's first."""
    lines = re.findall(r"\bcount=\d+ .*", output)
    figures = dict(re.findall(r"(\w+)=(\d[\d.]*(?:e[+-]?\d+)?)", lines[1])) if lines[1:] else {}
    # Old builds have no median, and equal samples are shown only as the current one.
    found = (float(figures[name]) / 1000 for name in ("median", "avg", "curr") if name in figures)
    return next(found, None)


class Phone(Runtime):
    def __init__(self, config: HardwareConfig) -> None:
        super().__init__(config)
        self._tool = Path(str(config.benchmark))
        if not which("adb"):
            raise UserError("A phone is reached with adb (Android platform tools): put it on PATH.")
        if not self._tool.is_file():
            raise UserError(f"benchmark: there is no file {self._tool}.")
        self._serial = self._find_serial()
        model, build = (
            self._shell("getprop", name).strip()
            for name in ("ro.product.model", "ro.build.fingerprint")
        )
        # The program does not tell its version.
        version = f"benchmark_model {hashlib.sha256(self._tool.read_bytes()).hexdigest()[:12]}"
        self.device = self._device(model, (self._serial, build), version)

    def _adb(self, *arguments: str) -> str:
        limit = self.config.timeout_seconds
        try:
            done = subprocess.run(
                ["adb", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=limit,
            )
        except subprocess.TimeoutExpired:
            message = f"The phone gave no answer within timeout_seconds={limit:g}."
            raise DisconnectedError(message) from None
        output = done.stdout + done.stderr
        if not done.returncode:
            return output
        reason = " ".join(output.strip().splitlines()[-3:])
        # A shell whose phone is unplugged ends with 255, and may say nothing.
        if done.returncode == 255 or (_LOST.search(output) and "No space" not in output):
            raise DisconnectedError(f"adb lost the phone. {reason}".strip())
        raise UserError(f"`adb {' '.join(arguments)}` failed: {reason}")

    def _shell(self, *command: str) -> str:
        return self._adb("-s", self._serial, "shell", shlex.join(command))

    def _push(self, source: Path, destination: str) -> None:
        self._adb("-s", self._serial, "push", str(source.absolute()), destination)

    def _find_serial(self) -> str:
        states = dict(re.findall(r"^(.+)\t(\w+)", self._adb("devices"), re.M))
        serial, attached = self.config.serial, ", ".join(states)
        if not states:
            raise UserError("adb finds no phone. Plug one in, and turn on USB debugging.")
        if serial is None and len(states) > 1:
            raise UserError(f"adb finds several devices: {attached}. Name one with the serial key.")
        serial = serial or attached
        if serial not in states:
            raise UserError(f"adb finds no device with serial {serial}, only: {attached}.")
        if states[serial] != "device":
            advice = _STATES.get(states[serial], "Start Android on it.")
            raise UserError(f"adb cannot use {serial} ({states[serial]}). {advice}")
        return serial

    @contextmanager
    def session(self) -> Iterator[None]:
        self._sent: set[Path] = set()
        try:
            self._shell("mkdir", "-p", FOLDER)
            self._push(self._tool, _TOOL)
            self._shell("chmod", "755", _TOOL)
            yield
        finally:
            with suppress(DisconnectedError):
                self._shell("rm", "-rf", FOLDER)

    def time(self, path: Path, seconds: float) -> float:
        config, graph = self.config, f"{FOLDER}/{path.name}"
        if path not in self._sent:
            self._push(path, graph)
            self._sent.add(path)
        flags = {
            "graph": graph,
            "num_threads": config.threads,
            "warmup_runs": 3,
            "warmup_min_secs": f"{seconds / 3:.4f}",
            "num_runs": 5,
            "min_secs": f"{seconds:.4f}",
        }
        mask = sum(1 << core for core in set(config.cores))
        pinned = ["taskset", f"{mask:x}"] if mask else []
        output = self._shell(*pinned, _TOOL, *(f"--{name}={v}" for name, v in flags.items()))
        if (ms := median_ms(output)) is None:
            raise UserError(f"benchmark_model printed no timing: {output.strip()[-300:]}")
        return ms
