"""CSV and TSV files: UTF-8, a header, and quotes where needed."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import BinaryIO, NamedTuple

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Refusal, Scope
from dataloader.destinations.files.table_file import TableFile
from dataloader.destinations.options import RAW_CELLS
from dataloader.destinations.output_file import BLOCK_BYTES
from dataloader.destinations.tabular.matching import columns_named
from dataloader.destinations.tabular.spelling import Spelling
from dataloader.errors import ConfigError
from dataloader.formats import spreadsheet
from dataloader.frames.schema import TEXT, unnamed
from dataloader.frames.series import frame_of, map_stacked
from dataloader.mapping.records import CELLS, Facet

_AS_TEXT = spreadsheet.as_text(pl.nth(0))


class _Form(NamedTuple):
    names: list[str]
    needs_header: bool


class CsvDestination(TableFile):
    arguments = (*TableFile.arguments, RAW_CELLS)
    can_append = True
    separator = ","
    _first_row: tuple[object, list[str]] | None = None
    """With the status of the file that it was read from."""

    @cached_property
    def _batches(self) -> list[tuple[_Form, int, int]]:
        """The form of each batch in the draft, and where it starts and ends."""
        return []

    def check_facets(self, facets: Sequence[Facet]) -> None:
        self._column_order(facets)

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self.check_facets(facets)
        super().open(facets, key)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        form = self._form()
        columns = columns_named(records[CELLS].struct.unnest(), form.names)
        with self.writing():
            start = self._batches[-1][2] if self._batches else self._begin(form)
            self._batches.append((form, start, self._write(map_stacked(self._text, columns))))
        self.written += records.height
        return ()

    def commit(self) -> None:
        form = self._form()
        if not self._batches or any(its != form for its, _, _ in self._batches):
            with self.set_aside() as earlier:
                self._begin(form)
                for its, start, end in self._batches:
                    earlier.seek(start)
                    rows = self._parse(earlier.read(end - start), len(its.names))
                    rows.columns = its.names
                    self._write([one.cast(pl.String) for one in columns_named(rows, form.names)])
        super().commit()

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        names = self._header(scope.columns)
        spelling = Spelling(dict.fromkeys(names, TEXT), scope, "UTC")
        with self.content() as file:
            _to_end_of_row(file, file.readline())
            while block := _to_end_of_row(file, file.read(BLOCK_BYTES) + file.readline()):
                rows = self._parse(block, len(names))
                columns = [rows.to_series(names.index(name)) for name in spelling.wanted]
                yield spelling.of_table([one.replace("", None) for one in columns], is_stored=True)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        def store(name: str, column: pl.Series) -> pl.Series:
            return self._text(column).replace("", None)

        return Spelling(dict.fromkeys(scope.columns, TEXT), scope, "UTC", store).of_records(records)

    @property
    def _adds_to_file(self) -> bool:
        return not self.replaces and self.incarnation() is not None

    @cached_property
    def _line_end(self) -> str:
        """That of the file that is added to, since some readers refuse a mixture."""
        if not self._adds_to_file:
            return "\n"
        with self.content(whole=False) as file:
            return "\r\n" if _to_end_of_row(file, file.readline()).endswith(b"\r\n") else "\n"

    def _form(self) -> _Form:
        return _Form(self._column_order(self.facets), needs_header=not self._adds_to_file)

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
        return text.to_frame().select_seq(_AS_TEXT).to_series()

    def _begin(self, form: _Form) -> int:
        header = map_stacked(self._text, (pl.Series([name]) for name in form.names))
        return self._write(header if form.needs_header else [])

    def _write(self, texts: list[pl.Series]) -> int:
        """Returns the size of the draft."""
        if len(texts) == 1:
            texts = [texts[0].fill_null("")]  # written as "", since readers skip an empty line
        self.draft.flush()  # polars writes to the file's descriptor
        if texts:
            rows = frame_of({str(position): text for position, text in enumerate(texts)})
            rows.write_csv(
                self.draft,
                include_header=False,
                separator=self.separator,
                line_terminator=self._line_end,
            )
        return os.fstat(self.draft.fileno()).st_size

    def _parse(self, lines: bytes, width: int) -> pl.DataFrame:
        return pl.read_csv(
            self.separator.join(map(str, range(width))).encode() + b"\n" + lines,
            separator=self.separator,
            infer_schema=False,
            truncate_ragged_lines=True,
            encoding="utf8-lossy",
        )


class TsvDestination(CsvDestination):
    separator = "\t"


def _to_end_of_row(file: BinaryIO, lines: bytes) -> bytes:
    """Read on while a quoted cell is open."""
    parts, quotes = [lines], lines.count(b'"')
    while quotes % 2 and (line := file.readline()):
        parts.append(line)
        quotes += line.count(b'"')
    return b"".join(parts)
