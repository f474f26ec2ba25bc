"""Keeps timing apart from the training of this user's other runs on this machine.

Every run holds a shared lock and lets go of it for an instant between steps. Timing takes the
same lock alone, so the others pause until it is done.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout

from proxyless_cli.storage import cache_folder, fingerprint
from proxyless_cli.terminal import say

_OFFER_SECONDS = 0.25
_PATIENCE_SECONDS = 10

_lock: ReadWriteLock | None = None
_last_offer = 0.0


def _acquire(lock: ReadWriteLock, alone: bool) -> None:
    acquire = lock.acquire_write if alone else lock.acquire_read
    try:
        acquire(timeout=_PATIENCE_SECONDS)
        return
    except Timeout:
        say(f"Waiting for another proxyless run to {'pause' if alone else 'finish timing'}.")
    while True:
        # Short waits let Ctrl-C through.
        try:
            acquire(timeout=2)
            return
        except Timeout:
            continue


@contextmanager
def sharing() -> Iterator[None]:
    global _lock
    lock = ReadWriteLock(cache_folder("locks") / f"{fingerprint(socket.gethostname())}.db")
    _acquire(lock, alone=False)
    _lock = lock
    try:
        yield
    finally:
        _lock = None
        lock.close()


def offer() -> None:
    """Pause here if another run wants to time something."""
    global _last_offer
    if _lock is not None and time.monotonic() - _last_offer > _OFFER_SECONDS:
        _lock.release()
        _acquire(_lock, alone=False)
        _last_offer = time.monotonic()


@contextmanager
def lent() -> Iterator[None]:
    """For waits on another run, which may need the cores to get done."""
    if _lock is None:
        yield
        return
    _lock.release()
    try:
        yield
    finally:
        _acquire(_lock, alone=False)


@contextmanager
def alone() -> Iterator[None]:
    with lent():
        if _lock is None:
            yield
            return
        _acquire(_lock, alone=True)
        try:
            yield
        finally:
            _lock.release()


@contextmanager
def one_at_a_time(product: Path) -> Iterator[None]:
    """Held while checking for and making a file that parallel runs would each make."""
    lock = FileLock(product.with_name(f".{product.name}.lock"))
    with lent():
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
