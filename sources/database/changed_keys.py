"""What a stretch of a change log says of each table: these keys changed, or read it again."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dataloader.errors import LoadError

Key = list[str]
"""Each column as text. Bytes are `\\x` and then hex digits."""

SEPARATOR = b"\0"
_KEYS_PER_STATEMENT = 250
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE keys (list INTEGER, key BLOB, PRIMARY KEY (list, key)) WITHOUT ROWID;
BEGIN;
"""


class ChangedKeys:
    """Lies on disk, so a transaction of any size takes no memory. Several threads may read it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()
        self._lists: dict[tuple[str, bool], int] = {}
        self.outdated: set[str] = set()
        """The tables to read again."""

    def add(self, table: str, keys: Mapping[bytes, bool]) -> None:
        """`keys` have their columns joined by SEPARATOR, and say whether a row has lost them."""
        for only_lost, some in ((False, list(keys)), (True, [key for key in keys if keys[key]])):
            if some and table not in self.outdated:
                number = self._lists.setdefault((table, only_lost), len(self._lists))
                some.sort()
                with self._using():
                    for start in range(0, len(some), _KEYS_PER_STATEMENT):
                        part = some[start : start + _KEYS_PER_STATEMENT]
                        rows = ", ".join([f"({number}, ?)"] * len(part))
                        self._db.execute(f"INSERT OR IGNORE INTO keys VALUES {rows}", part)

    def has(self, table: str) -> bool:
        return (table, False) in self._lists

    def pages(self, table: str, size: int, *, only_lost: bool = False) -> Iterator[list[Key]]:
        query = "SELECT key FROM keys WHERE list = ? AND key >= ? ORDER BY key LIMIT ?"
        number, first = self._lists.get((table, only_lost)), b""
        while True:
            with self._using():
                rows = self._db.execute(query, (number, first, size)).fetchall()
            if not rows:
                return
            yield [key.decode().split("\0") for (key,) in rows]
            first = rows[-1][0] + SEPARATOR

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise LoadError(
                f"Cannot hold the changed keys in a temporary file: {error}. Make room, or set "
                "TMPDIR to another folder."
            ) from error
