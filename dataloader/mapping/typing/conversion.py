"""Gives values the type that the facets file names."""

from __future__ import annotations

from functools import partial

import polars as pl

from dataloader.frames import KIND, MIXED, to_text
from dataloader.frames.columns import mixed
from dataloader.frames.series import is_empty, nulls, placed, starts_with, without
from dataloader.mapping.facets_file import NUMBER_TYPES, TIME_TYPES, Rule
from dataloader.mapping.faults import Cells
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.series import fill_from, of_kind, texts_of, unread
from dataloader.mapping.typing import numbers
from dataloader.mapping.typing.readings import DATE_ORDER, DECIMAL_MARK, Readings
from dataloader.mapping.typing.times import (
    COUNTS,
    TIME,
    in_range,
    likely_order,
    read_dotnet_times,
    read_formatted,
    read_times,
    to_utc,
)

_NO_VALUE = (
    r"(?i)^\s*(?:|n/?a|n\.a\.|-?nan|nat|nil|[(<\[]?null[)>\]]?|none|<na>|\\N|#|\."
    r"|(?:0+|\s*)(?:[-./](?:0+|\s*)){2}(?:[ T-][0:.]+ ?(?:Z|\+[0:]+)?)?"
    r"|\p{Sc}?\s*(?:--?|[\u2013\u2014])\s*\p{Sc}?"
    r"|#(?:n/a|nv|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|wert!|bezug!|zahl!))\s*$"
)
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "wahr", "vrai", "ja", "oui"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "falsch", "faux", "nein"), False),
    "non": False,
    "x": True,  # a ticked box, as SAP writes it
}


def means_no_value(texts: pl.Series) -> pl.Series:
    """Blanks, `n/a`, `NULL`, dates of zeros, spreadsheet errors: what a typed column skips."""
    return texts.str.contains(_NO_VALUE).fill_null(True)


def unwrapped(column: pl.Series) -> pl.Series:
    """Without the `="…"` or `'…` by which exports keep a spreadsheet from changing a value."""
    if column.dtype not in (pl.String, MIXED):
        return column
    texts = to_text(column)
    if not (starts_with(texts, "'") | starts_with(texts, '="')).any():
        return column
    texts = texts.str.replace(r"""^="([^"]*)"\s*$|^'([^']*)$""", "${1}${2}")
    if column.dtype == pl.String:
        return texts
    return mixed(column.struct[KIND], texts)


def read_truths(texts: pl.Series) -> pl.Series:
    def read_words(texts: pl.Series) -> pl.Series:
        words = texts.str.strip_chars().str.to_lowercase()
        return words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)

    truths = texts == "true"
    return fill_from(without(truths, ~truths & (texts != "false")), texts, read_words)


def convert(
    column: pl.Series, rule: Rule, options: MappingOptions, readings: Readings, cells: Cells
) -> pl.Series:
    """The values as the rule's data type, which is not text. One that does not fit is rejected."""
    column = unwrapped(column)
    if column.dtype == pl.String:
        column = texts_of(column)
    if rule.data_type in TIME_TYPES:
        values = _to_rule_times(column, rule, options, readings, cells)
    elif rule.data_type in NUMBER_TYPES:
        values = _to_numbers(column, rule, options, readings, cells)
    else:
        values = column if column.dtype == pl.Boolean else read_truths(to_text(column))
    if values.null_count() > column.null_count():
        positions = unread(values, column)
        texts = texts_of(column[positions])
        _reject_unread(texts, rule, cells.at(positions))
    return values


def _reject_unread(texts: pl.Series, rule: Rule, cells: Cells) -> None:
    expectation = _expectation(rule)
    texts = without(texts, means_no_value(texts))
    if rule.data_type in TIME_TYPES:
        texts = without(texts, texts.str.contains(r"^\s*0+\s*$"))  # a date of zeros, as a number
    if rule.data_type in TIME_TYPES and rule.input_format_string not in COUNTS:
        hint = f"to read a count, set input_format_string to one of {', '.join(COUNTS)}"
        cells.reject(texts.str.contains(r"^[0-9]{5,}(\.[0-9]+)?$"), texts, f"{expectation}; {hint}")
    elif rule.data_type in NUMBER_TYPES:
        hint = "to leave a symbol out, name it as unit in the facets file (one for each column)"
        has_symbol = texts.str.contains(r"\p{Sc}.*[0-9]|%\s*[0-9]|[0-9]\s*[\p{Sc}%°]\p{L}?\W*$")
        cells.reject(has_symbol, texts, f"{expectation}; {hint}")
        hint = (
            "in the facets file, name a word that gives the sign, such as DR or CR, as negative "
            "or positive, and any other as unit"
        )
        has_word = texts.str.contains(r"[0-9]\s*\p{L}[\p{L} ]*\W*$|^\s*\p{L}+\.?\s*[0-9]")
        cells.reject(has_word, texts, f"{expectation}; {hint}")
    cells.reject(texts.is_not_null(), texts, expectation)


def _expectation(rule: Rule) -> str:
    if rule.data_type in TIME_TYPES:
        if rule.input_format_string:
            return f"is not a date in the format {rule.input_format_string}"
        return "is not a date in a spelling that can be read without input_format_string"
    if rule.data_type == "int":
        return "is not a whole number within 64 bits"
    if rule.scale is not None:
        before = numbers.DECIMAL_DIGITS - rule.scale
        return f"is not a number of at most {before} digits and {rule.scale} decimal places"
    return "is not true or false" if rule.data_type == "bool" else "is not a finite number"


