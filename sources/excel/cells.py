"""Turns a sheet's cells into chunks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import polars as pl
from python_calamine import CalamineSheet, CellError

from dataloader.errors import ConfigError
from dataloader.frames import Chunk, Unreadable, to_column
from dataloader.values import decode, encode

from ..header import SAMPLE_ROWS, Given, find_header, find_start
from ..rows import Row
from ..table import Table
from .scan import Faults, column_letters

_CHUNK_CELLS = 80_000
_LARGEST_EXACT = 2**53
_ODS_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d)M(\d\d(?:\.\d+)?)S")

NumberedRow = tuple[int, list[Any]]


class Sheet(NamedTuple):
    label: str
    name: str
    cells: CalamineSheet
    faults: Faults
    durations: dict[int, dict[int, timedelta]]
    totals_rows: set[int]
    is_ods: bool


class Boundaries(NamedTuple):
    first: int | None = None
    dropped: int | None = None

    @classmethod
    def parse(cls, given: str | None) -> Boundaries:
        match = re.fullmatch(r"(\d{1,9})?(?::(\d{1,9})?)?", (given or "").strip())
        if match is None:
            raise ConfigError(
                "--excel-boundaries takes the first row to read and how many rows at the end to "
                f"leave out, such as 3:1 or :1, not {given!r}."
            )
        return cls(int(match[1] or 0) or None, int(match[2]) if match[2] else None)


def first_rows(sheet: Sheet) -> list[Row]:
    """The rows with which the sheet's table begins."""
    top = _top(sheet, Boundaries())
    return list(top[find_start(top) :])


