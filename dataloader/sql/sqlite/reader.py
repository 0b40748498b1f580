"""Reads SQLite, typing values by what their column is declared to hold."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import orjson
import polars as pl
import sqlalchemy as sa

from dataloader.errors import ConfigError
from dataloader.formats.json.literals import respelled
from dataloader.frames.schema import INT, ColumnType
from dataloader.sql import VALUE
from dataloader.sql.databases import database_file
from dataloader.sql.reader import QueryReader, ResultColumn
from dataloader.values import DECODERS

# The first that occurs in the declared type counts.
_KINDS = {
    "JSON": "json",
    "UUID": "uuid",
    "DECIMAL": "decimal",
    "NUMERIC": "decimal",
    "BOOL": "bool",
    "DATETIME": "datetime",
    "TIMESTAMP": "datetime",
    "DATE": "date",
    "TIME": "time",
    "INT": "int",
    "BLOB": "bytes",
    **dict.fromkeys(("CHAR", "CLOB", "TEXT"), "text"),
    **dict.fromkeys(("REAL", "FLOA", "DOUB"), "float"),
}
# Python would parse more than this, but not without a change: it drops a seventh decimal, say.
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?"
_SHAPES = {
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "datetime": re.compile(rf"\d{{4}}-\d\d-\d\d([T ]{_CLOCK})?"),
    "time": re.compile(_CLOCK),
    "decimal": re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d{1,3})?"),
    "uuid": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "json": re.compile(r'\s*([\[{"]|true|false|null).*', re.S),
}
# As a Python value, the JSON `null` or `"a"` would not be known for JSON.
_DECODERS = DECODERS | {"json": lambda text: orjson.Fragment(respelled(text))}


class SqliteReader(QueryReader):
    stores_times_as_text = True

    def __init__(self, engine: sa.Engine) -> None:
        path = database_file(engine.url)
        if path and not os.path.isfile(path):
            raise ConfigError(
                f"There is no SQLite database at {path}. Write sqlite:///FILE for a relative "
                "path, and sqlite:////FOLDER/FILE for an absolute one."
            )
        super().__init__(engine)

    def begin(self) -> None:
        """Writes are refused once `result_columns` has made its view."""

    def result_columns(self) -> list[ResultColumn]:
        # The driver tells no types, but SQLite tells those of a view.
        self.connection.run(f"CREATE TEMP VIEW dataloader_types AS {self.query.sql}")
        self.connection.refuse_writes()
        declared = self.rows("SELECT type FROM temp.pragma_table_info('dataloader_types')")
        columns = []
        for column, (name,) in zip(super().result_columns(), declared, strict=True):
            # Since 3.41, a view also says BLOB of a column that has no type.
            if name == "BLOB" and not self._has_stored_type(column.name):
                name = ""
            found = _named_type(name)
            columns.append(column if found.kind == "any" else column._replace(type=found))
        return columns

    def _has_stored_type(self, column: str) -> bool:
        if not (self.table and column in self._stored and self._stored[column].declared):
            return False
        find = f"SELECT type FROM sqlite_master WHERE name = {VALUE} COLLATE NOCASE"
        return ("table",) in self.rows(find, self.table.name)

    def _cursor(self, sql: str, values: Sequence[Any]) -> Any:
        # SQLAlchemy would wrap every row in an object of its own.
        return self.driver.execute(self.connection.spelled(sql), values)

    def _typed(self, column: ResultColumn, values: Sequence[Any]) -> pl.Series:
        if column.kind == "bool":
            values = [bool(one) if type(one) is int and 0 <= one <= 1 else one for one in values]
        elif column.kind in _SHAPES:
            values = list(_as_kind(column.kind, values))
        return super()._typed(column, values)

    def cancel(self) -> None:
        self.driver.interrupt()


def _named_type(declared: str) -> ColumnType:
    """What a declared type is meant to hold, whatever SQLite makes of the values."""
    kind = next((kind for word, kind in _KINDS.items() if word in declared.upper()), "any")
    return replace(INT if kind == "int" else ColumnType(kind), native=declared)


def _as_kind(kind: str, values: Sequence[Any]) -> Iterator[Any]:
    has_shape, decode = _SHAPES[kind].fullmatch, _DECODERS[kind]
    for value in values:
        if type(value) is str:
            try:  # `suppress` would take longer than the rest
                yield decode(value) if has_shape(value) else value
            except (ValueError, ArithmeticError, RecursionError):
                yield value
        else:
            is_decimal = kind == "decimal" and isinstance(value, int | float)
            yield Decimal(repr(value)) if is_decimal else value
