"""Searched networks against off-the-shelf ones: same recipe, same epochs, timed in one run.

Finished runs under --out are reused, so it can be stopped and started again. Choose settings with
--split val_top1, and look at the test split only at the end.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import print_table
from benchmarks.quality_runs import RANDOM, RIVALS, SEARCHED, SUITES, train
from proxyless_cli.commands.models import read_blueprint
from proxyless_cli.config import HardwareConfig
from proxyless_cli.latency.target import Target
from proxyless_cli.report.charts import pareto_front
from proxyless_cli.run_files import ARCHITECTURE, RESULT
from proxyless_cli.storage import read_json


def latency_at(front: list[tuple[float, float]], accuracy: float) -> float | None:
    """Interpolated in log latency. Below the front it is the front's fastest; above it, unknown."""
    latencies, accuracies = np.array(front).T
    if accuracy > accuracies[-1]:
        return None
    return float(np.exp(np.interp(accuracy, accuracies, np.log(latencies))))


def _plot(groups: dict[str, list[tuple[float, float]]], path: Path) -> None:
    axes = Figure(figsize=(6, 3.8), layout="constrained").subplots()
    axes.set(xscale="log", xlabel="Measured latency (ms)", ylabel="Top-1 (%)")
    for group, members in groups.items():
        (dots,) = axes.plot(*zip(*members, strict=True), "o", label=group)
        if group != RANDOM:
            axes.plot(*zip(*pareto_front(members), strict=True), color=dots.get_color())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.legend()
    axes.figure.savefig(path, dpi=110)


def _speed_up(groups: dict[str, list[tuple[float, float]]], accuracy: float) -> list[str]:
    theirs, ours = (latency_at(pareto_front(groups[g]), accuracy) for g in (RIVALS, SEARCHED))
    shown = [f"{ms:.3f}" if ms else "not reached" for ms in (theirs, ours)]
    return [f"{accuracy:.1f}", *shown, f"{theirs / ours:.2f}x" if theirs and ours else "-"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--data", type=Path, required=True, help="holds the suite's folder")
    parser.add_argument("--out", type=Path, default=Path("outputs/quality"))
    parser.add_argument("--split", choices=["top1", "val_top1"], default="top1")
    options = parser.parse_args()
    suite, out = SUITES[options.suite], options.out / options.suite
    points = list(train(suite, options.data / options.suite, out))
    networks = [read_blueprint(f / ARCHITECTURE).architecture for p in points for f in p.folders]
    times = np.reshape(Target(HardwareConfig("cpu")).measure(networks, 5, 0.05), (len(points), -1))
    groups, means, rows = defaultdict(list), {}, []
    for point, ms in zip(points, times.mean(axis=1), strict=True):
        accuracies = [read_json(folder / RESULT)[options.split] for folder in point.folders]
        means[point.name] = mean = np.mean(accuracies)
        groups[point.group].append((ms, mean))
        spread = f"{min(accuracies):.1f} to {max(accuracies):.1f}"
        rows.append([point.name, f"{ms:.3f}", f"{mean:.1f}", spread])
    print_table(options.suite, ["Network", "ms", "Top-1 %, mean", "Over the seeds"], rows)
    _plot(groups, out / "front.png")
    if suite.rivals:
        names = [*suite.anchors, *(point.name for point in points if point.group == SEARCHED)]
        headings = ["At the accuracy of", "Top-1 %", "Off-the-shelf ms", "Searched ms", "Speed-up"]
        print_table(
            "At equal accuracy", headings, ([n, *_speed_up(groups, means[n])] for n in names)
        )


if __name__ == "__main__":
    main()
