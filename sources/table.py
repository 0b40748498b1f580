"""Takes what is not data out of the rows of a CSV file or a sheet."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress, pairwise, takewhile

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import Chunk, Unreadable, distinct_names, to_rows, to_text

from .rows import NUMBER_OR_DATE, is_value, kind

MAX_COLUMNS = 20_000

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt(summe)?:?|\*+", re.IGNORECASE)
_NOTE = re.compile(
    r": |^[*(#©]|\d (rows?|records?)\b|^(end of|generated|exported|printed) ", re.IGNORECASE
)
_WEIGHED_ROWS = 30


def check_width(columns: int, label: str) -> None:
    if columns > MAX_COLUMNS:
        raise LoadError(f"{label} has {columns:,} columns. The limit is {MAX_COLUMNS:,}.")


class Table:
    def __init__(
        self,
        header: Sequence[str],
        label: str,
        footer_flag: str,
        finds_notes: bool = True,
        totals_rows: Collection[int] = (),
    ) -> None:
        """`totals_rows` are the numbers of those that the file itself declares as such."""
        check_width(len(header), label)
        self._footer_flag, self._finds_notes = footer_flag, finds_notes
        self._totals_rows = totals_rows if finds_notes else ()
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
        if last:
            chunk = self._without_footer(chunk)
        self._unused = {name for name in self._unused if (_trimmed(chunk.rows[name]) == "").all()}
        if self._unused:
            chunk.rows = pl.DataFrame([one for one in chunk.rows if one.name not in self._unused])
        return chunk

    def _without_footer(self, chunk: Chunk) -> Chunk:
        if self._finds_notes and (count := _count_notes(chunk)):
            reason = f"the row is a note below the table ({self._footer_flag} leaves it out)"
            chunk = _without(chunk, list(range(chunk.rows.height))[-count:], reason)
        is_declared = self._totals_rows and any(n in self._totals_rows for n in chunk.numbers[-1:])
        if is_declared or _ends_in_totals(chunk.rows, weighs=self._finds_notes):
            reason = f"the row holds totals ({self._footer_flag} leaves it out)"
            chunk = _without(chunk, [chunk.rows.height - 1], reason)
        return chunk


def _without(chunk: Chunk, indexes: list[int], reason: str | None = None) -> Chunk:
    """Take these rows out: given a reason, as rejects."""
    if not indexes:
        return chunk
    unreadable = chunk.unreadable
    if reason:
        rows = zip(indexes, to_rows(chunk.rows[indexes]), strict=True)
        unreadable = unreadable + [
            Unreadable(chunk.numbers[at], reason, row=row, is_intact=True) for at, row in rows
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


def may_be_footer(cells: Sequence[str]) -> bool:
    return _is_lone_text(cells) or _looks_like_totals(cells)


def _last_rows(rows: pl.DataFrame, count: int) -> list[tuple[str, ...]]:
    return list(zip(*(map(str.strip, _texts(one.tail(count))) for one in rows), strict=True))


def _is_lone_text(cells: Sequence[str]) -> bool:
    filled = [text for cell in cells if (text := cell.strip())]
    return len(cells) > len(filled) == 1 and kind(filled[0]) == "word"


def _count_notes(chunk: Chunk) -> int:
    """The last rows that hold one text each, where that is unlike the rows above them."""
    if not chunk.rows.height or not _is_lone_text(_last_rows(chunk.rows, 1)[0]):
        return 0
    rows = _last_rows(chunk.rows, _WEIGHED_ROWS)
    count = len(list(takewhile(_is_lone_text, reversed(rows))))
    above = [cells for cells in rows[:-count] if not _looks_like_totals(cells)]
    if not above or any(sum(map(bool, cells)) < 2 for cells in above):
        return 0
    column, note = next((at, text) for at, text in enumerate(rows[-count]) if text)
    cells = [one[column] for one in above if one[column]]
    if any(any(one[:column]) for one in above):
        return 0
    steps = [lower - upper for upper, lower in pairwise(chunk.numbers[-len(rows) :])]
    is_set_apart = steps[-count] > max(steps[:-count], default=1)
    is_marked = _NOTE.search(note) and not any(map(_NOTE.search, cells))
    is_below_values = " " in note and all(map(is_value, cells))
    return count if is_set_apart or is_marked or is_below_values else 0


def _ends_in_totals(rows: pl.DataFrame, weighs: bool) -> bool:
    """A firm may be called Total, so the row must also be unlike the others, or be their sum."""
    if rows.height < 2 or not _looks_like_totals(_last_rows(rows, 1)[0]):
        return False
    *above, last = _last_rows(rows, _WEIGHED_ROWS)
    if any(upper and not lower for upper, lower in zip(above[-1], last, strict=True)):
        return True
    label = next(at for at, text in enumerate(last) if text)
    if not weighs or all(is_value(one[label]) for one in above):
        return weighs
    numbers = (_trimmed(one).cast(pl.Float64, strict=False) for one in rows)
    return len(above) > 1 and any(
        one[-1] and math.isclose(one.head(-1).sum(), one[-1]) for one in numbers
    )


def _looks_like_totals(cells: Iterable[str]) -> bool:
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
