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

from dataloader.sql.reader import BLOCK_BYTES

_FULL_PACKET = 0xFFFFFF
_NULL, _TWO_BYTES, _THREE_BYTES = 251, 252, 253
_END, _ERROR = 254, 255
_BYTES_PER_OBJECT = 40
_ROW, _LEAD = pl.col("row").bin, pl.col("lead")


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
    frame = pl.Series("row", rows, pl.Binary).to_frame()
    frame = frame.with_columns_seq(_advance(pl.lit(0, pl.UInt32)))
    for _ in range(width):
        highest = frame["lead"].max()
        assert isinstance(highest, int)
        frame = frame.with_columns_seq(_NEXT_CELL[highest > _NULL])
        yield frame["cell"]


def _advance(at: pl.Expr) -> list[pl.Expr]:
    """Move to the cell that starts `at`, and read its first byte."""
    return [at.alias("at"), _ROW.get(at, null_on_oob=True).cast(pl.UInt32).alias("lead")]


def _next_cell(skip: pl.Expr | int, size: pl.Expr) -> list[pl.Expr]:
    start, is_present = pl.col("at") + skip, _LEAD != _NULL
    size = size * is_present
    return [
        pl.when(is_present).then(_ROW.slice(start, size)).alias("cell"),
        *_advance(start + size),
    ]


def _long_cell() -> list[pl.Expr]:
    """A cell over 250 bytes leads with a code for how many bytes its size has."""
    size = _ROW.slice(pl.col("at") + 1, 4).bin.reinterpret(dtype=pl.UInt32, endianness="little")
    is_short, is_two, is_three = _LEAD <= _NULL, _LEAD == _TWO_BYTES, _LEAD == _THREE_BYTES
    skip = pl.when(is_short).then(1).when(is_two).then(3).when(is_three).then(4).otherwise(9)
    masked = (
        pl.when(is_two).then(size & 0xFFFF).when(is_three).then(size & 0xFFFFFF).otherwise(size)
    )
    return _next_cell(skip.cast(pl.UInt32), pl.when(is_short).then(_LEAD).otherwise(masked))


_NEXT_CELL = {False: _next_cell(1, _LEAD), True: _long_cell()}
