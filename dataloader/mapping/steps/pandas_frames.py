"""To pandas and back, with no value changed and no need for pyarrow."""

from __future__ import annotations

from typing import Any

import pandas as pd
import polars as pl

from dataloader.frames import distinct_names, to_column

# pandas' types with room for a gap: its default ones make 1.0 of 1, and 'None' of a missing text.
_WITH_GAPS: dict[Any, str] = {pl.String: "string", pl.Boolean: "boolean", pl.Int64: "Int64"}


def to_pandas(frame: pl.DataFrame) -> Any:
    return pd.DataFrame({one.name: _to_series(one.alias("")) for one in frame})


def from_pandas(frame: Any, before: pl.DataFrame) -> pl.DataFrame:
    """`before` is the frame that went in."""
    # After groupby or set_index, the index holds columns.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = distinct_names(
        "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        for label in frame.columns
    )
    columns = [
        _with_dates(_from_series(frame.iloc[:, position]).alias(name), before)
        for position, name in enumerate(names)
    ]
    return pl.DataFrame(columns)


def _with_dates(column: pl.Series, before: pl.DataFrame) -> pl.Series:
    """pandas has dates only as times. A column was one if it has a date column's name or values."""
    if column.dtype != pl.Datetime or getattr(column.dtype, "time_zone", None):
        return column
    days = column.cast(pl.Date)
    if given := before.schema.get(column.name):
        was_date = given == pl.Date
    else:
        dates = (one for one in before if one.dtype == pl.Date)
        was_date = any(days.is_in(one.implode()).all() for one in dates)
    return days if was_date and days.cast(column.dtype).equals(column) else column


def _to_series(column: pl.Series) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        clock = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _to_series(clock).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype == pl.Date:
        return _to_series(column.cast(pl.Datetime("us")))
    if dtype.is_float() or dtype in (pl.Datetime, pl.Duration):
        return pd.Series(column.to_numpy(writable=True))
    if dtype.is_integer() and column.cast(pl.Int64, strict=False).equals(column):
        dtype = pl.Int64()
    return pd.Series(column.to_list(), dtype=_WITH_GAPS.get(dtype, object))


def _from_series(series: Any) -> pl.Series:
    if getattr(series.dtype, "tz", None):
        clock = series.dt.tz_convert("UTC").dt.tz_localize(None)
        return _from_series(clock).dt.replace_time_zone("UTC")
    if pd.api.types.is_datetime64_dtype(series.dtype):
        unit = "ns" if series.dt.nanosecond.max() > 0 else "us"
        return pl.Series(series.dt.as_unit(unit).to_numpy())
    gaps = series.isna().tolist()
    values = [None if gap else value for value, gap in zip(series.tolist(), gaps, strict=True)]
    if all(gaps):
        kinds = {"i": pl.Int64, "u": pl.Int64, "f": pl.Float64, "b": pl.Boolean}
        return pl.Series(values, dtype=kinds.get(series.dtype.kind, pl.Null))
    return to_column("", values)
