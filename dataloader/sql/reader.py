"""Reads a query's result, in standard SQL. A subclass holds what a database does its way."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from dataloader.errors import ConfigError, suggestion
from dataloader.frames import MIXED, TEXT, distinct_names, to_column, to_text
from dataloader.frames.columns import mixed
from dataloader.frames.schema import ColumnType, Schema
from dataloader.frames.series import frame_of, map_stacked
from dataloader.sql import VALUE
from dataloader.sql.databases import Connection
from dataloader.sql.query import SqlQuery
from dataloader.sql.table import SqlTable, TableColumn
from dataloader.values import encode

BLOCK_BYTES = 3 << 20
_SAMPLED_ROWS = 100
_BYTES_PER_CELL = 16
_VALUE_KINDS = {"instant": "datetime", "array": "json", "any": None}
# Python has no year 0. A year BC or after 9999 does not parse.
_DATES = pl.when(pl.col(TEXT) >= "0001").then(
    pl.col(TEXT).str.to_date("%Y-%m-%d", strict=False, cache=False)
)
# polars reads a format of fixed length five times as fast as one with a fraction.
_MOMENTS = pl.when(pl.col(TEXT) >= "0001").then(
    pl.col(TEXT)
    .str.head(16)
    .str.to_datetime("%Y-%m-%d %H:%M", time_unit="us", strict=False, cache=False)
    .to_physical()
    + pl.col(TEXT)
    .str.slice(17)
    .str.strip_suffix("+00")
    .cast(pl.Decimal(8, 6), strict=False)
    .to_physical()
    .cast(pl.Int64)
)


class ResultColumn(NamedTuple):
    name: str
    type: ColumnType

    @property
    def kind(self) -> str | None:
        """The kind of its values in `dataloader.values`, unless the database does not say."""
        return _VALUE_KINDS.get(self.type.kind, self.type.kind)

    @property
    def dtype(self) -> pl.DataType:
        return self.type.dtype or (MIXED if self.kind else pl.Null())

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "datetime")


@dataclass(frozen=True)
class Selection:
    """The part of the query's result to read."""

    columns: Sequence[ResultColumn]
    where: str | None = None
    start: Any = None
    """The value of VALUE in `where`."""
    order_by: ResultColumn | None = None

    @property
    def values(self) -> list[Any]:
        return [self.start] * (self.where or "").count(VALUE)


