"""Rows in the binary format of COPY, which the server reads in a third of the time of text."""

from __future__ import annotations

import binascii
import io
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, groupby
from typing import Any, cast

import polars as pl
from polars.datatypes import DataTypeClass

from dataloader.frames import to_text
from dataloader.frames.schema import DECIMAL_DIGITS, ColumnType
from dataloader.frames.series import all_codes, codes_of, from_codes, joined, repeated, stacks
from dataloader.sql.table import EncodedRows, as_rounded
from dataloader.sql.type_names import spell_bytes

_BLOCK_BYTES = 1 << 20
_PART_BYTES = 16
_OPENING, _CLOSING, _NULL = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff" * 2, b"\xff" * 4
_DAYS_TO_2000 = 10_957
_MINUS = 0x4000
_REAL = ColumnType("float", 32)
_WIDTHS: dict[type, int] = {pl.Int8: 1, pl.Int16: 2, pl.Int32: 4, pl.Int64: 8}
_WIDTHS |= {pl.Float32: 4, pl.Float64: 8}
_ARROW_ALIGNMENT, _ARROW_CLOSING, _ARROW_ROWS = 64, 8, 1 << 16

Fixed = Sequence[bytes | int]
"""Values of one size. For each of their bytes, that of every row, or the one that all share."""
Field = Fixed | pl.Series
"""A column's values without their lengths. A Series holds bytes of any size."""
Write = Callable[[pl.Series], Field | None]
Piece = bytes | int | pl.Series
"""What follows next in each row: a byte as in `Fixed`, or bytes of any size."""


