"""Dates, times and durations as text. Looking the pieces up is far quicker than writing them."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import cast

import polars as pl

from dataloader.frames.series import concatenated, repeated, without

_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_HOUR_MICROSECONDS = 3600 * 10**6
_DAYS_AT_ONCE = 1024
_MOST_DAYS = 64 * _DAYS_AT_ONCE


def time_texts(times: pl.Series, gap: str = "T", *, has_fraction: bool = True) -> pl.Series:
    """A fraction has six digits, or nine where it needs them. `gap` follows the day."""
    dtype, ending = times.dtype, []
    if dtype == pl.Date:
        return _day_texts(times.cast(pl.Int32))
    unit, zone = (dtype.time_unit, dtype.time_zone) if type(dtype) is pl.Datetime else ("ns", None)
    if zone == "UTC":
        ending = [repeated("+00:00", len(times), pl.String)]
    elif zone:
        times, ending = times.dt.replace_time_zone(None), [times.dt.to_string("%:z")]
    seconds, fraction = _divided(times.cast(pl.Int64), _PER_SECOND[unit])
    days, seconds = _divided(seconds, 86_400)
    minutes, seconds = _divided(seconds, 60)
    pieces = [] if dtype == pl.Time else [_day_texts(days)]
    pieces += [_minutes(gap if pieces else "")[minutes], _digits("", 2)[seconds]]
    if has_fraction and fraction.max():
        nanos = without(fraction, fraction == 0) * (10**9 // _PER_SECOND[unit])
        micros, nanos = _divided(nanos, 1000)
        millis, micros = _divided(micros, 1000)
        pieces += [_digits(".", 3)[millis], _digits("", 3)[micros]]
        pieces += [_digits("", 3)[without(nanos, nanos == 0)]] if nanos.max() else []
    texts = concatenated([*pieces, *ending])
    return without(texts, times.is_null()) if times.has_nulls() else texts


def duration_texts(durations: pl.Series) -> pl.Series:
    """Hours, minutes and seconds, as in `-30:00:00`, to the microsecond."""
    micros = durations.dt.total_microseconds()
    hours = micros.abs() // _HOUR_MICROSECONDS
    clock = time_texts(((micros.abs() - hours * _HOUR_MICROSECONDS) * 1000).cast(pl.Time))
    signs = pl.Series(["", "-"])[(micros < 0).cast(pl.UInt32)]
    texts = concatenated([signs, hours.cast(pl.String).str.zfill(2), clock.str.slice(2)])
    return without(texts, durations.is_null())


def _divided(numbers: pl.Series, by: int) -> tuple[pl.Series, pl.Series]:
    whole = numbers // by
    return whole, (numbers - whole * by).cast(pl.UInt32)


def _day_texts(days: pl.Series) -> pl.Series:
    first, last = (cast(int, end or 0) // _DAYS_AT_ONCE for end in (days.min(), days.max()))
    start, end = first * _DAYS_AT_ONCE, (last + 1) * _DAYS_AT_ONCE
    if end - start > min(_MOST_DAYS, 8 * len(days)):
        return days.cast(pl.Date).cast(pl.String)
    return _days(start, end)[(days - start).cast(pl.UInt32)]


@lru_cache(maxsize=16)
def _days(start: int, end: int) -> pl.Series:
    return pl.int_range(start, end, eager=True).cast(pl.Date).cast(pl.String)


@cache
def _minutes(gap: str) -> pl.Series:
    return pl.Series([f"{gap}{hour:02}:{minute:02}:" for hour in range(24) for minute in range(60)])


@cache
def _digits(before: str, count: int) -> pl.Series:
    return pl.Series([before + str(number).zfill(count) for number in range(10**count)])
