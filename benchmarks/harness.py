"""Runs each measurement in a process of its own, taking turns, and prints medians."""

import contextlib
import json
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import hydra
from omegaconf import OmegaConf

from proxyless_cli.cli import main, register_schemas
from proxyless_cli.commands.catalog import CONFIG_PACKAGE
from proxyless_cli.run_files import CHECKPOINT, RESULT

Figures = dict[str, float]


def settings_for(overrides: Iterable[str]) -> Any:
    register_schemas("unused")
    with hydra.initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
        return OmegaConf.to_object(hydra.compose("search", list(overrides)))


def peak_memory_mb(usage: resource.struct_rusage | None = None) -> float:
    """This process's, unless another's `usage` is given."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss / unit


def serve(measure: Callable[..., Figures]) -> None:
    """The child's side of `alternate`."""
    print(json.dumps(measure(*sys.argv[1:])))


def alternate(module: str, cases: Sequence[Sequence[str]], repeats: int) -> list[Figures]:
    runs: list[list[Figures]] = [[] for _ in cases]
    for _ in range(repeats):
        for case, results in zip(cases, runs, strict=True):
            command = [sys.executable, "-m", f"benchmarks.{module}", *case]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            results.append(json.loads(output.splitlines()[-1]))
    return [
        {key: statistics.median(r[key] for r in results) for key in results[0]} for results in runs
    ]


def run_once(command: str, out: Path, *arguments: str) -> dict[str, Any]:
    """A command's result. A finished run is read back, and an interrupted one is resumed."""
    if not (out / RESULT).exists():
        fresh = not (out / CHECKPOINT).exists()
        with contextlib.redirect_stdout(sys.stderr):
            if status := main(
                [command, f"out={out}", *arguments] if fresh else [command, f"resume={out}"]
            ):
                sys.exit(status)
    return json.loads((out / RESULT).read_bytes())


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
