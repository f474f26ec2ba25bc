"""Searched networks against off-the-shelf ones: same recipe, same epochs, timed in one run.

Finished runs under --out are reused, so it can be stopped and started again. Choose settings with
--split val_top1, and look at the test split only at the end.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import print_table, run_once
from proxyless_cli.commands.models import read_blueprint
from proxyless_cli.commands.stored_settings import get, load_settings
from proxyless_cli.config import BACKBONES, HardwareConfig
from proxyless_cli.latency.target import Target
from proxyless_cli.report.charts import pareto_front
from proxyless_cli.run_files import ARCHITECTURE


class Suite(NamedTuple):
    rivals: dict[str, list[str]]
    budgets: list[float]
    search: list[str]
    retrain: list[str]
    # Rivals at whose accuracy the speed-up is read.
    anchors: list[str]


SUITES = {
    "flowers": Suite(
        rivals={
            f"{name} {size} px": [f"arch={name}", f"data.resolution={size}"]
            for name in BACKBONES
            for size in (64, 96, 128)
        },
        budgets=[0.15, 0.3],
        search=[],
        retrain=["epochs=10"],
        anchors=["mobilenetv3_small_100 128 px", "mobilenetv3_large_100 96 px"],
    ),
}


class Point(NamedTuple):
    group: str
    name: str
    folders: list[Path]
    accuracies: list[float]


def train(suite: Suite, root: Path, out: Path, seeds: int, split: str) -> Iterator[Point]:
    data = ["data=folder", f"data.root={root}"]

    def point(group: str, name: str, arguments: list[list[str]]) -> Point:
        folders = [out / f"{name} seed {seed}" for seed in range(seeds)]
        results = (
            run_once("retrain", folder, *own, *suite.retrain, f"seed={seed}", "hardware=none")
            for seed, (folder, own) in enumerate(zip(folders, arguments, strict=True))
        )
        return Point(group, name, folders, [result[split] for result in results])

    for name, arguments in suite.rivals.items():
        yield point("Off the shelf", name, [[*data, *arguments]] * seeds)
    for budget in suite.budgets:
        searches = [out / f"search {budget} seed {seed}" for seed in range(seeds)]
        for seed, folder in enumerate(searches):
            run_once("search", folder, *data, *suite.search, f"budget_ms={budget}", f"seed={seed}")
        yield point("Searched", f"searched for {budget} ms", [[f"arch={s}"] for s in searches])
    # Drawn from the same backbone, size and cut that each search chose.
    budget = min(suite.budgets)
    draws = [out / f"draw {budget} seed {seed}" for seed in range(seeds)]
    for seed, folder in enumerate(draws):
        _, searched = load_settings(out / f"search {budget} seed {seed}")
        keys = ("space.backbone", "space.stages", "data.resolution")
        same = [f"{key}={get(searched, key)}" for key in keys if get(searched, key)]
        choice = ["algorithm=random", f"budget_ms={budget}", f"seed={seed}"]
        run_once("search", folder, *data, *suite.search, *same, *choice)
    yield point("Random", f"random for {budget} ms", [[f"arch={draw}"] for draw in draws])


def latency_at(front: list[tuple[float, float]], accuracy: float) -> float | None:
    """Interpolated in log latency. Below the front it is the front's fastest; above it, unknown."""
    latencies, accuracies = np.array(front).T
    if accuracy > accuracies[-1]:
        return None
    return float(np.exp(np.interp(accuracy, accuracies, np.log(latencies))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--data", type=Path, required=True, help="holds the suite's folder")
    parser.add_argument("--out", type=Path, default=Path("outputs/quality"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["top1", "val_top1"], default="top1")
    options = parser.parse_args()
    suite, out = SUITES[options.suite], options.out / options.suite
    points = list(train(suite, options.data / options.suite, out, options.seeds, options.split))
    networks = [read_blueprint(f / ARCHITECTURE).architecture for p in points for f in p.folders]
    times = np.reshape(Target(HardwareConfig("cpu")).measure(networks, 5, 0.05), (len(points), -1))
    means = {
        p.name: (ms.mean(), np.mean(p.accuracies)) for p, ms in zip(points, times, strict=True)
    }
    rows = (
        [
            p.name,
            f"{means[p.name][0]:.3f}",
            f"{means[p.name][1]:.1f}",
            f"{np.ptp(p.accuracies):.1f}",
        ]
        for p in points
    )
    print_table(options.suite, ["Network", "ms", "Top-1 %, mean", "Range over seeds"], rows)

    axes = Figure(figsize=(6, 3.8), layout="constrained").subplots()
    axes.set(xscale="log", xlabel="Measured latency (ms)", ylabel="Top-1 (%)")
    fronts = {}
    for group in dict.fromkeys(point.group for point in points):
        members = [means[point.name] for point in points if point.group == group]
        fronts[group] = pareto_front(members)
        (line,) = axes.plot(*zip(*fronts[group], strict=True))
        axes.plot(*zip(*members, strict=True), "o", color=line.get_color(), label=group)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.legend()
    axes.figure.savefig(out / "front.png", dpi=110)

    def speed_up(name: str) -> list[str]:
        theirs, ours = (
            latency_at(fronts[g], means[name][1]) for g in ("Off the shelf", "Searched")
        )
        shown = [f"{ms:.3f}" if ms else "not reached" for ms in (theirs, ours)]
        return [
            name,
            f"{means[name][1]:.1f}",
            *shown,
            f"{theirs / ours:.2f}x" if theirs and ours else "-",
        ]

    names = [*suite.anchors, *(point.name for point in points if point.group == "Searched")]
    headings = ["At the accuracy of", "Top-1 %", "Off-the-shelf ms", "Searched ms", "Speed-up"]
    print_table("At equal accuracy", headings, map(speed_up, names))


if __name__ == "__main__":
    main()
