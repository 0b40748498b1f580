"""One connection's writes to the store.

A batch is first put into tables in memory, without the store's lock. Storing it then takes a few
statements that run wholly inside SQLite, while another thread prepares the next batch in Python.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import orjson

from dataloader.search import columns, database
from dataloader.search.text import body_text, field_text, fold

Item = tuple[str, bytes]
"""An id, and the item as JSON."""

BATCH_BYTES = 2_000_000
BATCH_ITEMS = 10_000

SLICE = 256
"""The items that are in Python at once: few enough to stay in the processor's cache."""

_TIER_SIZES = (1 << 15, 1 << 19)  # ids in each tier of `ids` but the last
_LOG_BYTES = 64 << 20  # the size at which the write-ahead log starts anew
_SETUP = """
PRAGMA synchronous = FULL;  -- the ledger trusts an acknowledgement, also after a power cut
PRAGMA secure_delete = FAST;
PRAGMA busy_timeout = 200;
ATTACH ':memory:' AS batch;
PRAGMA batch.page_size = 32768;
PRAGMA batch.secure_delete = OFF;
PRAGMA batch.journal_mode = OFF;  -- each batch begins by emptying it
CREATE TABLE batch.given (step INTEGER PRIMARY KEY, id TEXT, json BLOB);
CREATE TABLE batch.steps (id TEXT PRIMARY KEY, step INTEGER) WITHOUT ROWID;
CREATE TABLE batch.entries (step INTEGER PRIMARY KEY, title TEXT, text TEXT);
"""
_CHANGED = """
SELECT json_group_array(column1) FROM ({values}) WHERE NOT EXISTS (
    SELECT 1 FROM numbers CROSS JOIN items USING (number)
    WHERE numbers.source = {source} AND numbers.id = column2 AND json = CAST(column3 AS TEXT)
)
"""
_NEXT_NUMBER = """
SELECT 1 + max((SELECT ifnull(max(number), 0) FROM items), ifnull(max(number), 0)) FROM retired
"""
# OR FAIL spares SQLite a journal for undoing the one statement: a failure undoes the transaction.
_STORE = (
    "DELETE FROM items WHERE number IN "
    "(SELECT number FROM numbers WHERE source = :source AND id IN (SELECT id FROM steps))",
    "INSERT OR FAIL INTO items SELECT :first + step, :source, id, CAST(json AS TEXT) FROM given",
    "INSERT OR FAIL INTO ids SELECT 0, :source, id, :first + step FROM steps",
)
_MERGE_TIER = (
    "INSERT OR FAIL INTO ids SELECT tier + 1, source, id, number FROM ids WHERE tier = ?",
    "DELETE FROM ids WHERE tier = ?",
)
_WORDLESS = """
SELECT json_group_array(name) FROM facets
WHERE source = ? AND data_type IN ('int', 'float', 'datetime')
    AND coalesce(json_extract(settings, '$.searchable'), 0) IN (0, '')
"""
_FIELD_END = "\x1f"
# No search can hold the word ¶, so no phrase matches across the end of a field.
_INDEX = """
INSERT INTO words (rowid, title, text) SELECT ? + step, title, replace(text, ?, ' ¶ ') FROM entries
"""
_NEEDS_REBUILD = """
SELECT index_is_stale OR version < ? OR retired > 0 AND retired >= (SELECT count(*) FROM ids)
FROM store, index_rules, (SELECT count(*) AS retired FROM retired)
"""


