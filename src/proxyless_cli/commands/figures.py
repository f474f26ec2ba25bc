"""The size and latency of a network, as every command records and prints them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proxyless_cli import team
from proxyless_cli.architecture.network import Architecture
from proxyless_cli.commands.run import Run
from proxyless_cli.config import HardwareConfig
from proxyless_cli.latency.regression import UnpricedError
from proxyless_cli.latency.target import Target
from proxyless_cli.runtimes.runtime import DisconnectedError
from proxyless_cli.terminal import say


def open_target(run: Run) -> Target:
    """Only the leader prices and measures, so only it reaches for the hardware."""
    config = run.settings.hardware if team.leads() else HardwareConfig("none")
    # Other commands do without hardware that they only inherited.
    return Target(config, needed=run.command == "search" or "hardware" in run.told)


@contextmanager
def measured_if_reachable() -> Iterator[None]:
    """A lost device costs a finished run only that figure."""
    try:
        yield
    except DisconnectedError as error:
        say(f"No measured latency. {error}", "yellow")


def network_figures(
    architecture: Architecture, target: Target, measured_ms: float | None = None
) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "params": architecture.params,
        "macs": architecture.macs,
        "hardware": target.name,
        "predicted_ms": None,
        "measured_ms": measured_ms,
        "block_ms": None,
        "estimated_blocks": None,
    }
    if profile := target.profile_covering(architecture):
        try:
            figures["block_ms"] = [profile.price(block) for block in architecture.blocks]
            figures["predicted_ms"] = profile.predict(architecture)
            figures["estimated_blocks"] = len(profile.lacking(architecture.blocks))
        except UnpricedError as error:
            say(f"No predicted latency. {error}", "yellow")
    if target.runtime and measured_ms is None:
        with measured_if_reachable():
            (figures["measured_ms"],) = target.measure([architecture])
    return figures


def figure_rows(figures: dict[str, Any]) -> dict[str, str]:
    rows = {"Size": f"{figures['params']:,} parameters, {figures['macs'] / 1e6:,.1f}M MACs"}
    latencies = []
    if figures["measured_ms"] is not None:
        latencies.append(f"{figures['measured_ms']:.3f} ms measured")
    if figures["predicted_ms"] is not None:
        count = figures["estimated_blocks"]
        how = f"estimated, with {count} of its blocks by regression" if count else "predicted"
        latencies.append(f"{figures['predicted_ms']:.3f} ms {how}")
    if latencies:
        rows["Latency"] = f"{', '.join(latencies)} ({figures['hardware']})"
    return rows


def accuracy_row(figures: dict[str, Any], prefix: str = "") -> str:
    names = {"top1": "test", "val_top1": "validation"}
    scored = (key for key in names if figures[prefix + key] is not None)
    return ", ".join(f"{figures[prefix + key]:.2f}% on {names[key]} images" for key in scored)
