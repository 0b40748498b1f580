"""Turns a source's chunks into the records that a destination takes."""

from __future__ import annotations

import dataclasses
import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from dataloader.errors import ConfigError, LoadError
from dataloader.frames import Chunk, Spool, chunk_from_rows, match_column, row_texts, to_rows
from dataloader.frames.schema import Schema
from dataloader.frames.series import frame_of, row_numbers, where, without
from dataloader.mapping import option_checks
from dataloader.mapping.added_columns import AddedColumns, LoadFacts, names_file
from dataloader.mapping.expressions import RowFilter
from dataloader.mapping.facets_file import read_facets, rules_of
from dataloader.mapping.ids import HASHED, Digests, hashed
from dataloader.mapping.items.builder import ItemBuilder
from dataloader.mapping.layout import Layout
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import (
    CELLS,
    DELETE,
    ID,
    JSON,
    ROW,
    VERSION,
    Draft,
    Facet,
    Mapped,
    Shape,
)
from dataloader.mapping.row_reader import ReadRows, RowReader
from dataloader.mapping.typing.column_reader import ColumnReader
from dataloader.mapping.typing.readings import Readings, SeveralInputsError
from dataloader.options.settings_file import SettingsFile
from dataloader.values import to_json

if TYPE_CHECKING:
    from dataloader.mapping.items.user_code import UserCode

Refused = TypeVar("Refused", bound=Any)
"""An `Unreadable` or a `Reject`."""

_USER_CODE_ROWS = 2000
_NOT_FINGERPRINTED = ("facets", "escape_templates", "pipelets_error_behavior", "derive_missing_ids")


