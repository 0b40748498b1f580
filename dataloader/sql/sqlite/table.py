"""Writes a SQLite table with statements of many rows."""

from __future__ import annotations

import math
import re
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from dataloader import frames
from dataloader.frames.schema import FLOAT, INT, TEXT, ColumnType, signed, unnamed
from dataloader.frames.series import is_empty, map_stacked
from dataloader.frames.times import time_texts
from dataloader.sql import VALUE
from dataloader.sql.table import EncodedRows, SqlTable, TableColumn, TableInfo
from dataloader.sql.type_names import read_type_name
from dataloader.values import decode, encode

# Exact decimals are TEXT: under any other type SQLite makes them floats.
_NAMES = {
    "int": "INTEGER",
    "float": "REAL",
    "bool": "BOOLEAN",
    "date": "DATE",
    "datetime": "DATETIME",
    "instant": "DATETIME",
    "time": "TIME",
    "bytes": "BLOB",
}
# Text that a column of numeric affinity stores as a number, and gives back in another spelling.
_RESPELLED = r"^(\s*[+-]?(\d*\.\d*|[\d.]+[eE][+-]?\d+|0\d+|\d{19,})|\s*\+\d+|\s+-?\d+|-?\d+\s)\s*$"
_REPLACES_ROWS = re.compile(r"(?i)(?<!NULL)(?<!\s)\s*\bON\s+CONFLICT\s+REPLACE")
_VALUES_PER_STATEMENT = 2560 if sqlite3.sqlite_version_info >= (3, 32) else 999
_ROWS_MADE_AT_ONCE = 250
_NULL = math.nan  # SQLite stores it as NULL, and for None the driver would look for an adapter
_CACHE_KIB = 16 * 1024
_PAGE_BYTES = 32 * 1024
_COLUMNS = f"""
    SELECT name, type, NOT "notnull",
           dflt_value IS NOT NULL OR hidden OR pk AND upper(type) = 'INTEGER', hidden > 1
    FROM pragma_table_xinfo({VALUE})
"""


