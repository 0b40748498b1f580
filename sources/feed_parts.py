"""Cuts a long feed into shorter ones, as feedparser takes ten times a feed's size in memory."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import pairwise
from typing import IO
from xml.parsers import expat

PART_BYTES = 500_000
_ENTRIES = ("item", "entry")


def parts_of(feed: IO[bytes]) -> Iterator[bytes]:
    """Feeds with some of the entries each, and all that stands before and after the entries."""
    cuts = _Cuts(feed).found() if feed.seek(0, io.SEEK_END) > PART_BYTES else []
    feed.seek(0)
    if not cuts:
        yield feed.read()
        return
    head = feed.read(cuts[0])
    feed.seek(cuts[-1])
    tail = feed.read()
    feed.seek(cuts[0])
    for start, end in pairwise(cuts):
        yield head + feed.read(end - start) + tail


class _UncuttableError(Exception):
    pass


class _Cuts:
    def __init__(self, feed: IO[bytes]) -> None:
        self._feed = feed
        self._parser = expat.ParserCreate()
        self._cuts: list[int] = []
        self._depth = self._entry_depth = 0
        self._is_past_entries = False

    def found(self) -> list[int]:
        """Where the parts begin and the last ends, if the XML is sound and its entries adjoin."""
        parser = self._parser
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._give_up  # an entity may hold entries
        self._feed.seek(0)
        try:
            parser.ParseFile(self._feed)
        except (expat.ExpatError, ValueError, LookupError, _UncuttableError):  # or an odd encoding
            return []
        return self._cuts

    def _start(self, name: str, _: object) -> None:
        self._depth += 1
        if name.rpartition(":")[2].lower() not in _ENTRIES:
            if self._depth == self._entry_depth:
                self._pass_entries()
        elif self._is_past_entries or self._depth == 1:
            self._give_up()
        elif not self._cuts or (
            self._depth == self._entry_depth
            and self._parser.CurrentByteIndex - self._cuts[-1] > PART_BYTES
        ):
            self._entry_depth = self._depth
            self._cuts.append(self._parser.CurrentByteIndex)

    def _end(self, _: str) -> None:
        if self._depth < self._entry_depth:
            self._pass_entries()
        self._depth -= 1

    def _pass_entries(self) -> None:
        if not self._is_past_entries:
            self._is_past_entries = True
            self._cuts.append(self._parser.CurrentByteIndex)

    def _give_up(self, *_: object) -> None:
        raise _UncuttableError
