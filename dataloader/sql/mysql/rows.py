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

from dataloader.frames.series import codes_of, frame_of
from dataloader.sql.reader import BLOCK_BYTES

_FULL_PACKET = 0xFFFFFF
_NULL = 251
_END, _ERROR = 254, 255
_BYTES_PER_OBJECT = 40
# By a cell's first byte, which is its size below _NULL, and above says how many bytes hold that.
_SIZE_BYTES = [0] * (_NULL + 1) + [2, 3, 8]
_HEAD_BYTES = pl.Series([count + 1 for count in _SIZE_BYTES], dtype=pl.UInt32)
_SHORT_SIZES = pl.Series([*range(_NULL), 0, 0, 0, 0], dtype=pl.UInt32)
_LONG_SIZES = [
    (pl.Series([256**place * (place < n) for n in _SIZE_BYTES], dtype=pl.UInt32), place + 1)
    for place in range(4)
]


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


def split_cells(rows: list[bytes], width: int) -> list[pl.Series]:
    """One binary series for each column.

    Each column begins where the one before ends, so they are found in turn. That uses neither
    expressions nor `gather`, whose fixed costs would grow with the square of the width.
    """
    data = pl.Series([b"".join([*rows, bytes(4)])])
    codes, lengths = codes_of(data), pl.Series(list(map(len, rows)), dtype=pl.UInt32)
    at = lengths.cum_sum() - lengths
    leads, starts, sizes = at.clear(), at.clear(), at.clear()
    for _ in range(width):
        lead = codes[at].cast(pl.UInt32)
        start, size = at + _HEAD_BYTES[lead], _SHORT_SIZES[lead]
        highest = lead.max()
        assert isinstance(highest, int)
        for weights, offset in _LONG_SIZES[: _SIZE_BYTES[highest]]:
            size += codes[at + offset].cast(pl.UInt32) * weights[lead]
        leads.append(lead), starts.append(start), sizes.append(size)
        at = start + size
    cell = pl.when(pl.col("lead") != _NULL).then(
        pl.lit(data).bin.slice(pl.col("start"), pl.col("size"))
    )
    cells = frame_of({"lead": leads, "start": starts, "size": sizes}).select_seq(cell).to_series()
    return [cells.slice(column * len(rows), len(rows)) for column in range(width)]
