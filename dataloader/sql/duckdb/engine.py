"""Opens a DuckDB file, and names its types. It needs no SQLAlchemy, which is slow to import."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from arro3.core import RecordBatchReader

from dataloader.errors import LoadError, needs_extra
from dataloader.frames.schema import ColumnType, signed
from dataloader.retry import Retry
from dataloader.sql import quoted
from dataloader.sql.type_names import first_holding, read_type_name

with needs_extra("duckdb", "A duckdb:// address"):
    import duckdb as duckdb

COLUMNS = """
    SELECT column_name, data_type, is_nullable, column_default IS NOT NULL FROM duckdb_columns()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?
    ORDER BY column_index
"""
_THREADS = min(os.cpu_count() or 1, 4)
_MEGABYTES = 64 * max(_THREADS, 2)
_GROUP_ROWS = 30_720
"""A quarter of DuckDB's own, so that each thread's row group fits into the memory."""
_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_TYPES = {
    **{name: ColumnType("int", bounds=signed(bits)) for name, bits in _BITS.items()},
    **{f"U{name}": ColumnType("int", bounds=(0, 2**bits - 1)) for name, bits in _BITS.items()},
    "VARCHAR": ColumnType("text"),
    "DOUBLE": ColumnType("float"),
    "FLOAT": ColumnType("float", 32),
    "BOOLEAN": ColumnType("bool"),
    "BLOB": ColumnType("bytes"),
    "DATE": ColumnType("date"),
    "TIME": ColumnType("time"),
    "TIMESTAMP": ColumnType("datetime"),
    "TIMESTAMP_MS": ColumnType("datetime", scale=3),
    "TIMESTAMP_S": ColumnType("datetime", scale=0),
    "TIMESTAMP WITH TIME ZONE": ColumnType("instant"),
    "INTERVAL": ColumnType("duration"),
    "UUID": ColumnType("uuid"),
    "JSON": ColumnType("json"),
}


def connect(path: str | None, retry: Retry, *, writes: bool = False) -> duckdb.DuckDBPyConnection:
    """Wait while another connection has the file locked. Without a path, an empty database."""
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": _THREADS}
    if path:
        settings["temp_directory"] = f"{path}.tmp"
    connection = duckdb.connect(config=settings)
    end = time.monotonic() + retry.seconds
    while path:
        try:
            _attach(connection, path, f"ROW_GROUP_SIZE {_GROUP_ROWS}" if writes else "READ_ONLY")
            break
        except duckdb.Error as error:
            if not re.search("Could not set lock|Unique file handle conflict", str(error)):
                raise
            if time.monotonic() >= end or retry.stop.wait(0.2):
                raise LoadError(
                    f"Another connection has {path} open, and DuckDB lets only one in while it "
                    "is written. Close it there, then run again."
                ) from error
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    connection.execute("SET enable_progress_bar = false")
    limit_memory(connection, 1)
    return connection


def _attach(connection: duckdb.DuckDBPyConnection, path: str, option: str) -> None:
    """Make the file the connection's one database, with the name that DuckDB gives it."""
    # The first database steps aside, as the file may be called `memory` too.
    connection.execute('ATTACH IF NOT EXISTS \':memory:\' AS "/"; USE "/"')
    connection.execute("DETACH DATABASE IF EXISTS memory")
    # Without the type, a name such as `x.csv` opens a database in memory.
    literal = path.replace("'", "''")
    connection.execute(f"ATTACH '{literal}' (TYPE duckdb, {option})")
    query = "SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL"
    name = connection.execute(query).fetchall()[0][0]
    connection.execute(f'USE {quoted(name)}.main; DETACH "/"')


def limit_memory(connection: duckdb.DuckDBPyConnection, factor: int | None) -> None:
    """Without a limit, DuckDB keeps all that it reads or writes, up to most of the memory."""
    limit = f"SET memory_limit = '{_MEGABYTES * factor}MB'" if factor else "RESET memory_limit"
    connection.execute(limit)


def read_type(declared: str) -> ColumnType:
    is_decimal = re.fullmatch(r"DECIMAL\(\d+,\d+\)", declared)
    found = read_type_name(declared) if is_decimal else _TYPES.get(declared, ColumnType("any"))
    return replace(found, native=declared)


def type_name(wanted: ColumnType) -> str:
    if isinstance(dtype := wanted.dtype, pl.Decimal):
        return f"DECIMAL({dtype.precision},{dtype.scale})"
    wanted = ColumnType("json") if wanted.kind == "array" else wanted
    return first_holding(_TYPES, wanted) or "VARCHAR"


def as_read(column: str, type_: ColumnType) -> str:
    """Arrow would change the others, such as the date `infinity`, so they come as text."""
    is_exact = type_.kind in ("int", "bool", "bytes", "decimal") or type_.native == "DOUBLE"
    return column if is_exact and type_.dtype else f"CAST({column} AS VARCHAR)"


def read_frames(
    connection: duckdb.DuckDBPyConnection, query: str, values: Sequence[Any]
) -> Iterator[pl.DataFrame]:
    try:
        for batch in RecordBatchReader.from_arrow(connection.sql(query, params=list(values))):
            yield pl.DataFrame(batch)
    except duckdb.Error:
        raise
    except Exception as error:  # Arrow passes on only the text of DuckDB's error
        raise duckdb.Error(str(error)) from error
