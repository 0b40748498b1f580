"""Sends rows and deletes to a table, in the transactions that the load's mode calls for."""

from __future__ import annotations

import copy
import logging
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

import polars as pl
import sqlalchemy as sa

from dataloader import frames
from dataloader.destinations.base import Deleted, Load, Refusal
from dataloader.destinations.sql.columns import TargetColumns
from dataloader.destinations.sql.markers import AppendLog, AppendRecord
from dataloader.destinations.tabular.modes import Mode
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.errors import ConfigError, LoadError
from dataloader.sql import databases
from dataloader.sql.table import EncodedRows, RowsLeftOut, SqlTable

log = logging.getLogger(__name__)


class DeadlockError(LoadError):
    """The database has ended the transaction, so that another one can go on."""


class TableWriter(ABC):
    """A subclass decides where transactions begin and end."""

    def __init__(self, table: SqlTable, load: Load) -> None:
        self._table, self._load = table, load
        self._connection = table.connection
        self.columns = TargetColumns(table, load, self._before_change)

    @abstractmethod
    def open(self) -> None:
        """Called once, when the columns are known."""

    @abstractmethod
    def write(self, cells: pl.DataFrame) -> list[Refusal]: ...

    def delete(self, ids: Sequence[str]) -> Deleted:
        with self._alone():
            return self._delete(ids)

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        table, columns = self._table, self.columns
        types = columns.types(columns.key) if columns.description else []
        if not any(map(table.has_own_equality, types)):
            return columns.id_forms(ids)
        forms: list[str | None] = [None] * len(ids)

        def look_up(part: pl.DataFrame) -> None:
            stored = table.stored_keys(part[:, 1:], types)
            for place, form in zip(part.to_series(), stored, strict=True):
                forms[place] = form

        def send(part: pl.DataFrame) -> str | None:
            return _attempt(table, partial(look_up, part))

        keys = columns.keys(ids.to_list()).with_row_index("\0").drop_nulls()
        with self._alone():
            for page in keys.iter_slices(5000):  # an id that the type refuses names no row
                Refusals().send(page, page.to_series().to_list(), send)
        return pl.Series(forms, dtype=pl.String).fill_null(ids)

    def respell(self, ids: Sequence[str]) -> bool:
        """For ids of one form. Only the database knows which texts its collation tells apart."""
        types = self.columns.types(self.columns.key)
        if not any(
            one.kind in ("text", "array", "record") or (one.kind, one.scale) == ("decimal", None)
            for one in types
        ):
            return True
        with self._alone():
            table, keys = self._table, self.columns.keys(ids)
            if not table.has_row_with_both(keys, types):
                return False
            # Where a foreign key holds on to the old spelling, the row keeps that.
            _attempt(table, lambda: table.respell(keys, types))
            return True

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _alone(self) -> AbstractContextManager[None]:
        """Use the first connection, within a transaction, while no batch is on its way."""

    @abstractmethod
    def _before_change(self) -> None:
        """Free the connection for a statement that changes the columns."""

    def _encode(self, rows: pl.DataFrame, refusals: Refusals) -> EncodedRows:
        """The rows that are not refused."""
        others = rows[refusals.others(rows.height)] if refusals.by_index else rows
        return self._table.encode(others, self.columns.types(rows.columns))

    def _deliver(self, table: SqlTable, whole: EncodedRows, refusals: Refusals) -> None:
        """Send what `_encode` made, and add the rows that the database refuses."""
        key = self.columns.key if self.columns.key_is_unique else None
        upsert = table.update_or_insert if self.columns.lacking else table.upsert
        described = self.columns.description
        is_partial = bool(described and len(described.columns) > whole.rows.width)

        def send(part: pl.DataFrame) -> str | None:
            batch = whole if part.height == whole.rows.height else table.encode(part, whole.types)
            reason = _attempt(table, lambda: upsert(batch, key) if key else table.insert(batch))
            # An upsert checks a row as a new one, without the other values that it has already.
            if reason and key and is_partial and part.height == 1:
                return _attempt(table, partial(table.update_or_insert, batch, key)) and reason
            return reason

        places = refusals.others(whole.rows.height + len(refusals.by_index))
        refusals.send(whole.rows, places, send)

    def _delete(self, ids: Sequence[str]) -> Deleted:
        types = self.columns.types(self.columns.key)
        keys = self.columns.keys(ids).with_row_index("\0")
        possible = keys.drop_nulls()
        absent = set(range(len(ids))) - set(possible.to_series())

        def remove(part: pl.DataFrame) -> None:
            if not self._table.delete(part[:, 1:], types):
                absent.update(part.to_series())

        def send(part: pl.DataFrame) -> str | None:
            return _attempt(self._table, partial(remove, part))

        refusals = Refusals()
        refusals.send(possible, possible.to_series().to_list(), send)
        return Deleted(sorted(absent), refusals.in_order())