class QueryReader:
    """Call `describe` first. Only `cancel` may be called while another thread uses the reader."""

    query: SqlQuery
    columns: list[ResultColumn]
    table: SqlTable | None = None
    """Where the query reads a table or view whole."""
    may_keep_server_waiting = False
    """False where a slow read would be cut off, or would block those who write."""
    stores_times_as_text = False
    block_bytes = BLOCK_BYTES

    def __init__(self, engine: sa.Engine) -> None:
        self.connection = Connection(engine)
        self.driver = self.connection.driver
        self._stored: dict[str, TableColumn] = {}
        self.begin()

    def begin(self) -> None:
        """Make the session read-only and patient. Standard SQL cannot, so it just never commits."""
        self.connection.alchemy.execution_options(stream_results=True)

    def result_columns(self) -> list[ResultColumn]:
        """The query's columns under the names that the database gives them."""
        with self.connection.run(self.query.sql) as result:
            names, rows = list(result.keys()), result.fetchmany(_SAMPLED_ROWS)
        kinds = [
            next((encode(row[index])[0] for row in rows if row[index] is not None), None)
            for index in range(len(names))
        ]
        return list(map(ResultColumn, names, (ColumnType(kind or "any") for kind in kinds)))

    def rows(self, sql: str, start: Any = None) -> Sequence[Any]:
        """A small result, as the driver types it."""
        return self.connection.run(sql, [start] * sql.count(VALUE)).all()

    def sample(self, column: ResultColumn, count: int) -> list[Any]:
        """Some values of a column that are not NULL."""
        present = self.statement(Selection([column], f"{self.reference(column)} IS NOT NULL"))
        with self.connection.run(present + self.connection.dialect.limit.format(count)) as result:
            return [row[0] for row in result.fetchmany(count)]

    def blocks(self, selection: Selection) -> Iterator[Any]:
        """Run a query and yield its rows raw, a few MB at a time. A short result must raise."""
        with closing(self._cursor(self.statement(selection), selection.values)) as result:
            count = 10
            while rows := result.fetchmany(count):
                cells = map(self._typed, selection.columns, zip(*rows, strict=True))
                yield (block := frame_of({str(at): one for at, one in enumerate(cells)}))
                size = block.estimated_size() + _BYTES_PER_CELL * block.height * block.width
                count = max(1, min(10 * count, int(len(rows) * self.block_bytes / size)))

    def parse(self, block: Any, columns: Sequence[ResultColumn]) -> list[pl.Series]:
        """Type a block, without the connection."""
        return list(block)

    def cancel(self) -> None:
        """Make the running call fail soon, and stop the server's work."""
        with suppress(AttributeError):  # PEP 249 has no such method, but many drivers do
            self.driver.cancel()

    def rejects_misfits(self, column: ResultColumn, is_cursor: bool) -> bool:
        """Whether a value that does not fit the column's type makes its row a reject."""
        return False

    def undated(self, column: ResultColumn) -> list[str]:
        """Conditions for the times that, like NULL, say nothing of when a row was written."""
        return []

    def open_transactions(self) -> dict[str, bool]:
        """Transactions that may yet commit, each with whether it ran under another name before."""
        return {}

    def close(self) -> None:
        # There is nothing to roll back, and a connection left in mid-result cannot.
        self.connection.alchemy.invalidate()
        self.connection.close()

    def release(self) -> None:
        """After a whole read: close, but let a pool keep a connection that can serve a writer."""
        self.close()

    def describe(self, query: SqlQuery) -> None:
        self.query = query
        found = self.result_columns()
        names = [column.name for column in found]
        self._names_clash = len({name.casefold() for name in names if name.strip()}) < len(names)
        types = (column.type for column in found)
        self.columns = list(map(ResultColumn, distinct_names(names), types))

    def describe_table(self, given: str) -> list[str]:
        """Describe the query that reads a table or view, and return its primary key."""
        inspector = sa.inspect(self.connection.alchemy)
        schema, name = find_table(inspector, given)
        self.describe_stored(schema, name)
        return inspector.get_pk_constraint(name, schema)["constrained_columns"]

    def describe_stored(
        self, schema: str | None, name: str, *, without_heirs: bool = False
    ) -> None:
        table: SqlTable = resolve_name(self.connection.dialect.table)(self.connection, name, schema)
        self.table, self._stored = table, table.columns()
        invisible = [table.quote(name) for name, each in self._stored.items() if each.invisible]
        source = "ONLY " * without_heirs + table.sql
        self.describe(SqlQuery(f"SELECT {', '.join(['*', *invisible])} FROM {source}"))

    def schema(self) -> Schema:
        """A query tells less of its columns than a table's definition, such as no NOT NULL."""
        types = {}
        for name, found in self.columns:
            if column := self._stored.get(name):
                found = replace(found, native=column.declared, nullable=bool(column.nullable))
            types[name] = replace(found, dialect=self.connection.dialect.name)
        return types

    def reference(self, column: ResultColumn) -> str:
        """How a statement around the query names one of its columns."""
        if self._names_clash:
            return f"dataloader_rows.c{self.columns.index(column)}"
        return f"dataloader_rows.{self.connection.quote(column.name)}"

    def expression(self, column: ResultColumn) -> str:
        """What to select so that `parse` gets the column's exact value."""
        return self.reference(column)

    def statement(self, selection: Selection, names: Sequence[str] = ()) -> str:
        """The query itself where that will do, else a statement around it."""
        selected = [self.expression(column) for column in selection.columns]
        if names:
            selected = [f"{one} AS {name}" for one, name in zip(selected, names, strict=True)]
        is_whole = selected == [self.reference(column) for column in self.columns]
        if is_whole and not selection.where and not selection.order_by:
            return self.query.sql
        inner = self.subquery(keeps_order=not selection.where and not selection.order_by)
        sql = f"SELECT {', '.join(selected)} FROM "
        if self._names_clash:
            numbered = ", ".join(f"c{index}" for index in range(len(self.columns)))
            sql = f"WITH dataloader_rows({numbered}) AS ({inner}) {sql}dataloader_rows"
        else:
            sql += f"({inner}) dataloader_rows"
        if selection.where:
            sql += f" WHERE {selection.where}"
        if selection.order_by:
            cursor = self.reference(selection.order_by)
            sql += f" ORDER BY CASE WHEN {cursor} IS NULL THEN 0 ELSE 1 END, {cursor}"
        return sql

    def subquery(self, keeps_order: bool) -> str:
        return self.query.sql

    def _cursor(self, sql: str, values: Sequence[Any]) -> Any:
        return self.connection.run(sql, values)

    def _typed(self, column: ResultColumn, values: Sequence[Any]) -> pl.Series:
        cells = to_column(column.name, values)
        if column.dtype == MIXED != cells.dtype:
            return as_mixed(values)
        return cells.cast(column.dtype) if cells.dtype == pl.Null else cells


