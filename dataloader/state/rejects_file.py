"""Rejects as a CSV or .xlsx file, to be mended in an editor or a spreadsheet and replayed."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import polars as pl

from dataloader.errors import ConfigError
from dataloader.formats import spreadsheet
from dataloader.frames import distinct_names
from dataloader.state.rejects import Reject, Rejects
from dataloader.values import encode, from_json, shown

NOTES = ("_reject", "_place", "_column", "_reason", "_text")
"""The columns that follow the row's own."""
USE_XLSX = "An export to FILE.xlsx keeps every cell as it is typed."


class Export:
    def __init__(self, rejects: Rejects, known_columns: list[str]) -> None:
        self._rejects = rejects
        columns = dict.fromkeys(known_columns)
        self._is_ascii = all(map(str.isascii, columns))
        for reject in rejects:
            columns |= dict.fromkeys(reject.row or ())
            self._is_ascii = self._is_ascii and repr(reject).isascii()
        self.columns = dict(
            zip(distinct_names([*NOTES, *columns])[len(NOTES) :], columns, strict=True)
        )
        """The rows' columns, by their headings."""

    def csv(self, *, with_mark: bool = True) -> Iterator[bytes]:
        """Yield the file in pieces. The byte order mark tells a spreadsheet that it is UTF-8."""
        if with_mark and not self._is_ascii:
            yield codecs.BOM_UTF8
        rows = self._rows()
        while page := list(islice(rows, 1000)):
            frame = pl.DataFrame(
                page, dict.fromkeys(map(str, range(len(page[0]))), pl.String), orient="row"
            )
            cells = (spreadsheet.as_text(pl.col(name).replace("", None)) for name in frame.columns)
            yield frame.select(cells).write_csv(include_header=False).encode()

    def write_xlsx(self, file: IO[bytes]) -> None:
        width = len(self.columns) + len(NOTES)
        if len(self._rejects) >= spreadsheet.MOST_ROWS or width > spreadsheet.MOST_COLUMNS:
            raise ConfigError("These rejects do not fit on a sheet. Export them as CSV.")
        spreadsheet.write_workbook(self._rows(), file)

    def _rows(self) -> Iterator[list[str | None]]:
        yield [*self.columns, *NOTES]
        for reject in self._rejects:
            cells = [shown((reject.row or {}).get(name)) or None for name in self.columns.values()]
            # Whatever takes cells for numbers drops the plus sign, and so gives itself away.
            number = f"+{reject.number}"
            yield [*cells, number, reject.place, reject.column, reject.reason, reject.text]


def _text(value: Any) -> str:
    return encode(value)[1] or ""


def _edited(saved: Any, typed: Any, text: str) -> Any:
    if isinstance(typed, float):  # as text, 1.125 would be 1125 in a column with decimal commas
        return typed
    if isinstance(saved, list | dict):
        with suppress(ValueError, RecursionError):
            return parsed if isinstance(parsed := from_json(text), list | dict) else text
    return text or None


@dataclass
class Mending:
    """Takes the cells that a person changed in an export, and none that a program did."""

    file: str
    columns: Mapping[str, str]
    """Those of the export."""
    is_utf8: bool
    undone: int = 0
    example: str = ""

    def number(self, line: Mapping[str, Any]) -> int:
        number = _text(line[NOTES[0]]).strip().removeprefix("+")
        if not number.isdecimal():
            raise ConfigError(f"{self.file}: '{number}' is not the number of a reject.")
        return int(number)

    def lines(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        names = None
        for row in rows:
            names = names or self._headings(list(row))
            yield dict(zip(names, row.values(), strict=True))

    def _headings(self, found: list[str]) -> list[str]:
        """As they were exported, though the spreadsheet changes them like any cell."""
        names = list(map(spreadsheet.from_text, found))
        for lost in [name for name in self.columns if name not in names]:
            for at, name in enumerate(names):
                if name not in self.columns and (
                    spreadsheet.is_mangled(lost.strip(), name.strip(), is_utf8=self.is_utf8)
                    or spreadsheet.is_mangled(f"\ufeff{lost}", name)
                    or spreadsheet.is_converted(lost, name)
                ):
                    names[at] = lost
                    break
        return names

    def mended(self, reject: Reject, typed: Mapping[str, Any]) -> Reject:
        """A cell that was not changed keeps its type, and a column left out its value."""
        line = {name: _text(cell) for name, cell in typed.items()}
        place = spreadsheet.ascii_part(line.get(NOTES[1], ""))
        if place and not place.startswith(spreadsheet.ascii_part(reject.origin)):
            raise ConfigError(
                f"{self.file} is not from this job: its reject {reject.number} is at "
                f"{line[NOTES[1]]}, and the job's at {reject.place}. Export the rejects again."
            )
        cells = {self.columns.get(name, name): typed[name] for name in line if name not in NOTES}
        if reject.row is None and not any(map(_text, cells.values())):
            return reject
        row = dict(reject.row or {})
        was_converted = not line[NOTES[0]].startswith("+")
        for name, value in cells.items():
            cell = _text(value)
            before, after = _text(row.get(name)), spreadsheet.from_text(cell)
            is_same = before in (cell, after) or after == shown(row.get(name))
            if not is_same and self._is_edit(reject, name, before, after, was_converted):
                row[name] = _edited(row.get(name), value, after)
            row.setdefault(name, None)
        return replace(reject, row=row)

    def _is_edit(
        self, reject: Reject, name: str, before: str, after: str, was_converted: bool
    ) -> bool:
        if spreadsheet.is_mangled(before, after, is_utf8=self.is_utf8):
            return False
        where = f"reject {reject.number}, column '{name}'"
        if was_converted and spreadsheet.is_converted(
            before, after, only_if_lossy=reject.blames(name)
        ):
            self.undone += 1
            self.example = self.example or f"{before!r} to {after!r} ({where})"
            return False
        if len(before) > spreadsheet.LONGEST_CELL >= len(after) > spreadsheet.LONGEST_CELL // 2:
            raise ConfigError(
                f"{self.file}, {where}: a spreadsheet holds only the start of this changed cell. "
                "Nothing was loaded. Export the rejects as CSV, and mend it in a text editor."
            )
        is_lost = was_converted and spreadsheet.has_lost_its_value(after)
        if is_lost or spreadsheet.is_garbled(before, after):
            raise ConfigError(
                f"{self.file}, {where}: a spreadsheet has damaged this changed cell, which now "
                f"holds {after[:60]!r}. Nothing was loaded. {USE_XLSX}"
            )
        return True
