"""The rows of several streams since the last checkpoint."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from dataloader.errors import LoadError, suggestion
from dataloader.frames import Chunk, Spool, chunk_from_rows
from dataloader.frames.schema import ColumnType
from dataloader.plugins.session import Rows
from dataloader.plugins.snapshot import detached_rows
from dataloader.plugins.source import DataSource
from dataloader.plugins.streams import Complete, Stream, Truncate


@dataclass
class _Held(DataSource):
    """One stream's share, as a source."""

    spool: Spool[Chunk]
    columns: dict[str, ColumnType | None]
    sizes: dict[int, int] = field(default_factory=dict)
    """By its index in the spool, how many rows each chunk has."""
    outdated: int = 0
    """Rows that came before a truncate."""

    def getSchema(self) -> Collection[str]:
        return self.columns

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        if self.outdated:
            yield Chunk(pl.DataFrame(), dropped=self.outdated)
        yield from map(self.spool.__getitem__, self.sizes)


class Backlog:
    """Lies on disk, so a transaction of any size takes no memory."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._known = {stream.name: stream for stream in streams}
        self._columns = {one.name: {**dict.fromkeys(one.schema), **one.types} for one in streams}
        self._numbered = Counter[str]()
        self._spool = Spool[Chunk]()
        self.streams: dict[str, _Held] = {}
        self.truncated: set[str] = set()
        self.rows = self._checkpoint = 0

    def note_checkpoint(self) -> None:
        self._checkpoint = len(self._spool)

    def add(self, message: Chunk | Rows | Complete | Truncate) -> None:
        if isinstance(message, list):
            message = chunk_from_rows(detached_rows(message))
        name = self._name(message.stream)
        held = self.streams[name] = self.source(name)
        if isinstance(message, Complete | Truncate):
            first = self._checkpoint if isinstance(message, Complete) else len(self._spool)
            held.outdated += sum(held.sizes.pop(at) for at in list(held.sizes) if at < first)
            self.truncated.add(name)
            return
        if message.deletes and not self._known[name].deletes:
            raise LoadError(f"The stream '{name}' has deletes, so list it with deletes=True.")
        if message.numbering == 1 and not (message.origin or message.places):
            message = replace(message, numbering=self._numbered[name] + 1)
        self._numbered[name] += len(message)
        self.rows += len(message)
        for column in message.rows.columns:
            held.columns.setdefault(column, None)
        held.sizes[len(self._spool)] = len(message)
        self._spool.append(message)

    def source(self, name: str) -> _Held:
        return self.streams.get(name) or _Held(self._spool, self._columns[name])

    def clear(self) -> None:
        self.close()
        self._spool, self.streams, self.truncated = Spool(), {}, set()
        self.note_checkpoint()

    def close(self) -> None:
        self._spool.close()

    def _name(self, given: str) -> str:
        if not given and len(self._known) == 1:
            return next(iter(self._known))
        if given not in self._known:
            raise LoadError(
                f"The source gave rows of the stream '{given}', which getStreams() does not list."
                f"{suggestion(given, self._known)} Yield stream.batch(rows)."
            )
        return given
