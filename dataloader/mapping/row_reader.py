"""Reads a chunk's rows: their ids, typed values, flags, and whether they pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import Chunk, match_column
from dataloader.frames.series import nulls, without
from dataloader.mapping.added_columns import AddedColumns, LoadFacts
from dataloader.mapping.expressions import RowFilter
from dataloader.mapping.faults import Cells, add_fault
from dataloader.mapping.ids import HASHED, hashed, id_texts, joined_ids
from dataloader.mapping.items.builder import ItemBuilder
from dataloader.mapping.layout import Layout
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Fault, Shape
from dataloader.mapping.series import column_of, texts_of
from dataloader.mapping.typing.readings import Readings, SeveralInputsError
from dataloader.mapping.typing.stacked import read_stacked

_IS_EMPTY = " is empty"


@dataclass(frozen=True)
class ReadRows:
    frame: pl.DataFrame
    """The source's rows and the added columns, with hashed columns hashed."""
    ids: pl.Series
    typed: dict[str, pl.Series]
    """By source column."""
    fields: dict[str, pl.Series]
    """Of items."""
    deleted: pl.Series | None
    kept: pl.Series | None
    faults: dict[int, Fault]


class RowReader:
    """Reading a chunk again changes nothing, so one can be held back and read later."""

    def __init__(
        self,
        options: MappingOptions,
        layout: Layout,
        shape: Shape,
        key: Sequence[str],
        flag: str | None,
        items: ItemBuilder | None,
        *,
        upserts: bool,
        is_table_key: bool,
    ) -> None:
        # In a key of several columns, or one that a database keeps unique, '' is a value.
        self._has_blank_keys = len(key) > 1 or (is_table_key and shape == "rows")
        # An id must find its row, and a table may hold a decimal as text, where 1 is not 1.00.
        self._keeps_scale = upserts and shape == "rows"
        self._options = options
        self._layout = layout
        self._shape = shape
        self._key = key
        self._flag = flag
        self._items = items
        # A row can delete an item only by its own id.
        self.derives_missing_ids = options.derive_missing_ids and shape == "items" and not flag
        self._filter: RowFilter | None = None
        self._filter_sources: dict[str, str] = {}

    def compute(
        self,
        added: AddedColumns,
        columns: Sequence[str],
        facts: LoadFacts,
        row_filter: RowFilter | None,
    ) -> None:
        """Bind the added columns and the filter, once the layout is laid out."""
        added.bind(columns, self._find_operand, facts)
        self._added, self._filter = added, row_filter
        for_key = added.needed_for(self._key)
        self._added_for_key = [name for name in added.names if name in for_key]
        for name in row_filter.names if row_filter else ():
            self._filter_sources[name] = self._find_operand(name, "--filter")

    def read(self, chunk: Chunk, readings: Readings) -> ReadRows:
        frame = self._shaped(chunk.rows)
        self._layout.add(frame.columns)
        self._added.refuse_taken(frame.columns)
        faults: dict[int, Fault] = {}
        frame = self._with_added(self._added_for_key, chunk, frame, readings, faults)
        ids, key_cells = self._read_key(chunk, frame, readings, faults)
        id_faults = dict(faults)
        others = [name for name in self._added.names if name not in self._added_for_key]
        frame = self._with_added(others, chunk, frame, readings, faults)
        deleted, live = None, frame
        if chunk.deletes:
            deleted = pl.repeat(True, frame.height, eager=True)
        elif self._flag:
            flags = texts_of(column_of(frame, self._flag)).str.strip_chars()
            deleted = flags.is_in(["d", "D"]).fill_null(False)
        if deleted is not None and deleted.any():
            live = pl.DataFrame([without(column, deleted) for column in frame])

        filtered = self._added.needed_for(self._filter_sources.values())
        filter_faults: dict[int, Fault] = {}
        readers = {
            source: column.reader
            for source, column in self._layout.columns.items()
            if column.name is not None or column.reader.rule.has_checks or source in filtered
        }
        # Most columns of sparse records are missing from a chunk, and must cost next to nothing.
        absent = readers.keys() - live.columns - filtered.keys()
        lacking = {source for source in absent if readers[source].keeps_gaps}
        due = readers.keys() - lacking - key_cells.keys()
        stackable = {one: its for one, its in readers.items() if one in due and its.is_stackable}
        known = key_cells | read_stacked(chunk, live, stackable, readings)
        typed, nothing = {}, nulls(live.height, pl.Null)
        for source, reader in readers.items():
            if source in lacking:
                if self._shape == "rows":
                    typed[source] = nothing
                continue
            if (values := known.get(source)) is None:
                cells = Cells(chunk, source, filter_faults if source in filtered else faults)
                values = reader.read(column_of(live, source), readings, cells)
            typed[source] = values
        fields = self._items.fields(chunk, live, readings, faults) if self._items else {}

        kept = None
        if self._filter:
            kept = self._passing(self._filter, chunk, live, typed)
            kept = kept if deleted is None else kept | deleted
            # A row that the filter drops needs no valid cells, but for those that it looked at.
            # An empty key is no such cell: the filter has seen that it is empty.
            undecided = {
                row: fault
                for row, fault in id_faults.items()
                if fault.column in filtered and not fault.reason.endswith(_IS_EMPTY)
            }
            faults = undecided | {row: f for row, f in faults.items() if kept[row]}
            for fault in filter_faults.values():
                add_fault(faults, fault)
        if deleted is not None:
            faults = {
                row: id_faults[row] if deleted[row] else fault
                for row, fault in faults.items()
                if row in id_faults or not deleted[row]
            }
        return ReadRows(frame, ids, typed, fields, deleted, kept, faults)

    def ids(self, chunk: Chunk, remembered: Mapping[str, str]) -> pl.Series:
        def read() -> pl.Series:
            whole = self._with_added(self._added_for_key, chunk, frame, readings, {})
            return self._read_key(chunk, whole, readings, {})[0]

        frame, readings = self._shaped(chunk.rows), Readings()
        readings.remembered = dict(remembered)
        ids = read()
        if not readings.are_open:
            return ids
        try:
            readings.end_inputs(None)
        except ConfigError:
            return ids
        return read()

    def filtered_out(
        self, chunk: Chunk, remembered: Mapping[str, str], unknown: Sequence[str]
    ) -> list[int]:
        """The rows that the filter is sure to drop, whatever the `unknown` columns will hold."""
        operands = self._added.needed_for(self._filter_sources.values())
        if not self._filter or any(match_column(name, operands) for name in unknown):
            return []
        readings = Readings()
        readings.remembered = dict(remembered)
        try:
            kept = self.read(chunk, readings).kept
        except (ConfigError, SeveralInputsError):
            return []
        return [] if kept is None or readings.are_open else (~kept).arg_true().to_list()

    def _find_operand(self, name: str, asker: str) -> str:
        """SQL may name a column as the source does, or as it is delivered."""
        columns = self._layout.columns
        delivered = {column.name: source for source, column in columns.items() if column.name}
        source = self._layout.find(match_column(name, columns) or delivered.get(name, name), asker)
        self._layout.add([source])
        return source

    def _with_added(
        self,
        names: Sequence[str],
        chunk: Chunk,
        frame: pl.DataFrame,
        readings: Readings,
        faults: dict[int, Fault],
    ) -> pl.DataFrame:
        def operand(source: str) -> pl.Series:
            given, reader = column_of(frame, source), self._layout.columns[source].reader
            if self._keeps_type(source, given):
                return given
            return reader.read(given, readings, Cells(chunk, source, faults))

        for name in names:
            self._layout.add([name])
            values = self._added.value(name, chunk, operand)
            if self._layout.is_hashed(name):
                values = hashed(values, self._options.hash_key)
            frame = frame.hstack([values.alias(name)])
        return frame

    def _shaped(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with its columns spelled as the settings know them, and hashed where asked."""
        frame = self._layout.unified(frame)
        secret = [name for name in frame.columns if self._layout.is_hashed(name)]
        if not secret:
            return frame
        key = self._options.hash_key
        return pl.DataFrame(
            [
                hashed(one.alias(""), key).alias(one.name) if one.name in secret else one
                for one in frame
            ]
        )

    def _read_key(
        self, chunk: Chunk, frame: pl.DataFrame, readings: Readings, faults: dict[int, Fault]
    ) -> tuple[pl.Series, dict[str, pl.Series]]:
        """The ids and, for a table, the typed key cells that they are made of."""
        if not self._key:
            return nulls(frame.height), {}
        typed, parts = {}, []
        keeps_blanks = chunk.has_nulls and self._has_blank_keys and not self.derives_missing_ids
        for name in self._key:
            values, cells = column_of(frame, name), Cells(chunk, name, faults)
            if self._shape == "rows":
                reader = self._layout.columns[name].reader
                values = typed[name] = reader.read(values, readings, cells)
            parts.append(id_texts(values, keeps_scale=self._keeps_scale, keeps_blanks=keeps_blanks))
            noun = "id" if self._shape == "items" else "key"
            if parts[-1].has_nulls() and not self.derives_missing_ids:
                cells.reject(parts[-1].is_null(), None, f"the {noun}{_IS_EMPTY}")
            if values.dtype.is_numeric():
                continue
            if (has_nul := parts[-1].str.contains("\0", literal=True)).any():
                cells.reject(has_nul, parts[-1], f"holds a NUL character, which no {noun} may")
                parts[-1] = without(parts[-1], has_nul)
        return joined_ids(parts), typed

    def _passing(
        self, test: RowFilter, chunk: Chunk, frame: pl.DataFrame, typed: Mapping[str, pl.Series]
    ) -> pl.Series:
        """The filter sees values before they are hashed. A saved reject has passed it then."""
        columns, has_passed = {}, []
        for name, source in self._filter_sources.items():
            given = column_of(frame, source)
            if self._layout.is_hashed(source) and source not in self._added.names:
                given = column_of(self._layout.unified(chunk.rows), source)
                columns[name] = texts_of(given) if given.dtype == pl.String else given
                has_passed.append(texts_of(given).str.starts_with(HASHED).fill_null(False))
            else:
                columns[name] = given if self._keeps_type(source, given) else typed[source]
        return reduce(or_, has_passed, test.keeps(columns, frame.height))

    def _keeps_type(self, source: str, given: pl.Series) -> bool:
        """An item's facets are text unless typed, but a source's own numbers count as such."""
        rule = self._layout.columns[source].reader.rule
        is_plain = rule.data_type is None and not rule.delimiter and rule.default_value is None
        return is_plain and given.dtype != pl.String
