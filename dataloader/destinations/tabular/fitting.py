"""Puts values into a column's type on our side, where servers would round, cut or guess."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import cast

import orjson
import polars as pl

from dataloader import frames
from dataloader.destinations.tabular.nested import nested_texts
from dataloader.frames.schema import (
    FLOAT_DIGITS,
    NUMBERS,
    TEXT,
    ColumnType,
    digits_of,
    kinds_in,
    type_of,
    unnamed,
)
from dataloader.frames.series import (
    map_stacked,
    map_texts,
    only,
    where,
)
from dataloader.mapping.series import of_kind
from dataloader.mapping.typing.conversion import read_truths

# No zero in front: `00420` is a code, which a number would not give back.
_PLAIN_NUMBER = r"^[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)$"
_WITH_EXPONENT = r"^[+-]?(0|[1-9][0-9]*)?(\.[0-9]+)?[eE][+-]?[0-9]{1,3}$"
_NOT_FINITE = r"(?i)^(nan|[+-]?inf(inity)?)$"
_OWN_SPELLINGS = {
    "bool": "true|false",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?|NaN|-?Infinity",
    "decimal": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|NaN|-?Infinity",
}
_MOMENT = (
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"(?:[T ]([0-9]{2}:[0-9]{2})(?:(:[0-5][0-9])(?:(\.[0-9]{1,6})0*)?)?"
    r" ?(Z|[+-][0-9]{2}(?::?[0-9]{2})?)?)?$"
)
_SMALL_CELL_BYTES = 32


def fit(column: pl.Series, target: ColumnType, zone: str = "UTC") -> pl.Series:
    """The column as `target` holds it, with null for each value that would not stay the same.

    Integers, floats, booleans, bytes, dates and datetimes (in UTC) come as their polars type,
    all else as text. `zone` is that of times that name none, on their way into an instant.
    """
    if target.kind in ("json", "uuid") and _is_all_of(target.kind, column):
        fitted = frames.to_text(column)
    elif target.kind in ("date", "datetime", "instant"):
        fitted = _moments(unnamed(column), target, zone)
    elif target.kind in ("array", "record"):
        fitted = nested_texts(unnamed(column), target, partial(fit, zone=zone))
    else:
        fitted = _FITTERS[target.kind](unnamed(column), target)
    if target.literals is not None and misfits(column, fitted):
        texts = frames.to_text(unnamed(column))
        if (is_literal := texts.str.contains(target.literals)).any():
            fitted = frames.to_text(fitted).fill_null(only(texts, is_literal))
    if target.unlike is not None:
        fitted = only(fitted, ~fitted.str.contains(target.unlike))
    return fitted.alias(column.name)


def misfits(column: pl.Series, fitted: pl.Series) -> list[int]:
    """The positions of the values that `fit` left out."""
    if fitted.null_count() == column.null_count():
        return []
    return (unnamed(column).is_not_null() & unnamed(fitted).is_null()).arg_true().to_list()


def lookalikes(column: pl.Series, target: ColumnType, *, is_replay: bool) -> list[int]:
    """Where values may fit, but not come back as they went in: True as 1, or the text +7 as 7.

    Mended rejects are all text, spelled as a person or a spreadsheet likes.
    """
    if target.kind not in _OWN_SPELLINGS:
        return []
    others = NUMBERS if target.kind == "bool" else ("bool",)
    kinds, is_mixed, found = kinds_in(column), column.dtype == frames.MIXED, []
    if not kinds.isdisjoint(others):
        is_other = of_kind(column, *others) if is_mixed else unnamed(column).is_not_null()
        found += where(is_other).to_list()
    if "text" in kinds and not is_replay:
        texts = frames.to_text(unnamed(column))
        texts = only(texts, of_kind(column, "text")) if is_mixed else texts
        found += where(~texts.str.contains(f"^({_OWN_SPELLINGS[target.kind]})$")).to_list()
    return found


def row_sizes(rows: pl.DataFrame) -> pl.Series:
    """About how many bytes each fitted row takes as text."""
    sizes = pl.repeat(_SMALL_CELL_BYTES * rows.width, rows.height, dtype=pl.Int64, eager=True)
    long = (column.cast(pl.Binary) for column in rows if column.dtype in (pl.String, pl.Binary))
    return sum(map_stacked(lambda cells: cells.bin.size().fill_null(0), long), sizes)


def without_nan(column: pl.Series) -> pl.Series:
    """NaN as no value, for a database that has no other way to say it."""
    cells = unnamed(column)
    if cells.dtype.is_float() and math.isnan(cells.sum()):
        cells = cells.fill_nan(None)
    elif cells.dtype == frames.MIXED:
        kinds, texts = cells.struct.unnest()
        if (is_nan := texts == "NaN").any():
            cells = only(cells, (kinds == "text") | ~is_nan)
    return cells.alias(column.name)


def _is_all_of(kind: str, column: pl.Series) -> bool:
    return column.dtype == frames.MIXED and (column.struct.unnest()[frames.KIND] == kind).all()


def _trimmed(column: pl.Series) -> pl.Series:
    return frames.to_text(column).str.strip_chars()


def _texts(column: pl.Series, target: ColumnType) -> pl.Series:
    texts = frames.to_text(column)
    if target.choices is not None:
        return only(texts, texts.is_in(list(target.choices)))
    return texts if target.size is None else only(texts, texts.str.len_chars() <= target.size)


def _plain_numbers(texts: pl.Series) -> pl.Series:
    """Numbers without an exponent, and null for what is no number."""
    plain = only(texts, texts.str.contains(_PLAIN_NUMBER))
    if plain.null_count() == texts.null_count():
        return plain
    with_exponent = texts.str.contains(_WITH_EXPONENT) & texts.str.contains(r"[0-9][eE]")
    return plain.fill_null(map_texts(only(texts, with_exponent), lambda text: f"{Decimal(text):f}"))


def _fraction_digits(texts: pl.Series) -> pl.Series:
    return texts.str.extract(r"\.([0-9]*[1-9])").str.len_bytes().fill_null(0)


def _integers(column: pl.Series, target: ColumnType) -> pl.Series:
    assert target.bounds
    if not (column.dtype.is_integer() or column.dtype == pl.Boolean):
        texts = _trimmed(column)
        if target.choices:
            texts = read_truths(texts).cast(pl.Int8).cast(pl.String).fill_null(texts)
        column = _plain_numbers(texts).str.replace(r"\.0*$", "")
    if column.dtype == pl.Int64 and target.bounds[0] < 0:
        low, high = cast("list[int]", [column.min() or 0, column.max() or 0])
        if target.bounds[0] <= low and high <= target.bounds[1]:
            return column
    wide = column.cast(pl.Int128, strict=False)
    inside = only(wide, wide.is_between(*target.bounds))
    return inside.cast(pl.Int64 if target.bounds[0] < 0 else pl.UInt64)


def _decimals(column: pl.Series, target: ColumnType) -> pl.Series:
    if isinstance(column.dtype, pl.Decimal) and type_of(column) == replace(target, literals=None):
        return frames.to_text(column)
    texts = _trimmed(column)
    plain = _plain_numbers(texts)
    if target.size is None or target.scale is None:
        return plain.fill_null(only(texts, texts.str.contains(_NOT_FINITE)))
    needed = digits_of(plain)
    if needed.size and needed.size <= target.size and (needed.scale or 0) <= target.scale:
        return plain
    if target.scale < 0:  # the server would round to tens or more
        plain = only(plain, plain.str.contains(rf"(^[+-]?0?|0{{{-target.scale}}})(\.0*)?$"))
        return _decimals(plain, replace(target, scale=0))
    whole_digits = plain.str.extract(r"^[+-]?0?([0-9]*)").str.len_bytes()
    return only(plain, (whole_digits <= target.size) & (_fraction_digits(plain) <= target.scale))


def _floats(column: pl.Series, target: ColumnType) -> pl.Series:
    single = target.size == 32
    if column.dtype == pl.Float64 and not single:
        numbers = column
    else:
        texts = _decimals(column, ColumnType("decimal"))
        numbers = texts.cast(pl.Float64, strict=False)
        stored = numbers.cast(pl.Float32) if single else numbers
        is_long = texts.str.len_bytes() > (6 if single else FLOAT_DIGITS)
        doubtful = (is_long & (stored.cast(pl.String) != texts)).arg_true()
        compared = zip(doubtful, texts[doubtful], stored[doubtful], strict=True)
        changed = [index for index, text, number in compared if not _gives_back(number, text)]
        numbers = numbers.scatter(changed, None) if changed else numbers
    return only(numbers, numbers.is_between(*target.bounds)) if target.bounds else numbers


def _gives_back(number: float, text: str) -> bool:
    if f"{number:.17g}" == text:  # as C prints a double
        return True
    exact = Decimal(text)
    if not (exact.is_finite() and math.isfinite(number)):
        return not exact.is_finite()
    digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0")) or 1
    return exact in (Decimal(f"{number:.{digits}g}"), Decimal(repr(number)))


def _truths(column: pl.Series, target: ColumnType) -> pl.Series:
    return column if column.dtype == pl.Boolean else read_truths(frames.to_text(column))


def _bytes(column: pl.Series, target: ColumnType) -> pl.Series:
    if column.dtype == pl.Binary:
        return column
    if column.dtype != frames.MIXED:
        return pl.repeat(None, len(column), dtype=pl.Binary, eager=True)
    is_bytes = column.struct.field(frames.KIND) == "bytes"
    return only(frames.to_text(column), is_bytes).str.decode("base64")


def _json(column: pl.Series, target: ColumnType) -> pl.Series:
    texts = frames.to_text(column)
    if column.dtype == frames.MIXED:
        is_json = column.struct.field(frames.KIND).is_in(["json", "bool", "int"])
        is_json |= column.struct.field(frames.KIND).is_in(["float", "decimal"]) & (
            ~texts.str.contains(_NOT_FINITE)
        )
    elif column.dtype.is_nested() or column.dtype == pl.Boolean:
        return texts
    else:
        is_json = texts.str.contains(r"^-?[0-9]") & column.dtype.is_numeric()
    return only(texts, is_json).fill_null(map_texts(only(texts, ~is_json), _text_as_json))


def _text_as_json(text: str) -> str:
    """Text that spells an object or an array is that; any other is a string."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(orjson.loads(text), dict | list):
            return text
    return orjson.dumps(text).decode()


