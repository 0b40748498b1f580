"""Readers for the tables of one job. On PostgreSQL and MySQL, all see the same moment."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name

import sqlalchemy as sa

from dataloader.errors import LoadError
from dataloader.sql import VALUE
from dataloader.sql.databases import translated_errors
from dataloader.sql.dialects import dialect_of
from dataloader.sql.reader import QueryReader
from dataloader.threads import start_thread

CANCEL_SECONDS = 2
# The functions see the catalog as it is now, and the query sees it as the snapshot does.
_IS_REWRITTEN = f"""
    SELECT bool_or(oid IS NULL OR relfilenode <> 0 AND relfilenode <> pg_relation_filenode(id))
    FROM (
        SELECT relid::oid FROM pg_partition_tree({VALUE}::regclass)
        UNION SELECT {VALUE}::regclass::oid
    ) tree (id) LEFT JOIN pg_class ON oid = id
"""


class Readers:
    """Each read has a connection of its own, and sees its table as it is then."""

    name: str | None = None
    """By which another process can see the same moment."""
    is_one_connection = False

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine

    def take(self) -> QueryReader:
        kind: type[QueryReader] = resolve_name(dialect_of(self.engine.url.drivername).reader)
        return kind(self.engine)

    def give_back(self, reader: QueryReader, *, is_idle: bool) -> None:
        """Unless it `is_idle`, its read was cancelled."""
        reader.close()

    def check(self, reader: QueryReader) -> None:
        """Raise LoadError if the table that the reader has described cannot be read rightly."""

    def open_transactions(self, reader: QueryReader) -> Mapping[str, bool]:
        """Those whose rows the reader's next read may miss."""
        return reader.open_transactions()

    def close(self) -> None:
        """End the reads that are still going on."""


class _Snapshot(Readers):
    """A connection stays in its transaction, and serves one table after another."""

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(engine)
        self._idle: list[QueryReader] = []
        self._lent: set[QueryReader] = set()
        self._changed = threading.Condition()
        self._is_closed = False

    def take(self) -> QueryReader:
        with self._changed:
            self._changed.wait_for(lambda: not (self.is_one_connection and self._lent))
            if self._is_closed or (self.is_one_connection and not self._idle):
                raise LoadError("The connection that held the snapshot has ended. Run again.")
            reader = copy.copy(self._idle.pop() if self._idle else self._join())
            self._lent.add(reader)
        return reader

    def give_back(self, reader: QueryReader, *, is_idle: bool) -> None:
        is_kept = False
        if is_idle and not self._is_closed:
            with suppress(sa.exc.SQLAlchemyError):
                # This frees the table's locks, and ends a failed statement's hold on the session.
                reader.connection.run("ROLLBACK TO SAVEPOINT dataloader")
                is_kept = True
        if not is_kept:
            reader.close()
        with self._changed:
            self._lent.discard(reader)
            self._idle += [reader] * is_kept
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            idle, lent, self._idle, self._lent = self._idle, self._lent, [], set()
            self._changed.notify_all()
        for reader in idle:
            reader.close()
        for thread in [start_thread(partial(_cancel, one), "cancel") for one in lent]:
            thread.join(CANCEL_SECONDS)

    def _join(self) -> QueryReader:
        reader = super().take()
        try:
            reader.connection.rollback()
            self._begin(reader)
            reader.connection.run("SAVEPOINT dataloader")
        except BaseException:
            reader.close()
            raise
        return reader

    def _begin(self, reader: QueryReader) -> None:
        raise NotImplementedError


class _PostgresqlSnapshot(_Snapshot):
    def __init__(self, engine: sa.Engine, name: str | None = None) -> None:
        super().__init__(engine)
        self.name = name
        self._open_before: Mapping[str, bool] = {}
        self._holder = None if name else self._join()

    def check(self, reader: QueryReader) -> None:
        assert reader.table
        table = reader.table.sql
        # Locking all tables first, as pg_dump does, would hold up their owner's migrations.
        if reader.rows(_IS_REWRITTEN, table)[0][0]:
            raise LoadError(
                f"{table} was truncated, rewritten or made anew after the run began, so the "
                "snapshot would show it empty. Run again."
            )

    def open_transactions(self, reader: QueryReader) -> Mapping[str, bool]:
        return self._open_before

    def close(self) -> None:
        super().close()
        if self._holder:
            self._holder.close()

    def _begin(self, reader: QueryReader) -> None:
        connection = reader.connection
        if not self.name:
            self._open_before = reader.open_transactions()
            connection.rollback()
        connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if self.name:
            connection.run(f"SET TRANSACTION SNAPSHOT {VALUE}", [self.name])
        reader.begin()
        self.name = self.name or connection.run("SELECT pg_export_snapshot()").scalar_one()


class _MysqlSnapshot(_Snapshot):
    """Sessions share no snapshot without a lock on the whole server, so the reads take turns."""

    is_one_connection = True

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(engine)
        self._idle.append(self._join())

    def _begin(self, reader: QueryReader) -> None:
        reader.connection.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        # A read that is given up would take the snapshot with it, so each goes to disk whole.
        reader.may_keep_server_waiting = False


def _cancel(reader: QueryReader) -> None:
    with suppress(LoadError), translated_errors(reader.connection.engine, "Cannot cancel"):
        reader.cancel()


def snapshot(engine: sa.Engine, name: str | None = None) -> Readers:
    """Readers of this moment, or of the one that has this `Readers.name`."""
    dialect = dialect_of(engine.url.drivername).name
    if dialect == "postgresql":
        return _PostgresqlSnapshot(engine, name)
    return _MysqlSnapshot(engine) if dialect == "mysql" else Readers(engine)