def as_mixed(values: Sequence[Any]) -> pl.Series:
    return to_column("", [*values, 0, ""]).head(len(values))  # two kinds make any column MIXED


def from_texts(columns: Sequence[ResultColumn], cells: Sequence[pl.Series]) -> list[pl.Series]:
    """Parse those that are text. If a value does not fit, its column is MIXED and it is text."""
    parsed = map_stacked(_parse, cells, (column._replace(name="") for column in columns))
    return [
        values
        if values.null_count() == text.null_count()
        else text_or(column.kind, values.is_null(), to_text(values).fill_null(text))
        for column, values, text in zip(columns, parsed, cells, strict=True)
    ]


def text_or(kind: str | None, is_text: pl.Series, texts: pl.Series) -> pl.Series:
    return mixed(pl.Series(["text"]).zip_with(is_text, pl.Series([kind], dtype=pl.String)), texts)


def _parse(text: pl.Series, column: ResultColumn) -> pl.Series:
    if text.dtype != pl.String:
        return text
    if column.kind == "bytes":  # as \x00ff, where COPY doubles the backslash
        return text.str.strip_chars_start("\\x").str.decode("hex")
    if column.dtype == MIXED:
        return mixed(column.kind or "text", text)
    if column.kind == "bool":
        return text == "t"
    if column.kind == "time":
        return text.str.to_time("%H:%M:%S%.f", strict=False)
    if not column.is_time:
        return text.cast(column.dtype, strict=False)
    moments = _DATES if column.kind == "date" else _MOMENTS
    return text.to_frame(TEXT).select_seq(moments).to_series().cast(column.dtype)


def find_table(inspector: sa.Inspector, given: str) -> tuple[str | None, str]:
    """The schema and name as typed, else in any letter case."""
    qualifier, _, bare = given.rpartition(".")
    schema, name = _unquoted(qualifier) or None, _unquoted(bare)
    if schema and schema not in (schemas := inspector.get_schema_names()):
        schema = _same_but_case(schema, schemas)
        name = name if schema else _unquoted(given)
    known = inspector.get_table_names(schema)
    if name in known:
        return schema, name
    known = known + inspector.get_view_names(schema)
    if match := _same_but_case(name, known):
        return schema, match
    if inspector.has_table(name, schema):  # such as a materialized view or a foreign table
        return schema, name
    raise ConfigError(
        f"--input-table names '{given}', which the database does not have or does not show "
        f"to this account.{suggestion(name, known)}"
    )


def _unquoted(name: str) -> str:
    return re.sub(r'^"(.+)"$|^`(.+)`$|^\[(.+)\]$', r"\1\2\3", name)


def _same_but_case(name: str, known: Sequence[str]) -> str | None:
    matches = [other for other in known if other.casefold() == name.strip().casefold()]
    return matches[0] if len(matches) == 1 else None
