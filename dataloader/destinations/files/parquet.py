"""Parquet files, with each column in the narrowest type that holds all its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import polars as pl
from polars.io.plugins import register_io_source

from dataloader import frames, values
from dataloader.destinations.base import Refusal, Scope
from dataloader.destinations.files.table_file import TableFile
from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.tabular.fitting import fit, misfits
from dataloader.destinations.tabular.spelling import Spelling
from dataloader.errors import LoadError
from dataloader.formats.json.lists import lists_of
from dataloader.frames.schema import (
    DECIMAL,
    DECIMAL_DIGITS,
    FLOAT,
    INT,
    TEXT,
    ColumnType,
    declared_type,
    join,
    type_of,
    unnamed,
)
from dataloader.frames.series import flattened, map_stacked, nulls, regrouped, starts_with
from dataloader.mapping.records import CELLS, Facet
from dataloader.mapping.series import of_kind
from dataloader.threads import Consumer

_ROW_GROUP_BYTES = 8 << 20
_SAMPLE_BYTES = 8 << 20
"""Rows wait until there are this many, so that a file is seldom begun in the wrong form."""
# polars counts nothing for a missing text, and holds 16 bytes. Counting all would make row groups
# so small that their statistics pile up.
_NULL_BYTES = 4
_NO_TYPE = pl.Null()
_READ_ROWS = 50_000
_ZSTD_LEVEL = 1  # the default, 3, takes far longer for a slightly smaller file


@dataclass
class _Seen:
    """What a column has held so far."""

    dtypes: set[pl.DataType] = field(default_factory=set)
    type: ColumnType | None = None
    empty_dtype: pl.DataType | None = None
    entries: _Seen | None = None
    """Of its lists."""
    _decided: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        self._decided = None
        if column.null_count() == len(column):
            if column.dtype not in (pl.Null, frames.MIXED):
                self.empty_dtype = column.dtype
            return
        self.dtypes.add(column.dtype)
        brought = type_of(column) or TEXT
        # A number too long for its kind, such as 0.00001234567890123456, may still be a float.
        is_mixed = brought == DECIMAL and of_kind(unnamed(column), "float").any()
        if is_mixed and not misfits(column, fit(column, FLOAT)):
            brought = FLOAT
        self.type = join(self.type, brought) if self.type else brought
        if isinstance(column.dtype, pl.List):
            self.entries = self.entries or _Seen()
            self.entries.add(flattened(column))

    def decide(self, facet: Facet) -> pl.DataType:
        self._decided = self._decided or self._narrowest(facet)
        return self._decided

    def _narrowest(self, facet: Facet) -> pl.DataType:
        if not self.dtypes and facet.type and (dtype := _list_dtype(facet) or facet.type.dtype):
            return dtype
        wanted = self.type or declared_type(facet.data_type)
        dtypes = self.dtypes or set(filter(None, [self.empty_dtype]))
        if len(dtypes) == 1 and not dtypes & {frames.MIXED, pl.List(frames.MIXED), pl.Object()}:
            return next(iter(dtypes))
        are_lists = all(isinstance(dtype, pl.List) for dtype in dtypes)
        if self.entries and are_lists and self.entries.are_alike:
            return pl.List(self.entries.decide(Facet(facet.name)))
        if wanted.is_decimal_within(DECIMAL_DIGITS):
            return pl.Decimal(DECIMAL_DIGITS, wanted.scale or 0)
        return wanted.dtype or pl.String()

    @property
    def are_alike(self) -> bool:
        """Whether the values are all texts, all numbers or the like, and none is nested."""
        kind = self.type and self.type.kind
        return kind != "json" and (kind != "text" or self.dtypes == {pl.String()})


def _list_dtype(facet: Facet) -> pl.List | None:
    """For a table's array, which comes as JSON."""
    element = facet.type and facet.type.element
    return pl.List(element.dtype or pl.String) if element and element.kind != "json" else None


@dataclass
class _Form:
    dtypes: dict[str, pl.DataType]
    rows_per_group: int

    @cached_property
    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.dtypes)


