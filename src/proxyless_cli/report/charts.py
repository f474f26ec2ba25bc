"""The page's charts, each as an SVG image in a data URL."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from proxyless_cli.report.records import Record

STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_COLOURS = {
    "retrained": "#1f62b0",
    "supernet": "#c76a00",
    "trial": "#c76a00",
    "baseline": "#555555",
}
_MOST_SLOTS = 36


class Chart(NamedTuple):
    title: str
    url: str


def _new_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 3.4)).subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


def _chart(title: str, figure: object) -> Chart:
    assert isinstance(figure, Figure)
    svg = io.BytesIO()
    # The browser draws the text, so glyphs that Matplotlib's font lacks are no loss.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(title, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}")


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, accuracy) points, those more accurate than every one that costs no more."""
    front: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((cost, accuracy))
    return front


def trade_offs(records: list[Record]) -> Iterator[Chart]:
    """A chart for each data set, target, kind of latency and kind of weights: none are mixed."""
    panels = defaultdict(list)
    for record in records:
        if record.result.get("val_top1") is not None:
            cost, how = record.latency or (record.result["macs"] / 1e6, None)
            axis = f"{how.capitalize()} latency (ms)" if how else "MMACs"
            panel = record.weights, record.data, record.result["hardware"], axis
            panels[panel].append((cost, record.result["val_top1"], record))
    for (weights, data, hardware, axis), points in sorted(panels.items()):
        axes = _new_axes(axis, f"Validation top-1 (%), {weights}")
        front = pareto_front([point[:2] for point in points])
        axes.step(
            *zip(*front, strict=True), where="post", c=_COLOURS[weights], label="Pareto front"
        )
        for baseline, label, marker in ((False, "searched", "o"), (True, "baseline", "s")):
            if shown := [point[:2] for point in points if point[2].is_baseline == baseline]:
                colour = _COLOURS["baseline" if baseline else weights]
                axes.plot(*zip(*shown, strict=True), marker, color=colour, label=label)
        for position, (cost, accuracy, record) in enumerate(sorted(points, key=lambda p: p[0])):
            # Neighbours take turns above and below, to stay apart.
            offset = 0, -13 if position % 2 else 6
            axes.annotate(
                record.name[-24:],
                (cost, accuracy),
                offset,
                textcoords="offset points",
                ha="center",
                size=8,
            )
        axes.margins(0.15)
        axes.legend()
        yield _chart(f"{data}, {weights} weights, on {hardware}", axes.figure)


def predicted_against_measured(records: list[Record]) -> Iterator[Chart]:
    checks: dict[str, set[tuple[float, float]]] = defaultdict(set)
    own: dict[str, set[tuple[float, float]]] = defaultdict(set)
    for record in records:
        hardware = record.result["hardware"]
        for check in record.profile.checks if record.profile else ():
            checks[hardware].add((check.measured_ms, check.predicted_ms))
        if all(pair := (record.result.get("measured_ms"), record.result.get("predicted_ms"))):
            own[hardware].add(pair)  # type: ignore[arg-type]
    for hardware in sorted({*checks, *own}):
        axes = _new_axes("Measured (ms)", "Predicted (ms)")
        times = [ms for pair in checks[hardware] | own[hardware] for ms in pair]
        ends = [min(times), max(times)]
        axes.plot(ends, ends, c="#999999", lw=1, label="exact")
        for points, label, marker in (
            (checks, "held out of the profile", "."),
            (own, "these runs", "D"),
        ):
            if points[hardware]:
                axes.scatter(*np.array(sorted(points[hardware])).T, marker=marker, label=label)
        axes.legend()
        yield _chart(hardware, axes.figure)


def training_curves(record: Record) -> Iterator[Chart]:
    panels = {
        f"Top-1 (%), {record.weights}": {"train_top1": "training", "val_top1": "validation"},
        "Loss": {"train_loss": "training, with label smoothing", "val_loss": "validation"},
        "Estimated latency (ms)": {"expected_ms": "expected", "derived_ms": "likeliest network"},
    }
    for title, series in panels.items():
        if not any(key in row for row in record.metrics for key in series):
            continue
        axes = _new_axes("Epoch", title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for key, label in series.items():
            if points := [(n, row[key]) for n, row in enumerate(record.metrics, 1) if key in row]:
                axes.plot(*zip(*points, strict=True), marker=".", label=label)
        if "expected_ms" in series and record.result["budget_ms"]:
            axes.axhline(record.result["budget_ms"], c="#555555", ls="--", label="budget")
        elif warmup := sum(row["phase"] == "warm-up" for row in record.metrics):
            axes.axvline(warmup + 0.5, c="#999999", ls=":", label="end of warm-up")
        axes.legend()
        yield _chart(title, axes.figure)


def path_probabilities(record: Record) -> Iterator[Chart]:
    if not (history := [row["probabilities"] for row in record.metrics if "probabilities" in row]):
        return
    candidates = record.result["candidates"]
    labels = list(dict.fromkeys(label for slot in candidates for label in slot))
    colours = {label: matplotlib.colormaps["tab20"](n % 20) for n, label in enumerate(labels)}
    slots = np.unique(np.linspace(0, len(candidates) - 1, _MOST_SLOTS).round().astype(int))
    rows = -(-len(slots) // 4)
    figure = Figure(figsize=(5, 0.85 * rows + 0.9))
    handles: dict[str, Any] = {}
    for position, slot in enumerate(slots):
        names = candidates[slot]
        shares = np.array([[1 / len(names)] * len(names), *(epoch[slot] for epoch in history)])
        axes = figure.add_subplot(rows, 4, position + 1, xlim=(0, len(history)), ylim=(0, 1))
        areas = axes.stackplot(range(len(shares)), shares.T, colors=[colours[n] for n in names])
        handles.update(zip(names, areas, strict=True))
        axes.set_title(f"slot {slot + 1}", fontsize=8, pad=2)
        axes.set_axis_off()
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, fontsize=8)
    some = f" ({len(slots)} of {len(candidates)} slots)" if len(slots) < len(candidates) else ""
    yield _chart(f"Path probabilities, from the first epoch to the last{some}", figure)
