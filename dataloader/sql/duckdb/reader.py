"""Reads DuckDB in Arrow batches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from dataloader.frames.schema import TEXT, ColumnType
from dataloader.sql.duckdb.engine import COLUMNS, as_read, limit_memory, read_frames, read_type
from dataloader.sql.reader import QueryReader, ResultColumn, Selection, from_texts
from dataloader.sql.table import SqlTable, TableColumn

_NESTED = re.compile(r"(STRUCT|MAP|UNION)\(|.*\]$", re.DOTALL)


class DuckDbTable(SqlTable):
    """Only for reading: `destinations.staged` writes."""

    def columns(self) -> dict[str, TableColumn]:
        found = self.connection.driver.execute(COLUMNS, [self.schema or "main", self.name])
        return {name: TableColumn(*rest) for name, *rest in found.fetchall()}


class DuckDbReader(QueryReader):
    def begin(self) -> None:
        """The file is open read-only."""

    def result_columns(self) -> list[ResultColumn]:
        result = self.driver.sql(self.query.sql)
        return list(map(ResultColumn, result.columns, map(_type, map(str, result.types))))

    def expression(self, column: ResultColumn) -> str:
        reference = self.reference(column)
        is_nested = _NESTED.match(column.type.native)
        return as_read(f"to_json({reference})" if is_nested else reference, column.type)

    def blocks(self, selection: Selection) -> Iterator[Any]:
        if not self.table:  # a user's query may need what it likes
            limit_memory(self.driver, None)
        statement = self.connection.spelled(self.statement(selection))
        for rows in read_frames(self.driver, statement, selection.values):
            count = max(1, int(rows.height * self.block_bytes / (rows.estimated_size() or 1)))
            for part in rows.iter_slices(count):
                yield part.get_columns()

    def parse(self, block: Any, columns: Sequence[ResultColumn]) -> list[pl.Series]:
        cells = [
            one.alias("") if one.dtype == pl.String else one.cast(column.dtype)
            for column, one in zip(columns, block, strict=True)
        ]
        return from_texts(columns, cells)

    def undated(self, column: ResultColumn) -> list[str]:
        return [f"NOT isfinite({self.reference(column)})"]

    def cancel(self) -> None:
        self.driver.interrupt()


def _type(declared: str) -> ColumnType:
    found = read_type(declared)
    if _NESTED.match(declared):
        found = ColumnType("json")
    elif declared.endswith("HUGEINT"):
        found = ColumnType("decimal", 39, 0)
    elif found.kind in ("any", "duration"):  # an interval may count months
        found = TEXT
    return replace(found, native=declared)
