"""Answers that took time or money to get, kept on disk as they arrive."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson
from xxhash import xxh32_digest

from endonym.pipeline.progress import say
from endonym.pipeline.sqlite_recovery import whole_rows

_PAGE_SIZE = 4096
_TABLE = "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value BLOB, checksum BLOB)"
_STORED = "CAST(key AS BLOB), CAST(value AS BLOB), CAST(checksum AS BLOB)"
_PUT = "INSERT OR REPLACE INTO answers VALUES (?, ?, ?)"
# The statements here are fixed, so a plain error means that the table's definition is damaged.
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
_BATCH = 1000


class Cache:
    """JSON values by key. What has been put survives a kill. Threads may share one.

    A damaged file is rebuilt from the values that are still whole, and the rest count as missing.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._log, self._lock = path, Path(f"{path}-wal"), threading.Lock()
        self._database: sqlite3.Connection | None = None
        # SQLite would read the rest of a cut page as zeros, and delete the log of an empty file.
        if path.exists() and (
            (size := path.stat().st_size) % _PAGE_SIZE or (not size and self._read_log())
        ):
            self._repair()
        self._ask("SELECT 1")

    def get(self, key: str) -> Any:
        """The value, or None."""
        rows = self._ask(f"SELECT {_STORED} FROM answers WHERE key = ?", key)
        return _value_of(*rows[0]) if rows and rows[0][0] == key.encode() else None

    def put(self, key: str, value: Any) -> None:
        stored = orjson.dumps(value)
        self._ask(_PUT, key, stored, xxh32_digest(key.encode() + stored))

    def values(self) -> Iterator[Any]:
        """All values that are whole."""
        later, last = f"SELECT rowid, {_STORED} FROM answers WHERE rowid > ? ORDER BY rowid", 0
        while rows := self._ask(f"{later} LIMIT {_BATCH}", last):
            yield from (value for row in rows if (value := _value_of(*row[1:])) is not None)
            last = max(last + 1, *(row[0] for row in rows))

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()

    def _ask(self, statement: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                try:
                    return self._connection().execute(statement, values).fetchall()
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    if not self._is_damage(error):
                        raise
                self._repair()
                return self._connection().execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from error

    def _connection(self) -> sqlite3.Connection:
        if self._database:
            return self._database
        database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._database = database
        # The step's folder is locked already, and an exclusive log also works on a network disk.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            database.execute(f"PRAGMA {setting}")
        database.execute(_TABLE)
        if len(database.execute("PRAGMA table_info(answers)").fetchall()) == 2:
            database.execute("ALTER TABLE answers ADD COLUMN checksum BLOB")  # an older release's
        return database

    def _is_damage(self, error: Exception) -> bool:
        """Whether the file's content is at fault, and not the disk, a lock or a permission."""
        if isinstance(error, UnicodeDecodeError) or "decode to UTF-8" in str(error):
            return True
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_READONLY:
            with self._path.open("rb") as file:
                return file.read(19)[18:] > b"\x02"  # The header names an unknown file format.
        return code in _DAMAGE

    def _read_log(self) -> bytes:
        return self._log.read_bytes() if self._log.exists() else b""

    def _repair(self) -> None:
        """Copy the whole values into a new file, and keep the damaged one beside it."""
        log = self._read_log()  # first, since closing may delete it
        if self._database:
            self._database.close()
        self._database = None
        new, damaged = Path(f"{self._path}.new"), Path(f"{self._path}.damaged")
        new.unlink(missing_ok=True)
        count = _copy_whole_values(self._path, log, new)
        self._path.replace(damaged)
        self._log.unlink(missing_ok=True)
        new.replace(self._path)
        say(
            f"  The cache {self._path} was damaged. {count:,} saved results were recovered, and "
            f"any others will be made again. You can delete {damaged.name}."
        )


def _value_of(key: bytes | None, value: bytes | None, checksum: bytes | None = None) -> Any:
    """The value, or None if it is damaged. Values that an older release saved have no checksum."""
    if key and value and (not checksum or checksum == xxh32_digest(key + value)):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return None


def _copy_whole_values(damaged: Path, log: bytes, new: Path) -> int:
    """Of several values for one key, the latest stays. Returns the number of keys."""
    latest: dict[bytes, int] = {}
    with closing(sqlite3.connect(new)) as database, database:
        database.execute(_TABLE)
        for row_id, columns in whole_rows(damaged, log, _PAGE_SIZE):
            if len(columns) not in (2, 3) or _value_of(*columns) is None:
                continue
            key, value = columns[:2]
            if row_id > latest.get(key, 0):
                latest[key] = row_id
                database.execute(
                    _PUT, (key.decode(errors="replace"), value, xxh32_digest(key + value))
                )
    return len(latest)
