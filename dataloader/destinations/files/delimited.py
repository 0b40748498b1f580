"""CSV and TSV files: UTF-8, a header, and quotes where needed."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Scope
from dataloader.destinations.files.table_file import TableFile
from dataloader.destinations.options import RAW_CELLS
from dataloader.destinations.output_file import BLOCK_BYTES
from dataloader.destinations.tabular.matching import columns_named
from dataloader.destinations.tabular.spelling import Spelling
from dataloader.errors import ConfigError
from dataloader.formats import spreadsheet
from dataloader.frames.schema import TEXT, unnamed
from dataloader.mapping.records import Facet


class _Form(NamedTuple):
    names: list[str]
    needs_header: bool


class CsvDestination(TableFile[_Form]):
    arguments = (*TableFile.arguments, RAW_CELLS)
    can_append = True
    separator = ","
    _first_row: tuple[object, list[str]] | None = None
    """With the status of the file that it was read from."""

    def check_facets(self, facets: Sequence[Facet]) -> None:
        self._column_order(facets)

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self.check_facets(facets)
        super().open(facets, key)

    def form(self) -> _Form:
        return _Form(self._column_order(self.facets), needs_header=not self._adds_to_file)

    def write_draft(self, form: _Form, batches: Iterator[pl.DataFrame]) -> None:
        if not form.names:
            return
        if form.needs_header:
            self._write([pl.Series([name]) for name in form.names])
        for cells in batches:
            self._write(columns_named(cells, form.names))

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        names = self._header(scope.columns)
        spelling = Spelling(dict.fromkeys(names, TEXT), scope, "UTC")
        numbers = self.separator.join(map(str, range(len(names)))).encode() + b"\n"
        with self.content() as file:
            _to_end_of_row(file, file.readline())
            while block := _to_end_of_row(file, file.read(BLOCK_BYTES) + file.readline()):
                rows = pl.read_csv(
                    numbers + block,
                    separator=self.separator,
                    infer_schema=False,
                    truncate_ragged_lines=True,
                    encoding="utf8-lossy",
                )
                columns = [rows.to_series(names.index(name)) for name in spelling.wanted]
                yield spelling.of_table([one.replace("", None) for one in columns], is_stored=True)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        def store(name: str, column: pl.Series) -> pl.Series:
            return self._text(column).replace("", None)

        return Spelling(dict.fromkeys(scope.columns, TEXT), scope, "UTC", store).of_records(records)

    @property
    def _adds_to_file(self) -> bool:
        return not self.replaces and self.incarnation() is not None

    def _column_order(self, facets: Sequence[Facet]) -> list[str]:
        names = [facet.name for facet in facets]
        if not self._adds_to_file:
            return names
        order = self._header(names)
        if missing := [name for name in names if name not in order]:
            raise ConfigError(
                f"Cannot add to {self.identity}: its header lacks {', '.join(map(repr, missing))}. "
                "Choose another --destination, or leave them out with --drop-columns."
            )
        return order

    def _header(self, names: Sequence[str]) -> list[str]:
        """The file's columns, with those of `names` as they were before they were written."""
        status = self.output.status()
        if not self._first_row or self._first_row[0] != status:
            self._first_row = status, self._read_first_row()
        written = dict(zip(self._text(pl.Series(names, dtype=pl.String)), names, strict=True))
        return frames.distinct_names(written.get(name, name) for name in self._first_row[1])

    def _read_first_row(self) -> list[str]:
        with self.content(whole=False) as file:
            try:
                text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
                return next(csv.reader(text, delimiter=self.separator), [])
            except (UnicodeDecodeError, csv.Error) as error:
                raise ConfigError(
                    f"Cannot use {self.identity}, which is not a UTF-8 file with a header "
                    f"({error}). Choose another --destination."
                ) from error

    def _text(self, column: pl.Series) -> pl.Series:
        text = frames.to_text(unnamed(column))
        if self.options.raw_cells or column.dtype.is_numeric():
            return text
        return text.to_frame().select(spreadsheet.as_text(pl.nth(0))).to_series()

    def _write(self, columns: list[pl.Series]) -> None:
        texts = [self._text(column) for column in columns]
        if len(texts) == 1:
            texts = [texts[0].fill_null("")]  # written as "", since readers skip an empty line
        rows = pl.DataFrame({str(position): text for position, text in enumerate(texts)})
        self.draft.flush()  # polars writes to the file's descriptor
        rows.write_csv(self.draft, include_header=False, separator=self.separator)


class TsvDestination(CsvDestination):
    separator = "\t"


def _to_end_of_row(file: BinaryIO, lines: bytes) -> bytes:
    """Read on while a quoted cell is open."""
    parts, quotes = [lines], lines.count(b'"')
    while quotes % 2 and (line := file.readline()):
        parts.append(line)
        quotes += line.count(b'"')
    return b"".join(parts)
