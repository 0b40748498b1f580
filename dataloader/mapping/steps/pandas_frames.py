"""To pandas and back, with no value changed and no need for pyarrow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
import polars as pl

from dataloader.frames import distinct_names, to_column

# pandas' types with room for a gap: its default ones make 1.0 of 1, and 'None' of a missing text.
_WITH_GAPS: dict[Any, str] = {pl.String: "string", pl.Boolean: "boolean", pl.Int64: "Int64"}


def to_pandas(frame: pl.DataFrame) -> Any:
    return pd.DataFrame({one.name: _to_series(one.alias("")) for one in frame})


def from_pandas(frame: Any, before: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """`before` are the types that the columns had on their way in."""
    # After groupby or set_index, the index holds columns.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = distinct_names(
        "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        for label in frame.columns
    )
    has_dates = pl.Date in before.values()
    columns = [
        _from_series(
            one, pl.Date() if has_dates and one.dtype == "M8[s]" else before.get(name)
        ).alias(name)
        for name, (_, one) in zip(names, frame.items(), strict=True)
    ]
    return pl.DataFrame(columns)


def _to_series(column: pl.Series) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        clock = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _to_series(clock).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype == pl.Date:  # polars has no times in seconds, so the unit marks a date under any name
        return _to_series(column.cast(pl.Datetime("us"))).dt.as_unit("s")
    if dtype.is_float() or dtype in (pl.Datetime, pl.Duration):
        return pd.Series(column.to_numpy(writable=True))
    if dtype.is_integer() and column.cast(pl.Int64, strict=False).equals(column):
        dtype = pl.Int64()
    return pd.Series(column.to_list(), dtype=_WITH_GAPS.get(dtype, object))


def _from_series(series: Any, before: pl.DataType | None) -> pl.Series:
    if getattr(series.dtype, "tz", None):
        clock = series.dt.tz_convert("UTC").dt.tz_localize(None)
        return _from_series(clock, None).dt.replace_time_zone("UTC")
    if pd.api.types.is_datetime64_dtype(series.dtype):
        unit = "ns" if series.dt.nanosecond.max() > 0 else "us"
        times = pl.Series(series.dt.as_unit(unit).to_numpy())
        are_days = before == pl.Date and (times == times.dt.truncate("1d")).all()
        return times.cast(pl.Date) if are_days else times
    gaps = series.isna().tolist()
    values = [None if gap else value for value, gap in zip(series.tolist(), gaps, strict=True)]
    if all(gaps):
        kinds = {"i": pl.Int64, "u": pl.Int64, "f": pl.Float64, "b": pl.Boolean}
        return pl.Series(values, dtype=kinds.get(series.dtype.kind, pl.Null))
    return to_column("", values)