class ParquetDestination(TableFile):
    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)
        self._bytes, self._rows_per_group = 0, 1
        self._form = _Form({}, 0)
        """Of the draft."""
        self._writer: Consumer[pl.DataFrame] | None = None
        self._heights: list[int] = []
        """Of the batches in the draft, which are the first ones."""

    @cached_property
    def _held(self) -> frames.Spool[pl.DataFrame]:
        """Of each batch, the columns that the draft cannot give back as they came."""
        return frames.Spool()

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        facets = {facet.name: facet for facet in self.facets}
        given, typed = {}, {}
        for column in records[CELLS].struct.unnest():
            if column.dtype.is_(_NO_TYPE):  # as most are, where records share few keys
                continue
            name = column.name
            given[name], typed[name] = self._with_lists(column, facets.get(name, Facet(name)))
            self._seen[name].add(typed[name])
            self._bytes += int(column.estimated_size())
            if column.dtype == pl.String:
                self._bytes += _NULL_BYTES * column.null_count()
        self.written += records.height
        fitting = max(_ROW_GROUP_BYTES * self.written // (self._bytes or 1), 1)
        if not fitting / 2 <= self._rows_per_group <= fitting * 2:
            self._rows_per_group = fitting
        form = self._form if self._form == (wanted := self._wanted_form()) else wanted
        if not self._writer and self._bytes > _SAMPLE_BYTES:
            self._form, self._writer = form, Consumer(partial(self._write_draft, form), "write")
            sample, self._held = self._held, frames.Spool()
            with closing(sample):
                for cells in sample:
                    self._put(cells, cells, form)
        lists = [one for name, one in typed.items() if form.dtypes.get(name) == pl.List]
        cells = pl.DataFrame(list(given.values()) or None, height=records.height)
        self._put(cells, cells.with_columns(lists), form)
        return ()

    def commit(self) -> None:
        if self._writer:
            self._writer.finish()
        form = self._wanted_form()
        if form != self._form or len(self._held) > len(self._heights):
            with self.set_aside() as earlier:
                batches = self._batches(pl.scan_parquet(earlier))
                self._write_draft(form, (self._stored(cells, form) for cells in batches))
        super().commit()

    def close(self) -> None:
        if self._writer:
            with suppress(Exception):
                self._writer.finish()
        if "_held" in vars(self):
            self._held.close()
        super().close()

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        spelling = self._spelling(scope)
        with self.reading():
            rows = self._scan().select(pl.nth(list(map(list(self._dtypes).index, spelling.wanted))))
            # A slice at a time, since polars reads ahead without a bound.
            for start in range(0, self._scan().select(pl.len()).collect().item(), _READ_ROWS):
                part = rows.slice(start, _READ_ROWS).collect()
                yield spelling.of_table(part.get_columns(), is_stored=True)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        try:
            spelling = self._spelling(scope)
        except LoadError:  # `held` tells of a damaged file, which a repair need not read
            return records
        return spelling.of_records(records)

    def _with_lists(self, column: pl.Series, facet: Facet) -> tuple[pl.Series, pl.Series]:
        """The column as it is kept until its type is sure, and with its JSON lists as lists."""
        if dtype := _list_dtype(facet):
            # Several dimensions, or a date such as `infinity`, leave the column JSON.
            with suppress(LoadError):
                column = self._convert(column, dtype)
        seen = self._seen[facet.name]
        if (
            facet.type
            or column.dtype != frames.MIXED
            or (seen.type and seen.decide(facet) != pl.List)
            or starts_with(frames.to_text(column), "[{").any()  # objects leave the column JSON
        ):
            return column, column
        lists = lists_of(column)
        return column, column if lists is None or _holds_lists(flattened(lists)) else lists

    def _put(self, cells: pl.DataFrame, parsed: pl.DataFrame, form: _Form) -> None:
        stored = None
        if form == self._form and len(self._held) == len(self._heights):
            with suppress(LoadError):  # `commit` meets it again, unless a later form avoids it
                stored = self._stored(parsed, form)
        if self._writer and stored is not None:
            self._writer.put(stored)
            self._heights.append(cells.height)
            # A column of text stays one, whatever comes later.
            kept = [one for one in cells if form.dtypes.get(one.name) not in (one.dtype, pl.String)]
            cells = pl.DataFrame(kept)
        self._held.append(cells)

    def _wanted_form(self) -> _Form:
        dtypes = {facet.name: self._seen[facet.name].decide(facet) for facet in self.facets}
        return _Form(dtypes, self._rows_per_group)

    def _stored(self, cells: pl.DataFrame, form: _Form) -> pl.DataFrame:
        """For cells that the form was made to hold."""

        def stored(column: pl.Series, dtype: pl.DataType) -> pl.Series:
            if dtype.is_decimal() and column.dtype == frames.MIXED:
                return frames.to_text(column).cast(dtype)
            return self._convert(column, dtype)

        given = [one for one in cells if form.dtypes.get(one.name, one.dtype) != one.dtype]
        dtypes = [form.dtypes[one.name] for one in given]
        try:
            converted = map_stacked(stored, given, dtypes)
        except LoadError:  # only alone has a column its name for the message
            converted = list(map(stored, given, dtypes))
        columns = {one.name: one for one in (*cells, *converted) if one.name in form.dtypes}
        rows = pl.DataFrame(list(columns.values()) or None, height=cells.height)
        return pl.concat([form.empty, rows], how="diagonal")

    def _batches(self, drafted: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """Every batch again, as it came."""
        held, rows, start = iter(self._held), self._form.empty, 0
        for height in self._heights:
            if rows.height < height:
                more = drafted.slice(start, max(height, self._form.rows_per_group)).collect()
                rows, start = rows.vstack(more), start + more.height
            yield rows.head(height).with_columns(next(held).get_columns())
            rows = rows.slice(height)
        yield from held

    def _write_draft(self, form: _Form, batches: Iterator[pl.DataFrame]) -> None:
        try:
            with self.writing():
                register_io_source(lambda *_: batches, schema=form.dtypes).sink_parquet(
                    self.draft, compression_level=_ZSTD_LEVEL, row_group_size=form.rows_per_group
                )
        except pl.exceptions.PolarsError as error:
            raise LoadError(f"Cannot write {self.identity}: {error}") from error

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.output.local_path(), glob=False, hive_partitioning=False)

    @cached_property
    def _dtypes(self) -> dict[str, pl.DataType]:
        with self.reading():
            return dict(self._scan().collect_schema()) if self.incarnation() else {}

    def _spelling(self, scope: Scope) -> Spelling:
        def store(name: str, column: pl.Series) -> pl.Series:
            try:
                return self._convert(column, self._dtypes[name])
            except (LoadError, ValueError, pl.exceptions.PolarsError):  # the type has changed
                return column

        return Spelling(dict.fromkeys(self._dtypes, TEXT), scope, self._load.timezone, store)

    def _convert(self, column: pl.Series, dtype: pl.DataType) -> pl.Series:
        if column.dtype == dtype:
            return column
        if column.null_count() == len(column):
            return nulls(len(column), dtype).alias(column.name)
        if isinstance(dtype, pl.List):
            return self._lists(column, dtype)
        wanted = INT if dtype == pl.Int64 else type_of(pl.Series(dtype=dtype)) or TEXT
        if wanted.kind in ("time", "duration"):
            decoded = [values.decode(wanted.kind, text) for text in frames.to_text(unnamed(column))]
            return pl.Series(column.name, decoded, dtype)
        fitted = fit(column, wanted, self._load.timezone)
        if lost := misfits(column, fitted):
            text = frames.to_text(unnamed(column))[lost[0]]
            raise LoadError(
                f"Cannot write {self.identity}: {text!r} in the column "
                f"{column.name!r} does not fit {dtype}. Give it a data_type in the facets file."
            )
        return fitted.cast(dtype)

    def _lists(self, column: pl.Series, dtype: pl.List) -> pl.Series:
        lists = lists_of(column)
        entries = None if lists is None else flattened(lists)
        if lists is None or entries is None or _holds_lists(entries):
            raise LoadError(f"Cannot write {self.identity}: {column.name!r} does not fit {dtype}.")
        if dtype.inner == pl.Binary:
            entries = frames.to_text(entries).str.decode("base64")
        entries = self._convert(entries.alias(column.name), cast(pl.DataType, dtype.inner))
        return regrouped(entries, unnamed(lists).list.len()).alias(column.name)


def _holds_lists(entries: pl.Series) -> bool:
    if entries.dtype != frames.MIXED:
        return isinstance(entries.dtype, pl.List)
    return (of_kind(entries, "json") & frames.to_text(entries).str.starts_with("[")).any()
