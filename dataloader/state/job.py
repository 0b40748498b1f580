"""One job's own database: its mark, ledger, rejects and a plugin's stored values."""

from __future__ import annotations

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dataloader.errors import LoadError
from dataloader.sqlite import DamagedError, open_database
from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder

FORMAT = 1
_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE ledger (
    id TEXT PRIMARY KEY, digest INTEGER, batch INTEGER NOT NULL, input INTEGER NOT NULL,
    row_id TEXT, repeated INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE doubts (batch INTEGER PRIMARY KEY);
CREATE TABLE inputs (
    name BLOB PRIMARY KEY, stamp TEXT, checksum TEXT, overlaps INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE rejects (
    number INTEGER PRIMARY KEY AUTOINCREMENT, identity TEXT NOT NULL UNIQUE, run INTEGER NOT NULL,
    position INTEGER NOT NULL, action TEXT NOT NULL, id TEXT, input INTEGER NOT NULL,
    origin TEXT NOT NULL, place TEXT NOT NULL, "column" TEXT, reason TEXT NOT NULL, cells TEXT,
    text TEXT NOT NULL
);
CREATE INDEX rejects_by_id ON rejects (id);
CREATE TABLE plugin_values (space TEXT, key TEXT, pair BLOB NOT NULL, PRIMARY KEY (space, key))
"""
_DISTRUST_INPUTS = "UPDATE inputs SET stamp = NULL, checksum = NULL"

Parameters = Sequence[Any] | Mapping[str, Any]


class JobState:
    """Safe to use from several threads."""

    def __init__(self, folder: StateFolder, job: Job) -> None:
        self.path = folder.job(job.key)
        self._remedy = (
            f"Restore it from a backup, or start the job again with: dataloader reset {job.key}"
        )
        if job.last_success and not self.path.exists():
            raise LoadError(f"The state of {job.job_id}, {self.path}, is missing. {self._remedy}")
        self._db = open_database(self.path, _SCHEMA, FORMAT, self._remedy)
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def sql(self, statement: str, parameters: Parameters = ()) -> list[Any]:
        """Run a statement and return its rows."""
        with self._lock:
            try:
                return self._db.execute(statement, parameters).fetchall()
            except sqlite3.OperationalError as error:
                raise LoadError(
                    f"Cannot update the job's state in {self.path}: {error}. "
                    "Check the free space and permissions there, then run again."
                ) from error
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:
                    raise
                raise DamagedError(f"{self.path} is damaged: {error}. {self._remedy}") from error

    def count(self, rows: str, parameters: Parameters = ()) -> int:
        return int(self.sql(f"SELECT count(*) FROM {rows}", parameters)[0][0])

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Nests. One that is not `durable` survives a kill, but perhaps not a power cut."""
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self.sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.sql("BEGIN IMMEDIATE")
            try:
                yield
                self.sql("COMMIT")
            finally:
                self._db.rollback()

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self.sql("SELECT value FROM facts WHERE name = ?", [name])
        return json.loads(rows[0][0]) if rows else default

    def record(self, **facts: Any) -> None:
        with self.transaction():
            for name, value in facts.items():
                if value is None:
                    self.sql("DELETE FROM facts WHERE name = ?", [name])
                else:
                    self.sql("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    @property
    def mark(self) -> Any:
        from dataloader.values import decode

        return decode(*self.fact("mark", (None, None)))

    @mark.setter
    def mark(self, value: Any) -> None:
        from dataloader.values import encode

        self.record(mark=None if value is None else encode(value))

    def rewind(self) -> None:
        """Have the next read start from the beginning."""
        with self.transaction():
            self.record(mark=None, cursor=None)
            self.sql("DELETE FROM plugin_values")
            self.sql(_DISTRUST_INPUTS)

    def reset(self) -> None:
        """Have the next run send everything. The ids stay known, so that deletes still work."""
        with self.transaction():
            self.rewind()
            self.void_digests()
            self.record(readings=None)

    def void_digests(self) -> None:
        with self.transaction():
            self.sql(_DISTRUST_INPUTS)
            self.sql("DELETE FROM ledger WHERE digest = ?", [DELETED])
            self.sql("UPDATE ledger SET digest = ?1 WHERE digest != ?1", [UNKNOWN])


# In place of a digest. NULL means that the item may or may not be at the destination.
DELETED = 0
UNKNOWN = 1
