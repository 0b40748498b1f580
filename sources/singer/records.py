"""A stream's records as chunks: a column for each property, typed as its schema says."""

from __future__ import annotations

import gzip
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from dataloader.errors import LoadError
from dataloader.files.locations import local_path, public_name, scheme_of
from dataloader.formats.json.blocks import all_lines, parse
from dataloader.formats.json.scanner import JsonError, JsonText, TooLongError
from dataloader.frames import (
    MIXED,
    Chunk,
    Unreadable,
    chunk_from_rows,
    to_column,
    to_text,
    to_values,
)
from dataloader.frames.columns import mixed
from dataloader.plugins.streams import Stream

CHUNK_BYTES = 4 << 20
_PARQUET_ROWS = 20_000
_DELETED_AT = "_sdc_deleted_at"
# A finer fraction, a leap second or a year beyond these would not come through as it is.
_DAY = r"(?:[1-8]\d{3}|9[0-8]\d\d)-\d\d-\d\d"
_INSTANT = rf"^{_DAY}T\d\d:\d\d:[0-5]\d(?:\.\d{{1,6}})?(?:Z|[+-]\d\d:\d\d)$"
_DECIMAL = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?$"


class Records:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.waiting: list[Any] = []
        """Each as its JSON, or parsed already."""
        self.count = 0
        """Those that have left as chunks."""

    def chunks(self) -> Iterator[Chunk]:
        """Of the records that wait."""
        records, self.waiting = self.waiting, []
        if not records:
            return
        block = all_lines(b"" if dict in set(map(type, records)) else b"\n".join(records))
        found = parse(block, flattens=False) if block.height == len(records) else None
        yield from self._finished(
            Chunk(found.rows, numbering=self.count + 1) if found else self._one_by_one(records)
        )

    def of_file(self, url: str, encoding: dict[str, Any]) -> Iterator[Chunk]:
        """Of a file that a BATCH message lists."""
        form = encoding.get("format")
        is_known = form == "jsonl" and encoding.get("compression") in (None, "none", "gzip")
        if scheme_of(url) or not (is_known or form == "parquet"):
            raise LoadError(
                f"Cannot read the tap's batch {public_name(url)}. In its batch_config, choose "
                "jsonl or parquet in a folder on this machine, or leave batch_config out."
            )
        yield from self.chunks()
        try:
            yield from (self._of_lines if form == "jsonl" else self._of_parquet)(local_path(url))
        except LoadError:
            raise
        except Exception as error:  # gzip, zlib and polars share no base class
            raise LoadError(f"Cannot read the tap's batch {public_name(url)}: {error}.") from error

    def _of_lines(self, path: str) -> Iterator[Chunk]:
        with open(path, "rb") as file:
            # The SDK compresses its files whatever its message says.
            plain = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while lines := plain.readlines(CHUNK_BYTES):
                self.waiting = [line for line in lines if not line.isspace()]
                yield from self.chunks()

    def _of_parquet(self, path: str) -> Iterator[Chunk]:
        rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        for start in range(0, rows.select(pl.len()).collect().item(), _PARQUET_ROWS):
            part = rows.slice(start, _PARQUET_ROWS).collect()
            yield from self._finished(Chunk(part, numbering=self.count + 1))

    def _one_by_one(self, records: Sequence[Any]) -> Chunk:
        rows, unreadable = {}, []
        for number, record in enumerate(records, self.count + 1):
            row = record if isinstance(record, dict) else parsed(bytes(record))
            if isinstance(row, dict):
                rows[number] = row
            else:
                unreadable.append(replace(row, number=number))
        numbers, chunk = list(rows), chunk_from_rows(list(rows.values()), 0)
        unreadable += [replace(one, number=numbers[one.number or 0]) for one in chunk.unreadable]
        kept = [numbers[index] for index in chunk.numbers]
        return Chunk(chunk.rows, numbering=kept.copy, unreadable=unreadable)

    def _finished(self, chunk: Chunk) -> Iterator[Chunk]:
        self.count += len(chunk)
        stream = self._stream
        rows = pl.DataFrame(
            [_typed(one, stream) for one in chunk.rows] or None, height=chunk.rows.height
        )
        chunk = replace(chunk, rows=rows, stream=stream.name, unit="record", has_nulls=True)
        if not (stream.deletes and _DELETED_AT in rows and rows[_DELETED_AT].count()):
            yield chunk
            return
        yield replace(chunk.take([]), unreadable=chunk.unreadable)
        start = 0
        for length, deletes in rows[_DELETED_AT].is_not_null().rle().struct.unnest().rows():
            yield replace(chunk.take(range(start, start + length)), deletes=deletes)
            start += length


def parsed(line: bytes) -> dict[str, Any] | Unreadable:
    """The object on a line that cannot be read in bulk, or what is wrong with it."""
    text = JsonText(io.BytesIO(line).read)
    try:
        value = text.value()
        if isinstance(value, dict | Unreadable) and not text.peek():
            return value
        reason = "the record is not a JSON object"
    except (JsonError, TooLongError) as fault:
        reason = f"not valid JSON: {fault}"
    return Unreadable(None, reason, line.decode(errors="backslashreplace").strip())


def _typed(column: pl.Series, stream: Stream) -> pl.Series:
    """Read the values that stand for a type which JSON lacks. One that does not fit stays."""
    kind = stream.types[column.name].kind if column.name in stream.types else None
    # Some taps call every id a number.
    if kind == "decimal" and not (column.name in stream.key and column.dtype.is_integer()):
        return _decimals(column.alias("")).alias(column.name)
    if kind not in ("instant", "date") or column.dtype not in (pl.String, MIXED):
        return column
    given = column.alias("")
    if given.dtype == MIXED and not (given.struct.unnest().to_series(0) == "text").any():
        return column
    texts = to_text(given)

    def fitting(pattern: str) -> pl.Series:
        return texts.zip_with(texts.str.contains(pattern), texts.clear(len(texts)))

    if kind == "instant":
        times = fitting(_INSTANT).str.replace("Z", "+00:00", literal=True)
        read = times.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us", strict=False)
    else:
        read = fitting(f"^{_DAY}$").str.to_date("%Y-%m-%d", strict=False)
    if read.null_count() > given.null_count():
        pairs = zip(to_values(read), to_values(given), strict=True)
        read = to_column("", [old if new is None else new for new, old in pairs])
    return read.alias(column.name)


def _decimals(column: pl.Series) -> pl.Series:
    """All numbers are of one kind, or a table's first prices would give it a column of floats."""
    if column.dtype.is_decimal() or column.null_count() == len(column):
        return column
    texts = to_text(column)
    if not texts.str.contains(_DECIMAL).all():
        return to_column("", list(map(_decimal, to_values(column))))
    return mixed("decimal", texts)


def _decimal(value: Any) -> Any:
    is_spelled = isinstance(value, str) and re.fullmatch(_DECIMAL, value)
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    return Decimal(str(value)) if is_spelled or is_number else value
