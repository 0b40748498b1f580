"""Reads MySQL and MariaDB straight off the socket."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl
from pymysql.constants import FIELD_TYPE, FLAG

from dataloader.frames.schema import TEXT
from dataloader.frames.series import starts_with, without
from dataloader.sql import VALUE
from dataloader.sql.mysql.rows import row_blocks, split_cells
from dataloader.sql.mysql.types import read_mysql_type
from dataloader.sql.reader import QueryReader, ResultColumn, Selection, as_mixed, from_texts
from dataloader.sql.type_names import split_type_name

_NO_LIMIT = 2**64 - 1
_YEAR = 365 * 86400
_BINARY_CHARSET = 63
SESSION = f"""
    SET SESSION net_write_timeout = {_YEAR}, wait_timeout = {_YEAR}, sql_safe_updates = 0,
        sql_big_selects = 1, sql_select_limit = {_NO_LIMIT}
    /*M!100300 , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */
"""
_TIME_LIMITS = "SHOW VARIABLES WHERE Variable_name IN ('max_statement_time', 'max_execution_time')"
# MariaDB sends both types as text: its JSON is text with a check.
_MARIADB_KINDS = f"""
    SELECT column_name, 'uuid' FROM information_schema.columns
    WHERE table_schema = {VALUE} AND table_name = {VALUE} AND data_type = 'uuid'
    UNION ALL
    SELECT constraint_name, 'json' FROM information_schema.check_constraints
    WHERE constraint_schema = {VALUE} AND table_name = {VALUE}
        AND check_clause IN (
            CONCAT('json_valid(`', constraint_name, '`)'),
            CONCAT('json_valid("', constraint_name, '")')
        )
"""
_RESULT_TYPES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.NEWDATE: "date",
    FIELD_TYPE.NULL: "text",
} | {
    getattr(FIELD_TYPE, name.upper()): name
    for name in ("float", "double", "year", "date", "time", "datetime", "timestamp", "json")
}


class MysqlReader(QueryReader):
    def begin(self) -> None:
        run = self.connection.run
        run(SESSION)
        self.connection.refuse_writes()
        run("START TRANSACTION")
        limits = run(_TIME_LIMITS).all()
        self.may_keep_server_waiting = not any(float(limit) for _, limit in limits)

    def result_columns(self) -> list[ResultColumn]:
        # Only the query as it stands may repeat a name, and tells each column's table.
        self.connection.run("SET SESSION sql_select_limit = 0")
        with self.driver.cursor() as cursor:
            cursor.execute(self.query.sql[: self.query.clauses.get("limit")])
            fields = cursor._result.fields
        self.connection.run(f"SET SESSION sql_select_limit = {_NO_LIMIT}")
        kinds: dict[tuple[Any, ...], str] = {}
        if "MariaDB" in self.driver.get_server_info():
            for table in {(field.db, field.org_table) for field in fields if field.db}:
                found = self.connection.run(_MARIADB_KINDS, (table[0].decode(), table[1]) * 2)
                kinds |= {(*table, name): kind for name, kind in found}
        return [_column(one, kinds.get((one.db, one.org_table, one.org_name))) for one in fields]

    def rejects_misfits(self, column: ResultColumn, is_cursor: bool) -> bool:
        return column.is_time or column.kind == "text"

    def undated(self, column: ResultColumn) -> list[str]:
        # Comparing a TIMESTAMP with a year before 1970 finds nothing, or bypasses the index.
        test = "= 0" if column.type.kind == "instant" else "< '0001-01-02'"
        return [f"{self.reference(column)} {test}"]

    def expression(self, column: ResultColumn) -> str:
        # The server prints a FLOAT to six digits, and a BIT as bytes or digits by its plan.
        suffix = {"float": " + 0e0", "bit": " + 0"}.get(split_type_name(column.type.native)[0], "")
        return self.reference(column) + suffix

    def subquery(self, keeps_order: bool) -> str:
        words = set(self.query.clauses)
        # MariaDB drops the ORDER BY of a subquery that has no limit.
        if keeps_order and "order" in words and not words & {"limit", "fetch", "offset"}:
            return f"{self.query.sql} LIMIT {_NO_LIMIT}"
        return self.query.sql

    def blocks(self, selection: Selection) -> Iterator[Any]:
        sql = self.connection.bound(self.statement(selection), selection.values)
        return row_blocks(self.driver, sql)

    def parse(self, block: list[bytes], columns: Sequence[ResultColumn]) -> list[pl.Series]:
        return from_texts(columns, list(map(_text, columns, split_cells(block, len(columns)))))

    def cancel(self) -> None:
        with suppress(OSError, AttributeError):  # closed already
            self.driver._sock.shutdown(socket.SHUT_RDWR)
        with self.connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL {int(self.driver.thread_id())}")


def _column(field: Any, declared: str | None) -> ResultColumn:
    code, is_unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        sign_and_point = (not is_unsigned) + (field.scale > 0)
        declared = f"decimal({field.length - sign_and_point},{field.scale})"
    elif code == FIELD_TYPE.BIT:
        declared = f"bit({field.length})"
    elif not declared:
        other = "longblob" if field.charsetnr == _BINARY_CHARSET else "longtext"
        declared = _RESULT_TYPES.get(code, other)
        declared += " unsigned" * (is_unsigned and declared.endswith("int"))
    # A TIME is a duration of up to 838 hours either way, or a time of day.
    found = TEXT if declared == "time" else read_mysql_type(declared, ours=False)
    if code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
        found = replace(found, scale=min(field.scale, 6))
    return ResultColumn(field.name, replace(found, native=declared))


def _text(column: ResultColumn, cells: pl.Series) -> pl.Series:
    if column.kind == "bytes":
        return cells
    try:
        text = cells.cast(pl.String)
    except pl.exceptions.ComputeError:  # the server lets halves of surrogate pairs through
        return as_mixed(list(map(_decoded, cells)))
    if column.is_time and (is_zero := starts_with(text, "0000-00-00")).any():
        text = without(text, is_zero)
    elif column.type.native == "time":
        text = text.str.replace(r"\.0+$", "")
    elif column.type.native == "float":
        text = text.cast(pl.Float64).cast(pl.Float32).cast(pl.String)
    return text


def _decoded(cell: bytes | None) -> str | bytes | None:
    try:
        return None if cell is None else cell.decode()
    except UnicodeDecodeError:
        return cell