class CopyInput:
    """A file for `copy_expert`. The server works on one block while the next is joined."""

    def __init__(self, batch: EncodedRows, receivers: Sequence[str]) -> None:
        """`receivers` names the function by which the server reads each column's type."""
        columns, self._height = batch.rows.get_columns(), batch.rows.height
        self.as_text = [False] * len(columns)
        """The columns that go as text: only the server can read their type, or some value."""
        kinds = (type_.kind for type_ in batch.types)
        writers = map(_FIELDS.get, zip(receivers, kinds, strict=True))
        by_column: list[list[Piece]] = [[] for _ in columns]
        for stack, parts, (write, _) in stacks(columns, writers, map(pl.Series.has_nulls, columns)):
            field = write(stack) if write else None
            sent = _strings(to_text(spell_bytes(stack))) if field is None else field
            pieces = _with_lengths(sent, stack)
            for place, rows in parts.items():
                by_column[place] = [one if isinstance(one, int) else one[rows] for one in pieces]
                self.as_text[place] = field is None
        self._parts = _parts(chain(struct.pack("!h", len(columns)), *by_column), self._height)
        """Bytes that are joined row by row."""
        self._blocks = self._joined()

    def read(self, size: int) -> bytes:
        """psycopg2 sends what it gets, whatever size it asked for."""
        return next(self._blocks, b"")

    def _joined(self) -> Iterator[bytes]:
        size = sum(part.estimated_size() + _PART_BYTES * self._height for part in self._parts)
        # A power of two, so that the batches share one order.
        count = 1 << int(self._height * _BLOCK_BYTES // size).bit_length()
        count, width = min(count, self._height), len(self._parts)
        order = _row_by_row(count, width)
        yield _OPENING
        for start in range(0, self._height, count):
            sent = max(start + count - self._height, 0)  # the last block overlaps the one before
            block = joined(*(part.slice(start - sent, count) for part in self._parts))
            codes = all_codes(block[order.slice(sent * width)])
            yield from_codes(codes, len(codes))[0]
        yield _CLOSING


def _with_lengths(field: Field, column: pl.Series) -> Sequence[Piece]:
    if isinstance(field, pl.Series):
        sizes = field.bin.size().cast(pl.Int32)
        return [*_big_endian(_or(sizes, sizes, -1)), _or(field, sizes, b"")]
    fixed = [*struct.pack("!i", len(field)), *field]
    return [_or(_parts(fixed, len(column))[0], column, _NULL)] if column.has_nulls() else fixed


def _parts(pieces: Iterable[Piece], height: int) -> list[pl.Series]:
    """Neighbours of a fixed size share one part, since each part costs the same to join."""
    parts: list[Any] = []
    for is_part, (*run,) in groupby(pieces, lambda one: isinstance(one, pl.Series)):
        parts += run if is_part else [_rows_of(cast(Fixed, run), height)]
    fixed = {place: one for place, one in enumerate(parts) if isinstance(one, bytearray)}
    codes = codes_of(b"".join(fixed.values()))
    for place, rows in fixed.items():
        parts[place] = from_codes(codes.slice(0, len(rows)), len(rows) // height)
        codes = codes.slice(len(rows))
    return parts


def _rows_of(fixed: Fixed, height: int) -> bytearray:
    rows = bytearray(one if isinstance(one, int) else 0 for one in fixed) * height
    for place, one in enumerate(fixed):
        if not isinstance(one, int):
            rows[place :: len(fixed)] = one
    return rows


@lru_cache(maxsize=4)
def _row_by_row(height: int, width: int) -> pl.Series:
    place = pl.int_range(height * width, dtype=pl.UInt32)
    return pl.select(place % width * height + place // width).to_series()


def _or(values: pl.Series, column: pl.Series, null: object) -> pl.Series:
    """The values, with `null` where the column has none."""
    if not column.has_nulls():
        return values
    # A value equals itself unless it is null, and unlike `is_not_null` this plans no query.
    return values.zip_with(column.eq(column), repeated(null, 1, values.dtype))


def _big_endian(numbers: pl.Series) -> list[bytes]:
    """The values end an Arrow stream, if they need no padding. `array` takes 20 times as long."""
    width, blocks = _WIDTHS[type(numbers.dtype)], []
    filled = numbers.clone().append(numbers.new_from_index(0, -len(numbers) % _ARROW_ALIGNMENT))
    for start in range(0, len(filled), _ARROW_ROWS):
        part, stream = filled.slice(start, _ARROW_ROWS).rechunk(), io.BytesIO()
        part.to_frame().write_ipc_stream(stream, compression="uncompressed")
        blocks.append(stream.getvalue()[-len(part) * width - _ARROW_CLOSING : -_ARROW_CLOSING])
    given = b"".join(blocks)
    return [given[byte : len(numbers) * width : width] for byte in reversed(range(width))]


def _numbers(dtype: DataTypeClass, column: pl.Series, zero: int = 0) -> Fixed | None:
    if column.dtype == pl.String:  # for a value such as `infinity`
        return None
    values = (column.cast(dtype) - zero if zero else column).cast(dtype, strict=False)
    return _big_endian(values) if values.null_count() == column.null_count() else None


def _reals(column: pl.Series) -> Fixed | None:
    return _numbers(pl.Float32, as_rounded(column, _REAL))


def _strings(column: pl.Series) -> pl.Series:
    return column.cast(pl.Binary)


def _jsonb(column: pl.Series) -> pl.Series:
    return pl.Series([b"\1"]) + _strings(column)  # the format's version


def _times(column: pl.Series) -> Fixed | None:
    times = column.str.to_time("%H:%M:%S%.f", strict=False, cache=False).to_physical() // 1000
    return _big_endian(times) if times.null_count() == column.null_count() else None


def _uuids(column: pl.Series) -> Fixed:
    digits = _or(column, column, "0" * 32).str.join("").cast(pl.Binary)[0].translate(None, b"-")
    given = binascii.unhexlify(digits)
    return [given[byte::16] for byte in range(16)]


def _decimals(column: pl.Series) -> Fixed | None:
    """A count of digits to the base 10,000, the first one's power, a sign, a scale, the digits."""
    if not column.str.contains(r"^[+-]?[0-9]+(\.[0-9]+)?$").all():
        return None
    lengths = column.str.len_bytes().cast(pl.Int32)
    points = column.str.find(".", literal=True).cast(pl.Int32)
    scales = _or(lengths - points - 1, points, 0)
    wholes = points.zip_with(points.is_not_null(), lengths) if points.has_nulls() else points
    before, after = (math.ceil(cast(int, sizes.max() or 0) / 4) for sizes in (wholes, scales))
    if 4 * (count := before + after or 1) > DECIMAL_DIGITS:
        return None
    units = column.cast(pl.Decimal(DECIMAL_DIGITS, 4 * after)).to_physical()
    units = units.cast(pl.Int64) if count <= 4 else units
    rest, base, digits = units.abs(), pl.Series([10_000], dtype=units.dtype), list[pl.Series]()
    words = [(units != rest).cast(pl.Int16) * _MINUS, scales]
    for _ in range(count - 1):
        higher = rest // base
        digits.insert(0, rest - higher * base)
        rest = higher
    words += [rest, *digits]
    both, size = _big_endian(pl.concat([word.cast(pl.Int16) for word in words])), len(column)
    given = [one[at : at + size] for at in range(0, size * len(words), size) for one in both]
    return [*struct.pack("!hh", count, before - 1), *given]


_MOMENTS = partial(_numbers, pl.Int64, zero=_DAYS_TO_2000 * 86_400 * 10**6)
_FIELDS: dict[tuple[str, str], Write] = {
    ("boolrecv", "bool"): partial(_numbers, pl.Int8),
    ("int2recv", "int"): partial(_numbers, pl.Int16),
    ("int4recv", "int"): partial(_numbers, pl.Int32),
    ("int8recv", "int"): partial(_numbers, pl.Int64),
    ("float4recv", "float"): _reals,
    ("float8recv", "float"): partial(_numbers, pl.Float64),
    ("numeric_recv", "decimal"): _decimals,
    ("date_recv", "date"): partial(_numbers, pl.Int32, zero=_DAYS_TO_2000),
    ("time_recv", "time"): _times,
    ("timestamp_recv", "datetime"): _MOMENTS,
    ("timestamptz_recv", "instant"): _MOMENTS,
    ("uuid_recv", "uuid"): _uuids,
    ("bytearecv", "bytes"): _strings,
    ("json_recv", "json"): _strings,
    ("jsonb_recv", "json"): _jsonb,
    **{(one, "text"): _strings for one in ("textrecv", "varcharrecv", "bpcharrecv", "enum_recv")},
}
"""By receiver, and the kind that the values must have been fitted to."""
