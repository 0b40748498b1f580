"""Counts and filters a search's items by their facets."""

from __future__ import annotations

import heapq
import sqlite3
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from operator import neg
from typing import Any, cast

import orjson

from dataloader.errors import ConfigError
from dataloader.search import columns, query
from dataloader.search.columns import ItemSet, Value

_NUMBER_TYPES = ("int", "float", "decimal")  # each holds those before it
_FIRST_SHOWN = chr(ord(columns.DIGEST_MARK) + 1)  # digests and the empty text sort before it


@dataclass(frozen=True)
class StoredFacet:
    name: str
    data_type: str
    settings: dict[str, Any]

    @property
    def display_name(self) -> str:
        return str(self.settings.get("display_name") or self.name)

    @property
    def group_name(self) -> str:
        return str(self.settings.get("group_name") or "")

    @property
    def visible(self) -> bool:
        return bool(self.settings.get("visible", True))

    @property
    def is_ordered(self) -> bool:
        return self.data_type in (*_NUMBER_TYPES, "datetime")

    @property
    def field(self) -> str:
        return columns.KEYWORD + self.name


def stored_facets(db: sqlite3.Connection, source: int | None) -> dict[str, StoredFacet]:
    """The facets of one source or all. Where sources disagree on a type, the facet is text."""
    facets: dict[str, StoredFacet] = {}
    for name, data_type, text in db.execute(
        "SELECT name, data_type, settings FROM facets WHERE source = ifnull(?, source) "
        "ORDER BY rowid",
        (source,),
    ):
        settings = orjson.loads(text)
        if earlier := facets.get(name):
            settings = earlier.settings | settings
            if earlier.data_type != data_type:
                both = {earlier.data_type, data_type}
                is_number = both.issubset(_NUMBER_TYPES)
                data_type = max(both, key=_NUMBER_TYPES.index) if is_number else "string"
        facets[name] = StoredFacet(name, data_type, settings)
    return facets


def with_value(items: ItemSet, facet: StoredFacet, text: str) -> ItemSet:
    if facet.is_ordered and text.strip():
        return within(items, facet, query.Range(text, text))
    as_mapped = unicodedata.normalize("NFC", text.strip())
    wanted = {columns.stored(text), columns.stored(as_mapped), query.number(text)}
    return items.having(facet.field, wanted.__contains__)


def within(items: ItemSet, facet: StoredFacet, span: query.Range) -> ItemSet:
    if not facet.is_ordered:
        raise ConfigError(
            f"The facet '{facet.name}' is text, so it has no range. Give it a data_type in the "
            "facets file, or name the one source in which it has one."
        )
    return between(items, facet.field, facet.name, span, facet.data_type)


def between(items: ItemSet, field: str, name: str, span: query.Range, data_type: str) -> ItemSet:
    low, high = query.bounds(name, span, data_type)
    if data_type == "decimal":  # items carry a decimal as text
        read = query.as_decimal
        return items.having(field, lambda text: (n := read(text)) is not None and low <= n <= high)
    texts = data_type == "datetime"
    return items.having(field, lambda value: (type(value) is str) is texts and low <= value <= high)


def value_counts(items: ItemSet, field: str) -> Counter[Value]:
    counts: Counter[Value] = Counter()
    for values in items.values(field):
        counts.update(values)
    return counts


def commonest(items: ItemSet, facet: StoredFacet, limit: int) -> tuple[dict[str, int], int]:
    """The values that most items have, with their counts, and how many others there are."""
    counts = value_counts(items, facet.field)
    if set(map(type, counts)) - {str}:
        for number in [value for value in counts if not isinstance(value, str)]:
            counts[str(number)] += counts.pop(number)
    # Values are often all distinct, so no step is taken in Python for each one.
    is_shown = list(map(_FIRST_SHOWN.__le__, cast("Counter[str]", counts)))
    ranked = compress(zip(map(neg, counts.values()), counts, strict=True), is_shown)
    shown = {str(value): -n for n, value in heapq.nsmallest(limit, ranked)}
    return shown, is_shown.count(True) - len(shown)


def extent(items: ItemSet, field: str, data_type: str) -> tuple[Value, Value] | None:
    """The lowest and the highest value. One of another type, from a pipelet, is passed over."""
    kinds = {str} if data_type == "datetime" else {int, float}
    ends: list[Any] = []
    for values in items.values(field):
        comparable: list[Any] = values
        if data_type == "decimal":
            comparable = [n for n in map(query.as_decimal, set(values)) if n is not None]
        elif not set(map(type, values)) <= kinds:
            comparable = [value for value in values if type(value) in kinds]
        if comparable:
            ends += [min(comparable), max(comparable)]
    return (min(ends), max(ends)) if ends else None
