"""An on-disk cache for results that cost time or money, such as a teacher's replies."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson
from xxhash import xxh32_digest

from endonym.pipeline.progress import print_status
from endonym.pipeline.sqlite_recovery import intact_rows

_PAGE_SIZE = 4096
_CREATE_TABLE = (
    "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value BLOB, checksum BLOB)"
)
_COLUMNS = "CAST(key AS BLOB), CAST(value AS BLOB), CAST(checksum AS BLOB)"
_INSERT = "INSERT OR REPLACE INTO answers VALUES (?, ?, ?)"
# Our statements never change, so even SQLITE_ERROR means that the table's definition is corrupt.
_CORRUPTION_CODES = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
_BATCH_SIZE = 1000


class Cache:
    """A thread-safe store of JSON values by key, in SQLite.

    Each value is committed when it is put, so it survives a killed process. A corrupt file is
    rebuilt from the values that are still intact, and the others count as cache misses.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._wal_path, self._lock = path, Path(f"{path}-wal"), threading.Lock()
        self._database: sqlite3.Connection | None = None
        if path.exists() and self._is_truncated():
            self._repair()
        self._execute("SELECT 1")

    def get(self, key: str) -> Any:
        """Return the value for `key`, or None if it is missing or corrupt."""
        rows = self._execute(f"SELECT {_COLUMNS} FROM answers WHERE key = ?", key)
        return _decode(*rows[0]) if rows and rows[0][0] == key.encode() else None

    def put(self, key: str, value: Any) -> None:
        """Store `value` with a checksum, replacing any earlier value for `key`."""
        encoded = orjson.dumps(value)
        self._execute(_INSERT, key, encoded, xxh32_digest(key.encode() + encoded))

    def values(self) -> Iterator[Any]:
        """Yield every intact value, in the order in which they were stored."""
        query = (
            f"SELECT rowid, {_COLUMNS} FROM answers WHERE rowid > ? "
            f"ORDER BY rowid LIMIT {_BATCH_SIZE}"
        )
        last_row_id = 0
        while rows := self._execute(query, last_row_id):
            yield from (value for row in rows if (value := _decode(*row[1:])) is not None)
            last_row_id = max(last_row_id + 1, *(row[0] for row in rows))

    def close(self) -> None:
        """Close the database and release its lock."""
        with self._lock:
            if self._database:
                self._database.close()

    def _execute(self, statement: str, *parameters: Any) -> list[Any]:
        """Run a statement. If the file is corrupt, repair it and run the statement once more."""
        try:
            with self._lock:
                try:
                    return self._connection().execute(statement, parameters).fetchall()
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    if not self._is_corruption(error):
                        raise
                self._repair()
                return self._connection().execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from error

    def _connection(self) -> sqlite3.Connection:
        if self._database:
            return self._database
        database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._database = database
        # The step's folder is already locked. With an exclusive lock, the write-ahead log (WAL)
        # also works on a network file system.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            database.execute(f"PRAGMA {setting}")
        database.execute(_CREATE_TABLE)
        # The first release stored no checksums.
        if len(database.execute("PRAGMA table_info(answers)").fetchall()) == 2:
            database.execute("ALTER TABLE answers ADD COLUMN checksum BLOB")
        return database

    def _is_truncated(self) -> bool:
        """Return whether the file is cut off in a way that SQLite would not report.

        SQLite reads the rest of a partial page as zeros, and deletes the WAL of an empty file.
        """
        size = self._path.stat().st_size
        return size % _PAGE_SIZE != 0 or (size == 0 and bool(self._read_wal()))

    def _is_corruption(self, error: Exception) -> bool:
        """Return whether the file's content caused `error`, and not the disk or a lock."""
        if isinstance(error, UnicodeDecodeError) or "decode to UTF-8" in str(error):
            return True
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_READONLY:
            with self._path.open("rb") as file:
                return file.read(19)[18:] > b"\x02"  # The header names an unknown file format.
        return code in _CORRUPTION_CODES

    def _read_wal(self) -> bytes:
        return self._wal_path.read_bytes() if self._wal_path.exists() else b""

    def _repair(self) -> None:
        """Copy the intact values into a new file, and keep the corrupt file beside it."""
        wal = self._read_wal()  # Read it first, because closing the database may delete it.
        if self._database:
            self._database.close()
        self._database = None
        rebuilt, damaged = Path(f"{self._path}.new"), Path(f"{self._path}.damaged")
        rebuilt.unlink(missing_ok=True)
        count = _copy_intact_values(self._path, wal, rebuilt)
        self._path.replace(damaged)
        self._wal_path.unlink(missing_ok=True)
        rebuilt.replace(self._path)
        print_status(
            f"  The cache {self._path} was damaged. {count:,} saved results were recovered, and "
            f"any others will be made again. You can delete {damaged.name}."
        )


def _decode(key: bytes | None, value: bytes | None, checksum: bytes | None = None) -> Any:
    """Parse a stored value, or return None if it is corrupt. It may have no checksum."""
    if key and value and (not checksum or checksum == xxh32_digest(key + value)):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return None


def _copy_intact_values(damaged: Path, wal: bytes, rebuilt: Path) -> int:
    """Copy the latest intact value of each key into `rebuilt`, and return the number of keys."""
    latest_row_ids: dict[bytes, int] = {}
    with closing(sqlite3.connect(rebuilt)) as database, database:
        database.execute(_CREATE_TABLE)
        for row_id, columns in intact_rows(damaged, wal, _PAGE_SIZE):
            if len(columns) not in (2, 3) or _decode(*columns) is None:
                continue
            key, value = columns[:2]
            if row_id > latest_row_ids.get(key, 0):
                latest_row_ids[key] = row_id
                database.execute(
                    _INSERT, (key.decode(errors="replace"), value, xxh32_digest(key + value))
                )
    return len(latest_row_ids)
