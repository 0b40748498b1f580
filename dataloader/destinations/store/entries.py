"""What makes items findable: their words, and their facet values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain

import orjson

from dataloader.destinations.store import columns
from dataloader.destinations.store.text import body_text, field_text, fold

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
    entries = Entries(lines={columns.SOURCE: [b"%d" % source] * len(texts)})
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
        entries.titles += fold([field_text(item, "title") for item in items])
        entries.texts += fold(map(" ".join, zip(*parts, strict=True)))
    return entries
