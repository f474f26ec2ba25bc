"""Messages and progress: live on a terminal, plain lines elsewhere, and a copy in the run's log."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

log = logging.getLogger("proxyless")
log.setLevel(logging.INFO)
log.propagate = False
log.addHandler(logging.NullHandler())

# Markup and emoji codes are off: paths and class names must print as they are.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)

_PLAIN_PROGRESS_SECONDS = 30
_Item = TypeVar("_Item")


def printable(text: str) -> str:
    """Escapes what a terminal would obey or could not encode."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(message: str, style: str | None = None) -> None:
    message = printable(message)
    log.info(message)
    console.print(message, style=style)


def summarize(title: str, rows: dict[str, str], next_command: str | None = None) -> None:
    say(f"\n{title}", "bold")
    width = max(map(len, rows))
    for name, value in rows.items():
        say(f"  {name:<{width}}  " + value.replace("\n", "\n" + " " * (width + 4)))
    if next_command:
        say(f"\nNext: {next_command}", "bold cyan")


def tabulate(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    say(f"\n{title}", "bold")
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    (console if console.is_terminal else Console(width=200)).print(table, soft_wrap=False)


class Advance(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Advance]:
    if console.is_terminal:
        name = TextColumn("{task.description}", markup=False)
        columns = name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda steps=1: bar.advance(task, steps)
        return
    first, started = done, time.monotonic()
    reported = started

    def advance(steps: int = 1) -> None:
        nonlocal done, reported
        done += steps
        if (now := time.monotonic()) - reported >= _PLAIN_PROGRESS_SECONDS:
            reported = now
            minutes, seconds = divmod(round((now - started) * (total - done) / (done - first)), 60)
            say(f"{label}: {done / total:.0%}, {minutes}:{seconds:02} left")

    yield advance


def track(items: Sequence[_Item], label: str) -> Iterator[_Item]:
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance()
