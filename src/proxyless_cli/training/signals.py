"""Puts off the signals that stop a run until its step is done and saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Slurm's launcher takes SIGUSR2 as the notice of a pre-emption.
_STOPS, _NOTICE = (signal.SIGINT, signal.SIGTERM), getattr(signal, "SIGUSR2", None)


def act_on(pending: list[Callable[[], None]], count: int | None = None) -> None:
    for _ in range(len(pending) if count is None else count):
        pending.pop(0)()


@contextmanager
def deferred_signals() -> Iterator[list[Callable[[], None]]]:
    """Yields a list that gains, for each signal, what it would have done. A repeat acts at once."""
    pending: list[Callable[[], None]] = []
    numbers = [*_STOPS, *[_NOTICE] * bool(_NOTICE and callable(signal.getsignal(_NOTICE)))]
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in numbers if number and in_main}

    def defer(number: int, frame: object) -> None:
        handler = previous[signal.Signals(number)]

        def act() -> None:
            signal.signal(number, defer)
            (handler if callable(handler) else signal.default_int_handler)(number, None)

        pending.append(act)
        signal.signal(number, handler)

    for number in previous:
        signal.signal(number, defer)
    try:
        yield pending
        act_on(pending)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
