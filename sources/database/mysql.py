"""MySQL and MariaDB."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
from pymysql.constants import FIELD_TYPE, FLAG

from dataloader.frames import to_column

from .columns import UTC_DATETIME, Column, from_text
from .mysql_rows import row_blocks, split_cells
from .reader import Selection, ServerReader

_NO_LIMIT = 2**64 - 1
_YEAR = 365 * 86400
_BINARY_CHARSET = 63
_SESSION = f"""
    SET SESSION net_write_timeout = {_YEAR}, wait_timeout = {_YEAR}
    /*M!100300 , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */
"""
_TIME_LIMITS = "SHOW VARIABLES WHERE Variable_name IN ('max_statement_time', 'max_execution_time')"
# MariaDB sends both types as text: its JSON is text with a check.
_MARIADB_KINDS = """
    SELECT column_name, 'uuid' FROM information_schema.columns
    WHERE table_schema = %s AND table_name = %s AND data_type = 'uuid'
    UNION ALL
    SELECT constraint_name, 'json' FROM information_schema.check_constraints
    WHERE constraint_schema = %s AND table_name = %s
        AND check_clause IN (
            CONCAT('json_valid(`', constraint_name, '`)'),
            CONCAT('json_valid("', constraint_name, '")')
        )
"""
_TYPE_NAMES = {code: name for name, code in vars(FIELD_TYPE).items() if name.isupper()}
_KINDS = {
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.NULL: "text",
    FIELD_TYPE.TIME: "text",  # a duration of up to 838 hours either way, or a time of day
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE), "date"),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), "float"),
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24), "int"),
    **dict.fromkeys((FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR, FIELD_TYPE.BIT), "int"),
}


class MysqlReader(ServerReader):
    def begin(self) -> None:
        self.fetch(_SESSION)
        self.fetch("START TRANSACTION READ ONLY")
        limits = self.fetch(_TIME_LIMITS)
        self.may_keep_server_waiting = not any(float(limit) for _, limit in limits)

    def result_columns(self) -> list[Column]:
        # Only the query as it stands may repeat a name, and tells each column's table.
        self.fetch("SET SESSION sql_select_limit = 0")
        with self.driver.cursor() as cursor:
            cursor.execute(self.query.sql[: self.query.clauses.get("limit")])
            fields = cursor._result.fields
        # This also lifts a limit that the server sets for all, which would cut the result short.
        self.fetch(f"SET SESSION sql_select_limit = {_NO_LIMIT}")
        kinds: dict[tuple[Any, ...], str] = {}
        if "MariaDB" in self.driver.get_server_info():
            for table in {(field.db, field.org_table) for field in fields if field.db}:
                found = self.fetch(_MARIADB_KINDS, *(table[0].decode(), table[1]) * 2)
                kinds |= {(*table, name): kind for name, kind in found}
        return [_column(one, kinds.get((one.db, one.org_table, one.org_name))) for one in fields]

    def rejects_misfits(self, column: Column, is_cursor: bool) -> bool:
        return column.is_time or column.kind == "text"

    def undated(self, column: Column) -> list[str]:
        # Comparing a TIMESTAMP with a year before 1970 finds nothing, or bypasses the index.
        test = "= 0" if column.dtype == UTC_DATETIME else "< '0001-01-02'"
        return [f"{self.reference(column)} {test}"]

    def expression(self, column: Column) -> str:
        # The server prints a FLOAT to six digits, and a BIT as bytes or digits by its plan.
        suffix = {"FLOAT": " + 0e0", "BIT": " + 0"}.get(column.native_type, "")
        return self.reference(column) + suffix

    def subquery(self, keeps_order: bool) -> str:
        words = set(self.query.clauses)
        # MariaDB drops the ORDER BY of a subquery that has no limit.
        if keeps_order and "order" in words and not words & {"limit", "fetch", "offset"}:
            return f"{self.query.sql} LIMIT {_NO_LIMIT}"
        return self.query.sql

    def blocks(self, selection: Selection) -> Iterator[list[bytes]]:
        return row_blocks(self.driver, self.bound(self.statement(selection), selection.start))

    def parse(self, block: list[bytes], columns: Sequence[Column]) -> list[pl.Series]:
        return list(map(_typed, columns, split_cells(block, len(columns))))

    def cancel(self) -> None:
        with suppress(OSError, AttributeError):  # closed already
            self.driver._sock.shutdown(socket.SHUT_RDWR)
        with self.connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL {int(self.driver.thread_id())}")


def _column(field: Any, kind: str | None) -> Column:
    code, is_unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        sign_and_point = (not is_unsigned) + (field.scale > 0)
        return Column.decimal(field.name, field.length - sign_and_point, field.scale)
    if code == FIELD_TYPE.TIMESTAMP:
        return Column(field.name, "datetime", UTC_DATETIME)
    if (code == FIELD_TYPE.LONGLONG and is_unsigned) or (code, field.length) == (
        FIELD_TYPE.BIT,
        64,
    ):
        return Column(field.name, "int", pl.UInt64(), _TYPE_NAMES[code])
    kind = kind or _KINDS.get(code, "bytes" if field.charsetnr == _BINARY_CHARSET else "text")
    return Column.of_kind(field.name, kind, _TYPE_NAMES.get(code, ""))


def _typed(column: Column, cells: pl.Series) -> pl.Series:
    if column.kind == "bytes":
        return cells
    try:
        text = cells.cast(pl.String)
    except pl.exceptions.ComputeError:  # the server lets halves of surrogate pairs through
        return to_column("", [*map(_decoded, cells), ""]).head(len(cells))
    if column.is_time and (is_zero := text.str.starts_with("0000-00-00")).any():
        text = pl.select(pl.when(~is_zero).then(text)).to_series()
    elif column.native_type == "TIME":
        text = text.str.replace(r"\.0+$", "")
    elif column.native_type == "FLOAT":
        text = text.cast(pl.Float64).cast(pl.Float32).cast(pl.String)
    return from_text(column, text)


def _decoded(cell: bytes | None) -> str | bytes | None:
    try:
        return None if cell is None else cell.decode()
    except UnicodeDecodeError:
        return cell