class StoreWriter:
    """One connection. `still_wanted` raises to abandon a long wait or a rebuild."""

    def __init__(self, data_folder: Path, still_wanted: Callable[[], None]) -> None:
        self._db = database.connect(data_folder)
        self._db.executescript(_SETUP)
        (page_bytes,) = self._db.execute("PRAGMA main.page_size").fetchone()
        self._db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // page_bytes}")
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

    def is_empty(self, source: int) -> bool:
        return not self._db.execute("SELECT 1 FROM numbers WHERE source = ?", [source]).fetchone()

    def changed(self, source: int, items: Sequence[Item]) -> list[Item]:
        """Those that are new, or differ from what is stored."""
        places: list[int] = []
        for values, parameters in _as_values((at, *item) for at, item in enumerate(items)):
            query = _CHANGED.format(values=values, source=source)
            places += orjson.loads(self._db.execute(query, parameters).fetchall()[0][0])
        return [items[at] for at in places]

    def prepare(self, source: int, slices: Iterable[Sequence[Item]]) -> int:
        """Make a batch of items, whose ids are distinct, and count them."""
        self._clear_batch()
        wordless, count = self._wordless(source), 0
        for items in filter(None, slices):
            ids, texts = zip(*items, strict=True)
            steps = range(count, count + len(items))
            self._insert("INSERT OR FAIL INTO given", zip(steps, ids, texts, strict=True))
            self._add_entries(count, steps, entries_for(source, texts, wordless))
            count = steps.stop
        self._db.execute("INSERT OR FAIL INTO steps SELECT id, step FROM given")
        return count

    def store(self, source: int, count: int) -> None:
        """Store the prepared batch."""
        (first,) = self._db.execute(_NEXT_NUMBER).fetchone()
        for statement in _STORE:
            self._db.execute(statement, {"first": first, "source": source})
        for tier, size in enumerate(_TIER_SIZES):
            if first // size < (first + count) // size:
                for statement in _MERGE_TIER:
                    self._db.execute(statement, [tier])
        keywords = (field.partition(columns.KEYWORD)[1:] for field in self._lines)
        undeclared = [(source, name, "string", "{}") for is_keyword, name in keywords if is_keyword]
        self._insert("INSERT OR IGNORE INTO facets", undeclared)
        self._index(first, range(first, first + count))

    def copy_log(self) -> None:
        """Move what was committed into the main file. Another writer can work meanwhile."""
        self._db.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()

    def delete(self, source: int, id: str) -> bool:
        statement = (
            "DELETE FROM items "
            "WHERE number = (SELECT number FROM numbers WHERE source = ? AND id = ?)"
        )
        return self._db.execute(statement, [source, id]).rowcount > 0

    def rebuild_if_due(self) -> None:
        """Index all items anew if a facet's type or the rules changed, or half are retired."""
        self._db.execute("CREATE TABLE IF NOT EXISTS index_rules AS SELECT 1 AS version")
        if not self._db.execute(_NEEDS_REBUILD, [database.INDEX_RULES]).fetchone()[0]:
            return
        self._db.execute("UPDATE index_rules SET version = ?", [database.INDEX_RULES])
        self._db.execute("INSERT INTO words (words) VALUES ('delete-all')")
        self._db.execute("DELETE FROM columns")
        self._db.execute("DELETE FROM retired")
        self._db.execute("UPDATE store SET index_is_stale = 0")
        for source, numbers, texts in self._stored_batches():
            self._still_wanted()
            self._clear_batch()
            wordless = self._wordless(source)
            for start in range(0, len(numbers), SLICE):
                part = slice(start, start + SLICE)
                self._add_entries(start, numbers[part], entries_for(source, texts[part], wordless))
            self._index(0, numbers)

    def _stored_batches(self) -> Iterator[tuple[int, list[int], list[bytes]]]:
        rows = self._db.execute("SELECT source, number, CAST(json AS BLOB) FROM items ORDER BY 2")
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

    def _clear_batch(self) -> None:
        self._lines = {}
        for table in ("given", "steps", "entries"):
            self._db.execute(f"DELETE FROM {table}")

    def _add_entries(self, earlier: int, steps: Sequence[int], entries: Entries) -> None:
        """`earlier` items are in the batch. A step is an item's distance from the first number."""
        for field, added in entries.lines.items():
            lines = self._lines.setdefault(field, [])
            lines += [b""] * (earlier - len(lines)) + added
        rows = zip(steps, entries.titles, entries.texts, strict=True)
        self._insert("INSERT OR FAIL INTO entries", rows)

    def _index(self, first: int, numbers: Sequence[int]) -> None:
        self._db.execute(_INDEX, [first, _FIELD_END])
        self._insert("REPLACE INTO columns", columns.extended(self._db, numbers, self._lines))
        self._lines = {}

    def _wordless(self, source: int) -> set[str]:
        """The facets whose values are not searched as words."""
        return set(orjson.loads(self._db.execute(_WORDLESS, [source]).fetchall()[0][0]))

    def _insert(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        for values, parameters in _as_values(rows):
            self._db.execute(f"{statement} {values}", parameters)


def _as_values(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """VALUES clauses with their parameters: `executemany` waits for the interpreter at each row."""
    waiting = list(rows)
    while waiting:
        # Powers of two, since the connection keeps each distinct statement, with its values.
        count = min(SLICE, 1 << len(waiting).bit_length() - 1)
        marks = ",".join([f"({','.join('?' * len(waiting[0]))})"] * count)
        yield f"VALUES {marks}", [*chain(*waiting[:count])]
        del waiting[:count]


@dataclass(frozen=True)
class Entries:
    """What the index holds for some items, in their order."""

    titles: list[str]
    texts: list[str]
    lines: dict[str, list[bytes]]
    """By field."""


def entries_for(source: int, texts: Sequence[bytes], wordless: Collection[str]) -> Entries:
    """`texts` are items as JSON, and `wordless` the facets that are not searched as words."""
    items = list(map(orjson.loads, texts))
    keywords = [found if type(found := item.get("keywords")) is dict else {} for item in items]
    parts = [[field_text(item, "summary") for item in items], list(map(body_text, items))]
    times = [item.get("created_at") for item in items]
    lines = {
        columns.SOURCE: [b"%d" % source] * len(items),
        columns.CREATED_AT: columns.as_lines(columns.as_values(times)),
    }
    for name in dict.fromkeys(chain.from_iterable(keywords)):
        cells = columns.as_values(list(map(dict.get, keywords, repeat(name))))
        lines[columns.KEYWORD + name] = columns.as_lines(cells)
        if name not in wordless:
            parts.append(_joined(cells))
    fields = (filter(None, item) for item in zip(*parts, strict=True))
    titles = [field_text(item, "title") for item in items]
    return Entries(fold(titles), fold(map(_FIELD_END.join, fields)), lines)


def _joined(cells: list[list[Any]]) -> list[str]:
    try:
        return list(map(_FIELD_END.join, cells))
    except TypeError:  # there are numbers
        return _joined([list(map(str, cell)) for cell in cells])
