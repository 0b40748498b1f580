"""Delivers items to the local store."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson
import polars as pl

from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.store.writer import (
    BATCH_BYTES,
    BATCH_ITEMS,
    SLICE,
    Item,
    StoreWriter,
    entries_for,
)
from dataloader.errors import LoadError
from dataloader.mapping.records import ID, JSON, Facet
from dataloader.search import database
from dataloader.values import to_json

LARGEST_ITEM = 100_000_000
_OF_SOURCE = "source = (SELECT number FROM sources WHERE name = ?)"


class StoreDestination(Destination):
    """Each write is one transaction, which leaves its items both stored and findable."""

    reads_back = "records"
    attached_files = "ignored"
    lanes = 2  # one prepares its batch in Python while the other is inside SQLite

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._idle: queue.SimpleQueue[StoreWriter] = queue.SimpleQueue()
        self._preparing = threading.Lock()
        self._writing = threading.Lock()
        self._closed = False
        self._declared: dict[str, Facet] = {}

    @property
    def identity(self) -> str:
        return "the local store"

    def check(self, load: Load) -> str | None:
        self._source_name = load.source_name
        return self.incarnation()

    def incarnation(self) -> str | None:
        if not database.exists(self.data_folder):
            return None
        with database.reading(self.data_folder) as db:
            return str(db.execute("SELECT incarnation FROM store").fetchone()[0])

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        changed = (one for one in facets if self._declared.get(one.name) != one)
        declared = [(one.name, one.data_type or "string", to_json(one.settings)) for one in changed]
        with self._writer() as writer, self._writing, writer.transaction():
            self._source = writer.declare(self._source_name, declared)
            self._began_empty = writer.is_empty(self._source)
        self._declared = {one.name: one for one in facets}

    def cut(self, records: pl.DataFrame) -> Iterable[pl.DataFrame]:
        by_size = int(records[JSON].str.len_bytes().sum()) // BATCH_BYTES
        parts = 1 + max(by_size, len(records) // BATCH_ITEMS)
        return records.iter_slices(len(records) // parts + 1)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        if not (records[JSON].str.len_bytes() > LARGEST_ITEM).any():
            try:
                self._upsert(records)
                return []
            except (ValueError, orjson.JSONEncodeError):
                pass  # find the items to blame
        faults = [_fault(text) for text in records[JSON]]
        self._upsert(records.filter([fault is None for fault in faults]))
        return [Refusal(place, fault) for place, fault in enumerate(faults) if fault]

    def delete(self, ids: Sequence[str]) -> Deleted:
        with self._writer() as writer, self._writing, writer.transaction():
            return Deleted([at for at, id in enumerate(ids) if not writer.delete(self._source, id)])

    def commit(self) -> None:
        with self._writer() as writer, self._writing, writer.transaction():
            writer.rebuild_if_due()

    def count(self) -> int | None:
        with database.reading(self.data_folder) as db:
            query = f"SELECT count(*) FROM numbers WHERE {_OF_SOURCE}"
            return int(db.execute(query, [self._source_name]).fetchone()[0])

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        query, parameters = f"FROM numbers WHERE {_OF_SOURCE}", [self._source_name]
        if scope.ids is not None:
            query += " AND id IN (SELECT value FROM json_each(?))"
            parameters.append(to_json(scope.ids))
        if not scope.content:
            query = f"SELECT id {query}"
        elif scope.ids is None:
            query = f"SELECT id, json FROM items WHERE {_OF_SOURCE}"
        else:
            query = f"SELECT id, json FROM items WHERE number IN (SELECT number {query})"
        schema = dict.fromkeys([ID, JSON] if scope.content else [ID], pl.String)
        with database.reading(self.data_folder) as db:
            cursor, count = db.execute(query, parameters), 10
            while rows := cursor.fetchmany(count):
                yield (records := pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col"))
                count = min(
                    10 * count, 1 + len(rows) * BATCH_BYTES // int(records.estimated_size())
                )

    def close(self) -> None:
        self._closed = True
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def _upsert(self, records: pl.DataFrame) -> None:
        with self._writer() as writer:
            with self._preparing:
                count = writer.prepare(self._source, self._items_to_write(writer, records))
            if count:
                with self._writing, writer.transaction():
                    writer.store(self._source, count)
                writer.copy_log()

    def _items_to_write(self, writer: StoreWriter, records: pl.DataFrame) -> Iterator[list[Item]]:
        """Those that are new or changed, a slice at a time."""
        latest = records.filter(records[ID].is_last_distinct())
        ids, texts = latest[ID], latest[JSON].cast(pl.Binary)
        for start in range(0, len(ids), SLICE):
            parts = (column.slice(start, SLICE).to_list() for column in (ids, texts))
            items = list(zip(*parts, strict=True))
            # A first load has nothing to compare with.
            yield items if self._began_empty else writer.changed(self._source, items)

    @contextmanager
    def _writer(self) -> Iterator[StoreWriter]:
        """A connection for this thread alone."""
        self._require_open()
        with database.explained(self.data_folder):
            try:
                writer = self._idle.get_nowait()
            except queue.Empty:
                writer = StoreWriter(self.data_folder, self._require_open)
            try:
                yield writer
            finally:
                self._idle.put(writer)
                if self._closed:
                    self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise LoadError("The load into the local store was stopped.")


def _fault(text: str) -> str | None:
    if len(text.encode()) > LARGEST_ITEM:
        return f"the item is larger than the local store's limit of {LARGEST_ITEM // 10**6} MB"
    try:
        entries_for(0, [text.encode()], ())
    except (ValueError, orjson.JSONEncodeError) as error:
        return f"the local store cannot index the item: {error}"
    return None