def read_rows(sheet: Sheet, boundaries: Boundaries, given: Given) -> Iterator[Chunk]:
    top, names = _top(sheet, boundaries), given.names
    if not top:
        if boundaries.first and sheet.cells.height and not names:
            raise ConfigError(f"--excel-boundaries leaves no header in {sheet.label}.")
        yield Chunk(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), part=sheet.name)
        return
    header = find_header(top, find_start(top) if given.searches else 0, sheet.label, given)
    for row in header.rows:
        if not names and row.number in sheet.faults:
            raise ConfigError(f"{sheet.label}: in the header, {_fault(sheet, row.number)}.")
    width = len(top[0].cells)
    if len(names) > width:
        raise ConfigError(
            f"--excel-columns gives {len(names)} names, but {sheet.label} has {width} columns."
        )
    cells = names or header.names
    cells = cells + [""] * (width - len(cells))
    finds_notes = not given.is_plain and boundaries.dropped is None
    table = Table(cells, sheet.label, "--excel-boundaries :1", finds_notes, sheet.totals_rows)
    is_first = header.end < len(top) and not header.rows
    first = top[header.end].number if is_first else top[: header.end][-1].number + 1
    rows = _numbered_rows(sheet, boundaries._replace(first=first))
    size = max(1, _CHUNK_CELLS // len(cells))
    batch = list(islice(rows, size))
    while True:
        following = list(islice(rows, size))
        yield table.tidy(_chunk(sheet, batch, table.names), last=not following)
        if not (batch := following):
            return


def _numbered_rows(sheet: Sheet, boundaries: Boundaries) -> Iterator[NumberedRow]:
    """The rows within the boundaries that are not empty."""
    cells = sheet.cells
    empty = [None] * cells.width
    # calamine begins at row 1, and ends before any last rows that hold only formulas.
    stored = cells.iter_rows(preserve_errors=True, empty_as_none=True) if cells.height else iter(())
    last = max((cells.end or (-1, 0))[0] + 1, max(sheet.faults, default=0))
    rows: Iterator[list[Any]] = chain(stored, repeat(empty))
    wanted = islice(
        enumerate(rows, 1), (boundaries.first or 1) - 1, max(0, last - (boundaries.dropped or 0))
    )
    filled = (row for row in wanted if row[1] != empty or row[0] in sheet.faults)
    return map(partial(_unwrapped, sheet), filled) if sheet.durations else filled


def _unwrapped(sheet: Sheet, row: NumberedRow) -> NumberedRow:
    number, cells = row
    for column, length in sheet.durations.get(number, {}).items():
        position = column - (sheet.cells.start or (0, 0))[1]
        if 0 <= position < len(cells) and isinstance(cells[position], date | time):
            cells[position] = length
    return row


def _top(sheet: Sheet, boundaries: Boundaries) -> list[Row]:
    """The first rows that are not empty."""
    top: list[Row] = []
    for number, cells in _numbered_rows(sheet, boundaries):
        row = Row(number, _texts(cells), after_gap=number > (top[-1].number if top else 0) + 1)
        if row.filled:
            top.append(row)
        if len(top) == SAMPLE_ROWS:
            break
    return top


def _chunk(sheet: Sheet, batch: Sequence[NumberedRow], names: Sequence[str]) -> Chunk:
    readable = [row for row in batch if row[0] not in sheet.faults]
    cells = zip(*(row[1] for row in readable), strict=True) if readable else repeat(())
    return Chunk(
        pl.DataFrame(
            list(map(_column, names, map(_with_durations, cells) if sheet.is_ods else cells))
        ),
        part=sheet.name,
        numbering=partial(list, [row[0] for row in readable]),
        unreadable=[_unreadable(sheet, row, names) for row in batch if row[0] in sheet.faults],
    )


def _unreadable(sheet: Sheet, row: NumberedRow, names: Sequence[str]) -> Unreadable:
    number, cells = row
    position = sheet.faults[number][0] - (sheet.cells.start or (0, 0))[1]
    # Given as text, not as a row: a replay would load it without the cell's value.
    text = "\t".join(_texts(cells))
    column = names[position] if 0 <= position < len(names) else None
    return Unreadable(number, _fault(sheet, number), text, column)


def _fault(sheet: Sheet, number: int) -> str:
    column, reason = sheet.faults[number]
    return reason.format(f"{column_letters(column)}{number}")


def _with_durations(cells: Sequence[Any]) -> Sequence[Any]:
    """calamine leaves a time that no clock shows as an ods spells it."""
    if not any(type(one) is str and _ODS_DURATION.fullmatch(one) for one in cells):
        return cells
    return list(map(_as_duration, cells))


def _as_duration(cell: Any) -> Any:
    if type(cell) is str and (found := _ODS_DURATION.fullmatch(cell)):
        return decode("duration", found.expand(r"\1\2:\3:\4"))
    return decode("duration", cell.isoformat()) if type(cell) is time else cell


def _column(name: str, cells: Sequence[Any]) -> pl.Series:
    types = set(map(type, cells))
    if not types.isdisjoint((float, CellError)):
        cells = list(map(_value, cells))
    if {date, datetime} <= types:
        # calamine gives a time of midnight as a date.
        cells = [datetime.combine(one, time()) if type(one) is date else one for one in cells]
    return to_column(name, cells)


def _texts(cells: Sequence[Any]) -> list[str]:
    return [encode(_value(cell))[1] or "" for cell in cells]


def _value(cell: Any) -> Any:
    if type(cell) is not float:
        return cell.value if type(cell) is CellError else cell
    # A workbook stores every number as a float. Few have more than four decimal places.
    if abs(cell) < 1e15 and round(cell * 1e4) / 1e4 != cell:
        cell = _without_noise(cell)
    return int(cell) if cell.is_integer() and abs(cell) <= _LARGEST_EXACT else cell


def _without_noise(number: float) -> float:
    """Excel keeps 15 digits, so 3.3000000000000003 is 3.3. A number that fills them all stays."""
    shown = f"{number:.15g}"
    is_short = len(shown.lstrip("-0.")) <= 13 or "." in shown[-5:]
    return float(shown) if is_short else number
