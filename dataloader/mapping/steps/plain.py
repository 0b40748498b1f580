"""Frames as a user's code expects them: ordinary polars types, and null for an empty cell."""

from __future__ import annotations

from datetime import date, datetime, time
from decimal import Decimal

import polars as pl

from dataloader.frames import KIND, MIXED, Chunk, to_text, to_values
from dataloader.frames.series import without
from dataloader.mapping.typing.numbers import DECIMAL_DIGITS

_EXACT_IN_A_FLOAT = 2**53


def without_empty_texts(chunk: Chunk) -> pl.DataFrame:
    if chunk.has_nulls or not chunk.rows.width:
        return chunk.rows
    return pl.DataFrame(
        [
            without(one.alias(""), to_text(one.alias("")) == "").alias(one.name)
            if one.dtype in (pl.String, MIXED)
            else one
            for one in chunk.rows
        ]
    )


def plain_frame(frame: pl.DataFrame) -> pl.DataFrame:
    if MIXED not in frame.dtypes:
        return frame
    return pl.DataFrame(
        [_plain(one.alias("")).alias(one.name) if one.dtype == MIXED else one for one in frame]
    )


def _plain(column: pl.Series) -> pl.Series:
    """The one type that holds every value exactly, or else each value's text."""
    kinds = set(column.struct.field(KIND).drop_nulls().unique())
    if not kinds:
        return pl.Series([None] * len(column))
    if not any(kinds <= family for family in _FAMILIES):
        return to_text(column)
    values = to_values(column)
    given = [value for value in values if value is not None]
    if kinds <= {"date", "datetime"}:
        return _times(values, given) if "datetime" in kinds else pl.Series(values)
    if kinds <= {"int", "float"} and all(
        isinstance(value, float) or abs(value) <= _EXACT_IN_A_FLOAT for value in given
    ):
        return pl.Series(values, dtype=pl.Float64 if "float" in kinds else pl.Int64, strict=False)
    if kinds <= {"int", "float", "decimal"}:
        return _decimals(to_text(column))
    is_zoned = kinds == {"time"} and any(value.tzinfo for value in given)
    return to_text(column) if is_zoned else pl.Series(values)


_FAMILIES = (
    {"int", "float", "decimal"},
    {"date", "datetime"},
    *({kind} for kind in ("bool", "time", "duration", "bytes")),
)


def _times(values: list[date | None], given: list[date]) -> pl.Series:
    zoned = {bool(getattr(value, "tzinfo", None)) for value in given}
    if len(zoned) > 1:
        return pl.Series([value and value.isoformat() for value in values])
    times = [datetime.combine(one, time()) if type(one) is date else one for one in values]
    return pl.Series(times, dtype=pl.Datetime("us", "UTC" if zoned.pop() else None))


def _decimals(texts: pl.Series) -> pl.Series:
    numbers = [None if text is None else Decimal(text) for text in texts]
    given = [number for number in numbers if number is not None]
    if not all(number.is_finite() for number in given):
        return texts
    scale = max(0, *(-int(number.as_tuple().exponent) for number in given))
    if scale + max(0, *(number.adjusted() + 1 for number in given)) > DECIMAL_DIGITS:
        return texts
    return pl.Series(numbers, dtype=pl.Decimal(DECIMAL_DIGITS, scale))
