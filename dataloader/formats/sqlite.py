"""Opens the SQLite files that hold users' state and items, each with a format version."""

from __future__ import annotations

import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from dataloader.errors import LoadError

BUSY_SECONDS = 60

Parameters = Sequence[Any] | dict[str, Any]
Migrations = Sequence[Callable[[sqlite3.Connection], object]]
"""The first takes a file from format 1 to 2, and so on. Each runs inside a transaction."""


class DamagedError(LoadError):
    """A stored file cannot be read."""


class Database:
    """A file whose faults come as messages. Safe to use from several threads."""

    def __init__(
        self, path: Path, schema: str, version: int, remedy: str, migrations: Migrations = ()
    ) -> None:
        self.path = path
        self._remedy = remedy
        self._db = open_database(path, schema, version, remedy, migrations)
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def sql(self, statement: str, parameters: Parameters = ()) -> list[Any]:
        """Run a statement and return its rows. A list or dict goes as JSON, for `json_each`."""
        if isinstance(parameters, dict):
            parameters = {name: _bound(value) for name, value in parameters.items()}
        else:
            parameters = list(map(_bound, parameters))
        with self._lock:
            try:
                return self._db.execute(statement, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                self._explain(error)
                raise

    def sql_for_each(self, statement: str, rows: Iterable[Parameters]) -> None:
        with self._lock:
            try:
                self._db.executemany(statement, rows)
            except sqlite3.DatabaseError as error:
                self._explain(error)
                raise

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
            try:
                self.sql("BEGIN IMMEDIATE")
                yield
                self.sql("COMMIT")
            except BaseException:
                self._roll_back()
                raise

    def _roll_back(self) -> None:
        self._db.rollback()

    def purge(self) -> None:
        with self._lock, suppress(sqlite3.OperationalError):
            _purge(self._db)

    def verify(self) -> None:
        """Read every page, and raise DamagedError unless all are sound."""
        if self.sql("PRAGMA integrity_check(1)") != [("ok",)]:
            raise DamagedError(f"{self.path} is damaged. {self._remedy}")

    def copy_to(self, path: Path) -> None:
        with self._lock, closing(sqlite3.connect(path)) as copy:
            try:
                self._db.backup(copy)
            except sqlite3.OperationalError as error:
                raise _unusable(path, error) from error

    def _explain(self, error: sqlite3.DatabaseError) -> None:
        if isinstance(error, sqlite3.OperationalError):
            raise _unusable(self.path, error) from error
        if type(error) is sqlite3.DatabaseError:
            raise DamagedError(f"{self.path} is damaged: {error}. {self._remedy}") from error


def _bound(value: object) -> object:
    return orjson.dumps(value).decode() if isinstance(value, list | dict) else value


def open_database(
    path: Path, schema: str, version: int, remedy: str, migrations: Migrations = ()
) -> sqlite3.Connection:
    """Connect in autocommit mode, first creating the file, for its owner only, if it is absent.

    `remedy` tells the user what to do about a damaged file.
    """
    try:
        if not path.exists():
            _create(path, schema, version)
        connection = sqlite3.connect(
            path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
    except (OSError, sqlite3.OperationalError) as error:
        raise _unusable(path, error) from error
    try:
        if 0 < (found := _format_of(connection)) < version:
            found = _migrate(connection, migrations)
        connection.execute("SELECT count(*) FROM sqlite_master")
        fault = "it is empty or not ours"
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError):  # busy, unreadable, or a full disk
            connection.close()
            raise _unusable(path, error) from error
        found, fault = 0, str(error)
    if found == version:
        return connection
    connection.close()
    if found > version:
        raise LoadError(
            f"{path} has format {found}, from a newer dataloader; this one reads format "
            f"{version}. Upgrade dataloader, or use another --meta-db-dir."
        )
    raise DamagedError(f"{path} is damaged: {fault}. {remedy}")


def _format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: sqlite3.Connection, migrations: Migrations) -> int:
    connection.execute("PRAGMA secure_delete = ON")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        found = _format_of(connection)  # again, as another process may have been first
        for number, migration in enumerate(migrations[found - 1 :], found + 1):
            migration(connection)
            connection.execute(f"PRAGMA user_version = {number}")
    with suppress(sqlite3.OperationalError):  # the file is sound even if there is no room for this
        _purge(connection)
    return _format_of(connection)


def _purge(connection: sqlite3.Connection) -> None:
    """Leave nothing that was deleted or replaced in a free page or in the log."""
    connection.execute("VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _unusable(path: Path, error: Exception) -> LoadError:
    return LoadError(
        f"Cannot use {path}: {getattr(error, 'strerror', None) or error}. "
        "Check the free space and permissions there, then run again."
    )


def _create(path: Path, schema: str, version: int) -> None:
    # The file appears whole or not at all, so an empty one is always damage, never a first run.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
        with closing(sqlite3.connect(draft.name, isolation_level=None)) as connection:
            connection.executescript(
                f"PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; {schema};"
                f"PRAGMA user_version = {version}; PRAGMA journal_mode = WAL;"
            )
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # another process made it meanwhile
            os.link(draft.name, path)
