"""The SQLite file in which `serve` keeps comparisons, votes, reviews and raters.

Every write is on the disk before its method returns. The file uses a rollback journal and not a
write-ahead log, so that a copy of this one file holds every vote, even after a crash.
"""

import secrets
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from endonym.pipeline.errors import UserError

STORE_FILE = "feedback.sqlite"
SCHEMA_VERSION = 1
ANONYMOUS_PREFIX = "browser "
"""Starts the name of a rater who has no personal link, and is known only by a browser's code."""
_APPLICATION_ID = int.from_bytes(b"endo")
_BUSY_SECONDS = 30

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS raters (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS models (name TEXT PRIMARY KEY, identity TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS comparisons (
    id TEXT PRIMARY KEY, rater INTEGER NOT NULL REFERENCES raters, prompt TEXT NOT NULL,
    first_model TEXT NOT NULL, second_model TEXT NOT NULL,
    first_reply TEXT NOT NULL, second_reply TEXT NOT NULL,
    first_cut_off INTEGER NOT NULL, second_cut_off INTEGER NOT NULL, time TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS votes (
    comparison TEXT PRIMARY KEY REFERENCES comparisons,
    choice TEXT NOT NULL CHECK (choice IN ('first', 'second', 'tie', 'both_bad')),
    correction TEXT, time TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS reviews (
    rater INTEGER NOT NULL REFERENCES raters, row TEXT NOT NULL, valid INTEGER NOT NULL,
    comment TEXT NOT NULL, time TEXT NOT NULL, PRIMARY KEY (rater, row));
CREATE TABLE IF NOT EXISTS erased (comparison TEXT PRIMARY KEY);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class Choice(StrEnum):
    """What a rater says of two replies."""

    FIRST = "first"
    SECOND = "second"
    TIE = "tie"
    BOTH_BAD = "both_bad"

    @property
    def first_score(self) -> float:
        """The first reply's share of the win: 1, 0, or a half if neither is better."""
        return {Choice.FIRST: 1.0, Choice.SECOND: 0.0}.get(self, 0.5)


class Rater(NamedTuple):
    """A person who votes. Only the `id` may leave the store."""

    id: int
    name: str


class Comparison(NamedTuple):
    """A rater's prompt and two models' replies, in the order in which they were shown."""

    id: str
    """A random string, which tells nothing about the models."""
    rater: int
    prompt: str
    models: tuple[str, str]
    replies: tuple[str, str]
    cut_off: tuple[bool, bool]
    """Whether each reply reached the length limit before it ended."""
    time: str

    def texts(self, correction: str | None) -> list[str]:
        """Return the prompt and the replies, with the vote's correction if there is one."""
        return [self.prompt, *self.replies, *filter(None, [correction])]


class Vote(NamedTuple):
    """The one vote on a comparison, with the reply that the rater wrote instead, if any."""

    comparison: Comparison
    choice: Choice
    correction: str | None
    time: str


class Review(NamedTuple):
    """A rater's verdict on a row, which is named by its code as in `review sheet`."""

    rater: int
    row: str
    valid: bool
    comment: str
    time: str


def store_path(location: Path) -> Path:
    """Return the store's file, given the folder of `serve` or the file itself."""
    return location if location.is_file() else location / STORE_FILE


class FeedbackStore:
    """An open store. Threads may share one, and several processes may each open the same file.

    `location` is the folder of `serve`, or the file. With `create=False`, it must exist already.
    """

    def __init__(self, location: Path, *, create: bool = True) -> None:
        self.path = store_path(location)
        if create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)  # It holds people's names and what they typed.
        elif not self.path.is_file():
            raise UserError(
                f"{location} has no {STORE_FILE}. Give the folder that `endonym serve` had as its "
                "--out."
            )
        self._lock = threading.RLock()
        with self._plain_errors():
            self._connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(create)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, create: bool) -> None:
        execute = self._connection.execute
        # EXTRA is FULL, and it also syncs the deletion of the journal, which is the commit.
        for setting in ("synchronous = EXTRA", "foreign_keys = ON", "secure_delete = ON"):
            execute(f"PRAGMA {setting}")
        if create and not execute("SELECT 1 FROM sqlite_master").fetchone():
            self._connection.executescript(_SCHEMA)
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise UserError(f"{self.path} was not written by `endonym serve`.")
        if execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
            raise UserError(f"{self.path} is from a later release of endonym. Upgrade to open it.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Give the connection for statements that commit together, and see one state of the file.

        A transaction inside another is a part of the outer one.
        """
        with self._lock, self._plain_errors():
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:
                yield self._connection

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            is_damaged = not isinstance(error, sqlite3.OperationalError)
            remedy = "Restore it from a copy" if is_damaged else "Check the disk, and try again"
            raise UserError(f"{self.path} cannot be used: {error}. {remedy}.") from None

    def _select(self, query: str, *values: object) -> list[tuple]:
        with self.transaction(write=False) as connection:
            return connection.execute(query, values).fetchall()

    def add_rater(self, name: str) -> Rater:
        """Return the rater with this name, who is added if new."""
        with self.transaction() as connection:
            if not (found := self._select("SELECT * FROM raters WHERE name = ?", name)):
                found = connection.execute(
                    "INSERT INTO raters (name) VALUES (?) RETURNING *", [name]
                ).fetchall()
            return Rater(*found[0])

    def raters(self) -> list[Rater]:
        return [Rater(*row) for row in self._select("SELECT * FROM raters ORDER BY id")]

    def erase_rater(self, rater: int) -> None:
        """Delete a rater and all that they gave.

        Only the random ids of their votes remain, by which `update` finds the rows made from them.
        """
        own = "(SELECT id FROM comparisons WHERE rater = ?)"
        with self.transaction() as connection:
            for statement in (
                f"INSERT INTO erased SELECT comparison FROM votes WHERE comparison IN {own}",
                f"DELETE FROM votes WHERE comparison IN {own}",
                "DELETE FROM comparisons WHERE rater = ?",
                "DELETE FROM reviews WHERE rater = ?",
                "DELETE FROM raters WHERE id = ?",
            ):
                connection.execute(statement, [rater])

    def erase_texts(self, comparison_ids: Sequence[str], reviews: Sequence[Review]) -> None:
        """Delete all the text of these comparisons and reviews. The raters' verdicts stay."""
        ids = [[comparison_id] for comparison_id in comparison_ids]
        with self.transaction() as connection:
            connection.executemany(
                "UPDATE comparisons SET prompt = '', first_reply = '', second_reply = '' "
                "WHERE id = ?",
                ids,
            )
            connection.executemany("UPDATE votes SET correction = NULL WHERE comparison = ?", ids)
            connection.executemany(
                "UPDATE reviews SET comment = '' WHERE rater = ? AND row = ?",
                [(review.rater, review.row) for review in reviews],
            )

    def erased_votes(self) -> set[str]:
        """Return the comparison id of each vote that `erase_rater` deleted."""
        return {comparison for (comparison,) in self._select("SELECT * FROM erased")}

    def add_model(self, name: str, identity: str) -> str:
        """Return the name under which a model is ranked. `identity` is its content hash or address.

        A model keeps its first name. Another model with the same name, such as one that was
        trained again in the same folder, becomes `name (2)`, so that their votes never mix.
        """
        with self.transaction() as connection:
            names = dict(self._select("SELECT identity, name FROM models"))
            if identity not in names:
                options = [name, *(f"{name} ({number + 2})" for number in range(len(names)))]
                names[identity] = next(option for option in options if option not in names.values())
                connection.execute("INSERT INTO models VALUES (?, ?)", [names[identity], identity])
            return names[identity]

    def add_comparison(
        self,
        rater: int,
        prompt: str,
        models: Sequence[str],
        replies: Sequence[str],
        cut_off: Sequence[bool] = (False, False),
    ) -> Comparison:
        """Store a comparison before it is shown. Each pair is in the order on the page."""
        row = secrets.token_hex(16), rater, prompt, *models, *replies, *cut_off, _now()
        with self.transaction() as connection:
            connection.execute("INSERT INTO comparisons VALUES (?,?,?,?,?,?,?,?,?,?)", row)
        return _comparison(row)

    def comparison(self, comparison_id: str) -> Comparison | None:
        rows = self._select("SELECT * FROM comparisons WHERE id = ?", comparison_id)
        return _comparison(rows[0]) if rows else None

    def comparisons(self) -> list[Comparison]:
        """Return every comparison, with or without a vote."""
        return [_comparison(row) for row in self._select("SELECT * FROM comparisons")]

    def add_vote(self, comparison_id: str, choice: Choice, correction: str | None = None) -> Vote:
        """Store a vote, and return the vote that the comparison now has. Raise KeyError if unknown.

        The first choice stands, since the rater may have seen the models' names after it. A later
        call can only add or replace the correction. So a request may safely be sent twice.
        """
        correction = correction if correction and correction.strip() else None
        with self.transaction() as connection:
            connection.execute(
                "INSERT INTO votes SELECT id, ?, ?, ? FROM comparisons WHERE id = ? "
                "ON CONFLICT DO UPDATE SET correction = coalesce(excluded.correction, correction)",
                [Choice(choice).value, correction, _now(), comparison_id],
            )
            if not (vote := self.vote(comparison_id)):
                raise KeyError(comparison_id)
            return vote

    def vote(self, comparison_id: str) -> Vote | None:
        votes = self._votes("WHERE id = ?", comparison_id)
        return votes[0] if votes else None

    def votes(self) -> list[Vote]:
        """Return every vote, the oldest first."""
        return self._votes("ORDER BY votes.rowid")

    def _votes(self, clause: str, *values: str) -> list[Vote]:
        rows = self._select(
            "SELECT comparisons.*, choice, correction, votes.time "
            f"FROM votes JOIN comparisons ON id = comparison {clause}",
            *values,
        )
        return [Vote(_comparison(row[:-3]), Choice(row[-3]), *row[-2:]) for row in rows]

    def add_review(self, rater: int, row: str, valid: bool, comment: str = "") -> Review:
        """Store a rater's verdict on a row, in place of their earlier one."""
        review = Review(rater, row, valid, comment, _now())
        with self.transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO reviews VALUES (?,?,?,?,?)", review)
        return review

    def reviews(self, rater: int | None = None) -> list[Review]:
        """Return one rater's reviews, or everyone's, the oldest first."""
        query = "SELECT * FROM reviews WHERE rater = coalesce(?, rater) ORDER BY rowid"
        return [Review(*row)._replace(valid=bool(row[2])) for row in self._select(query, rater)]


def _comparison(row: tuple) -> Comparison:
    cut_off = bool(row[7]), bool(row[8])
    return Comparison(row[0], row[1], row[2], row[3:5], row[5:7], cut_off, row[9])


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
