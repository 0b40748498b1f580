"""One source, read as chunks outside the runner."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from dataloader.frames import Chunk, chunk_from_rows, distinct_names
from dataloader.plugins.discovery import blamed_on
from dataloader.plugins.source import DataSource, Input
from dataloader.run.batches import Batches
from dataloader.run.options import ARGUMENTS
from dataloader.run.setup import choose_source, configure, declared_arguments


def loader_options(source: DataSource, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that neither name a source nor are this one's own."""
    own = {name for name, one in declared_arguments(source).items() if not one.squirro}
    return {
        name: value
        for name, value in given.items()
        if name in ARGUMENTS and ARGUMENTS[name].group != "source" and name not in own
    }


class Extract:
    def __init__(
        self, source: DataSource | None, given: Mapping[str, Any], around: Mapping[str, Any]
    ) -> None:
        """`around` are the loader's options, which a source sees too."""
        source = source or choose_source(given)
        self.setup = configure({**given, **loader_options(source, around)}, source)
        self.source = self.setup.source
        self.blamed = partial(blamed_on, type(self.source))
        self.inputs: Sequence[Input] = ()
        self._is_connected = False

    @property
    def definition(self) -> dict[str, Any]:
        """What decides its rows, apart from the files' names and content."""
        return {"source": type(self.source).__name__, **self.setup.plugin_options()}

    @cached_property
    def primary_key(self) -> list[str]:
        with self.blamed():
            return list(self.source.getPrimaryKey())

    def connect(self, column: str | None = None, mark: Any = None) -> None:
        self._is_connected = True
        self._batches = Batches(self.source, self.setup.options.source_batch_size)
        with self.blamed():
            self.source.connect(column, mark)
            self.inputs = self.source.getInputs()

    def disconnect(self) -> None:
        if self._is_connected:
            self._is_connected = False
            with self.blamed():
                self.source.disconnect()

    def ids(self, columns: Sequence[str]) -> Iterator[pl.DataFrame] | None:
        self._is_connected = True  # a source may open itself again for this
        return self.source.getIds(columns)

    def chunks(self, skipped: Collection[str] = ()) -> Generator[Chunk, None, None]:
        """First one without rows that has the columns. None holds rows of several inputs."""
        own = {one.name for one in self.inputs}
        if own and own.issubset(skipped):
            return
        with self.blamed():
            if leaves_out := own.intersection(skipped):
                self.source.skipInputs(leaves_out)
            names = distinct_names(map(str, self.source.getSchema() or ()))
        yield Chunk(pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
        refused: list[Chunk] = []
        self.source._on_unreadable = refused.append
        number = 1
        with closing(self._batches) as batches:
            for batch in batches:
                chunk = batch if isinstance(batch, Chunk) else chunk_from_rows(batch, number)
                number += len(batch)
                yield from _by_origin(chunk)
                while refused:
                    yield refused.pop(0)
        yield from refused


def _by_origin(chunk: Chunk) -> Iterator[Chunk]:
    if chunk.origins is None:
        yield chunk
        return
    yield from chunk.by_origin()
    if chunk.unreadable:
        yield replace(chunk.take([]), origins=None, unreadable=chunk.unreadable)
