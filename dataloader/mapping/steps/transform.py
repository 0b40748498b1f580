"""Passes rows through a user's function, and works out what became of each."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from dataloader.errors import ConfigError, LoadError, describe
from dataloader.frames import MIXED, Chunk, distinct_names, to_column, to_text, to_values
from dataloader.frames.chunk import merge
from dataloader.mapping.series import column_of
from dataloader.mapping.steps.plain import plain_frame, without_empty_texts
from dataloader.mapping.steps.row_wise import mixes_rows
from dataloader.mapping.steps.step import Chunks, Step

_MOST_ROWS_PASSED_ON = 50_000
_TRIALS = 2


class TransformStep(Step):
    def __init__(
        self, function: Callable[[Any], Any], pandas: bool | None, whole: bool | None
    ) -> None:
        self._function = function
        if not callable(function):
            raise ConfigError(
                f"transform() takes a function from frame to frame, not {type(function).__name__}."
            )
        self._label = getattr(function, "__name__", type(function).__name__)
        self._takes_pandas = _asks_for_pandas(function) if pandas is None else pandas
        self.needs_every_input = bool(whole)
        self._is_in_doubt = whole is None

    @property
    def definition(self) -> list[Any]:
        return [self._function, self._takes_pandas, self.needs_every_input]

    def apply(self, chunks: Chunks) -> Chunks:
        self._trials_left = _TRIALS if self._is_in_doubt else 0
        filled = (one.with_rows(without_empty_texts(one)) for one in chunks if one.rows.height)
        if self.needs_every_input and (held := list(filled)):
            yield from self._transformed(_as_one(held))
        for chunk in filled:
            yield from self._transformed(chunk)

    def _transformed(self, chunk: Chunk) -> Iterator[Chunk]:
        before = plain_frame(chunk.rows)
        after = self._call(before, chunk)
        if self._trials_left:
            self._refuse_if_rows_mix(before, after, chunk)
        sources = _trace(before, after)
        kept = min(before.height, after.height) if sources is None else sources.n_unique()
        if after.width:
            after = pl.DataFrame([_restored(one, before, chunk.rows) for one in after])
        if sources is None:
            span = _span(chunk)
            result = replace(chunk.with_rows(after), numbering=1, places=None)
            result = replace(result, part=f"{span}, after {self._label}", unit="row")
        else:
            result = chunk.with_rows(after, sources.to_list())
        if after.height <= _MOST_ROWS_PASSED_ON:
            yield result
        else:
            for start in range(0, after.height, _MOST_ROWS_PASSED_ON):
                yield result.take(range(after.height)[start : start + _MOST_ROWS_PASSED_ON])
        # Said here, or the rows that it adds would hide those that it removes.
        yield replace(chunk.with_rows(pl.DataFrame(), []), dropped=before.height - kept)

    def _refuse_if_rows_mix(self, before: pl.DataFrame, after: pl.DataFrame, chunk: Chunk) -> None:
        is_in_parts = self._trials_left < _TRIALS
        if mixes_rows(partial(self._call, chunk=chunk), before, after, order=is_in_parts):
            raise ConfigError(
                f"The transform {self._label} looks at several rows together, as grouping, sorting "
                "and removing duplicates do, but it gets only a part of the input at a time. "
                "Give it all rows with transform(..., whole=True), or whole=False if parts will do."
            )
        self._trials_left -= not after.is_empty()

    def _call(self, frame: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
        given = _pandas_frames().to_pandas(frame) if self._takes_pandas else frame.clone()
        try:
            result = self._function(given)
            if isinstance(result, pl.LazyFrame):
                result = result.collect()
        except (Exception, SystemExit) as error:
            file = getattr(getattr(self._function, "__code__", None), "co_filename", None)
            place = ", ".join(filter(None, (chunk.origin, _span(chunk))))
            hint = ""
            if isinstance(error, AttributeError) and isinstance(
                error.obj, pl.DataFrame | pl.Series
            ):
                hint = ". It got a polars frame; for pandas, use transform(..., pandas=True)."
            elif pl.Null in frame.dtypes or isinstance(error, pl.exceptions.ColumnNotFoundError):
                hint = ". Where only some rows have a column, name it in a schema(...) before."
            raise LoadError(
                f"The transform {self._label} failed on {place}: {describe(error, file)}{hint}"
            ) from error
        if isinstance(result, pl.DataFrame):
            result = result.clone()
            result.columns = distinct_names(result.columns)
            return result
        if "pandas" in sys.modules and isinstance(result, sys.modules["pandas"].DataFrame):
            converted: pl.DataFrame = _pandas_frames().from_pandas(result, frame)
            return converted
        got = "nothing" if result is None else f"a {type(result).__name__}"
        raise ConfigError(f"The transform {self._label} returned {got}. It must return a frame.")


def _pandas_frames() -> Any:
    try:
        from dataloader.mapping.steps import pandas_frames
    except ImportError as error:
        raise ConfigError(f"A pandas transform needs: pip install pandas ({error})") from error
    return pandas_frames


def _asks_for_pandas(function: Callable[..., Any]) -> bool:
    with suppress(ValueError, TypeError, StopIteration):
        parameter = next(iter(inspect.signature(function).parameters.values()))
        return re.search(r"\b(pd|pandas)\.", str(parameter.annotation)) is not None
    return False


def _span(chunk: Chunk) -> str:
    first, last = chunk.numbers[0], chunk.numbers[-1]
    if chunk.places:
        return f"{chunk.place(first)} to {chunk.place(last)}"
    return ", ".join(filter(None, (chunk.part, f"{chunk.unit}s {first} to {last}")))


def _as_one(chunks: Sequence[Chunk]) -> Chunk:
    """All the rows. It has no origin, since a row of the result may depend on any input."""
    columns = []
    for name in dict.fromkeys(name for chunk in chunks for name in chunk.rows.columns):
        parts = [column_of(chunk.rows, name) for chunk in chunks]
        dtype, *others = {part.dtype for part in parts} - {pl.Null()} or {pl.Null()}
        if others:
            columns.append(to_column(name, [one for part in parts for one in to_values(part)]))
        else:
            columns.append(pl.concat([part.cast(dtype) for part in parts]).alias(name))
    # Merged without their columns, and with an empty one, so that even one chunk gets `places`.
    bare = [replace(chunk, rows=pl.DataFrame(height=chunk.rows.height)) for chunk in chunks]
    merged = merge([*bare, bare[0].take([])])
    return replace(merged, rows=pl.DataFrame(columns), origin="", part="", origins=None)


def _trace(before: pl.DataFrame, after: pl.DataFrame) -> pl.Series | None:
    """The row that each new row came from, if a column tells by a value of its own for each."""
    if not after.height:
        return pl.Series(dtype=pl.UInt32)
    for old in before:
        new = column_of(after, old.name)
        if new.dtype == old.dtype and not (old.dtype.is_nested() or old.dtype == pl.Object):
            old = old.alias("")
            if old.n_unique() == len(old) and (found := _positions(new, old)) is not None:
                return found
    return None


def _positions(values: pl.Series, among: pl.Series) -> pl.Series | None:
    """Where each value first is, or None if one is not there."""
    if values.equals(among):
        return pl.int_range(len(values), dtype=pl.UInt32, eager=True)
    known = among.to_frame("value").with_row_index().unique("value", keep="first")
    found = values.to_frame("value").join(
        known, "value", "left", nulls_equal=True, maintain_order="left"
    )
    return None if found["index"].has_nulls() else found["index"]


def _restored(column: pl.Series, before: pl.DataFrame, exact: pl.DataFrame) -> pl.Series:
    """A column of several types gets its own values back, if the function left them alone."""
    if column.dtype == pl.Object:
        return to_column(column.name, column.to_list())
    original, plain = column_of(exact, column.name), column_of(before, column.name)
    if original.dtype != MIXED:
        return column
    texts = to_text(plain)
    if column.dtype not in (plain.dtype, MIXED) or texts.n_unique() != original.n_unique():
        return original.alias(column.name) if column.alias("").equals(plain) else column
    found = _positions(to_text(column.alias("")), texts)
    return column if found is None else original.gather(found).alias(column.name)
