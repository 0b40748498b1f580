"""Parsed JSON records as chunks: nested fields get dotted names, and no value changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from dataloader.errors import LoadError
from dataloader.formats.json.layouts import as_text
from dataloader.frames import Chunk, Unreadable, chunk_from_rows, distinct_names

MAX_DEPTH = 100
MAX_FIELDS = 10_000
TOO_DEEP = f"the record is nested more than {MAX_DEPTH} levels deep"
_NOT_UNICODE = "not valid Unicode text; if the file is not UTF-8, give --json-encoding"
# Records that share few keys make a frame of mostly empty cells.
_CELLS_PER_CHUNK = 1_000_000


def chunks_from_records(
    records: Sequence[Any], numbering: int | Sequence[int] = 1, unit: str = "record"
) -> Iterator[Chunk]:
    """Yield at least one chunk. `numbering` is the first record's number, or every record's.

    Parse with `values.from_json` to keep each digit. A record may be an `Unreadable`, and one
    that is not an object becomes one.
    """
    if isinstance(numbering, int):
        numbering = range(numbering, numbering + len(records))
    rows = list(records)
    if set(map(type, rows)) - {dict} or not _are_flat(rows):
        rows = list(map(_to_row, records, numbering))
    return _chunks(rows, numbering, unit)


def flat_fields(record: Any) -> dict[str, Any]:
    """A record's values by dotted name; none if it is no object, or nested too deep."""
    row = _to_row(record, 0)
    return row if isinstance(row, dict) else {}


def flat_columns(column: pl.Series) -> Iterator[pl.Series]:
    """The column itself or, for a struct, each field below it under its dotted name."""
    if isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from flat_columns(field.alias(f"{column.name}.{field.name}"))
    else:
        yield column


def _chunks(rows: list[Any], numbers: Sequence[int], unit: str) -> Iterator[Chunk]:
    unreadable = [row for row in rows if type(row) is not dict]
    readable = [row for row in rows if type(row) is dict]
    fields = len(set(chain.from_iterable(readable)))
    if fields > MAX_FIELDS:
        raise LoadError(
            f"The records from {unit} {numbers[0]} on have more than {MAX_FIELDS:,} different "
            "fields. If the keys are data, such as ids or dates, make them values in a list."
        )
    if fields * len(readable) > _CELLS_PER_CHUNK:
        half = len(rows) // 2
        yield from _chunks(rows[:half], numbers[:half], unit)
        yield from _chunks(rows[half:], numbers[half:], unit)
        return
    if unreadable:
        numbers = [number for number, row in zip(numbers, rows, strict=True) if type(row) is dict]
    chunk = chunk_from_rows(readable, 0)
    if chunk.unreadable:
        for bad in chunk.unreadable:
            reason = _NOT_UNICODE if "surrogate" in bad.reason else bad.reason
            unreadable.append(replace(bad, number=numbers[bad.number or 0], reason=reason))
        numbers = [numbers[index] for index in chunk.numbers]
    yield replace(chunk, unit=unit, numbering=partial(list, numbers), unreadable=unreadable)


def _are_flat(records: list[dict[str, Any]]) -> bool:
    types = set(map(type, chain.from_iterable(map(dict.values, records))))
    return dict not in types and list not in types


def _to_row(record: Any, number: int) -> dict[str, Any] | Unreadable:
    if isinstance(record, Unreadable):
        return replace(record, number=number)
    try:
        if not isinstance(record, dict):
            check_depth([record], 0)
            return Unreadable(number, "the record is not a JSON object", as_text(record))
        names: list[str] = []
        values: list[Any] = []
        _flatten(record, "", 1, names, values)
    except RecursionError:
        return Unreadable(number, TOO_DEEP)
    if len(row := dict(zip(names, values, strict=True))) == len(names):
        return row
    names, values = [], []
    _flatten(_dotted_last(record), "", 1, names, values)
    return dict(zip(distinct_names(names), values, strict=True))


def _dotted_last(value: Any) -> Any:
    """So that `b` within `a` keeps its name beside the key `a.b`, in whichever order they come."""
    if type(value) is not dict:
        return value
    return {key: _dotted_last(value[key]) for key in sorted(value, key=lambda k: k.count("."))}


def _flatten(
    record: dict[str, Any], prefix: str, depth: int, names: list[str], values: list[Any]
) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    for key, value in record.items():
        if type(value) is dict and value:
            _flatten(value, f"{prefix}{key}.", depth + 1, names, values)
            continue
        if type(value) is list:
            check_depth(value, depth + 1)
        names.append(prefix + key)
        values.append(value)


def check_depth(values: Iterable[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    for value in values:
        if type(value) is list:
            check_depth(value, depth + 1)
        elif type(value) is dict:
            check_depth(value.values(), depth + 1)
