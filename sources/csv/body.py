"""Reads the rows below the header.

polars misreads damaged text silently, so it gets only what a regex has proven well-formed. Where
the proof stops, the `csv` module reads on: each record is rejected, or spelled anew for polars.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import Chunk, Unreadable
from dataloader_sources.csv.head import Layout
from dataloader_sources.csv.records import UNCLOSED, IncompleteError, Record, line_end, read_record
from dataloader_sources.csv.text import Text
from dataloader_sources.table import Table

_MAX_PROVEN_COLUMNS = 1500
"""Beyond this the regex outgrows its engine's cache, and is slower than the `csv` module."""
_SHORT_PROOF_BYTES = 16 << 10
_SMALLEST_WINDOW = 256 << 10


def read_body(text: Text, layout: Layout) -> Iterator[Chunk]:
    if not layout.header:
        yield Chunk(pl.DataFrame(), unit="line")
        return
    table = Table(layout.header, text.label)
    reader = _Reader(text, layout)
    yielded = False
    while True:
        chunk = reader.read_block()
        if len(chunk) or (text.ended and not yielded):
            yielded = True
            yield table.tidy(chunk)
        if text.ended:
            return
        text.read_on()


class _Reader:
    def __init__(self, text: Text, layout: Layout) -> None:
        self._text, self._layout, self._dialect = text, layout, layout.dialect
        self._width = len(layout.header)
        self._needed = max(
            (n for n, name in enumerate(layout.header, 1) if name.strip()), default=1
        )
        dialect = layout.dialect
        marks = dialect.delimiter + (dialect.quote or "")
        provable = marks.isascii() and self._width <= _MAX_PROVEN_COLUMNS
        self._proof = _proof(layout) if provable else None
        self._delimiter = dialect.delimiter if provable else ","
        self._quote = dialect.quote if provable else '"'
        self._window = 1 << 30

    def read_block(self) -> Chunk:
        """Read every record that is complete in the text at hand."""
        text = self._text
        self._pieces: list[bytes | memoryview] = []
        self._piece_lines: list[int] = []
        self._first_lines: list[int] = []
        self._unreadable: list[Unreadable] = []
        with suppress(IncompleteError):
            while text.position < len(text.data):
                start = text.position
                if self._take_proven():
                    continue
                # A proof has a fixed cost, so amid dense damage it is not tried at every record.
                dense = text.position - start < _SHORT_PROOF_BYTES
                stop = min(text.position + (_SHORT_PROOF_BYTES if dense else 1), len(text.data))
                while text.position < stop:
                    self._take_record()
        rows = self._parse()
        numbering = partial(
            _line_numbers,
            rows.clone(),
            self._dialect.line_end,
            self._piece_lines,
            self._first_lines,
        )
        return Chunk(
            rows,
            unit="line",
            numbering=numbering,
            unreadable=self._unreadable,
            decimal_comma_likely=self._dialect.delimiter == ";",
        )

    def _take_proven(self) -> bool:
        """Take the well-formed records ahead. True if only the window's end stopped the proof."""
        text, start, ending = self._text, self._text.position, self._dialect.line_end
        stop = text.data.rfind(ending, start, start + self._window) + 1
        if self._proof is None or stop <= start:
            return False
        window = pl.Series([text.data[start:stop]]).cast(pl.String)
        rest = window.str.replace(self._proof, "").str.len_bytes().item()
        end = stop - rest
        if end > start:
            lines = text.data.count(ending, start, end)
            self._keep(memoryview(text.data)[start:end], lines)
            text.position, text.line = end, text.line + lines
        # The window is copied, so it is kept in proportion to what a proof has been covering.
        self._window = max(_SMALLEST_WINDOW, 4 * (end - start))
        return not rest

    def _take_record(self) -> None:
        text = self._text
        record = read_record(text, text.position, self._dialect)
        if record.fault == UNCLOSED:
            self._refuse_if_cut_off(record)
        elif record.lines > 1 and not self._fitted(record.cells):
            record = self._unswallowed(record)
        if cells := self._fitted(record.cells):
            self._keep(self._spelled(cells), record.lines)
        elif record.fault or "".join(record.cells).strip():
            raw = text.data[text.position : record.end].rstrip(b"\r\n").decode()
            self._unreadable.append(Unreadable(text.line, self._reason(record), raw))
        text.position, text.line = record.end, text.line + record.lines

    def _fitted(self, cells: list[str]) -> list[str] | None:
        surplus = len(cells) - self._width
        if surplus > 0:
            spare = surplus == self._layout.spare and not any(cells[self._width :])
            return cells[: self._width] if spare else None
        if cells and (self._layout.pad or len(cells) >= self._needed):
            return cells + [""] * -surplus
        return None

    def _reason(self, record: Record) -> str:
        count = len(record.cells)
        fix = (
            "--csv-pad-short-rows loads such rows"
            if count < self._width
            else f"a cell that holds {self._dialect.delimiter!r} needs quotes"
        )
        cells = "1 cell" if count == 1 else f"{count} cells"
        return record.fault or f"the row has {cells}, not {self._width} ({fix})"

    def _row_follows(self, position: int) -> bool:
        if position == len(self._text.data):
            return False
        cells = read_record(self._text, position, self._dialect).cells
        return len(cells) >= self._needed and bool(self._fitted(cells))

    def _unswallowed(self, record: Record) -> Record:
        """A quote left open, and closed by a stray one, must not take the rows between."""
        second = line_end(self._text, self._text.position)
        return Record([], second, fault=UNCLOSED) if self._row_follows(second) else record

    def _refuse_if_cut_off(self, record: Record) -> None:
        text = self._text
        whole_line = record.end == len(text.data) and text.data.endswith((b"\n", b"\r"))
        if not whole_line and not self._row_follows(record.end):
            raise LoadError(
                f"{text.label}, line {text.line}: the file ends inside a quoted cell that begins "
                "here. Get the whole file, or close the quote."
            )

    def _spelled(self, cells: list[str]) -> bytes:
        if quote := self._quote:
            cells = [quote + cell.replace(quote, quote * 2) + quote for cell in cells]
        return self._delimiter.join(cells).encode() + self._dialect.line_end

    def _keep(self, piece: bytes | memoryview, lines: int) -> None:
        self._pieces.append(piece)
        self._piece_lines.append(lines)
        self._first_lines.append(self._text.line)

    def _parse(self) -> pl.DataFrame:
        # A header of our own keeps polars from taking the first bytes for a BOM or for zlib.
        header = self._spelled([f"c{position}" for position in range(self._width)])
        data, self._pieces = b"".join([header, *self._pieces]), []
        return pl.read_csv(
            data,
            separator=self._delimiter,
            quote_char=self._quote,
            eol_char=self._dialect.line_end.decode(),
            infer_schema=False,
            empty_string_is_null=False,
            truncate_ragged_lines=bool(self._layout.spare),
        )


