"""Makes items findable: their words go to FTS5, and their facet values to columns."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import orjson

from dataloader.destinations.store import columns
from dataloader.destinations.store.text import body_text, field_text, fold

BATCH_BYTES = 6_000_000
BATCH_ITEMS = 10_000
_PARSED_AT_ONCE = 256  # few enough to stay in the processor's cache


@dataclass
class Entries:
    """What the index holds for some items, in their order."""

    titles: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    lines: dict[str, list[bytes]] = field(default_factory=dict)
    """By field. Empty lines at the end may be missing."""


def entries_for(source: int, texts: Sequence[str], wordless: Collection[str]) -> Entries:
    """`texts` are items as JSON, and `wordless` the facets that are not searched as words."""
    entries = Entries(lines={columns.SOURCE: [b"[%d]" % source] * len(texts)})
    for start in range(0, len(texts), _PARSED_AT_ONCE):
        items = list(map(orjson.loads, texts[start : start + _PARSED_AT_ONCE]))
        keywords = [found if type(found := item.get("keywords")) is dict else {} for item in items]
        parts = [[field_text(item, "summary") for item in items], list(map(body_text, items))]
        fields = {columns.CREATED_AT: columns.as_values([item.get("created_at") for item in items])}
        for name in dict.fromkeys(chain.from_iterable(keywords)):
            cells = columns.as_values([found.get(name) for found in keywords])
            fields[columns.KEYWORD + name] = cells
            if name not in wordless:
                parts.append([" ".join(map(str, cell)) for cell in cells])
        for name, cells in fields.items():
            lines = entries.lines.setdefault(name, [])
            lines += [b""] * (start - len(lines)) + columns.as_lines(cells)
        entries.titles += [fold(field_text(item, "title")) for item in items]
        entries.texts += map(fold, map(" ".join, zip(*parts, strict=True)))
    return entries


def wordless_facets(db: sqlite3.Connection, source: int) -> set[str]:
    rows = db.execute("SELECT name, data_type, settings FROM facets WHERE source = ?", (source,))
    return {
        name
        for name, data_type, settings in rows
        if data_type in columns.ORDERED_TYPES and not orjson.loads(settings).get("searchable")
    }


def add(db: sqlite3.Connection, numbers: Sequence[int], entries: Entries) -> None:
    """Index items whose numbers ascend, and are past those of all that are indexed."""
    rows = zip(numbers, entries.titles, entries.texts, strict=True)
    execute_on(db, "INSERT INTO words (rowid, title, text) {}", rows)
    execute_on(db, "REPLACE INTO columns {}", columns.extended(db, numbers, entries.lines))


def execute_on(db: sqlite3.Connection, statement: str, rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Run a statement with `rows` as the VALUES in place of its braces, and return its result.

    `executemany` would take the interpreter's lock back after every row, and so wait for the
    thread that prepares the next batch.
    """
    rows = list(rows)
    result: list[Any] = []
    if rows:
        row = f"({','.join('?' * len(rows[0]))})"
        most = db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(rows[0])
        for start in range(0, len(rows), most):
            part = rows[start : start + most]
            values = "VALUES " + ",".join([row] * len(part))
            result += db.execute(statement.format(values), list(chain.from_iterable(part)))
    return result


def needs_rebuild(db: sqlite3.Connection) -> bool:
    """Whether a facet's declaration has changed, or retired items make up half of the index."""
    query = """
        SELECT index_is_stale OR retired > 0 AND retired >= (SELECT count(*) FROM items)
        FROM store, (SELECT count(*) AS retired FROM retired)
    """
    return bool(db.execute(query).fetchone()[0])


def rebuild(db: sqlite3.Connection, still_wanted: Callable[[], None]) -> None:
    """Make the index anew from the items. `still_wanted` raises to abandon the work."""
    db.execute("INSERT INTO words (words) VALUES ('delete-all')")
    db.execute("DELETE FROM columns")
    db.execute("DELETE FROM retired")
    db.execute("UPDATE store SET index_is_stale = 0")
    for source, numbers, texts in _batches(db):
        still_wanted()
        add(db, numbers, entries_for(source, texts, wordless_facets(db, source)))


def _batches(db: sqlite3.Connection) -> Iterator[tuple[int, list[int], list[str]]]:
    rows = db.execute("SELECT source, number, json FROM items ORDER BY number")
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
