"""Parquet files, with each column in the narrowest type that holds all its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import polars as pl
from polars.io.plugins import register_io_source

from dataloader import frames, values
from dataloader.destinations.base import Refusal, Scope
from dataloader.destinations.files.table_file import TableFile
from dataloader.destinations.tabular.fitting import fit, misfits
from dataloader.destinations.tabular.matching import columns_named
from dataloader.destinations.tabular.spelling import Spelling
from dataloader.errors import LoadError
from dataloader.frames.schema import (
    DECIMAL_DIGITS,
    INT,
    TEXT,
    ColumnType,
    declared_type,
    join,
    type_of,
    unnamed,
)
from dataloader.mapping.records import CELLS, Facet

_ROW_GROUP_BYTES = 8 << 20
_READ_ROWS = 50_000
_ZSTD_LEVEL = 1  # the default, 3, takes far longer for a slightly smaller file


@dataclass
class _Seen:
    """What a column has held so far."""

    dtypes: set[pl.DataType] = field(default_factory=set)
    type: ColumnType | None = None
    empty_dtype: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        if column.null_count() == len(column):
            if column.dtype not in (pl.Null, frames.MIXED):
                self.empty_dtype = column.dtype
            return
        self.dtypes.add(column.dtype)
        brought = type_of(column) or TEXT
        self.type = join(self.type, brought) if self.type else brought

    def decide(self, facet: Facet) -> pl.DataType:
        if not self.dtypes and facet.type and (dtype := _list_dtype(facet) or facet.type.dtype):
            return dtype
        wanted = self.type or declared_type(facet.data_type)
        dtypes = self.dtypes or set(filter(None, [self.empty_dtype]))
        if len(dtypes) == 1 and not dtypes & {frames.MIXED, pl.Object()}:
            return next(iter(dtypes))
        if wanted.is_decimal_within(DECIMAL_DIGITS):
            return pl.Decimal(DECIMAL_DIGITS, wanted.scale or 0)
        return wanted.dtype or pl.String()


def _list_dtype(facet: Facet) -> pl.List | None:
    """For a table's array, which comes as JSON."""
    element = facet.type and facet.type.element
    return pl.List(element.dtype or pl.String) if element and element.kind != "json" else None


class _Form(NamedTuple):
    dtypes: dict[str, pl.DataType]
    rows_per_group: int


class ParquetDestination(TableFile[_Form]):
    _bytes = 0
    _rows_per_group = 1

    @cached_property
    def _seen(self) -> defaultdict[str, _Seen]:
        return defaultdict(_Seen)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        cells = records[CELLS].struct.unnest()
        arrays = {facet.name: dtype for facet in self.facets if (dtype := _list_dtype(facet))}
        for column in cells:
            if column.name in arrays:
                # Several dimensions, or a date such as `infinity`, leave the column JSON.
                with suppress(LoadError, ValueError):
                    cells = cells.with_columns(self._convert(column, arrays[column.name]))
        records = records.with_columns(cells.to_struct(CELLS)) if arrays else records
        for column in cells:
            self._seen[column.name].add(column)
        self._bytes += int(cells.estimated_size())
        fitting = max(_ROW_GROUP_BYTES * (self.written + cells.height) // (self._bytes or 1), 1)
        if not fitting / 2 <= self._rows_per_group <= fitting * 2:
            self._rows_per_group = fitting
        return super().write(records)

    def form(self) -> _Form:
        dtypes = {facet.name: self._seen[facet.name].decide(facet) for facet in self.facets}
        return _Form(dtypes, self._rows_per_group)

    def write_draft(self, form: _Form, batches: Iterator[pl.DataFrame]) -> None:
        def converted(*_: object) -> Iterator[pl.DataFrame]:
            for cells in batches:
                columns = columns_named(cells, form.dtypes)
                yield pl.DataFrame(list(map(self._convert, columns, form.dtypes.values())))

        try:
            register_io_source(converted, schema=form.dtypes).sink_parquet(
                self.draft, compression_level=_ZSTD_LEVEL, row_group_size=form.rows_per_group
            )
        except pl.exceptions.PolarsError as error:
            raise LoadError(f"Cannot write {self.identity}: {error}") from error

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
            return pl.Series(column.name, dtype=dtype).clear(len(column))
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
        arrays = frames.to_values(unnamed(column))
        given = [value for array in arrays if array for value in array]
        if list in map(type, given):
            raise ValueError("an array has several dimensions")
        elements = frames.to_column("cell", given)
        if dtype.inner == pl.Binary:
            elements = frames.to_text(elements).str.decode("base64")
        rows = pl.DataFrame({"size": [(array and len(array)) or 0 for array in arrays]})
        owners = pl.Series([row for row, size in enumerate(rows["size"]) for _ in range(size)])
        lists = (
            pl.DataFrame({"row": owners.cast(pl.UInt32)})
            .with_columns(self._convert(elements, cast(pl.DataType, dtype.inner)))
            .group_by("row")
            .agg("cell")
        )
        joined = rows.with_row_index("row").join(lists, "row", "left", maintain_order="left")
        filled = pl.col("cell").fill_null(pl.lit([], dtype))
        present = pl.when(unnamed(column).is_not_null()).then(filled)
        return joined.select(present).to_series().alias(column.name)
