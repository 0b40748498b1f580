"""Takes what is not data out of the rows of a CSV file or a sheet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import Chunk, Unreadable, distinct_names, to_rows, to_text

from .header import NUMBER_OR_DATE

MAX_COLUMNS = 20_000

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt(summe)?:?", re.IGNORECASE)


def check_width(columns: int, label: str) -> None:
    if columns > MAX_COLUMNS:
        raise LoadError(f"{label} has {columns:,} columns. The limit is {MAX_COLUMNS:,}.")


class Table:
    def __init__(self, header: Sequence[str], label: str, footer_flag: str) -> None:
        check_width(len(header), label)
        self._footer_flag = footer_flag
        self._header = [cell.strip() for cell in header]
        self.names = distinct_names(self._header)
        self._unused = {self.names[at] for at, cell in enumerate(self._header) if not cell}

    def tidy(self, chunk: Chunk, last: bool) -> Chunk:
        """Name the columns. Leave out empty rows, and nameless columns until they hold a value."""
        chunk.rows.columns = self.names
        # Nearly always the first column shows that every row is data.
        first = _trimmed(chunk.rows.to_series(0))
        if (first == "").any():
            chunk = _without(chunk, _rows_equal_to([""] * len(self.names), chunk.rows))
        if sum(map(bool, self._header)) > 1 and (first == self._header[0]).any():
            repeats = _rows_equal_to(self._header, chunk.rows)
            chunk = _without(chunk, repeats, "the row repeats the header")
        if last and _ends_in_totals(chunk.rows):
            reason = f"the row holds totals ({self._footer_flag} leaves it out)"
            chunk = _without(chunk, [chunk.rows.height - 1], reason)
        self._unused = {name for name in self._unused if (_trimmed(chunk.rows[name]) == "").all()}
        if self._unused:
            chunk.rows = pl.DataFrame([one for one in chunk.rows if one.name not in self._unused])
        return chunk


def _without(chunk: Chunk, indexes: list[int], reason: str | None = None) -> Chunk:
    """Take these rows out: given a reason, as rejects."""
    if not indexes:
        return chunk
    unreadable = chunk.unreadable
    if reason:
        rows = zip(indexes, to_rows(chunk.rows[indexes]), strict=True)
        unreadable = unreadable + [
            Unreadable(chunk.numbers[at], reason, row=row) for at, row in rows
        ]
    kept = pl.repeat(True, chunk.rows.height, eager=True).scatter(indexes, False)
    return replace(
        chunk,
        rows=chunk.rows.filter(kept),
        numbering=lambda: list(compress(chunk.numbers, kept.to_list())),
        unreadable=unreadable,
    )


def _rows_equal_to(cells: Sequence[str], rows: pl.DataFrame) -> list[int]:
    indexes = (_trimmed(rows.to_series(0)) == cells[0]).arg_true()
    for position, cell in enumerate(cells[1:], 1):
        if indexes.is_empty():
            break
        candidates = rows.to_series(position).alias("").gather(indexes)
        indexes = indexes.filter(_trimmed(candidates) == cell)
    return indexes.to_list()


def _ends_in_totals(rows: pl.DataFrame) -> bool:
    """A firm may be called Total, so the row must also lack a cell that the one above it has."""
    if rows.height < 2:
        return False
    above, last = zip(*(map(str.strip, _texts(one.tail(2))) for one in rows), strict=True)
    lacks_cell = any(upper and not lower for upper, lower in zip(above, last, strict=True))
    return lacks_cell and looks_like_totals(last)


def looks_like_totals(cells: Iterable[str]) -> bool:
    filled = filter(None, map(str.strip, cells))
    if not _TOTAL.fullmatch(next(filled, "")):
        return False
    sums = list(filled)
    return bool(sums) and all(map(NUMBER_OR_DATE.fullmatch, sums))


def _texts(column: pl.Series) -> list[str]:
    return [text or "" for text in to_text(column)]


def _trimmed(column: pl.Series) -> pl.Series:
    text = to_text(column.alias("")).str.strip_chars()
    return text.fill_null("") if text.has_nulls() else text