def _real_and_written(column: pl.Series, *kinds: str) -> tuple[pl.Series, pl.Series]:
    """The texts of values that have one of these kinds already, and those of the others."""
    texts = column if column.dtype == pl.String else texts_of(column)
    if column.dtype != MIXED:
        return nulls(len(column)), texts
    real = of_kind(column, *kinds)
    return without(texts, ~real), without(texts, real)


def _to_numbers(
    column: pl.Series, rule: Rule, options: MappingOptions, readings: Readings, cells: Cells
) -> pl.Series:
    if column.dtype.is_integer() and rule.data_type == "int":
        return column.cast(pl.Int64, strict=False)
    if column.dtype == pl.Float64 and rule.data_type == "float":
        return numbers.to_floats(column)
    if column.dtype.is_numeric():
        plain = texts_of(column)
    else:
        real, texts = _real_and_written(column, "int", "float", "decimal")
        # Plain digits need no decimal mark, and others no respelling once it is the point.
        mark = rule.decimal_mark or options.decimal_mark or readings.sure(cells)
        has_point = mark == "point" and rule.data_type != "int"
        read = numbers.to_floats(texts) if has_point else texts.cast(pl.Int64, strict=False)
        if read.null_count() > texts.null_count():
            texts = _plain(texts, rule, options, readings, cells)
        elif rule.data_type == ("float" if has_point else "int") and is_empty(real):
            return read
        plain = texts if is_empty(real) else texts.fill_null(real)
    if rule.data_type == "int":
        return numbers.to_integers(plain)
    if rule.data_type == "float":
        return numbers.to_floats(plain)
    if rule.scale is not None:
        return numbers.to_decimals(plain, rule.scale)
    digits = numbers.positional(plain)
    return mixed("decimal", digits)


def _plain(
    texts: pl.Series, rule: Rule, options: MappingOptions, readings: Readings, cells: Cells
) -> pl.Series:
    """Numbers as programs spell them: a sign in front, no unit or grouping, a decimal point."""
    for word, sign in ((rule.negative, "-"), (rule.positive, "+")):
        if word:
            texts = numbers.with_sign(texts, word, sign)
    if unit := rule.unit or _currency(texts, readings, cells.column):
        texts = numbers.without_unit(texts, unit)
    elif rule.data_type != "int" and (is_percent := texts.str.contains("%", literal=True)).any():
        plain = _with_point(numbers.without_unit(texts, "%"), rule, options, readings, cells)
        return numbers.hundredths(plain, is_percent.fill_null(False))
    return _with_point(texts, rule, options, readings, cells)


def _with_point(
    texts: pl.Series, rule: Rule, options: MappingOptions, readings: Readings, cells: Cells
) -> pl.Series:
    if mark := rule.decimal_mark or options.decimal_mark:
        return numbers.plain_numbers(texts, mark)
    assume = partial(
        numbers.likely_mark,
        whole=rule.data_type == "int",
        comma_likely=cells.chunk.decimal_comma_likely,
    )
    return readings.choose(DECIMAL_MARK, texts, numbers.plain_numbers, assume, cells)


def _currency(texts: pl.Series, readings: Readings, name: str) -> str | None:
    if name not in readings.currencies and len(found := numbers.currencies(texts)):
        readings.currencies[name] = found[0]
    return readings.currencies.get(name)


def _to_rule_times(
    column: pl.Series, rule: Rule, options: MappingOptions, readings: Readings, cells: Cells
) -> pl.Series:
    # A date is the day as it was written, whatever the zone.
    is_date = rule.data_type == "date"
    zone = None if is_date else options.timezone
    times = to_times(column, options.date_order, zone, rule.input_format_string)
    is_open = not (rule.input_format_string or options.date_order or column.dtype.is_temporal())
    if is_open and len(rest := unread(times, column)):
        read = partial(to_times, zone=zone)
        texts = texts_of(column[rest])
        ordered = readings.choose(DATE_ORDER, texts, read, likely_order, cells.at(rest))
        times = placed(times, rest, ordered)
    return times.cast(pl.Date) if is_date else times


def to_times(
    column: pl.Series, order: str | None, zone: str | None, pattern: str | None = None
) -> pl.Series:
    """Any column as times in UTC; null where unreadable. With no `zone`, as their clocks show."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        clock = column.dt.convert_time_zone("UTC") if zone else column
        return in_range(clock.dt.replace_time_zone(None).cast(TIME, strict=False))
    if column.dtype in (pl.Datetime, pl.Date):
        return in_range(to_utc(column.cast(TIME, strict=False), zone or "UTC"))
    real, texts = _real_and_written(column, "datetime", "date")
    if not zone and (texts.str.contains(":", literal=True).any() or not is_empty(real)):
        offset = r"(:[0-9]{2}(?:\.[0-9]+)? ?)[+-][0-9]{2}(?::?[0-9]{2})?$"
        real, texts = (part.str.replace(offset, "${1}+0000") for part in (real, texts))
    read = partial(read_times, zone=zone or "UTC")
    times = read_formatted(texts, pattern, zone or "UTC") if pattern else read(texts, order)
    times = fill_from(times, texts, partial(read_dotnet_times, as_written=not zone))
    return times if is_empty(real) else times.fill_null(read(real, None))