class TransactionWriter(TableWriter):
    """An append or a replace: one transaction, which `commit` ends."""

    def __init__(self, table: SqlTable, load: Load, mode: Mode) -> None:
        super().__init__(table, load)
        self._mode = mode
        self._appends = AppendLog(table, load.job)
        self._fingerprint = 0
        self._unconfirmed: AppendRecord | None = None
        """An append that committed, though its run did not live to record that."""
        self._in_transaction = False
        self._steps: frames.Spool[pl.DataFrame | Sequence[str]] | None = None
        """The rows and deletes so far, to repeat where a change of columns ends a transaction."""

    def open(self) -> None:
        if not self._table.alters_in_transaction:
            self._steps = frames.Spool()
            if self._mode == "replace":
                self.columns.postponed = {}
        if self._mode == "append":
            self._open_append()
        self._table.prepare()
        self._connection.commit()

    def write(self, cells: pl.DataFrame) -> list[Refusal]:
        rows, refusals = self._conform(cells)
        if self._mode == "append":
            self._fingerprint += int(rows.hash_rows().cast(pl.Int128).sum())
        self._deliver(self._table, self._encode(rows, refusals), refusals)
        self._keep(cells[refusals.others(cells.height)] if refusals.by_index else cells)
        return refusals.in_order()

    def delete(self, ids: Sequence[str]) -> Deleted:
        deleted = super().delete(ids)
        self._keep(ids)
        return deleted

    def commit(self) -> None:
        if self.columns.has_columns:
            self._conform(pl.DataFrame())  # an empty input makes its table too
        self._begin()
        if self._mode == "append":
            fingerprint = f"{self._fingerprint:x}"
            if self._unconfirmed and self._unconfirmed.fingerprint == fingerprint:
                log.info("The unfinished run before this one had appended these rows already.")
                self._connection.rollback()
                self._table.begin()
            self._appends.record(AppendRecord(self._load.run, fingerprint, self._load.run))
        self._connection.commit()
        self.columns.retype_postponed()

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self._begin()
        yield

    def _open_append(self) -> None:
        self._appends.prepare()
        last = self._appends.last()
        # In a load that is not complete, the ledger leaves out the rows that were committed.
        if (
            last
            and last.last_attempt == self._load.unfinished_run
            and self._load.extent == "complete"
        ):
            self._unconfirmed = last
            self._appends.record(last._replace(last_attempt=self._load.run))

    def _conform(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, Refusals]:
        if self._table.alters_in_transaction:
            self._begin()
        conformed = self.columns.conform(cells)
        self._begin()
        return conformed

    def _before_change(self) -> None:
        if self._in_transaction and not self._table.alters_in_transaction:
            self._connection.rollback()
            self._in_transaction = False

    def _begin(self) -> None:
        while not self._in_transaction:
            self._connection.commit()
            self._table.begin(is_whole_load=True)
            self._in_transaction = True
            if self._mode == "replace" and self.columns.description:
                self._empty()
            for step in self._steps or ():
                if not self._repeat(step):
                    break

    def _empty(self) -> None:
        if reason := _attempt(self._table, self._table.empty):
            raise ConfigError(
                f"Cannot empty {self._table.sql} for a replace: {reason.rstrip('.')}. "
                "Use --mode upsert with --delete-missing."
            )

    def _repeat(self, step: pl.DataFrame | Sequence[str]) -> bool:
        """Return whether the transaction is still open."""
        if not isinstance(step, pl.DataFrame):
            self._delete(step)
            return True
        rows, refusals = self.columns.conform(step)
        if self._in_transaction:
            self._deliver(self._table, self._encode(rows, refusals), refusals)
        if refused := refusals.in_order():
            raise LoadError(
                f"The columns of {self._table.name} changed during the load, and a row that it "
                f"had taken no longer fits ({refused[0].reason}). Its rows are as they were."
            )
        return self._in_transaction

    def _keep(self, step: pl.DataFrame | Sequence[str]) -> None:
        if self._steps is not None:
            self._steps.append(step)


