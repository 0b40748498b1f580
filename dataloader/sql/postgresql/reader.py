"""Reads PostgreSQL through COPY, whose text polars parses."""

from __future__ import annotations

import io
import queue
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from dataloader.frames.schema import DECIMAL, TEXT, ColumnType
from dataloader.frames.series import map_stacked
from dataloader.sql import VALUE
from dataloader.sql.reader import QueryReader, ResultColumn, Selection, from_texts, text_or
from dataloader.sql.type_names import (
    read_postgresql_type,
)
from dataloader.threads import start_thread
from dataloader.values import from_json, to_json

_NO_PRECISION = 0xFFFF
_JSON_ARRAYS = ("json[]", "jsonb[]")
_ARRAY_LITERAL = r"^(\{|\[-?\d+:)"
_ESCAPES = {
    rf"\{letter}": plain for letter, plain in zip("\\bfnrtv", "\\\b\f\n\r\t\v", strict=True)
}
# Local settings also hold behind a pooler, which may change the session between transactions.
_SESSION = """
    SET LOCAL TimeZone = 'UTC';
    SET LOCAL DateStyle = 'ISO';
    SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL bytea_output = 'hex';
    SET LOCAL extra_float_digits = 3;
    SET LOCAL idle_in_transaction_session_timeout = 0;
    SELECT pg_is_in_recovery() OR EXISTS (
        SELECT FROM pg_settings
        WHERE name IN ('statement_timeout', 'transaction_timeout') AND setting <> '0'
    )
"""
_TYPES = f"""
    SELECT oid, format_type(oid, NULL), typtype = 'b',
           typcategory IN ('A', 'C') OR typname IN ('record', '_record', 'hstore')
    FROM pg_type WHERE oid = ANY({VALUE}::oid[])
"""
# Every transaction locks its own virtual id, also before it writes. A session without a user is
# the server's own, such as a vacuum. A standby knows the primary's transactions by number alone.
_OPEN_TRANSACTIONS = """
    SELECT pid || ' ' || virtualxid, false
    FROM pg_locks LEFT JOIN pg_stat_activity activity USING (pid)
    WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND pid <> pg_backend_pid()
        AND NOT pg_is_in_recovery()
        AND (activity.pid IS NULL OR datname = current_database() AND usesysid IS NOT NULL)
    UNION ALL
    SELECT 'prepared ' || transaction, true
    FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT 'primary ' || number, true
    FROM txid_current_snapshot() snapshot, generate_series(
        CASE WHEN pg_is_in_recovery() THEN txid_snapshot_xmin(snapshot) END,
        txid_snapshot_xmax(snapshot) - 1
    ) number
    WHERE txid_status(number) = 'in progress'
"""


class PostgresqlReader(QueryReader):
    def begin(self) -> None:
        self.connection.refuse_writes()
        [(cuts_long_reads,)] = self.rows(_SESSION)
        self.may_keep_server_waiting = not cuts_long_reads

    def release(self) -> None:
        self.connection.close()

    def result_columns(self) -> list[ResultColumn]:
        with self.driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM ({self.query.sql}) dataloader_rows LIMIT 0")
            fields = cursor.description
        found = self.rows(_TYPES, [field.type_code for field in fields])
        types = {oid: about for oid, *about in found}
        return [_column(field, *types[field.type_code]) for field in fields]

    def open_transactions(self) -> dict[str, bool]:
        return dict(self.rows(_OPEN_TRANSACTIONS))

    def rejects_misfits(self, column: ResultColumn, is_cursor: bool) -> bool:
        # Elsewhere `infinity` is a common and valid value, but it must not become the mark.
        return is_cursor and column.is_time

    def undated(self, column: ResultColumn) -> list[str]:
        return [f"{self.reference(column)} < '0001-01-02'"]

    def expression(self, column: ResultColumn) -> str:
        reference = self.reference(column)
        if column.type.native == "money":
            return f"{reference}::numeric"
        if _is_array(column):
            # JSON has no lower bounds. In an array of JSON, dimensions would look like elements,
            # and `null` like NULL. Such arrays come in the server's notation.
            is_unclear = f"array_lower({reference}, 1) <> 1 OR array_ndims({reference}) > 1"
            if column.type.native in _JSON_ARRAYS:
                is_unclear += f" OR 'null' = ANY ({reference}::text[])"
            else:
                is_unclear += f" AND array_dims({reference}) ~ '[[](?!1:)'"
            array = f"{reference}::numeric[]" if column.type.native == "money[]" else reference
            return f"CASE WHEN {is_unclear} THEN {array}::text ELSE to_json({array})::text END"
        if column.kind == "json" and column.type.native not in ("json", "jsonb"):
            return f"to_json({reference})"
        return reference

    def blocks(self, selection: Selection) -> Iterator[Any]:
        copy = self.connection.bound(
            f"COPY ({self.statement(selection)}) TO STDOUT", selection.values
        )
        # A header keeps polars from taking the first value for a byte order mark or compression.
        header = "\t".join(map(str, range(len(selection.columns)))).encode()
        sink = _CopyOutput(header + b"\n")
        copier = start_thread(lambda: sink.copy(self.driver, copy, self.block_bytes), "copy")
        try:
            while isinstance(block := sink.blocks.get(), bytes):
                yield block
            if block is not None:
                raise block
        finally:
            sink.abandoned = True
            while copier.is_alive():
                with suppress(queue.Empty):
                    sink.blocks.get_nowait()
                copier.join(0.01)

    def parse(self, block: bytes, columns: Sequence[ResultColumn]) -> list[pl.Series]:
        texts = pl.read_csv(
            block,
            separator="\t",
            quote_char=None,
            null_values=r"\N",
            empty_string_is_null=False,
            infer_schema=False,
        )
        cells = texts.get_columns()
        if block.count(b"\\") > sum(map(pl.Series.null_count, cells)):
            cells = map_stacked(_unescaped, cells, (column.kind for column in columns))
        return from_texts(columns, list(map(_decoded, columns, cells)))


