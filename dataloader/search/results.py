"""Reads the local store: ranked search with facet counts, and single items."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from dataloader.errors import ConfigError, suggestion
from dataloader.search import columns, database, facets, ranking
from dataloader.search.columns import ItemSet, Value
from dataloader.search.facets import StoredFacet
from dataloader.search.highlight import Highlighter, Passage
from dataloader.search.query import Range, SearchQuery, Term, terms_of
from dataloader.search.stemming import Language
from dataloader.search.text import body_text, field_text
from dataloader.threads import BoundedPool
from dataloader.values import from_json


@dataclass(frozen=True)
class Hit:
    source: str
    id: str
    item: dict[str, Any]
    title: Passage
    excerpt: Passage

    def as_json(self) -> dict[str, Any]:
        passages = {"title": self.title, "excerpt": self.excerpt}
        highlights = {
            name: [{"text": text, "match": match} for text, match in passage]
            for name, passage in passages.items()
        }
        return {**self.item, "id": self.id, "source": self.source, "highlights": highlights}


@dataclass
class Results:
    total: int = 0
    is_partial: bool = False
    """No item has every word, so these are the items with some."""
    range_errors: list[str] = field(default_factory=list)
    """Why ranges were left out of a lenient search."""
    hits: list[Hit] = field(default_factory=list)
    facets: dict[str, StoredFacet] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each visible text facet, its commonest values among all the matches."""
    more_values: dict[str, int] = field(default_factory=dict)
    """How many values `counts` leaves out, for each facet that has more."""
    ranges: dict[str, tuple[Value, Value]] = field(default_factory=dict)
    """For each visible number or time facet, its lowest and highest value."""
    sources: dict[str, int] = field(default_factory=dict)
    created: tuple[Value, Value] | None = None

    def telling_first(self) -> list[StoredFacet]:
        """The facets in their order, but last those in which no two items share a value."""
        unshared = {name for name, counts in self.counts.items() if max(counts.values()) == 1}
        return sorted(self.facets.values(), key=lambda facet: facet.name in unshared)

    def as_json(self) -> dict[str, Any]:
        def ends(pair: tuple[Value, Value]) -> dict[str, Value]:
            return {"min": pair[0], "max": pair[1]}

        return {
            "total": self.total,
            "partial": self.is_partial,
            "items": [hit.as_json() for hit in self.hits],
            "facets": self.counts,
            "more_values": self.more_values,
            "ranges": {name: ends(pair) for name, pair in self.ranges.items()},
            "sources": self.sources,
            "created_at": self.created and ends(self.created),
        }


def search(data_folder: Path, query: SearchQuery, *, lenient: bool = False) -> Results:
    """A range that cannot be read is an error or, if `lenient`, left out."""
    language = Language(query.language)
    if not database.exists(data_folder):
        return Results()
    with database.reading(data_folder) as db, database.reading(data_folder) as ranker:
        _share_snapshot(db, ranker)
        return _Search(db, query, language, lenient).results(ranker)


def find_item(
    data_folder: Path, source: str, id: str
) -> tuple[dict[str, Any], dict[str, StoredFacet]] | None:
    """An item and the facets of its source."""
    if not database.exists(data_folder):
        return None
    with database.reading(data_folder) as db:
        row = db.execute(
            "SELECT json, source FROM items WHERE number = (SELECT number FROM numbers "
            "WHERE source = (SELECT number FROM sources WHERE name = ?) AND id = ?)",
            (source, id),
        ).fetchone()
        return (from_json(row[0]), facets.stored_facets(db, row[1])) if row else None


def keywords_of(item: dict[str, Any]) -> dict[str, list[Any]]:
    """An item's keywords, each as a list, whatever a pipelet left there."""
    keywords = item.get("keywords")
    return {
        name: [value for value in (cell if isinstance(cell, list) else [cell]) if value is not None]
        for name, cell in (keywords.items() if isinstance(keywords, dict) else ())
    }


def _share_snapshot(first: sqlite3.Connection, second: sqlite3.Connection) -> None:
    """Have both see the store at one moment, so that items and counts agree during a load."""
    while True:
        before = second.execute("PRAGMA data_version").fetchall()
        for db in (first, second):
            db.executescript("BEGIN; SELECT * FROM store")
        if second.execute("PRAGMA data_version").fetchall() == before:
            return
        first.rollback()
        second.rollback()