class UpsertWriter(TableWriter):
    """Commits each batch. One batch is encoded or sent while another is on its way."""

    def __init__(self, table: SqlTable, load: Load) -> None:
        super().__init__(table, load)
        self._conforming = threading.Lock()
        self._tables = [table]
        """One for each connection."""
        self._idle: queue.SimpleQueue[SqlTable] = queue.SimpleQueue()
        self._idle.put(table)
        self._held: list[SqlTable] = []
        """Every connection, while the first has a transaction that must run alone."""
        self._may_connect = table.writes_in_parallel

    def open(self) -> None:
        self.columns.require_unique_key()
        self._table.prepare()
        self._connection.commit()

    def write(self, cells: pl.DataFrame) -> list[Refusal]:
        with suppress(DeadlockError):  # batches without a common key can still lock the same gap
            return self._write_beside_others(cells)
        with self._alone():
            rows, refusals = self.columns.conform(cells)
            self._deliver(self._table, self._encode(rows, refusals), refusals)
        return refusals.in_order()

    def commit(self) -> None:
        with self._turn():
            if self.columns.has_columns:
                self.columns.conform(pl.DataFrame())  # an empty input makes its table too

    def close(self) -> None:
        for table in self._tables[1:]:
            table.connection.close()

    def _write_beside_others(self, cells: pl.DataFrame) -> list[Refusal]:
        with self._turn():
            rows, refusals = self.columns.conform(cells)
            batch = self._encode(rows, refusals)
            self._end_change(self._connection.commit)
            if self._may_connect and self._idle.empty():
                self._connect_second()
            table = self._idle.get()
        try:
            with table.connection.alchemy.begin():
                table.begin()
                self._deliver(table, batch, refusals)
        finally:
            self._idle.put(table)
        return refusals.in_order()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._turn():
            self._before_change()
            yield

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._conforming:
            try:
                yield
            except BaseException:
                self._end_change(self._connection.rollback)
                raise
            self._end_change(self._connection.commit)

    def _before_change(self) -> None:
        if not self._held:
            self._held = [self._idle.get() for _ in self._tables]
            self._table.begin()

    def _end_change(self, end: Callable[[], None]) -> None:
        try:
            if self._held:
                end()
        finally:
            while self._held:
                self._idle.put(self._held.pop())

    def _connect_second(self) -> None:
        self._may_connect = False
        with suppress(LoadError):  # the account may be allowed only one
            second = copy.copy(self._table)
            second.connection = databases.Connection(self._connection.engine)
            with second.connection.alchemy.begin():
                second.start()
            self._tables.append(second)
            self._idle.put(second)


def _attempt(table: SqlTable, action: Callable[[], None]) -> str | None:
    """Return None, or why the database blames a row. Then nothing has changed."""
    connection = table.connection
    try:
        with connection.savepoint():
            action()
    except RowsLeftOut as reason:
        return str(reason)
    except (sa.exc.SQLAlchemyError, connection.engine.dialect.loaded_dbapi.Error) as error:
        # After a deadlock MySQL has forgotten the savepoint, so the last error is about that.
        earlier = databases.with_earlier(error)
        if any(databases.matches(connection.dialect.deadlock, each) for each in earlier):
            raise DeadlockError(
                f"Cannot write {table.sql}: another transaction and this one were waiting for "
                "each other (a deadlock). Run the load again."
            ) from error
        cause = getattr(error, "orig", None) or error
        if not table.is_about_a_row(cause):
            raise
        return table.explain(cause) or f"the database refused it: {databases.one_line(cause)}"
    return None
