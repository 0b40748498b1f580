"""Stored columns as flat ones that every later stage can hold, with no value changed."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from arro3.core import DataType, Field, Schema

from dataloader.frames import to_column

from .footer import PER_DAY
from .variant import variant_value

Convert = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1)
_DAYS = range(-719_162, 2_932_897)  # the years 1 to 9999, which Python has
_DAYS_IN_400_YEARS = 146_097
# Years 1 to 9999 in nanoseconds overflow 64 bits by this many turns, each with its own remainder.
_TURNS_BY_REMAINDER = {-turns * 2**64 % 1000: turns for turns in range(-4, 15)}


def held_type(field: Field, has_day_ends: bool = False) -> Field:
    """The field with each type that polars lacks replaced by one that holds the same values."""
    kind = field.type
    if DataType.is_decimal256(kind):
        kind = DataType.string()
    elif has_day_ends and DataType.is_time(kind):
        kind = DataType.int32() if DataType.is_time32(kind) else DataType.int64()
    elif (unit := kind.time_unit) and (kind.tz or "").startswith(("+", "-")):
        kind = DataType.timestamp(unit, tz="UTC")
    elif DataType.is_struct(kind):
        kind = DataType.struct([held_type(one, has_day_ends) for one in kind.fields])
    elif has_day_ends and DataType.is_map(kind):
        # arro3 does not tell the types within a map, and polars does.
        pair: Any = pl.Schema(Schema([field])).dtypes()[0]
        parts = Schema.from_arrow(pl.Schema({"key": pair.key, "value": pair.value}))
        key, value = (held_type(parts.field(at), has_day_ends).type for at in (0, 1))
        kind = DataType.map(key, value, False)
    elif (inner := kind.value_field) and (
        held := held_type(inner, has_day_ends)
    ).type != inner.type:
        kind = DataType.large_list(held)
    return field.with_type(kind)


def plain_columns(column: pl.Series, kinds: deque[str], is_from_spark: bool) -> Iterator[pl.Series]:
    """A struct's fields get dotted names. `kinds` are those of the footer, from this column on."""
    name, column = column.name, column.alias("")
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if isinstance(column.dtype, pl.Struct) and not _is_variant(column.dtype, kinds):
        for field in column.struct.unnest():
            yield from plain_columns(field.alias(f"{name}.{field.name}"), kinds, is_from_spark)
        return
    stored, convert = _conversion(column, kinds)
    if convert:
        column = to_column("", list(map(convert, column.cast(stored).to_list())))
    elif isinstance(column.dtype, pl.Categorical | pl.Enum):
        column = column.cast(pl.String)
    elif is_from_spark and column.dtype == pl.Datetime("ns"):
        column = _unwrapped(column)
    yield column.alias(name)


def _conversion(column: pl.Series, kinds: deque[str]) -> tuple[Any, Convert | None]:
    """The type to take the values out as, and how to convert each, if that is needed."""
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _conversion(column.ext.storage(), kinds)
    if isinstance(dtype, pl.Map):
        entries = pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))
        stored, each = _conversion(column.cast(entries), kinds)
        return stored, each and _or_none(lambda pairs: {p["key"]: p["value"] for p in each(pairs)})
    if isinstance(dtype, pl.List | pl.Array):
        stored, entry = _conversion(column.explode(), kinds)
        return pl.List(stored), entry and _or_none(lambda values: list(map(entry, values)))
    if isinstance(dtype, pl.Struct):
        is_variant = _is_variant(dtype, kinds)
        found = {one.name: _conversion(one.alias(""), kinds) for one in column.struct.unnest()}
        stored = pl.Struct({name: kind for name, (kind, _) in found.items()})
        changes = {name: change for name, (_, change) in found.items() if change}

        def convert(fields: dict[str, Any]) -> Any:
            fields |= {name: change(fields[name]) for name, change in changes.items()}
            return variant_value(fields) if is_variant else fields

        return stored, _or_none(convert) if changes or is_variant else None
    if (kind := kinds.popleft()) in ("uuid", "interval"):
        return pl.Binary, _or_none(_uuid_text if kind == "uuid" else _interval_text)
    if kind in PER_DAY and dtype.is_integer():
        return pl.Int64, _or_none(partial(_time_of_day, PER_DAY[kind]))
    if dtype in (pl.Date, pl.Datetime):
        per_day = PER_DAY.get(getattr(dtype, "time_unit", ""), 1)
        ends: Any = (column.to_physical().min() or 0, column.to_physical().max() or 0)
        if any(end // per_day not in _DAYS for end in ends):
            return pl.Int64, _or_none(
                partial(_far_time, per_day, getattr(dtype, "time_zone", None))
            )
    return dtype, None


def _is_variant(dtype: pl.Struct, kinds: deque[str]) -> bool:
    return bool(dtype.fields) and kinds[0] == "variant" and dtype.fields[0].dtype == pl.Binary


def _or_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def _uuid_text(value: bytes) -> str:
    text = value.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def _interval_text(value: bytes) -> str:
    """As in ISO 8601, since a month has no fixed length."""
    months, days, milliseconds = struct.unpack("<III", value)
    return f"P{months}M{days}DT{Decimal(milliseconds) / 1000}S"


def _time_of_day(per_day: int, number: int) -> time | str:
    if number == per_day:
        return "24:00:00"
    return (_EPOCH + timedelta(microseconds=number * PER_DAY["us"] // per_day)).time()


def _far_time(per_day: int, zone: str | None, number: int) -> date | str:
    """A date or time or, outside the years that Python has, its text."""
    if abs(number) >= (2**31 if per_day == 1 else 2**63) - 1:
        return "infinity" if number > 0 else "-infinity"
    days, rest = divmod(number, per_day)
    cycles = 0 if days in _DAYS else days // _DAYS_IN_400_YEARS
    microseconds = rest * PER_DAY["us"] // per_day
    moment = _EPOCH + timedelta(days - cycles * _DAYS_IN_400_YEARS, microseconds=microseconds)
    moment = moment.replace(tzinfo=UTC if zone else None)
    value = moment.date() if per_day == 1 else moment
    if cycles:
        return f"{value.year + 400 * cycles:+05}{value.isoformat()[4:]}"
    return moment.astimezone(ZoneInfo(zone)) if zone and 1 < moment.year < 9999 else value


def _unwrapped(column: pl.Series) -> pl.Series:
    """Spark's INT96 times are whole microseconds, which is how 9999-12-31 is told from 1816."""
    wrapped = column.to_physical()
    turns = (wrapped % 1000).replace_strict(_TURNS_BY_REMAINDER, return_dtype=pl.Int128)
    nanoseconds = wrapped.cast(pl.Int128) + turns * pl.Series([2**64], dtype=pl.Int128)
    microseconds = nanoseconds // pl.Series([1000], dtype=pl.Int128)
    return microseconds.cast(pl.Int64).cast(pl.Datetime("us"))
