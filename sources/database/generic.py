"""Any database that SQLAlchemy reaches, through the values that its driver makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import polars as pl
import sqlalchemy as sa

from dataloader.frames import MIXED, to_column
from dataloader.values import encode

from .columns import Column
from .reader import BLOCK_BYTES, START, Reader, Selection

_SAMPLED_ROWS = 100
_BYTES_PER_CELL = 50
_PLACEHOLDERS = {
    "qmark": "?",
    "numeric": ":1",
    "numeric_dollar": "$1",
    "named": ":mark",
    "format": "%s",
    "pyformat": "%(mark)s",
}


class GenericReader(Reader):
    """SQL has no portable way to make a session read-only, so this one just never commits."""

    may_keep_server_waiting = False

    def begin(self) -> None:
        self.connection.execution_options(stream_results=True)

    def result_columns(self) -> list[Column]:
        with closing(self._execute(self.query.sql)) as result:
            names, rows = list(result.keys()), result.fetchmany(_SAMPLED_ROWS)
        columns = []
        for index, name in enumerate(names):
            values = [row[index] for row in rows if row[index] is not None]
            kind = encode(values[0])[0] if values else None
            columns.append(Column(name, kind, to_column(name, values).dtype))
        return columns

    def rows(self, sql: str, start: Any = None) -> Sequence[Any]:
        return self._execute(sql, start).all()

    def sample(self, column: Column, count: int) -> list[Any]:
        present = Selection([column], f"{self.reference(column)} IS NOT NULL")
        with closing(self._execute(self.statement(present))) as result:
            return [row[0] for row in result.fetchmany(count)]

    def blocks(self, selection: Selection) -> Iterator[list[pl.Series]]:
        with closing(self.cursor(self.statement(selection), selection.start)) as result:
            count = 10
            while rows := result.fetchmany(count):
                block = list(map(self.typed, selection.columns, zip(*rows, strict=True)))
                yield block
                size = sum(cells.estimated_size() + _BYTES_PER_CELL * len(rows) for cells in block)
                count = max(1, min(10 * count, int(len(rows) * BLOCK_BYTES / size)))

    def cursor(self, sql: str, start: Any) -> Any:
        """What `blocks` fetches from."""
        return self._execute(sql, start)

    def parse(self, block: list[pl.Series], columns: Sequence[Column]) -> list[pl.Series]:
        return block

    def typed(self, column: Column, values: Sequence[Any]) -> pl.Series:
        cells = to_column(column.name, values)
        if cells.dtype == pl.Null or (column.dtype == MIXED and cells.dtype != MIXED):
            return _as_declared(column, values)
        return cells

    def cancel(self) -> None:
        with suppress(AttributeError):  # PEP 249 has no such method, but many drivers do
            self.driver.cancel()

    def _execute(self, sql: str, start: Any = None) -> sa.CursorResult[Any]:
        # Not `sa.text`, which finds parameters inside the user's strings and comments.
        if START not in sql:
            return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
        style = self.connection.dialect.paramstyle
        if style in ("format", "pyformat"):
            sql = sql.replace("%", "%%")
        parameters = (start,) if self.connection.dialect.positional else {"mark": start}
        return self.connection.exec_driver_sql(sql.replace(START, _PLACEHOLDERS[style]), parameters)


def _as_declared(column: Column, values: Sequence[Any]) -> pl.Series:
    if column.dtype != MIXED:
        return pl.Series(column.name, values, column.dtype)
    # Two values of different kinds make the column MIXED.
    return to_column(column.name, [*values, 0, ""]).head(len(values))
