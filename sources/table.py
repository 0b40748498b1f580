"""Finds the table in a CSV file or a sheet: its header, and which rows and columns are empty."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dataloader.errors import LoadError

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames import Chunk

log = logging.getLogger(__name__)

MAX_COLUMNS = 20_000
SAMPLE_ROWS = 60
"""The header is looked for among this many rows that are not empty."""

_NUMBER_OR_DATE = re.compile(r"[-+(]?[$€£]? ?\d[\d\s.,:/'TZ+-]*[%$€£)]?")
_YEAR_OR_DAY = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}(T00:00:00)?|\d\d?[./]\d\d?[./](19|20)\d\d")


@dataclass
class Row:
    """A row near the top of the input, as text."""

    number: int
    cells: Sequence[str]
    after_gap: bool = False
    """An empty row lies just above it."""

    def __post_init__(self) -> None:
        self.filled = [text for cell in self.cells if (text := cell.strip())]


def find_header(rows: Sequence[Row]) -> int:
    """The header's index: 0, unless the first rows are shaped like a title or export details.

    Only the rows down to the header decide, so a feed reads the same however long it is.
    """
    header = 0
    for index, row in enumerate(rows[1:], 1):
        above = rows[header]
        # Details such as "Exported by: Ann" fill two cells; a wider table may follow them.
        if len(above.filled) > 2 and not _is_comment(above) and not row.after_gap:
            break
        if _could_be_header(row) and _is_preamble(rows[header:index], row):
            header = index
    return header


def _is_comment(row: Row) -> bool:
    return row.filled[0].startswith("# ")


def _could_be_header(row: Row) -> bool:
    names = row.filled
    numbers = [name for name in names if _NUMBER_OR_DATE.fullmatch(name)]
    # A table with a column for each year or day has numbers for names, but not in its corner.
    periods = (
        len(numbers) > 1 and names[0] not in numbers and all(map(_YEAR_OR_DAY.fullmatch, numbers))
    )
    return len(names) > 1 and not _is_comment(row) and (not numbers or periods)


def _is_preamble(rows: Sequence[Row], header: Row) -> bool:
    notes = [row for row in rows if not _is_comment(row)]
    if all(len(row.filled) == 1 or row.filled[0].endswith(":") for row in notes):
        return True
    widest = max(len(row.filled) for row in notes)
    if widest >= len(header.filled):
        # "Title / Exported,today / (gap) / name,age": only the gap tells the details from a table.
        return header.after_gap and widest == 2 and len(rows[0].filled) == 1
    # Otherwise the rows above may be a narrow table, and the "header" a row with surplus cells.
    return header.after_gap or (widest == 2 and len(header.filled) > 3 and len(rows) < 10)


def report_preamble(rows: Sequence[Row], header: Row, label: str, unit: str, flag: str) -> None:
    """Say which rows were passed over, and loudly if they could have been data."""
    if rows:
        plain = all(len(row.filled) == 1 for row in rows) and len(rows) < 4
        log.log(
            logging.INFO if plain or header.after_gap else logging.WARNING,
            "%s: the header is on %s %d. What stands above it (%r%s) is taken for a title and "
            "not loaded. If that is wrong, give %s.",
            *(label, unit, header.number, " ".join(rows[0].filled)[:60]),
            *(" and more" if len(rows) > 1 else "", flag),
        )


def columns_argument(name: str) -> dict[str, Any]:
    return {
        "name": name,
        "help": "the column names, for input without a header",
        "nargs": "+",
        "metavar": "NAME",
    }


def given_names(names: Sequence[str] | None) -> list[str]:
    """The names of a `columns_argument`: `a b c`, or `a,b,c`."""
    return names[0].split(",") if names and len(names) == 1 else list(names or ())


class Table:
    """Names the columns of each chunk, and takes out what is not data."""

    def __init__(self, header: Sequence[str], label: str) -> None:
        from dataloader.frames import distinct_names

        if len(header) > MAX_COLUMNS:
            raise LoadError(f"{label} has {len(header):,} columns. The limit is {MAX_COLUMNS:,}.")
        self._header = [cell.strip() for cell in header]
        self.names = distinct_names(self._header)
        self._unused = {
            name for name, cell in zip(self.names, self._header, strict=True) if not cell
        }

    def tidy(self, chunk: Chunk) -> Chunk:
        """Leave out empty rows, and nameless columns until they hold a value."""
        chunk.rows.columns = self.names
        if chunk.rows.height:
            chunk = self._only_data(chunk)
        self._unused = {name for name in self._unused if (_trimmed(chunk.rows[name]) == "").all()}
        for name in self._unused:
            chunk.rows.drop_in_place(name)
        return chunk

    def _only_data(self, chunk: Chunk) -> Chunk:
        from dataloader.frames import Unreadable, to_rows

        empty = _rows_equal_to([""] * len(self.names), chunk.rows)
        repeats = (
            _rows_equal_to(self._header, chunk.rows) if sum(map(bool, self._header)) > 1 else []
        )
        if not empty and not repeats:
            return chunk
        unreadable = [
            Unreadable(chunk.numbers[index], "the row repeats the header", row=row)
            for index, row in zip(repeats, to_rows(chunk.rows[repeats]), strict=True)
        ]
        kept = sorted(set(range(chunk.rows.height)).difference(empty, repeats))
        return replace(chunk.take(kept), unreadable=chunk.unreadable + unreadable)


def _rows_equal_to(cells: Sequence[str], rows: pl.DataFrame) -> list[int]:
    # Nearly always the first column settles it.
    indexes = (_trimmed(rows.to_series(0)) == cells[0]).arg_true()
    for position, cell in enumerate(cells[1:], 1):
        if indexes.is_empty():
            break
        indexes = indexes.filter(_trimmed(rows.to_series(position).gather(indexes)) == cell)
    return indexes.to_list()


def _trimmed(column: pl.Series) -> pl.Series:
    from dataloader.frames import to_text

    return to_text(column).str.strip_chars().fill_null("")
