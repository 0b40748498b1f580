"""Python values as a polars column, and any column as exact text or Python values."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any

import orjson
import polars as pl

from dataloader.frames.series import (
    concatenated,
    flattened,
    frame_of,
    map_texts,
    only,
    regrouped,
    repeated,
    without,
)
from dataloader.frames.times import duration_texts, time_texts
from dataloader.values import decode, encode, encoder_of, to_json

KIND = "$kind"
TEXT = "$text"
MIXED = pl.Struct({KIND: pl.String, TEXT: pl.String})
"""The type of a column that no polars type holds exactly: each value as `values.encode` has it."""

_EPOCH = datetime(1970, 1, 1)
_NATIVE: dict[type, type[pl.DataType]] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    date: pl.Date,
    bytes: pl.Binary,
}


def to_column(name: str, values: Sequence[Any]) -> pl.Series:
    """Use the polars type that holds every value exactly, or else MIXED.

    Raises UnicodeEncodeError or TypeError for text with a lone surrogate.
    """
    types = set(map(type, values)) - {NoneType}
    if not types:
        return pl.Series(name, values, pl.Null)
    sole = types.pop() if len(types) == 1 else object
    if native := _native_type(sole, values):
        with suppress(OverflowError, TypeError):  # an integer beyond 64 bits
            if isinstance(native, pl.List):  # polars would make a Series for every row
                text = pl.Series([orjson.dumps(values).decode()])
                lists: pl.Series = text.str.json_decode(pl.List(native)).item()
                return lists.alias(name)
            if native.is_temporal():  # polars would take two to four times as long
                return pl.Series(name, _counts(values, native), pl.Int64).cast(native)
            return pl.Series(name, values, native)
    if known := encoder_of(sole):
        return mixed(known[0], map_texts(values, known[1])).alias(name)
    kinds, texts = zip(*map(encode, values), strict=True)
    return mixed(pl.Series(kinds, dtype=pl.String), pl.Series(texts, dtype=pl.String)).alias(name)


def mixed(kinds: pl.Series | str, texts: pl.Series) -> pl.Series:
    """A MIXED column, null where the text is."""
    kinds = repeated(kinds, len(texts), pl.String) if isinstance(kinds, str) else kinds
    texts = texts.rechunk()  # or placing the nulls takes ten times as long
    pairs = frame_of({KIND: kinds, TEXT: texts}).to_struct()
    return only(pairs, texts >= "") if texts.has_nulls() else pairs


def _native_type(kind: type, values: Sequence[Any]) -> pl.DataType | type[pl.DataType] | None:
    if kind is datetime and not any(map(attrgetter("tzinfo"), filter(None, values))):
        return pl.Datetime("us")
    if kind is list and set(map(type, chain.from_iterable(filter(None, values)))) <= {str}:
        return pl.List(pl.String)
    return _NATIVE.get(kind)


def _counts(times: Sequence[Any], dtype: pl.DataType | type[pl.DataType]) -> list[int | None]:
    """The days or microseconds since 1970."""
    if dtype == pl.Date:
        first = _EPOCH.toordinal()
        return [day and day.toordinal() - first for day in times]
    return [moment and (moment - _EPOCH) // timedelta.resolution for moment in times]


def to_values(column: pl.Series) -> list[Any]:
    if column.dtype == MIXED:
        return list(map(decode, *column.struct.unnest()))
    return column.to_list()


def to_text(column: pl.Series) -> pl.Series:
    """Each value's text, the same as `values.encode` gives. Nulls stay null."""
    # Series methods look the column up by name, and read one like ^x$ as a pattern.
    return column if column.dtype == pl.String else _to_text(column.alias("")).alias(column.name)


def _to_text(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype == MIXED:
        return column.struct.unnest()[TEXT]
    if dtype == pl.Binary:
        return column.bin.encode("base64")
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Time):
        return time_texts(column)
    if isinstance(dtype, pl.Duration):
        return duration_texts(column)
    if isinstance(dtype, pl.List | pl.Array | pl.Struct):
        return without(_json(column), column.is_null())
    if dtype.is_nested() or dtype == pl.Object:
        return pl.Series(column.name, [encode(value)[1] for value in column.to_list()], pl.String)
    return column.cast(pl.String)


def _json(column: pl.Series) -> pl.Series:
    """Each value as `values.to_json` spells it."""
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _json(column.ext.storage())
    if isinstance(dtype, pl.Array):
        return _json(column.arr.to_list())
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    if inner.is_float() or inner.is_integer() or inner in (pl.String, pl.Boolean, pl.Null):
        if inner.is_float():  # so that it has the digits of a Python float
            column = column.cast(pl.Float64 if inner is dtype else pl.List(pl.Float64))
        member = column.to_frame("k").to_struct().struct.json_encode()
        return member.str.slice(len('{"k":')).str.head(-1).alias("")
    if isinstance(dtype, pl.List):
        texts = "[" + regrouped(_json(flattened(column)), column.list.len()).list.join(",") + "]"
    elif isinstance(dtype, pl.Struct):
        members = [f"{to_json(one.name)}:" + _json(one.alias("")) for one in column.struct.unnest()]
        texts = concatenated(members or [repeated("", len(column), pl.String)], ",")
        texts = without("{" + texts + "}", column.is_null())
    elif dtype.is_decimal() or dtype.is_nested():
        texts = _to_text(column)
    else:
        return _json(_to_text(column))
    return texts.fill_null("null").alias("")
