"""The types that all data generation shares: a row, its rejection, and the work that makes it."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from endonym.data.column_mapping import row_license

Row = dict[str, Any]
"""One line of `data.jsonl`, or some of its fields."""

UNKNOWN_LICENSE = "unknown"
REFUSED_BY_SERVER = "refused_by_server"
WEAK_TEACHER = "weak_teacher"


class RowRejected(Exception):
    """A row failed a check. `reason` and `evidence` are written to `rejected.jsonl`.

    `problem` is always our own sentence, never a judge's, because it is sent to the teacher as
    feedback on a retry. Changing its wording changes both outputs and prompts.
    """

    def __init__(self, reason: str, problem: str, text: str = "", **evidence: str) -> None:
        super().__init__(problem)
        self.reason, self.problem = reason, problem
        self.evidence = {"problem": problem, **evidence}
        if text:
            self.evidence["text"] = text


class CheckedRow(NamedTuple):
    """A row, and its rejection if it has failed a check so far."""

    row: Row
    rejection: RowRejected | None


class Skill(Enum):
    """What a row needs of the teacher. A row is skipped if the teacher is too weak for that."""

    NONE = auto()
    ASKS = auto()  # writes an English question and translates both ways, for a request only
    READS = auto()  # translates into English, and a judge checks the row
    WRITES = auto()  # writes in the language, and a judge checks the row


class WorkItem(NamedTuple):
    """A row that is yet to be generated."""

    metadata: Row
    """The row's `id`, `kind`, `source` and `license`."""
    generate: Callable[[], Awaitable[Row]]
    """Returns the other fields of the row, or raises `RowRejected`."""
    skill: Skill = Skill.WRITES


def row_metadata(row: Row, file_name: str, number: int, default_license: str | None) -> Row:
    """Return a row's id, source and licence. Any that it lacks are derived from its file."""
    license = row_license(row)
    if not license or license == UNKNOWN_LICENSE:
        license = default_license or UNKNOWN_LICENSE
    return {
        "id": row.get("id", f"{file_name}:{number}"),
        "source": str(row.get("source") or file_name),
        "license": license,
    }
