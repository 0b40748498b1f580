"""One connection's writes to the store.

A batch is first put into tables in memory, without the store's lock. Storing it then takes a few
statements that run wholly inside SQLite, while another thread prepares the next batch in Python.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import orjson

from dataloader.destinations.store import columns, database
from dataloader.destinations.store.entries import entries_for

BATCH_BYTES = 6_000_000
BATCH_ITEMS = 10_000

_ROWS_A_STATEMENT = 512
_SETUP = """
PRAGMA synchronous = FULL;  -- the ledger trusts an acknowledgement, also after a power cut
PRAGMA recursive_triggers = ON;  -- or a replaced item would not be retired
PRAGMA secure_delete = FAST;
PRAGMA busy_timeout = 200;
PRAGMA cache_size = -4000;
PRAGMA wal_autocheckpoint = 8000;  -- only to start the log anew; see `copy_log`
ATTACH ':memory:' AS batch;
PRAGMA batch.page_size = 32768;
PRAGMA batch.secure_delete = OFF;
CREATE TABLE batch.given (place INTEGER PRIMARY KEY, id TEXT, json TEXT);
CREATE TABLE batch.entries (step INTEGER PRIMARY KEY, place INTEGER, title TEXT, text TEXT);
"""
_CHANGED = """
SELECT json_group_array(place) FROM given WHERE NOT EXISTS (
    SELECT 1 FROM items WHERE source = ? AND items.id = given.id AND items.json = given.json
)
"""
_NEXT_NUMBER = """
SELECT 1 + max((SELECT ifnull(max(number), 0) FROM items), ifnull(max(number), 0)) FROM retired
"""
_STORE_ITEMS = """
REPLACE INTO items SELECT ? + step, ?, id, json FROM entries CROSS JOIN given USING (place)
"""
_NEEDS_REBUILD = """
SELECT index_is_stale OR retired > 0 AND retired >= (SELECT count(*) FROM items)
FROM store, (SELECT count(*) AS retired FROM retired)
"""


class Writer:
    """`still_wanted` raises to abandon a long wait or a rebuild."""

    def __init__(self, data_folder: Path, still_wanted: Callable[[], None]) -> None:
        self._db = database.connect(data_folder)
        self._db.executescript(_SETUP)
        self._still_wanted = still_wanted
        self._lines: dict[str, list[bytes]] = {}

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Waits for another job's write, however long that takes."""
        while not self._db.in_transaction:
            self._still_wanted()
            try:
                self._db.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
        with self._db:
            yield

    def declare(self, source_name: str, facets: Iterable[tuple[str, str, str]]) -> int:
        """Record a source with its facets' names, types and settings, and return its number."""
        db = self._db
        db.execute("INSERT OR IGNORE INTO sources (name) VALUES (?)", [source_name])
        (source,) = db.execute(
            "SELECT number FROM sources WHERE name = ?", [source_name]
        ).fetchone()
        known = {
            name for (name,) in db.execute("SELECT name FROM facets WHERE source = ?", [source])
        }
        before = self._wordless(source)
        db.executemany(
            "INSERT INTO facets VALUES (?, ?, ?, ?) ON CONFLICT (source, name) "
            "DO UPDATE SET data_type = excluded.data_type, settings = excluded.settings",
            [(source, *facet) for facet in facets],
        )
        if known & (before ^ self._wordless(source)):
            db.execute("UPDATE store SET index_is_stale = 1")
        return int(source)

    def prepare(self, source: int, items: dict[str, str]) -> int:
        """Make a batch of those items, given by id, that are new or changed. Count them."""
        texts = list(items.values())
        self._db.execute("DELETE FROM given")
        self._insert("INSERT INTO given", zip(range(len(texts)), items, texts, strict=True))
        places = orjson.loads(self._db.execute(_CHANGED, [source]).fetchall()[0][0])
        self._prepare_entries(source, range(len(places)), places, [texts[at] for at in places])
        return len(places)

    def store(self, source: int, count: int) -> None:
        """Store the prepared batch."""
        (first,) = self._db.execute(_NEXT_NUMBER).fetchone()
        self._db.execute(_STORE_ITEMS, [first, source])
        keywords = (field.partition(columns.KEYWORD)[1:] for field in self._lines)
        undeclared = [(source, name, "string", "{}") for is_keyword, name in keywords if is_keyword]
        self._insert("INSERT OR IGNORE INTO facets", undeclared)
        self._index(first, range(first, first + count))

    def copy_log(self) -> None:
        """Move what was committed into the main file. Another writer can work meanwhile."""
        self._db.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()

    def delete(self, source: int, id: str) -> bool:
        statement = "DELETE FROM items WHERE source = ? AND id = ?"
        return self._db.execute(statement, [source, id]).rowcount > 0

    def rebuild_if_due(self) -> None:
        """Index all items anew if a facet was declared otherwise, or half the index is retired."""
        if not self._db.execute(_NEEDS_REBUILD).fetchone()[0]:
            return
        self._db.execute("INSERT INTO words (words) VALUES ('delete-all')")
        self._db.execute("DELETE FROM columns")
        self._db.execute("DELETE FROM retired")
        self._db.execute("UPDATE store SET index_is_stale = 0")
        for source, numbers, texts in self._stored_batches():
            self._still_wanted()
            self._prepare_entries(source, numbers, numbers, texts)
            self._index(0, numbers)

    def _stored_batches(self) -> Iterator[tuple[int, list[int], list[str]]]:
        rows = self._db.execute("SELECT source, number, json FROM items ORDER BY number")
        for source, group in groupby(rows, itemgetter(0)):
            numbers, texts, size = [], [], 0
            for _, number, text in group:
                numbers.append(number)
                texts.append(text)
                size += len(text)
                if size >= BATCH_BYTES or len(numbers) >= BATCH_ITEMS:
                    yield source, numbers, texts
                    numbers, texts, size = [], [], 0
            if numbers:
                yield source, numbers, texts

    def _prepare_entries(
        self, source: int, steps: Sequence[int], places: Sequence[int], texts: Sequence[str]
    ) -> None:
        """A step is an item's distance from the first number, and a place its row in `given`."""
        entries = entries_for(source, texts, self._wordless(source))
        self._lines = entries.lines
        self._db.execute("DELETE FROM entries")
        rows = zip(steps, places, entries.titles, entries.texts, strict=True)
        self._insert("INSERT INTO entries", rows)

    def _index(self, first: int, numbers: Sequence[int]) -> None:
        statement = (
            "INSERT INTO words (rowid, title, text) SELECT ? + step, title, text FROM entries"
        )
        self._db.execute(statement, [first])
        self._insert("REPLACE INTO columns", columns.extended(self._db, numbers, self._lines))
        self._lines = {}

    def _wordless(self, source: int) -> set[str]:
        """The facets whose values are not searched as words."""
        query = "SELECT json_group_array(json_array(name, data_type, json(settings))) FROM facets"
        (found,) = self._db.execute(f"{query} WHERE source = ?", [source]).fetchall()[0]
        return {
            name
            for name, data_type, settings in orjson.loads(found)
            if data_type in columns.ORDERED_TYPES and not settings.get("searchable")
        }

    def _insert(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        # `executemany` would wait for the interpreter's lock after every row. The row counts are
        # powers of two since the connection keeps each distinct statement, with its values.
        waiting = list(rows)
        while waiting:
            count = min(_ROWS_A_STATEMENT, 1 << len(waiting).bit_length() - 1)
            values = ",".join([f"({','.join('?' * len(waiting[0]))})"] * count)
            self._db.execute(f"{statement} VALUES {values}", [*chain(*waiting[:count])])
            del waiting[:count]
