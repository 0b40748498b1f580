"""PostgreSQL: the rows come through COPY, and polars parses them."""

from __future__ import annotations

import io
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from dataloader.values import from_json, to_json

from .columns import UTC_DATETIME, Column, from_text
from .reader import BLOCK_BYTES, Selection, ServerReader

_KINDS = {
    "bool": "bool",
    "bytea": "bytes",
    "date": "date",
    "money": "decimal",
    "time": "time",
    "timestamp": "datetime",
    "uuid": "uuid",
    **dict.fromkeys(("float4", "float8"), "float"),
    **dict.fromkeys(("int2", "int4", "int8", "oid"), "int"),
    **dict.fromkeys(("json", "jsonb"), "json"),
}
_ESCAPES = {
    rf"\{letter}": plain for letter, plain in zip("\\bfnrtv", "\\\b\f\n\r\t\v", strict=True)
}
# Local settings also hold behind a pooler, which may change the session between transactions.
_SESSION = """
    SET TRANSACTION READ ONLY;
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
_TYPES = """
    SELECT oid, typname, typcategory IN ('A', 'C') OR typname IN ('record', '_record', 'hstore')
    FROM pg_type WHERE oid = ANY(%s::oid[])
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


class PostgresqlReader(ServerReader):
    def begin(self) -> None:
        [(cuts_long_reads,)] = self.fetch(_SESSION)
        self.may_keep_server_waiting = not cuts_long_reads

    def result_columns(self) -> list[Column]:
        with self.driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM ({self.query.sql}) dataloader_rows LIMIT 0")
            fields = cursor.description
        found = self.fetch(_TYPES, [field.type_code for field in fields])
        types = {oid: (name, is_nested) for oid, name, is_nested in found}
        return [_column(field, *types[field.type_code]) for field in fields]

    def open_transactions(self) -> dict[str, bool]:
        return dict(self.fetch(_OPEN_TRANSACTIONS))

    def rejects_misfits(self, column: Column, is_cursor: bool) -> bool:
        # Elsewhere `infinity` is a common and valid value, but it must not become the mark.
        return is_cursor and column.is_time

    def undated(self, column: Column) -> list[str]:
        return [f"{self.reference(column)} < '0001-01-02'"]

    def expression(self, column: Column) -> str:
        reference = self.reference(column)
        if column.native_type == "money":
            return f"{reference}::numeric"
        if column.kind == "json" and column.native_type not in _KINDS:
            return f"to_json({reference})"
        return reference

    def blocks(self, selection: Selection) -> Iterator[bytes]:
        sql = b"COPY (" + self.bound(self.statement(selection), selection.start) + b") TO STDOUT"
        # A header keeps polars from taking the first value for a byte order mark or compression.
        header = "\t".join(map(str, range(len(selection.columns)))).encode()
        sink = _Sink(header + b"\n")
        copier = threading.Thread(target=sink.copy, args=(self.driver, sql), daemon=True)
        copier.start()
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

    def parse(self, block: bytes, columns: Sequence[Column]) -> list[pl.Series]:
        texts = pl.read_csv(
            block,
            separator="\t",
            quote_char=None,
            null_values=r"\N",
            empty_string_is_null=False,
            infer_schema=False,
        )
        return list(map(_typed, columns, texts))

    def cancel(self) -> None:
        self.driver.cancel()


class _Sink(io.RawIOBase):
    """Queues COPY's output as blocks of a header and whole lines, and then None or the error."""

    def __init__(self, header: bytes) -> None:
        self._header = header
        self.blocks: queue.Queue[bytes | BaseException | None] = queue.Queue(1)
        self.abandoned = False
        self._open_line = b""

    def copy(self, connection: Any, sql: bytes) -> None:
        try:
            # psycopg2 writes row by row; the buffer keeps those calls out of Python.
            with connection.cursor() as cursor, io.BufferedWriter(self, BLOCK_BYTES) as buffered:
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


def _column(field: Any, type_name: str, is_nested: bool) -> Column:
    if type_name == "numeric":
        return Column.decimal(field.name, field.precision, field.scale)
    if type_name == "timestamptz":
        return Column(field.name, "datetime", UTC_DATETIME)
    return Column.of_kind(
        field.name, "json" if is_nested else _KINDS.get(type_name, "text"), type_name
    )


def _typed(column: Column, text: pl.Series) -> pl.Series:
    if column.kind == "bytes":
        return text.str.slice(len(r"\\x")).str.decode("hex")
    if column.kind in ("text", "json") and text.str.contains("\\", literal=True).any():
        text = text.str.replace_many(_ESCAPES)
    if column.native_type == "_bytea":
        text = pl.Series(
            [one and to_json(_unhexed(from_json(one))) for one in text], dtype=pl.String
        )
    return from_text(column, text)


def _unhexed(value: Any) -> Any:
    if isinstance(value, list):
        return [_unhexed(inner) for inner in value]
    return value and bytes.fromhex(value.removeprefix(r"\x"))
