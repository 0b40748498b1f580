"""What makes items findable: their words, and their facet values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import orjson

from dataloader.destinations.store import columns
from dataloader.destinations.store.text import body_text, field_text, fold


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
    titles = [field_text(item, "title") for item in items]
    return Entries(fold(titles), fold(map(" ".join, zip(*parts, strict=True))), lines)


def _joined(cells: list[list[Any]]) -> list[str]:
    try:
        return list(map(" ".join, cells))
    except TypeError:  # there are numbers
        return _joined([list(map(str, cell)) for cell in cells])
