"""An append or a replace: one transaction, which `commit` ends."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Deleted, Load, Refusal
from dataloader.destinations.sql.markers import Append, Appends
from dataloader.destinations.sql.table import Table
from dataloader.destinations.sql.writer import Writer
from dataloader.destinations.tabular.modes import Mode
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.errors import LoadError

log = logging.getLogger(__name__)


class Transaction(Writer):
    def __init__(self, table: Table, load: Load, mode: Mode) -> None:
        super().__init__(table, load)
        self._mode = mode
        self._appends = Appends(table, load.job)
        self._fingerprint = 0
        self._unconfirmed: Append | None = None
        """An append that committed, though its run did not live to record that."""
        self._in_transaction = False
        self._steps: frames.Spool[pl.DataFrame | Sequence[str]] | None = None
        """The rows and deletes so far, to repeat where a change of columns ends a transaction."""

    def open(self) -> None:
        if not self._table.alters_in_transaction:
            self._steps = frames.Spool()
            if self._mode == "replace":
                self.layout.postponed = {}
        if self._mode == "append":
            self._open_append()
        self._connection.commit()

    def write(self, cells: pl.DataFrame) -> list[Refusal]:
        rows, refusals = self._conform(cells)
        if self._mode == "append":
            self._fingerprint += int(rows.hash_rows().cast(pl.Int128).sum())
        self._deliver(self._table, self._encode(rows, refusals), refusals)
        self._keep(cells[refusals.others(cells.height)] if refusals.by_index else cells)
        return refusals.in_order()

    def delete(self, ids: Sequence[str]) -> Deleted:
        self._begin()
        deleted = self._delete(ids)
        self._keep(ids)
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
        self.layout.retype_postponed()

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
