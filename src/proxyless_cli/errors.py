"""Errors that are the user's to fix. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """The message names the cause and the fix."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or all of them when none is near."""
    names = sorted(known)
    if near := get_close_matches(typed, names, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(names)}."