class Mapper:
    """Call `bind`, then on one thread `start`, `feed` for each chunk and `finish`; then `close`."""

    keeps_facets_for_good = False
    """Set before `bind`: columns that nobody asked for then go into the body, not into facets."""

    def __init__(self, options: MappingOptions, shape: Shape) -> None:
        option_checks.check(options, shape)
        self.shape = shape
        self.stop = threading.Event()
        self.key_names: list[str] = []
        self.id_columns: list[str] = []
        self.is_mapped = option_checks.is_mapped(options)
        self._options = options
        facets = read_facets(options)
        self._rules = rules_of(facets) if facets else []
        self._layout = Layout(options, self._rules, shape)
        self._filter = RowFilter(options.filter, "--filter") if options.filter else None
        self._added = AddedColumns(options.add_column)
        self._of_the_clock: list[str] = []
        self._user_code: UserCode | None = None
        if option_checks.runs_user_code(options):
            from dataloader.mapping.items.user_code import UserCode

            self._user_code = UserCode(options)
        self.pipelet_files = self._user_code.pipelet_files if self._user_code else {}
        self.template_files = self._user_code.template_files if self._user_code else []
        self.fingerprint = self._fingerprint(facets and facets.entries)
        self._readings = Readings()
        self._held: Spool[Chunk] | None = None
        self.default_ids: Digests | None = None
        """Set by `bind` where a row's id may depend on the rows before it."""
        self._items: ItemBuilder | None = None

    @property
    def facets(self) -> list[Facet]:
        return self._layout.facets

    @property
    def clock_fields(self) -> list[str]:
        """After `bind`: the columns, facets and items' fields that hold the load's time."""
        columns, clock = self._layout.columns, self._of_the_clock
        names = [columns[name].name for name in clock if name in columns]
        dates_items = match_column(self._options.map_created_at or "", clock)
        return [*filter(None, names), *(["created_at"] if dates_items else ())]

    @property
    def names(self) -> dict[str, str | None]:
        """By source column, the name that it is delivered under, if it is."""
        return {source: column.name for source, column in self._layout.columns.copy().items()}

    @property
    def shown(self) -> Readings:
        """What this run's inputs have shown of their readings and currencies."""
        return self._readings

    @property
    def readings(self) -> dict[str, str]:
        """By column, the date order or decimal mark that the job's inputs have shown."""
        return self._readings.remembered

    @readings.setter
    def readings(self, readings: dict[str, str]) -> None:
        self._readings.remembered = readings

    @property
    def is_waiting(self) -> bool:
        """Whether chunks are held back until a later value tells how a column is read."""
        return self._readings.are_open

    def concealed(self, reject: Refused) -> Refused:
        """A refused row as it may be saved: with hashes in place of its hashed columns' values."""
        if not self._options.hash_columns:
            return reject
        row, reason = dict(reject.row or {}), reject.reason
        for name in filter(self._layout.is_hashed, row):
            cell = chunk_from_rows([{name: row[name]}]).rows.to_series()
            if digest := hashed(cell, self._options.hash_key).item():
                reason = (
                    reason.replace(repr(row[name]), "(hashed)")
                    if isinstance(row[name], str)
                    else reason
                )
                row[name] = HASHED + digest
        # Nobody can tell which part of a line that was not split is the one to hide.
        return dataclasses.replace(reject, row=row or reject.row, reason=reason, text="")

    def key(self, primary_key: Sequence[str]) -> list[str]:
        by_id = [self._options.map_id] if self._options.map_id else []
        by_key = list(self._options.key)
        return (by_id or by_key if self.shape == "items" else by_key or by_id) or list(primary_key)

    def bind(
        self,
        columns: list[str],
        source_name: str,
        primary_key: Sequence[str],
        *,
        needs_ids: bool,
        upserts: bool = True,
        declared: Mapping[str, Any] | None = None,
        facts: LoadFacts | None = None,
        types: Schema | None = None,
        has_deletes: bool = False,
    ) -> None:
        """May be called again, with more columns, after it has refused a missing one.

        In a stream that `has_deletes`, a row that fails the filter deletes its earlier version.
        """
        options = self._options
        rules = self._rules or rules_of(SettingsFile("The source's facets", declared or {}))
        layout = self._layout = Layout(options, rules, self.shape)
        layout.types = types or {}
        self._added.refuse_taken(columns)
        layout.check(columns and [*columns, *self._added.names])
        key = self.key(primary_key)
        asker = "--map-id" if key == [options.map_id] else "--key"
        self.id_columns = list(dict.fromkeys(layout.find_key(name, asker) for name in key))
        flag = layout.find(options.map_flag, "--map-flag") if options.map_flag else None
        if flag and not key:
            raise ConfigError("--map-flag deletes by id, so it needs --map-id or --key.")
        unlisted: list[str] | None = [flag] if flag else []
        if self.shape == "items":
            self._items = ItemBuilder(options, layout)
            if option_checks.maps_content(options):
                unlisted = None
            else:
                in_body = self.keeps_facets_for_good and not options.keep_columns
                self._items.improvise([*self.id_columns, *(unlisted or ())], in_body)
                unlisted = None if in_body else unlisted
        self._reader = RowReader(
            options,
            layout,
            self.shape,
            self.id_columns,
            flag,
            self._items,
            upserts=upserts,
            is_table_key=bool(types) and self.id_columns == list(primary_key),
        )
        self._deletes_filtered = has_deletes and upserts
        layout.lay_out(self.id_columns, unlisted)
        self._reader.compute(self._added, columns, facts or LoadFacts(), self._filter)
        self.id_sources = layout.with_aliases(self._added.sources_of(self.id_columns))
        self._of_the_clock = self._added.of_the_clock()
        for name in set(self._of_the_clock).intersection(self.id_columns):
            raise ConfigError(f"'{name}' holds the load's time, so it cannot identify a row.")
        if self.shape == "rows":
            self.key_names = [layout.columns[name].name or name for name in self.id_columns]
            if columns and not layout.facets:
                raise ConfigError("Every column is left out, so there is nothing to deliver.")
        self._bound_facets = len(layout.facets)
        if self._reader.derives_missing_ids or (not key and (needs_ids or self.shape == "items")):
            # Kept from one checkpoint to the next, as it counts the identical rows of a run.
            self.default_ids = self.default_ids or Digests(source_name)

    def start(self) -> None:
        if self._user_code:
            self._user_code.start()

    def feed(self, chunk: Chunk) -> Iterator[tuple[Chunk, Draft]]:
        """Every row comes out once, in order: in this chunk or its parts, now or later."""
        for part, read in self._read(chunk):
            if self._readings.are_open:
                self._held = Spool() if self._held is None else self._held
                self._held.append(part)
                continue
            yield from self._release()
            self._readings.forget_inputs(part)
            yield part, self._draft(part, read)

    def without_filtered(self, chunk: Chunk) -> Chunk:
        """Count as dropped the rows that the source refused, and that the filter drops anyway."""
        if not (self._filter and chunk.unreadable):
            return chunk
        intact = [at for at, one in enumerate(chunk.unreadable) if one.is_intact]
        rows = [chunk.unreadable[at].row or {} for at in intact]
        cells = [{name: row.get(name) for name in chunk.rows.columns} for row in rows]
        if not any(cells):
            return chunk
        kept = self._reader.read(chunk_from_rows(cells), Readings()).kept
        gone = set() if kept is None else {intact[at] for at in (~kept).arg_true()}
        left = [one for at, one in enumerate(chunk.unreadable) if at not in gone]
        return dataclasses.replace(chunk, unreadable=left, dropped=chunk.dropped + len(gone))

    def without_lacking(self, chunk: Chunk, records: pl.DataFrame) -> pl.DataFrame:
        """The records without the cells that are empty only because the chunk lacks a column."""
        given, cells = set(self._layout.unified(chunk.rows).columns), records[CELLS].struct.unnest()
        lacking = [
            name
            for source, name in self.names.items()
            if name in cells.columns
            and cells[name].null_count() == cells.height
            and not given.issuperset(self._added.sources_of([source]))
        ]
        kept = [column for column in cells if column.name not in lacking]
        return records.with_columns(pl.DataFrame(kept).to_struct(CELLS))

    def look_ahead(self, chunk: Chunk) -> None:
        """Learn how columns are read from a chunk that is not to be delivered, as past --limit."""
        list(self._read(chunk))

    def settled(self, chunk: Chunk) -> set[object]:
        """How a chunk that `feed` has just given out was read, for `agrees`."""
        return self._readings.settled(chunk)

    def agrees(self, chunk: Chunk, settled: set[object]) -> bool:
        """Whether another mapper's result can stand for `feed`, though it saw fewer rows."""
        if self.is_waiting or len(self.facets) != self._bound_facets:
            return False
        if settled:
            self.look_ahead(chunk)
            if self.is_waiting or not settled <= self.settled(chunk):
                return False
            self._readings.forget_inputs(chunk)
        return True

    def finish(self) -> Iterator[tuple[Chunk, Draft]]:
        self._readings.end_inputs(None)
        yield from self._release()

    def ids_ahead(self, chunk: Chunk) -> pl.Series:
        """The ids, default ones too, of rows that are yet to pass the costly steps."""
        return self._with_default_ids(chunk, self.ids(chunk)).alias(ID)

    def filtered_out(self, chunk: Chunk, unknown: Sequence[str]) -> list[int]:
        """Of rows that are yet to get the `unknown` columns, those that --filter will drop."""
        return self._reader.filtered_out(chunk, self.readings, unknown) if self._filter else []

    def ids(self, chunk: Chunk, readings: Mapping[str, str] | None = None) -> pl.Series:
        """The ids of rows that hold `id_columns`; null where a row has none."""
        return self._reader.ids(chunk, self.readings if readings is None else readings).alias(ID)

    def reader(self, column: str) -> ColumnReader:
        return self._layout.reader(column)

    def close(self) -> None:
        for resource in (self._held, self.default_ids):
            if resource is not None:
                resource.close()

    def _read(self, chunk: Chunk) -> Iterator[tuple[Chunk, ReadRows]]:
        """Read the chunk whole or, where each of its inputs must be settled alone, in parts."""
        if chunk.origins is None or not self._readings.are_open:
            self._readings.end_inputs(chunk)
            try:
                read = self._reader.read(chunk, self._readings)
            except SeveralInputsError:
                pass
            else:
                yield chunk, read
                return
        for part in chunk.by_origin():
            yield from self._read(part)

    def _release(self) -> Iterator[tuple[Chunk, Draft]]:
        if self._held is None:
            return
        for chunk in self._held:
            if self.stop.is_set():
                raise LoadError("Stopped while sending the rows that were held back.")
            yield chunk, self._draft(chunk, self._reader.read(chunk, self._readings))
        self._held.close()
        self._held = None

    def _draft(self, chunk: Chunk, read: ReadRows) -> Draft:
        draft = partial(self._mapped, chunk, read, self._with_default_ids(chunk, read.ids))
        if not self._user_code:
            return draft
        mapped = draft()  # users' code stays on the thread that started it
        return lambda: mapped

    def _mapped(self, chunk: Chunk, read: ReadRows, ids: pl.Series) -> Mapped:
        records = {ROW: row_numbers(len(ids)), ID: ids}
        if self._items:
            records[JSON] = self._items.json({"id": ids, **read.fields}, read.typed)
        else:
            records[CELLS] = self._cells(read)
        kept, deleted, filtered = read.kept, read.deleted, []
        if self._deletes_filtered and kept is not None:
            filtered = where(~kept).to_list()
            kept, deleted = kept | ids.is_not_null(), ~kept if deleted is None else deleted | ~kept
        if deleted is not None:
            records[DELETE] = deleted
            if self._items:
                records[JSON] = without(records[JSON], deleted)
        frame = frame_of(records)
        if kept is not None:
            frame = frame.filter(kept)
        if read.faults:
            frame = frame.filter(~pl.col(ROW).is_in(list(read.faults)))
        if self._user_code and self._items:
            html_columns = self._items.body_columns
            frame = self._through_user_code(chunk, read, frame, self._user_code, html_columns)
        if self._of_the_clock:
            frame = frame.hstack([self._versions(read).gather(frame[ROW]).alias(VERSION)])
        rows = sorted(read.faults)
        named = zip(rows, ids.gather(rows) if rows else (), strict=True)
        faults = [dataclasses.replace(read.faults[row], id=item_id) for row, item_id in named]
        return Mapped(frame, faults, filtered)

    def _versions(self, read: ReadRows) -> pl.Series:
        """All that a row's record is made from, but for the load's time."""
        columns = self._layout.columns
        used = self._added.needed_for(
            name
            for name, column in columns.items()
            if column.name or (self.shape == "items" and not column.is_dropped)
        )
        kept = [one for one in read.frame if one.name in used.keys() - self._of_the_clock]
        texts = row_texts(pl.DataFrame(kept or None, height=read.frame.height))
        return self.fingerprint + texts

    def _with_default_ids(self, chunk: Chunk, ids: pl.Series) -> pl.Series:
        if not (self.default_ids and ids.has_nulls()):
            return ids
        if chunk.versions is not None:
            return ids.fill_null(chunk.versions[ID])
        if not self.id_columns:
            rows = chunk.rows
            if self.shape == "rows" and names_file(self._options.add_column):
                rows = rows.hstack([pl.Series("\0", chunk.row_origins(), pl.String)])
            return self.default_ids.ids(rows)
        missing = ids.is_null()
        return ids.clone().scatter(
            missing.arg_true(), self.default_ids.ids(chunk.rows.filter(missing))
        )

    def _cells(self, read: ReadRows) -> pl.Series:
        columns = []
        for source, values in read.typed.items():
            column = self._layout.columns[source]
            if column.name is not None:
                is_time = column.reader.rule.data_type == "datetime"
                columns.append((_in_utc(values) if is_time else values).alias(column.name))
        return pl.DataFrame(columns or None, height=len(read.ids)).to_struct()

    def _through_user_code(
        self, chunk: Chunk, read: ReadRows, records: pl.DataFrame, code: UserCode, html: list[str]
    ) -> pl.DataFrame:
        """A few records at a time, since as Python objects they take several times the room."""
        hidden = [name for name, column in self._layout.columns.items() if column.is_dropped]
        originals = chunk.originals if not hidden and read.frame is chunk.rows else None
        shown = [one for one in read.frame if code.reads(one.name) and one.name not in hidden]
        cells = pl.DataFrame(shown or None, height=read.frame.height)
        results = []
        for start in range(0, records.height or 1, _USER_CODE_ROWS):
            part = records.slice(start, _USER_CODE_ROWS)
            first, end = (part[ROW][0], part[ROW][-1] + 1) if part.height else (0, 0)
            rows = originals[first:end] if originals else to_rows(cells.slice(first, end - first))
            by_row = dict(enumerate(rows, first))
            results.append(code.run(chunk, part, by_row, html, read.faults, self.stop))
        return pl.concat(results)

    def _fingerprint(self, facets: object) -> str:
        settings = {
            field.name: value
            for field in dataclasses.fields(MappingOptions)
            if (value := getattr(self._options, field.name))
            and value != field.default  # so that a new option changes no job's fingerprint
            and not field.name.endswith("_file")
            and field.name not in _NOT_FINGERPRINTED
        }
        code = self._user_code.definition if self._user_code else None
        return hashlib.sha256(to_json([self.shape, settings, facets, code]).encode()).hexdigest()


def _in_utc(times: pl.Series) -> pl.Series:
    zoned = pl.Datetime("us", "UTC")
    return times.cast(pl.List(zoned) if isinstance(times.dtype, pl.List) else zoned)
