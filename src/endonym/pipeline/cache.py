"""Answers that took time or money to get, kept on disk as they arrive."""

import sqlite3
import threading
from pathlib import Path
from typing import Any

import orjson


class Cache:
    """JSON values by key. What has been put survives a kill. Threads may share one."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._lock = path, threading.Lock()
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        # The step's folder is locked already, and an exclusive log also works on a network disk.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            self._ask(f"PRAGMA {setting}")
        self._ask("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value BLOB)")

    def get(self, key: str) -> Any:
        """The value, or None."""
        rows = self._ask("SELECT value FROM answers WHERE key = ?", key)
        return orjson.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: Any) -> None:
        self._ask("INSERT OR REPLACE INTO answers VALUES (?, ?)", key, orjson.dumps(value))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _ask(self, statement: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._path}: {error}") from error
