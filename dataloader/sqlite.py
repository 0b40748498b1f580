"""Opens the SQLite files that hold users' state and items, each with a format version."""

from __future__ import annotations

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from dataloader.errors import LoadError

BUSY_SECONDS = 60


class DamagedError(LoadError):
    """A stored file cannot be read."""


def open_database(path: Path, schema: str, version: int, remedy: str) -> sqlite3.Connection:
    """Connect in autocommit mode, first creating the file, for its owner only, if it is absent.

    `remedy` tells the user what to do about a damaged file.
    """
    if not path.exists():
        _create(path, schema, version)
    connection = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        connection.execute("SELECT count(*) FROM sqlite_master")
        fault = "it is empty or not ours"
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError):  # busy, unreadable, or a full disk
            connection.close()
            raise LoadError(f"Cannot open {path}: {error}.") from error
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


def _create(path: Path, schema: str, version: int) -> None:
    # The file appears whole or not at all, so an empty one is always damage, never a first run.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
        with closing(sqlite3.connect(draft.name, isolation_level=None)) as connection:
            connection.executescript(
                f"PRAGMA synchronous = OFF; {schema};"
                f"PRAGMA user_version = {version}; PRAGMA journal_mode = WAL;"
            )
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # another process made it meanwhile
            os.link(draft.name, path)