def _uuids(column: pl.Series, target: ColumnType) -> pl.Series:
    texts = _bytes(column, target).bin.encode("hex").fill_null(_trimmed(column))
    return only(texts, texts.str.contains(r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"))


def _as_they_are(column: pl.Series, target: ColumnType) -> pl.Series:
    if len(kinds_in(column)) > 1:
        return column
    own = type_of(column) or TEXT
    return fit(column, own if own.kind in ("int", "float", "bool", "bytes") else TEXT)


def _matching(pattern: str) -> Callable[[pl.Series, ColumnType], pl.Series]:
    def fitter(column: pl.Series, target: ColumnType) -> pl.Series:
        texts = _trimmed(column)
        scale = 6 if target.scale is None else target.scale
        return only(texts, texts.str.contains(pattern) & (_fraction_digits(texts) <= scale))

    return fitter


def _moments(column: pl.Series, target: ColumnType, zone: str) -> pl.Series:
    if column.dtype == pl.Date and target.kind == "date":
        return column
    zone = zone if target.kind == "instant" else "UTC"
    if isinstance(dtype := column.dtype, pl.Datetime):
        if dtype.time_unit == "ns":
            column = only(column, column.to_physical() % 1000 == 0)
        moments = _in_utc(column.cast(pl.Datetime("us", dtype.time_zone)), zone)
    else:
        moments = _read_moments(_trimmed(column), zone)
    if target.kind == "date":
        return only(moments, moments.dt.truncate("1d") == moments).dt.date()
    step = 10 ** (6 - min(6 if target.scale is None else target.scale, 6))
    return moments if step == 1 else only(moments, moments.dt.microsecond() % step == 0)


def _in_utc(moments: pl.Series, zone: str) -> pl.Series:
    if zone != "UTC" and not getattr(moments.dtype, "time_zone", None):
        moments = moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return moments.cast(pl.Int64).cast(pl.Datetime("us"))


def _read_moments(texts: pl.Series, zone: str) -> pl.Series:
    day, minute, second, fraction, offset = texts.str.extract_groups(_MOMENT).struct.unnest()
    local = day + "T" + minute.fill_null("00:00") + second.fill_null(":00") + fraction.fill_null("")
    form = "%Y-%m-%dT%H:%M:%S%.f"
    zoned = (local + offset).str.to_datetime(form + "%#z", time_unit="us", strict=False)
    bare = only(local, offset.is_null()).str.to_datetime(form, time_unit="us", strict=False)
    return _in_utc(zoned, zone).fill_null(_in_utc(bare, zone))


_SECONDS = r":[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?$"
_FITTERS: dict[str, Callable[[pl.Series, ColumnType], pl.Series]] = {
    "any": _as_they_are,
    "text": _texts,
    "int": _integers,
    "decimal": _decimals,
    "float": _floats,
    "bool": _truths,
    "bytes": _bytes,
    "json": _json,
    "time": _matching(r"^([01]?[0-9]|2[0-3])" + _SECONDS),
    "duration": _matching(r"^-?[0-9]+" + _SECONDS),
    "uuid": _uuids,
}