class _CopyOutput(io.RawIOBase):
    """Queues COPY's output as blocks of a header and whole lines, and then None or the error."""

    def __init__(self, header: bytes) -> None:
        self._header = header
        self.blocks: queue.Queue[bytes | BaseException | None] = queue.Queue(1)
        self.abandoned = False
        self._open_line = b""

    def copy(self, connection: Any, sql: bytes, size: int) -> None:
        try:
            # psycopg2 writes row by row; the buffer keeps those calls out of Python.
            with connection.cursor() as cursor, io.BufferedWriter(self, size) as buffered:
                cursor.copy_expert(sql, buffered)
        except BaseException as error:
            self.blocks.put(error)
        else:
            self.blocks.put(None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.abandoned:
            raise BrokenPipeError
        block = b"".join((self._header, self._open_line, data))
        end = block.rfind(b"\n") + 1
        self._open_line = block[end:]
        if end > len(self._header):
            self.blocks.put(block[:end])
        return len(data)


def _column(field: Any, name: str, is_base: bool, is_nested: bool) -> ResultColumn:
    # psycopg2 gives a negative scale as a large one.
    has_limits = field.precision not in (None, 0, _NO_PRECISION)
    if name == "numeric" and has_limits and field.scale in range(field.precision + 1):
        name = f"numeric({field.precision},{field.scale})"
    if is_nested:
        found = read_postgresql_type(name) if name.endswith("[]") else ColumnType("json")
    elif name == "money":  # its scale is that of the server's locale
        found = DECIMAL
    else:
        found = read_postgresql_type(name) if is_base and name != "interval" else TEXT
    return ResultColumn(field.name, replace(found, native=name))


def _is_array(column: ResultColumn) -> bool:
    return (column.type.native or "").endswith("[]")


def _unescaped(text: pl.Series, kind: str) -> pl.Series:
    if kind in ("text", "json") and text.str.contains("\\", literal=True).any():
        return text.str.replace_many(_ESCAPES)
    return text


def _decoded(column: ResultColumn, text: pl.Series) -> pl.Series:
    """Arrays have a notation of PostgreSQL's own."""
    if column.type.native == "bytea[]":
        cells = zip(text, text.str.contains(_ARRAY_LITERAL), strict=True)
        texts = [one if kept else one and to_json(_unhexed(from_json(one))) for one, kept in cells]
        text = pl.Series(texts, dtype=pl.String)
    if _is_array(column):
        return text_or("json", text.str.contains(_ARRAY_LITERAL), text)
    return text


def _unhexed(value: Any) -> Any:
    if isinstance(value, list):
        return [_unhexed(inner) for inner in value]
    return value and bytes.fromhex(value.removeprefix(r"\x"))
