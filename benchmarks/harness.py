"""Runs each measurement in a process of its own, taking turns, and prints medians."""

import json
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hydra
from omegaconf import OmegaConf

from proxyless_cli.cli import register_schemas
from proxyless_cli.commands.catalog import CONFIG_PACKAGE

Figures = dict[str, float]


def settings_for(overrides: Iterable[str]) -> Any:
    register_schemas("unused")
    with hydra.initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
        return OmegaConf.to_object(hydra.compose("search", list(overrides)))


def peak_memory_mb() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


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


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
