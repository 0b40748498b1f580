"""The transactions of a load. An upsert commits each batch; an append or replace is just one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial

import polars as pl
import sqlalchemy as sa

from dataloader import databases, frames
from dataloader.destinations.base import Deleted, Load, Refusal
from dataloader.destinations.sql.layout import Layout
from dataloader.destinations.sql.markers import Append, Appends
from dataloader.destinations.sql.table import Table
from dataloader.destinations.tabular.matching import key_columns
from dataloader.destinations.tabular.modes import Mode
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.errors import LoadError
from dataloader.mapping.records import Facet

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, table: Table, mode: Mode, load: Load) -> None:
        self._table, self._mode, self._load = table, mode, load
        self._connection = table.session.connection
        self._appends = Appends(table, load.job)
        self.layout = Layout(table, load.job, load.timezone, self._before_change)
        self.written = 0
        self._fingerprint = 0
        self._unconfirmed: Append | None = None
        """An append that committed, though its run did not live to record that."""
        self._is_open = False
        self._in_transaction = False
        self._steps: frames.Spool[pl.DataFrame | Sequence[str]] | None = None
        """The transaction's rows and deletes, to repeat after a change of columns has ended it."""

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self.layout.expect(facets, key)
        if self._is_open:
            return
        self._is_open = True
        if self._mode == "upsert":
            self.layout.require_unique_key()
        elif not self._table.alters_in_transaction:
            self._steps = frames.Spool()
        if self._mode == "append":
            self._open_append()
        self._connection.commit()

    def write(self, cells: pl.DataFrame) -> list[Refusal]:
        if not self.layout.has_columns:
            return [Refusal(index, "the row has no columns") for index in range(cells.height)]
        rows, refusals = self._conform(cells)
        if self._mode == "append":
            self._fingerprint += int(rows.hash_rows().cast(pl.Int128).sum())
        refusals.send_others(rows, self._send)
        self.written += cells.height - len(refusals.by_index)
        self._finish_step(cells[refusals.others(cells.height)] if refusals.by_index else cells)
        return refusals.in_order()

    def delete(self, ids: Sequence[str]) -> Deleted:
        if not (self.layout.key and self.layout.description):
            return Deleted(absent=range(len(ids)))
        self._begin()
        deleted = self._delete(ids)
        self._finish_step(ids)
        return deleted

    def commit(self) -> None:
        if self.layout.has_columns:
            self._conform(pl.DataFrame())  # an empty input makes its table too
        self._begin()
        if self._mode == "append":
            fingerprint = f"{self._fingerprint:x}"
            if self._unconfirmed and self._unconfirmed.fingerprint == fingerprint:
                log.info("The unfinished run before this one had appended these rows already.")
                self._connection.rollback()
                self._table.begin()
            self._appends.record(Append(self._load.run, fingerprint, self._load.run))
        self._connection.commit()

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    def _open_append(self) -> None:
        self._appends.prepare()
        last = self._appends.last()
        # Other loads than complete ones have the ledger to leave out what was committed.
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
        conformed = self.layout.conform(cells)
        self._begin()
        return conformed

    def _before_change(self) -> None:
        if self._in_transaction and not self._table.alters_in_transaction:
            self._connection.rollback()
            self._in_transaction = False

    def _begin(self) -> None:
        while not self._in_transaction:
            self._connection.commit()
            self._table.begin()
            self._in_transaction = True
            if self._mode == "replace" and self.layout.description:
                self._table.empty()
            for step in self._steps or ():
                if not self._repeat(step):
                    break

    def _repeat(self, step: pl.DataFrame | Sequence[str]) -> bool:
        """Return whether the transaction is still open."""
        if not isinstance(step, pl.DataFrame):
            self._delete(step)
            return True
        rows, refusals = self.layout.conform(step)
        if self._in_transaction:
            refusals.send_others(rows, self._send)
        if refused := refusals.in_order():
            raise LoadError(
                f"The columns of {self._table.name} changed during the load, and a row that it "
                f"had taken no longer fits ({refused[0].reason}). Its rows are as they were."
            )
        return self._in_transaction

    def _finish_step(self, step: pl.DataFrame | Sequence[str]) -> None:
        if self._mode == "upsert":
            self._connection.commit()
            self._in_transaction = False
        elif self._steps is not None:
            self._steps.append(step)

    def _send(self, rows: pl.DataFrame) -> str | None:
        types = self.layout.types(rows.columns)
        if self.layout.key_is_unique:
            return self._attempt(partial(self._table.upsert, rows, types, self.layout.key))
        return self._attempt(partial(self._table.insert, rows, types))

    def _delete(self, ids: Sequence[str]) -> Deleted:
        types = self.layout.types(self.layout.key)
        wanted = zip(self.layout.key, key_columns(ids, types), types, strict=True)
        keys = pl.DataFrame(
            {name: self.layout.fit(column, type_) for name, column, type_ in wanted}
        ).with_row_index("\0")
        absent = set(range(len(ids))) - set(keys.drop_nulls().to_series())

        def remove(part: pl.DataFrame) -> None:
            # Only a count comes back, so a batch that is partly there is undone and halved.
            count = self._table.delete(part[:, 1:], types)
            if not count:
                absent.update(part.to_series())
            elif count != part.height > 1:
                raise _PartlyAbsent

        def send(part: pl.DataFrame) -> str | None:
            try:
                return self._attempt(partial(remove, part))
            except _PartlyAbsent:
                return "partly absent"

        refusals = Refusals()
        refusals.add(absent, "no key of this table")
        refusals.send_others(keys, send)
        refused = [refusal for refusal in refusals.in_order() if refusal.index not in absent]
        return Deleted(sorted(absent), refused)

    def _attempt(self, action: Callable[[], None]) -> str | None:
        """Return None, or why the database blames a row. Then nothing has changed."""
        engine = self._connection.engine
        try:
            with (
                databases.translated_errors(engine, "the database refused it"),
                self._connection.begin_nested(),
            ):
                action()
        except LoadError as error:
            cause = error.__cause__
            assert cause
            from_driver = cause.orig if isinstance(cause, sa.exc.DBAPIError) else cause
            if from_driver is None or not self._table.is_about_a_row(from_driver):
                raise cause from None
            return self._table.explain(from_driver) or str(error)
        return None


class _PartlyAbsent(Exception):
    pass