def _proof(layout: Layout) -> str:
    """A regex for the longest run of records that polars reads just as the `csv` module does."""
    dialect = layout.dialect
    delimiter, quote, escape = (
        f"\\x{{{ord(mark):x}}}" if mark else ""
        for mark in (dialect.delimiter, dialect.quote, dialect.escape)
    )
    special = rf"{delimiter}{quote}{escape}\r\n"
    cell = f"(?:[^ {special}][^{special}]*)?" if dialect.spaced else f"[^{special}]*"
    if quote:
        cell = f"(?:{quote}(?:[^{quote}{escape}]|{quote}{quote})*{quote}|{cell})"
    record = f"{cell}(?:{delimiter}{cell}){{{len(layout.header) - 1}}}{delimiter * layout.spare}"
    ending = r"\r?\n" if dialect.line_end == b"\n" else r"\r"
    return rf"\A(?:(?:{record})?{ending})*"


def _line_numbers(
    rows: pl.DataFrame, ending: bytes, piece_lines: Sequence[int], first_lines: Sequence[int]
) -> list[int]:
    """Each row's first line, from the line ends within its cells and where each piece began."""
    inner = pl.sum_horizontal(pl.all().str.count_matches(ending.decode(), literal=True))
    heights = rows.select(inner + 1).to_series()
    starts = list(accumulate(piece_lines, initial=0))
    return [
        first_lines[piece := bisect_right(starts, offset) - 1] + offset - starts[piece]
        for offset in heights.cum_sum() - heights
    ]
