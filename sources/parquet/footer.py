"""Reads a file's footer for what arro3 leaves out, and mends what it would misread.

The footer is `FileMetaData` of parquet.thrift, in Thrift's compact protocol.
"""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile
from typing import Any

import polars as pl

from .pandas_notes import PandasNotes

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = *range(1, 11), 12
# Field ids in parquet.thrift.
_SCHEMA, _NUM_ROWS, _ROW_GROUPS, _KEY_VALUE_METADATA = 2, 3, 4, 5
_KEY, _VALUE = 1, 2
_NAME, _NUM_CHILDREN, _CONVERTED_TYPE, _LOGICAL_TYPE = 4, 5, 6, 10
_COLUMNS, _META_DATA, _STATISTICS, _MAX, _MAX_VALUE = 1, 3, 12, 1, 5
_INTERVAL, _TIME, _UUID, _FLOAT16, _VARIANT = 21, 7, 14, 15, 16
_TIME_UNITS = {1: "ms", 2: "us", 3: "ns"}
_OLD_TIME_UNITS = {(_I32, 7): "ms", (_I32, 8): "us"}

PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

Struct = dict[int, tuple[int, Any]]
"""Each field's type and value, by its id."""


class Footer:
    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            end = file.seek(max(os.path.getsize(path) - 8, 0))
            size, magic = int.from_bytes(file.read(4), "little"), file.read()
            if magic == b"PARE":
                raise ValueError("it is encrypted")
            if magic != _MAGIC or size > end:
                raise ValueError("it does not end as Parquet does")
            self._start = file.seek(end - size)
            data = file.read(size)
        self._fields: Struct = _read(io.BytesIO(data), _STRUCT)
        self.is_from_spark = b"org.apache.spark." in data
        pairs = self._fields.get(_KEY_VALUE_METADATA, (0, (0, [])))[1][1]
        noted = {one[_KEY][1]: one[_VALUE][1] for one in pairs if _VALUE in one}
        self.pandas = PandasNotes(noted.get(b"pandas", b""))
        self.kinds: list[str] = []
        """For each leaf column: "uuid", "interval", "variant" for a variant's first, the unit
        of a time of day, or ""."""
        self.needs_mending = False
        self._note_types()
        groups: list[Struct] = self._fields[_ROW_GROUPS][1][1]
        self.group_heights: list[int] = [group[_NUM_ROWS][1] for group in groups]
        self.height = sum(self.group_heights)
        self.has_day_ends = any(
            kind in PER_DAY and _may_reach(column, PER_DAY[kind])
            for group in groups
            for kind, column in zip(self.kinds, group[_COLUMNS][1][1], strict=False)
        )
        """A time of day may be 24:00, which polars would turn into null."""
        if self._fields[_NUM_ROWS][1] != self.height:
            self._fields[_NUM_ROWS], self.needs_mending = (_I64, self.height), True
        data = b"".join(_written(_STRUCT, self._fields)) if self.needs_mending else data
        self._ending = data + len(data).to_bytes(4, "little") + _MAGIC
        pl.read_parquet_metadata(io.BytesIO(_MAGIC + self._ending))  # where arro3 would panic

    @contextmanager
    def readable_path(self) -> Iterator[str]:
        """The file, or a copy with the mended footer."""
        if not self.needs_mending:
            yield self._path
            return
        with NamedTemporaryFile() as copy:
            shutil.copyfile(self._path, copy.name)
            copy.truncate(copy.seek(self._start))
            copy.write(self._ending)
            copy.flush()
            yield copy.name

    def _note_types(self) -> None:
        """Take off the types that the libraries refuse or damage, to get the stored bytes."""
        kind = ""
        for element in self._fields[_SCHEMA][1][1][1:]:
            if b"\0" in element[_NAME][1]:  # arro3 would abort the process
                raise ValueError("a column's name holds a NUL character")
            logical = min(element.get(_LOGICAL_TYPE, (0, {}))[1], default=0)
            if element.get(_CONVERTED_TYPE) == (_I32, _INTERVAL):  # arro3 drops its months
                kind, self.needs_mending = kind or "interval", True
                del element[_CONVERTED_TYPE]
            elif logical > _FLOAT16:
                kind, self.needs_mending = kind or "variant" * (logical == _VARIANT), True
                del element[_LOGICAL_TYPE]
            elif logical == _UUID:
                kind = kind or "uuid"
            elif logical == _TIME:
                _, unit = element[_LOGICAL_TYPE][1][_TIME][1][2]
                kind = kind or _TIME_UNITS[min(unit)]
            else:
                kind = kind or _OLD_TIME_UNITS.get(element.get(_CONVERTED_TYPE, (0, 0)), "")
            if not element.get(_NUM_CHILDREN, (0, 0))[1]:
                self.kinds.append(kind)
                kind = ""


def _may_reach(column: Struct, number: int) -> bool:
    if not (statistics := column[_META_DATA][1].get(_STATISTICS)):
        return True
    _, most = statistics[1].get(_MAX_VALUE) or statistics[1].get(_MAX) or (0, b"")
    return int.from_bytes(most, "little") >= number


def _read(data: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        number = _read_varint(data)
        return (number >> 1) ^ -(number & 1)
    if kind == _STRUCT:
        fields: Struct = {}
        field_id = 0
        while header := data.read(1)[0]:
            field_id = field_id + (header >> 4) if header >> 4 else _read(data, _I16)
            kind = header & 15
            fields[field_id] = (kind, b"" if kind in (_TRUE, _FALSE) else _read(data, kind))
        return fields
    if kind == _BINARY:
        return data.read(_read_varint(data))
    if kind in (_LIST, _SET):
        header = data.read(1)[0]
        count = header >> 4 if header >> 4 < 15 else _read_varint(data)
        return header & 15, [_read(data, header & 15) for _ in range(count)]
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE) and (raw := data.read(8 if kind == _DOUBLE else 1)):
        return raw
    raise ValueError("its footer is garbled")


def _read_varint(data: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = data.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number


def _written(kind: int, value: Any) -> Iterator[bytes]:
    if kind in (_I16, _I32, _I64):
        yield _varint((value << 1) ^ (value >> 63))
    elif kind == _STRUCT:
        for field_id, (inner, field) in value.items():
            yield bytes([inner])
            yield from _written(_I16, field_id)
            yield from _written(inner, field)
        yield b"\0"
    elif kind in (_LIST, _SET):
        inner, entries = value
        yield bytes([0xF0 | inner]) + _varint(len(entries))
        for entry in entries:
            yield from _written(inner, entry)
    else:
        yield _varint(len(value)) + value if kind == _BINARY else value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
