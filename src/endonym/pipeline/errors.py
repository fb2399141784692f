"""Mistakes that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Shown as one plain message, which says where the fault is and what to do."""


class Unfinished(UserError):
    """The step stopped with its work whole, and the same command goes on from there."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or all of them if none is near."""
    names = list(valid)
    if near := get_close_matches(name, names, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
