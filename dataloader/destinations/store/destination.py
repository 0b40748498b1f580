"""Writes items to the local store."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
import polars as pl

from dataloader.destinations.base import Deleted, Destination, Load, Refusal
from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.store import columns, database, index
from dataloader.destinations.store.index import execute_on
from dataloader.errors import LoadError
from dataloader.mapping.records import ID, JSON, Facet
from dataloader.values import to_json

LARGEST_ITEM = 100_000_000

_WRITER_SETTINGS = """
PRAGMA synchronous = FULL;  -- the ledger trusts an acknowledgement, also after a power cut
PRAGMA recursive_triggers = ON;  -- or a replaced item would not be retired
PRAGMA secure_delete = FAST;
PRAGMA busy_timeout = 200;
PRAGMA cache_size = -16000;
PRAGMA wal_autocheckpoint = 8000;  -- only to start the log anew; see _copy_log
"""
# CROSS JOIN fixes the order: each id given is looked up, and the source is never scanned.
_UNCHANGED = """
SELECT json_group_array(column3) FROM ({}) CROSS JOIN items
ON source = column1 AND id = column2 AND json = column4
"""


class StoreDestination(Destination):
    """Each write is one transaction, which leaves its items both stored and findable."""

    lanes = 2  # one prepares its batch in Python while the other is inside SQLite

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._connections: list[sqlite3.Connection] = []
        self._writing = threading.Lock()
        self._preparing = threading.Lock()
        self._closed = False

    @property
    def identity(self) -> str:
        return "the local store"

    def check(self, load: Load) -> str | None:
        self._source_name = load.source_name
        return self.incarnation()

    def incarnation(self) -> str | None:
        with database.explained(self.data_folder):
            if not (self.data_folder / database.FILE_NAME).exists():
                return None
            with closing(database.connect(self.data_folder)) as db:
                return str(db.execute("SELECT incarnation FROM store").fetchone()[0])

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        if not self._connections:
            self._connect()
        with self._transaction() as db:
            name = (self._source_name,)
            db.execute("INSERT OR IGNORE INTO sources (name) VALUES (?)", name)
            (self._source,) = db.execute(
                "SELECT number FROM sources WHERE name = ?", name
            ).fetchone()
            rows = db.execute("SELECT name FROM facets WHERE source = ?", (self._source,))
            known = {name for (name,) in rows}
            before = index.wordless_facets(db, self._source)
            db.executemany(
                "INSERT INTO facets VALUES (?, ?, ?, ?) ON CONFLICT (source, name) "
                "DO UPDATE SET data_type = excluded.data_type, settings = excluded.settings",
                [
                    (self._source, facet.name, facet.data_type or "string", to_json(facet.settings))
                    for facet in facets
                ],
            )
            self._wordless = index.wordless_facets(db, self._source)
            if known & (before ^ self._wordless):
                db.execute("UPDATE store SET index_is_stale = 1")

    def cut(self, records: pl.DataFrame) -> Iterable[pl.DataFrame]:
        by_size = int(records[JSON].str.len_bytes().sum()) // index.BATCH_BYTES
        parts = 1 + max(by_size, len(records) // index.BATCH_ITEMS)
        return records.iter_slices(len(records) // parts + 1)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        ids, texts = records[ID].to_list(), records[JSON].to_list()
        if max(map(len, texts), default=0) <= LARGEST_ITEM:
            try:
                self._upsert(dict(zip(ids, texts, strict=True)))
                return []
            except (orjson.JSONDecodeError, orjson.JSONEncodeError):
                pass
        refused = {place: reason for place, text in enumerate(texts) if (reason := _fault(text))}
        self._upsert(
            {ids[place]: texts[place] for place in range(len(ids)) if place not in refused}
        )
        return [Refusal(place, reason) for place, reason in refused.items()]

    def delete(self, ids: Sequence[str]) -> Deleted:
        with self._transaction() as db:
            statement = "DELETE FROM items WHERE source = ? AND id = ?"
            removed = [db.execute(statement, (self._source, id)).rowcount for id in ids]
        return Deleted(absent=[place for place, count in enumerate(removed) if not count])

    def commit(self) -> None:
        with self._transaction() as db:
            if index.needs_rebuild(db):
                index.rebuild(db, self._require_open)

    def close(self) -> None:
        self._closed = True
        with self._writing, self._preparing:
            while self._connections:
                self._connections.pop().close()

    def _connect(self) -> None:
        with database.explained(self.data_folder):
            self._writer = database.connect(self.data_folder)
            self._reader = database.connect(self.data_folder)
            self._connections = [self._writer, self._reader]
            self._writer.executescript(_WRITER_SETTINGS)

    def _upsert(self, items: dict[str, str]) -> None:
        with self._preparing:
            self._drop_unchanged(items)
            if not items:
                return
            entries = index.entries_for(self._source, list(items.values()), self._wordless)
        keywords = [
            (self._source, field.removeprefix(columns.KEYWORD), "string", "{}")
            for field in entries.lines
            if field.startswith(columns.KEYWORD)
        ]
        with self._transaction() as db:
            (first,) = db.execute(
                "SELECT 1 + max((SELECT ifnull(max(number), 0) FROM items), "
                "(SELECT ifnull(max(number), 0) FROM retired))"
            ).fetchone()
            numbers = range(first, first + len(items))
            rows = [
                (n, self._source, *item) for n, item in zip(numbers, items.items(), strict=True)
            ]
            execute_on(db, "REPLACE INTO items {}", rows)
            execute_on(db, "INSERT OR IGNORE INTO facets {}", keywords)
            index.add(db, numbers, entries)
        self._copy_log()

    def _copy_log(self) -> None:
        """Move what was committed into the main file, while the other lane already writes."""
        with self._preparing, database.explained(self.data_folder):
            self._require_open()
            self._reader.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _drop_unchanged(self, items: dict[str, str]) -> None:
        self._require_open()
        given = [(self._source, id, place, items[id]) for place, id in enumerate(sorted(items))]
        with database.explained(self.data_folder):
            for (unchanged,) in execute_on(self._reader, _UNCHANGED, given):
                for place in orjson.loads(unchanged):
                    del items[given[place][1]]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing, database.explained(self.data_folder):
            self._begin()
            with self._writer:
                yield self._writer

    def _begin(self) -> None:
        """Wait for another job's write however long it takes, but not past `close`."""
        while True:
            self._require_open()
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise

    def _require_open(self) -> None:
        if self._closed:
            raise LoadError("The load into the local store was stopped.")


def _fault(text: str) -> str | None:
    if len(text) > LARGEST_ITEM:
        return f"The item is larger than the local store's limit of {LARGEST_ITEM // 10**6} MB"
    try:
        index.entries_for(0, [text], ())
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        return f"The local store cannot read the item's JSON: {error}"
    return None
