"""Rows on their way to being data: one that is being made, and why one was turned down."""

from typing import Any, NamedTuple

from endonym.client.scheduler import Errand
from endonym.data.documents import license_of

Fields = dict[str, Any]
UNKNOWN = "unknown"
REFUSED = "refused_by_server"


class Rejected(Exception):
    """`problem` is in our words, never a judge's: a teacher is shown it as feedback."""

    def __init__(self, reason: str, problem: str, text: str = "", **more: str) -> None:
        super().__init__(problem)
        self.reason, self.problem = reason, problem
        self.evidence = {"problem": problem, **more} | ({"text": text} if text else {})


class Item(NamedTuple):
    about: Fields
    """Its `id`, `kind`, `source` and `license`."""
    work: Errand[Fields]
    """Makes the rest of its row, or raises `Rejected`."""


def at_hand(found: Fields | Rejected) -> Errand[Fields]:
    """Work that asks nobody."""
    yield from ()
    if isinstance(found, Rejected):
        raise found
    return found


def about(fields: Fields, file: str, number: int, license: str | None) -> Fields:
    """A row's own id, source and licence, or else its file's."""
    own = license_of(fields)
    return {
        "id": fields.get("id", f"{file}:{number}"),
        "source": str(fields.get("source") or file),
        "license": own if own and own != UNKNOWN else license or UNKNOWN,
    }
