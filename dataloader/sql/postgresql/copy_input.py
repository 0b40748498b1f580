"""Rows in the binary format of COPY, which the server reads in a third of the time of text."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import cast

import polars as pl
from polars.datatypes import DataTypeClass

from dataloader.frames import to_text
from dataloader.frames.schema import DECIMAL_DIGITS, unnamed
from dataloader.sql.table import EncodedRows
from dataloader.sql.type_names import spell_bytes

_BLOCK_BYTES = 2 << 20
_CELL_BYTES = 16
_OPENING, _CLOSING, _NULL = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff" * 2, b"\xff" * 4
_DAYS_TO_2000 = 10_957
_MINUS = 0x4000
_WIDTHS: dict[type, int] = {pl.Int8: 1, pl.Int16: 2, pl.Int32: 4, pl.Int64: 8}
_WIDTHS |= {pl.Float32: 4, pl.Float64: 8}
_ARROW_ALIGNMENT, _ARROW_CLOSING, _ARROW_ROWS = 64, 8, 1 << 16

Parts = list[pl.Series]
"""Columns of bytes, without nulls, that are joined row by row."""


class CopyInput:
    """A file for `copy_expert`. The server works on one block while the next is joined."""

    def __init__(self, batch: EncodedRows, receivers: Sequence[str]) -> None:
        """`receivers` names the function by which the server reads each column's type."""
        rows = batch.rows
        self.as_text: list[bool] = []
        """The columns that go as text: only the server can read their type, or some value."""
        parts = [pl.Series([struct.pack("!h", rows.width)]).new_from_index(0, rows.height)]
        for column, type_, receiver in zip(map(unnamed, rows), batch.types, receivers, strict=True):
            kind, write = _FIELDS.get(receiver, (None, _strings))
            field = write(column) if kind == type_.kind else None
            self.as_text.append(field is None)
            parts += field or _strings(to_text(spell_bytes(column)))
        size = int(rows.estimated_size()) + _CELL_BYTES * rows.height * len(parts)
        self._blocks = _joined(parts, min(max(rows.height * _BLOCK_BYTES // size, 1), rows.height))

    def read(self, size: int) -> bytes:
        """psycopg2 sends what it gets, whatever size it asked for."""
        return next(self._blocks, b"")


def _joined(parts: Parts, count: int) -> Iterator[bytes]:
    yield _OPENING
    count = 1 << count.bit_length() - 1  # so that the batches share one order
    for start in range(0, len(parts[0]), count):
        block = [part.slice(start, count) for part in parts]
        cells = pl.concat(block, rechunk=True).gather(_row_by_row(len(block[0]), len(block)))
        flat = cells.cast(pl.List(pl.UInt8)).explode(empty_as_null=False)
        yield flat.implode().cast(pl.Binary)[0]
    yield _CLOSING


@lru_cache(maxsize=4)
def _row_by_row(height: int, width: int) -> pl.Series:
    place = pl.int_range(height * width, dtype=pl.UInt32)
    return pl.select(place % width * height + place // width).to_series()


def _numbers(dtype: DataTypeClass, column: pl.Series, zero: int = 0) -> Parts | None:
    if column.dtype == pl.String:  # for a value such as `infinity`
        return None
    values = (column.to_physical() - zero if zero else column).cast(dtype, strict=False)
    return _fixed(column, [values]) if values.null_count() == column.null_count() else None


def _strings(column: pl.Series, opening: bytes = b"") -> Parts:
    values = column.cast(pl.Binary)
    lengths = _packed(b"", [values.bin.size().cast(pl.Int32) + len(opening)], opening)
    if not column.has_nulls():
        return [lengths, values]
    return [_or(lengths, column, _NULL), _or(values, column, b"")]


def _times(column: pl.Series) -> Parts | None:
    times = column.str.to_time("%H:%M:%S%.f", strict=False, cache=False).to_physical() // 1000
    return _fixed(column, [times]) if times.null_count() == column.null_count() else None


def _uuids(column: pl.Series) -> Parts:
    digits = column.fill_null("0" * 32).str.join("").item().replace("-", " ")
    given = bytes.fromhex(digits)
    rows = bytearray(struct.pack("!i16x", 16)) * len(column)
    for byte in range(16):
        rows[4 + byte :: 20] = given[byte::16]
    return [_or(_cut(rows, 20), column, _NULL)]


def _decimals(column: pl.Series) -> Parts | None:
    """A count of digits to the base 10,000, the first one's power, a sign, a scale, the digits."""
    if not column.str.contains(r"^[+-]?[0-9]+(\.[0-9]+)?$").all():
        return None
    lengths = column.str.len_bytes().cast(pl.Int32)
    points = column.str.find(".", literal=True).cast(pl.Int32).fill_null(lengths)
    scales = (lengths - points - 1).clip(0)
    before, after = (-(-cast(int, sizes.max() or 0) // 4) for sizes in (points, scales))
    count = before + after
    if not 0 < 4 * count <= DECIMAL_DIGITS:
        return None
    units = column.cast(pl.Decimal(DECIMAL_DIGITS, 4 * after)).to_physical()
    units = units.cast(pl.Int64) if count <= 4 else units
    rest, digits = units.abs(), list[pl.Series]()
    base = pl.Series([10_000], dtype=units.dtype)
    for _ in range(count):
        higher = rest // base
        digits.insert(0, rest - higher * base)
        rest = higher
    words = [(units != units.abs()).cast(pl.Int16) * _MINUS, scales, *digits]
    return _fixed(
        column, [one.cast(pl.Int16) for one in words], struct.pack("!hh", count, before - 1)
    )


def _fixed(column: pl.Series, numbers: Sequence[pl.Series], opening: bytes = b"") -> Parts:
    length = len(opening) + sum(_WIDTHS[type(one.dtype)] for one in numbers)
    return [_or(_packed(struct.pack("!i", length) + opening, numbers), column, _NULL)]


def _or(cells: pl.Series, column: pl.Series, null: bytes) -> pl.Series:
    """The cells, with `null` where the column has no value."""
    return cells.zip_with(column.is_not_null(), pl.Series([null])) if column.has_nulls() else cells


def _packed(opening: bytes, numbers: Sequence[pl.Series], closing: bytes = b"") -> pl.Series:
    """For each row, its numbers with the highest byte first."""
    widths = [_WIDTHS[type(one.dtype)] for one in numbers]
    row = bytearray(opening + bytes(sum(widths)) + closing)
    packed, end = row * len(numbers[0]), len(opening)
    for column, width in zip(numbers, widths, strict=True):
        given, end = _little_endian(column, width), end + width
        for byte in range(width):
            packed[end - 1 - byte :: len(row)] = given[byte::width]
    return _cut(packed, len(row))


def _cut(rows: bytearray, width: int) -> pl.Series:
    flat: pl.Series = pl.Series([bytes(rows)]).cast(pl.List(pl.UInt8))[0]
    return flat.reshape((-1, width)).cast(pl.List(pl.UInt8)).cast(pl.Binary)


def _little_endian(numbers: pl.Series, width: int) -> bytes:
    """The values end an Arrow stream, if they need no padding. `array` takes 20 times as long."""
    filled = numbers.clone().append(numbers.new_from_index(0, -len(numbers) % _ARROW_ALIGNMENT))
    found = []
    for start in range(0, len(filled), _ARROW_ROWS):
        part, stream = filled.slice(start, _ARROW_ROWS).rechunk().to_frame(), io.BytesIO()
        part.write_ipc_stream(stream, compression="uncompressed")
        found.append(stream.getvalue()[-part.height * width - _ARROW_CLOSING : -_ARROW_CLOSING])
    return b"".join(found)[: len(numbers) * width]


_MOMENTS = partial(_numbers, pl.Int64, zero=_DAYS_TO_2000 * 86_400 * 10**6)
_FIELDS: dict[str, tuple[str, Callable[[pl.Series], Parts | None]]] = {
    "boolrecv": ("bool", partial(_numbers, pl.Int8)),
    "int2recv": ("int", partial(_numbers, pl.Int16)),
    "int4recv": ("int", partial(_numbers, pl.Int32)),
    "int8recv": ("int", partial(_numbers, pl.Int64)),
    "float4recv": ("float", partial(_numbers, pl.Float32)),
    "float8recv": ("float", partial(_numbers, pl.Float64)),
    "numeric_recv": ("decimal", _decimals),
    "date_recv": ("date", partial(_numbers, pl.Int32, zero=_DAYS_TO_2000)),
    "time_recv": ("time", _times),
    "timestamp_recv": ("datetime", _MOMENTS),
    "timestamptz_recv": ("instant", _MOMENTS),
    "uuid_recv": ("uuid", _uuids),
    "bytearecv": ("bytes", _strings),
    "json_recv": ("json", _strings),
    "jsonb_recv": ("json", partial(_strings, opening=b"\1")),
    **dict.fromkeys(("textrecv", "varcharrecv", "bpcharrecv", "enum_recv"), ("text", _strings)),
}
"""By receiver, the kind that the values must have been fitted to, and what writes them."""
