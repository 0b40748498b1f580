"""The rows of a MySQL result, taken off pymysql's socket and split into columns by polars.

pymysql makes a Python object of every cell, which takes longer than the rest of a load. In the
protocol, a packet is three bytes of size, a counter and a payload, and a row's payload is each
cell's size and then its bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
from pymysql.constants import CR
from pymysql.cursors import SSCursor
from pymysql.err import OperationalError, raise_mysql_exception

from dataloader_sources.database.reader import BLOCK_BYTES

_FULL_PACKET = 0xFFFFFF
_NULL, _TWO_BYTES, _THREE_BYTES, _EIGHT_BYTES = range(251, 255)
_END, _ERROR = 254, 255
_BYTES_PER_OBJECT = 40


def row_blocks(connection: Any, sql: str) -> Iterator[list[bytes]]:
    """Run a query and yield its rows' payloads. The connection is of no use afterwards."""
    connection._rfile.close()
    connection._rfile = connection._sock.makefile("rb", 1 << 20)
    cursor = SSCursor(connection)
    cursor.execute(sql)
    connection._result.unbuffered_active = False
    try:
        yield from _payloads(connection._rfile.read)
    except OSError as error:
        raise OperationalError(CR.CR_SERVER_LOST, f"The connection broke: {error}") from error


def _payloads(read: Callable[[int], bytes]) -> Iterator[list[bytes]]:
    rows: list[bytes] = []
    room = BLOCK_BYTES
    while True:
        size = int.from_bytes(read(4), "little") & _FULL_PACKET
        row = read(size)
        if not 0 < len(row) == size < _FULL_PACKET or row[0] >= _END:
            row = _completed(row, size, read)
            if row[0] == _ERROR:
                raise_mysql_exception(row)
            if row[0] == _END and size < _FULL_PACKET:
                break
        rows.append(row)
        room -= size + _BYTES_PER_OBJECT
        if room < 0:
            yield rows
            rows, room = [], BLOCK_BYTES
    if rows:
        yield rows


def _completed(first: bytes, size: int, read: Callable[[int], bytes]) -> bytes:
    """A full packet goes on in the next one, which may be empty."""
    parts, header = [first], bytes(4)
    while len(parts[-1]) == _FULL_PACKET:
        header = read(4)
        size = int.from_bytes(header[:3], "little")
        parts.append(read(size))
    if not first or len(header) < 4 or len(parts[-1]) < size:
        raise OperationalError(CR.CR_SERVER_LOST, "The server closed the connection mid-result")
    return b"".join(parts)


def split_cells(rows: list[bytes], width: int) -> Iterator[pl.Series]:
    """Yield one binary series for each column."""
    rest = pl.Series("rest", rows, pl.Binary).to_frame()
    row, lead = pl.col("rest").bin, pl.col("lead")
    long_size = row.slice(1, 4).bin.reinterpret(dtype=pl.UInt32, endianness="little")
    any_skip = lead.replace_strict(
        {_TWO_BYTES: 3, _THREE_BYTES: 4, _EIGHT_BYTES: 9}, default=1, return_dtype=pl.UInt32
    )
    any_size = (
        pl.when(lead < _NULL).then(lead)
        .when(lead == _TWO_BYTES).then(long_size & 0xFFFF)
        .when(lead == _THREE_BYTES).then(long_size & 0xFFFFFF)
        .when(lead == _EIGHT_BYTES).then(long_size)
    )  # fmt: skip
    for _ in range(width):
        leads = rest["rest"].bin.get(0).cast(pl.UInt32).alias("lead")
        skip, size = (pl.lit(1), lead) if (leads < _NULL).all() else (any_skip, any_size)
        sized = rest.with_columns(leads).with_columns(skip=skip, size=size)
        skip, size = pl.col("skip"), pl.col("size")
        cut = sized.select(
            cell=pl.when(size.is_not_null()).then(row.slice(skip, size)),
            rest=row.slice(skip + size.fill_null(0)),
        )
        yield cut["cell"]
        rest = cut.drop("cell")