class _Search:
    def __init__(
        self, db: sqlite3.Connection, query: SearchQuery, language: Language, lenient: bool
    ) -> None:
        self._db = db
        self._query = query
        self._language = language
        self._lenient = lenient
        self._range_errors: dict[str, None] = {}
        self._terms: Sequence[Term] = [
            language.with_forms(db, one) for one in terms_of(query.words)
        ]
        self._sources: dict[str, int] = dict(db.execute("SELECT name, number FROM sources"))
        self._source = None
        if query.source is not None:
            self._source = self._sources[_known("source", query.source, self._sources)]
        self._facets = facets.stored_facets(db, self._source)

    def results(self, ranker: sqlite3.Connection) -> Results:
        """SQLite ranks on the connection `ranker` while Python counts the facets."""
        by_id = self._with_the_id()
        matches = self._matches("AND", by_id)
        items = self._filter(matches)
        is_partial = not (items.numbers or self._query.all_words) and len(self._terms) > 1
        if is_partial:
            self._terms = self._language.without_stop_words(self._terms)
            items = self._filter(self._matches("OR", []))
        with BoundedPool(1, "rank") as pool:
            filtered = len(items.numbers) < len(matches.numbers)
            page = pool.submit(
                lambda: self._page(ranker, items.numbers, by_id, filtered, is_partial)
            )
            results = self._count(items)
            results.hits = list(self._hits(page.result()))
        results.is_partial = is_partial and bool(items.numbers)
        results.range_errors = list(self._range_errors)
        return results

    def _count(self, items: ItemSet) -> Results:
        results = Results(len(items.numbers), facets=self._facets)
        for name, facet in self._facets.items():
            limit = self._query.facet_limits.get(name, self._query.facet_limit)
            if not (facet.visible and limit):
                continue
            if not facet.is_ordered:
                counts, more = facets.commonest(items, facet, limit)
                results.counts |= {name: counts} if counts else {}
                results.more_values |= {name: more} if more else {}
            elif extent := facets.extent(items, facet.field, facet.data_type):
                results.ranges[name] = extent
        names: dict[Value, str] = {number: name for name, number in self._sources.items()}
        by_source = facets.value_counts(items, columns.SOURCE).most_common()
        results.sources = {names[number]: count for number, count in by_source}
        results.created = facets.extent(items, columns.CREATED_AT, "datetime")
        return results

    def _with_the_id(self) -> list[int]:
        """The items whose id is what was typed."""
        typed = self._query.words.strip().encode(errors="replace").decode()
        rows = self._db.execute(
            "SELECT number FROM numbers WHERE source IN (SELECT number FROM sources) "
            "AND id IN (?, ?, ?, ?) ORDER BY number",
            (typed, typed.strip('"'), typed.upper(), typed.lower()),
        )
        return [number for (number,) in rows] if typed else []

    def _matches(self, operator: str, by_id: list[int]) -> ItemSet:
        if self._query.words.strip():
            numbers = ranking.matching(self._db, self._terms, operator)
        else:
            every = self._db.execute("SELECT json_group_array(number) FROM ids")
            numbers = orjson.loads(every.fetchone()[0])
        return ItemSet(self._db, sorted({*numbers, *by_id} if by_id else numbers))

    def _filter(self, items: ItemSet) -> ItemSet:
        query = self._query
        if self._source is not None:
            items = items.having(columns.SOURCE, lambda number: number == self._source)
        for name, value in query.facets:
            items = facets.with_value(items, self._facet(name), value)
        for name, span in query.ranges:
            with self._reading_range():
                items = facets.within(items, self._facet(name), span)
        if query.created != Range():
            with self._reading_range():
                field = columns.CREATED_AT
                items = facets.between(items, field, field, query.created, "datetime")
        return items

    @contextmanager
    def _reading_range(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if not self._lenient:
                raise
            self._range_errors[str(error)] = None

    def _facet(self, name: str) -> StoredFacet:
        return self._facets[_known("facet", name, self._facets)]

    def _page(
        self,
        db: sqlite3.Connection,
        numbers: list[int],
        by_id: list[int],
        filtered: bool,
        is_partial: bool,
    ) -> list[int]:
        """First the item with that id, then those with the words as typed, then the others.

        Without words, the items that were loaded last come first.
        """
        start = (self._query.page - 1) * self._query.limit
        end = min(start + self._query.limit, len(numbers))
        if not self._query.words.strip() or start >= end:
            return numbers[::-1][start:end]
        best = [number for number in by_id if number in numbers]
        if not is_partial:
            as_typed = ranking.best_as_typed(db, self._terms, numbers if filtered else None, end)
            best = list(dict.fromkeys(best + as_typed))
        if len(best) < end:
            rest = sorted(set(numbers).difference(best))
            best += ranking.best_in_any_form(db, self._terms, rest, end - len(best))
        return best[start:end]

    def _hits(self, numbers: Iterable[int]) -> Iterator[Hit]:
        highlighter = Highlighter(self._terms)
        for number in numbers:
            source, id, text = self._db.execute(
                "SELECT name, id, json FROM items JOIN sources ON source = sources.number "
                "WHERE items.number = ?",
                (number,),
            ).fetchone()
            item = from_json(text)
            title = highlighter.excerpt([field_text(item, "title")])
            yield Hit(source, id, item, title, highlighter.excerpt(self._texts(item)))

    def _texts(self, item: dict[str, Any]) -> Iterator[str]:
        yield field_text(item, "summary")
        yield body_text(item)
        title = [item.get("title")]
        yield " · ".join(
            f"{facet.display_name}: {', '.join(map(str, values))}"
            for name, values in keywords_of(item).items()
            if values not in ([], title) and (facet := self._facets.get(name)) and facet.visible
        )


def _known(kind: str, name: str, names: Mapping[str, Any]) -> str:
    """The stored name that matches exactly, or else ignoring letter case and outer spaces."""
    if name in names:
        return name
    for known in names:
        if known.strip().casefold() == name.strip().casefold():
            return known
    raise ConfigError(f"The local store has no {kind} named '{name}'.{suggestion(name, names)}")
