"""The cursor of an incremental load, and its mark: the highest value that a job has read."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import Chunk, match_column, to_column, to_values
from dataloader.frames.series import frame_of, is_empty, nulls, row_numbers, without
from dataloader.mapping.facets_file import NUMBER_TYPES, TIME_TYPES
from dataloader.mapping.series import texts_of
from dataloader.mapping.typing.conversion import means_no_value, to_times
from dataloader.mapping.typing.numbers import MARKS, plain_numbers, to_floats, without_unit
from dataloader.mapping.typing.times import ORDERS, TIME, UNSORTED_DATE, likely_order, parse_time

if TYPE_CHECKING:
    from dataloader.mapping.mapper import Mapper

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?")
_NO_TIME = rf"{UNSORTED_DATE}|^-?infinity$|^[0-9]{{4,}}-[0-9]{{2}}-[0-9]{{2}}"
_LIKE_A_DATE = rf"^\s*(?:[0-9]{{4}}[-/. 年년]|[0-9]{{8}}T|\\?/Date)|{UNSORTED_DATE}"
_MOST_CANDIDATES = 100


class Cursor:
    """Finds the mark among a run's chunks, reading the column as the mapping reads it."""

    def __init__(self, column: str, mark: Any, mapper: Mapper, *, filters: bool) -> None:
        """With `filters`, the source leaves out the rows before the mark."""
        self.column, self._stored, self._mapper, self._filters = column, mark, mapper, filters
        reader = mapper.reader(column)
        self._rule, self._zone = reader.rule, reader.options.timezone
        self._holds_times = self._rule.data_type in TIME_TYPES
        self._holds_numbers = self._rule.data_type in NUMBER_TYPES
        decimal_mark = self._rule.decimal_mark or reader.options.decimal_mark
        self._given_reading = decimal_mark if self._holds_numbers else reader.options.date_order
        self._candidates = [mark]
        self._met_text = False
        self._unread_date: str | None = None

    def observe(self, chunk: Chunk) -> None:
        rows = chunk.rows if chunk.cursors is None else chunk.cursors
        if name := match_column(self.column, rows.columns):
            values = rows[name].alias("").drop_nulls()
            # ISO times sort as text, so the last few nearly always hold the mark.
            is_iso = not self._rule.input_format_string and _are_iso_times(values)
            found = self._contenders(values.top_k(16)) if is_iso else []
            self._candidates += found or self._contenders(values)
        if len(self._candidates) > _MOST_CANDIDATES:
            self._candidates = self._contenders(to_column("", self._candidates))

    def mark(self) -> Any:
        """The value to store, once every chunk was observed and mapped."""
        reading = self._final_reading()
        row = self._highest(to_column("", self._candidates), reading)
        if row is None:
            # A stored mark far ahead of the clock would hide every new row from the source.
            stored = self._times(to_column("", [self._stored]), reading).item()
            return None if stored and stored > _now() + timedelta(days=1) else self._stored
        mark = self._candidates[row]
        if self._filters or not isinstance(mark, str):  # a source gets back what it yielded
            return mark
        return _parse(mark, self._rule.input_format_string, reading)

    def behind_mark(self, values: pl.Series) -> list[int]:
        """The positions of the values that rank below the mark that this run began with."""
        both = to_column("", [self._stored, *to_values(values)])
        ranks = self.ranks(both, self._final_reading())
        rows = ranks.sort("time", "number", "text", "row")["row"].to_list()
        return [row - 1 for row in rows[: rows.index(0)]] if 0 in rows else []

    def note(self) -> str | None:
        text = self._unread_date
        if not (text and self._filters) or self._times(pl.Series([text]), self._final_reading())[0]:
            return None
        return (
            f"The mark cannot follow dates such as '{text}'. Give --date-order, or give the "
            f"column '{self.column}' an input_format_string in the facets file."
        )

    def ranks(self, values: pl.Series, reading: str | None = None) -> pl.DataFrame:
        """The `row`, `time`, `number` and `text` of each value that can be a mark.

        A time outranks any number, and a number any text. Empty values, times in the future and
        dates that cannot be read are left out. `reading` is a date order or a decimal mark.
        """
        reading = reading or self._given_reading
        texts, numbers = nulls(len(values)), nulls(len(values), pl.Float64)
        if values.dtype == pl.Binary:
            texts, values = values.bin.encode("hex"), texts
        elif values.dtype.is_numeric():
            numbers = to_floats(values) if values.dtype.is_float() else values
        elif values.dtype not in (pl.Datetime, pl.Date):
            texts = texts_of(values).str.strip_chars()
            numbers = self._numbers(texts, reading)
        times = self._times(values, reading)
        rows = row_numbers(len(values))
        ranks = frame_of({"row": rows, "time": times, "number": numbers, "text": texts})
        others = without(texts, times.is_not_null() | numbers.is_not_null())
        if not is_empty(others):
            self._met_text = True
            dates = others.filter(others.str.contains(UNSORTED_DATE))
            self._unread_date = self._unread_date or next(iter(dates), None)
            others = without(others, means_no_value(others) | others.str.contains(_NO_TIME))
        return ranks.filter((times <= _now()).fill_null(numbers.is_not_null() | ~others.is_null()))

    def _contenders(self, values: pl.Series) -> list[Any]:
        """The highest value or, while the column may be read in two ways, the highest in each."""
        reading = self._reading()
        rows = {self._highest(values, reading)}
        if self._met_text and not reading and (self._holds_times or self._holds_numbers):
            rows |= {self._highest(values, way) for way in (ORDERS if self._holds_times else MARKS)}
        return to_values(values.gather([row for row in rows if row is not None]))

    def _highest(self, values: pl.Series, reading: str | None) -> int | None:
        ranks = self.ranks(values, reading)
        for key in ("time", "number", "text"):
            if ranks.height > 1 and not is_empty(ranks[key]):
                ranks = ranks.filter(pl.col(key) == pl.col(key).max())
        return next(iter(ranks["row"]), None)

    def _numbers(self, texts: pl.Series, reading: str | None) -> pl.Series:
        if self._holds_numbers:
            bare = without_unit(texts, self._rule.unit) if self._rule.unit else texts
            texts = plain_numbers(bare, reading or "point")
        return to_floats(texts)

    def _times(self, values: pl.Series, reading: str | None) -> pl.Series:
        """In UTC. A number, or text unlike a date, is a time only where the facets file says so."""
        pattern = self._rule.input_format_string
        if not (self._holds_times or pattern or values.dtype in (pl.Datetime, pl.Date)):
            if values.dtype.is_numeric():
                return nulls(len(values), TIME)
            values = without(values, ~texts_of(values).str.contains(_LIKE_A_DATE).fill_null(True))
        if is_empty(values) or self._holds_numbers:
            return nulls(len(values), TIME)
        return to_times(values, reading, self._zone, pattern)

    def _reading(self) -> str | None:
        """As the options give it, or else as the column's values have shown the mapping."""
        shown = self._mapper.readings
        return self._given_reading or shown.get(match_column(self.column, shown) or "")

    def _final_reading(self) -> str | None:
        if self._holds_times and self._unread_date:
            return self._reading() or likely_order(pl.Series([self._unread_date]))
        return self._reading()


def given_mark(text: str, stored: Any) -> Any:
    """The text of --mark, as a value of the same type as the stored mark."""
    if isinstance(stored, str):
        return text
    mark = _parse(text.strip())
    kind = date if isinstance(stored, date) else int | Decimal
    if stored is not None and not isinstance(mark, kind):
        raise ConfigError(f"--mark must be of the same kind as the present mark, {stored}.")
    if not isinstance(stored, datetime):
        return mark
    mark = mark if isinstance(mark, datetime) else datetime.combine(mark, time())
    return mark.replace(tzinfo=UTC) if stored.tzinfo and not mark.tzinfo else mark


def _parse(text: str, pattern: str | None = None, order: str | None = None) -> Any:
    """The number or time that the text spells, or else the text."""
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if number[2] else int(text)
    return parse_time(text, pattern, order) or text


def _are_iso_times(values: pl.Series) -> bool:
    if values.dtype != pl.String or is_empty(values):
        return False
    separator = "T" if "T" in values[0] else " "
    zone = r"(Z|\+00:00)" if values[0].endswith(("Z", "+00:00")) else ""
    return values.str.contains(rf"^\d{{4}}-\d\d-\d\d({separator}\d\d:[\d:.]+{zone})?$").all()


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