class SqliteTable(SqlTable):
    alters_in_transaction = True
    retypes = True
    _definition = ""
    _unique_keys = 0
    _upserts = False

    @staticmethod
    def folded(name: str) -> str:
        return name.encode().lower().decode()

    def start(self) -> None:
        self.run(f"PRAGMA page_size = {_PAGE_BYTES}")  # only a new file takes it
        # In this order, or the cache keeps its number of pages and grows with their size.
        self.run(f"PRAGMA cache_size = -{_CACHE_KIB}")
        # Under FULL, a power cut can bring back the journal of the last commit, and so undo it.
        self.run("PRAGMA synchronous = EXTRA")

    def refuse_obstacles(self, mode: str, ours: bool) -> None:
        self._upserts = mode == "upsert"
        self._choose_on_conflict()

    def begin(self, is_whole_load: bool = False) -> None:
        self.run("BEGIN IMMEDIATE")

    def columns(self) -> dict[str, TableColumn]:
        return {name: TableColumn(*rest) for name, *rest in self.run(_COLUMNS, [self.name])}

    def describe(self) -> TableInfo | None:
        run, name = self.run, [self.name]
        find = f"SELECT type, sql FROM sqlite_master WHERE name = {VALUE} COLLATE NOCASE"
        found = run(f"{find} AND type <> 'trigger'", name).first()
        if found is None:
            return None
        if found.type != "table":
            raise self._not_a_table()
        key = run(f"SELECT name FROM pragma_table_info({VALUE}) WHERE pk", name).scalars()
        indexes = f'SELECT name FROM pragma_index_list({VALUE}) WHERE "unique" AND NOT partial'
        unique = [set(key)] + [
            set(run(f"SELECT name FROM pragma_index_info({VALUE})", [index]).scalars())
            for index in run(indexes, name).scalars().all()
        ]
        self._definition, self._unique_keys = (
            found.sql,
            len({*map(frozenset, filter(None, unique))}),
        )
        self._choose_on_conflict()
        return TableInfo(self.columns(), unique, re.findall(r"CONSTRAINT (\w+) CHECK", found.sql))

    def type_name(self, wanted: ColumnType, keys: int = 0) -> str:
        return _NAMES.get(wanted.kind, "TEXT")

    def read_type(self, declared: str, ours: bool) -> ColumnType:
        # The rules of https://www.sqlite.org/datatype3.html, section 3.1, in their order.
        upper = declared.upper()
        if "INT" in upper:
            return INT
        if re.search("CHAR|CLOB|TEXT", upper):
            return TEXT
        if "BLOB" in upper or upper in ("", "ANY"):
            return ColumnType("bytes" if "BLOB" in upper else "any")
        if re.search("REAL|FLOA|DOUB", upper):
            return FLOAT
        named = read_type_name(declared)
        if named.kind == "decimal":
            return FLOAT
        is_text = named.kind in ("text", "json", "uuid")
        return replace(named, unlike=_RESPELLED) if is_text else named

    def retype(self, name: str, old: TableColumn, declared: str) -> bool:
        """Rebuild the table, as SQLite has no statement for this."""
        run, quote = self.run, self.quote
        find = f"SELECT sql FROM sqlite_master WHERE tbl_name = {VALUE} COLLATE NOCASE"
        create, *indexes_and_triggers = run(
            f"{find} AND sql IS NOT NULL ORDER BY type <> 'table'", [self.name]
        ).scalars()
        definition = re.compile(rf"(?<=[(\s]){re.escape(f'{quote(name)} {old.declared}')}(?!\w)")
        create, matches = definition.subn(lambda _: self._column_sql(name, declared), create)
        if matches != 1:
            return False
        # SQLite's own text of a float has only 15 digits.
        self.connection.driver.create_function("exact_text", 1, lambda value: encode(value)[1])
        names = run(f"SELECT name FROM pragma_table_info({VALUE})", [self.name]).scalars().all()
        value = quote(name)
        if declared == "TEXT":
            value = f"exact_text({value})"
        elif {old.declared, declared} == {"DATE", "DATETIME"}:  # each has a function of its name
            value = f"coalesce({declared}({value}), {value})"
        kept = [value if each == name else quote(each) for each in names]
        run(f"CREATE TEMP TABLE dataloader_kept AS SELECT {', '.join(kept)} FROM {self.sql}")
        run(f"DROP TABLE {self.sql}")
        run(create)
        run(f"INSERT INTO {self.sql} ({self.listed(names)}) SELECT * FROM dataloader_kept")
        for statement in ("DROP TABLE temp.dataloader_kept", *indexes_and_triggers):
            run(statement)
        return True

    def require(self, name: str, old: TableColumn, is_required: bool) -> None:
        before = replace(old, declared=old.declared + " NOT NULL" * (not old.nullable))
        self.retype(name, before, old.declared + " NOT NULL" * is_required)

    def _parameters(self, column: pl.Series, type_: ColumnType) -> list[Any]:
        return _values(_as_stored(column))

    def encode(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> EncodedRows:
        return EncodedRows(rows, types, pl.DataFrame(map_stacked(_as_stored, rows)))

    def insert(self, batch: EncodedRows, ending: str = "") -> None:
        width = batch.rows.width
        opening, marks = self._insert_into(batch.rows.columns), f"({','.join('?' * width)})"
        most = max(_VALUES_PER_STATEMENT // width, 1)
        # Made just before they are sent, the values are still in the CPU's cache.
        for part in batch.encoded.iter_slices(most * math.ceil(_ROWS_MADE_AT_ONCE / most)):
            flat: list[Any] = [_NULL] * (part.height * width)
            for position, column in enumerate(part):
                if not column.has_nulls():
                    flat[position::width] = _values(column)
                elif not is_empty(column):
                    flat[position::width] = [_NULL if v is None else v for v in _values(column)]
            start = 0
            for count in _few_sizes(part.height, most):
                statement = f"{opening} VALUES {','.join([marks] * count)}{ending}"
                cells = flat[start : start + count * width]
                self._expect(self.connection.driver.execute(statement, cells).rowcount, count)
                start += count * width

    def upsert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        changed = [name for name in batch.rows.columns if name not in key] or key
        update = ", ".join(f"{name} = excluded.{name}" for name in map(self.quote, changed))
        self.insert(batch, f" ON CONFLICT ({self.listed(key)}) DO UPDATE SET {update}")

    def _equals(self, name: str, type_: ColumnType) -> str:
        # An id is text, which in a column without a type equals no number.
        quoted = self.quote(name)
        return f"CAST({quoted} AS TEXT) = {VALUE}" if type_.kind == "any" else f"{quoted} = {VALUE}"

    def _choose_on_conflict(self) -> None:
        """With OR FAIL, SQLite saves the work of undoing a statement, which the savepoint does.

        It also overrides the ON CONFLICT of the table and its triggers. That is wanted only where
        the table would leave a row out unannounced or end the transaction, or an upsert would
        remove a row of another key.
        """
        policies = set(re.findall(r"\bON\s+CONFLICT\s+(\w+)", self._definition.upper()))
        harms = policies & {"IGNORE", "ROLLBACK"} or (
            self._upserts and self._unique_keys > 1 and _REPLACES_ROWS.search(self._definition)
        )
        triggers = (
            f"SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {VALUE} "
            "COLLATE NOCASE"
        )
        has_own_ways = policies or self.run(triggers, [self.name]).first()
        self._on_conflict = " OR FAIL" if harms or not has_own_ways else ""


def _as_stored(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:  # the driver would look for an adapter for each
        return column.cast(pl.Int8)
    if not isinstance(column.dtype, pl.Date | pl.Datetime):
        return column
    # With a space, as SQLite's own functions write it.
    return time_texts(unnamed(column), " ").alias(column.name)


def _values(column: pl.Series) -> list[Any]:
    if column.dtype != frames.MIXED:
        return column.to_list()
    return list(map(_value, *column.struct.unnest()))


def _value(kind: str | None, text: str) -> Any:
    """A value in the storage class that holds it exactly."""
    if kind in ("int", "decimal"):
        if re.fullmatch(r"-?\d{1,19}", text) and signed(64)[0] <= int(text) <= signed(64)[1]:
            return int(text)
        return float(text) if Decimal(repr(float(text))) == Decimal(text) else text
    if kind == "datetime":
        return text.replace("T", " ")
    return decode(kind, text) if kind in ("float", "bool", "bytes") else text


def _few_sizes(count: int, most: int) -> Iterator[int]:
    """Parts of `most`, then of an eighth and so on, as each size is a statement to compile."""
    while count:
        full, count = divmod(count, most)
        yield from [most] * full
        most = max(most // 8, 1)
