"""Reads and transforms a pipeline's rows once, for all the loads that want the same ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from dataloader.errors import LoadError
from dataloader.frames import Chunk, Spool
from dataloader.mapping.steps.chain import Steps
from dataloader.mapping.steps.step import Chunks
from dataloader.pipeline.extract import Extracts
from dataloader.plugins.session import SourceSession, Values
from dataloader.run.setup import Setup
from dataloader.run.stepping import SteppedSession


@dataclass
class SharedRead:
    extracts: Extracts
    start: tuple[Any, ...] | None = None
    """What decided the rows: the cursor, the mark, the limit and the stored values."""
    session: SourceSession | None = None
    stack: ExitStack = field(default_factory=ExitStack)
    chunks: Spool[Chunk] | None = None
    stored: list[list[tuple[Any, Any]]] = field(default_factory=list)
    """The store, the cache and the steps' memory as the read left them."""
    failure: LoadError | None = None

    def close(self) -> None:
        with suppress(LoadError):  # the loads that it served have their outcome by now
            self.stack.close()


class SharingSession(SteppedSession):
    def __init__(
        self, setup: Setup, steps: Steps, read: SharedRead, given: Mapping[str, Any]
    ) -> None:
        super().__init__(setup, steps)
        self._shared = read
        self._given = given

    @contextmanager
    def _connect(
        self, column: str | None, mark: Any, store: Values, cache: Values
    ) -> Iterator[None]:
        read, extracts = self._shared, self._shared.extracts
        mark = mark if extracts.filters_by_mark else None
        start = (column, mark, self._options.limit, list(store.items()))
        kept = (store, cache, self.steps.memory)
        if start != read.start:
            if read.start:
                read.close()
                extracts.prepare(self._given)
            read.start, read.session, read.chunks, read.failure = start, self._inner, None, None
            with self._failing_every_load():
                read.stack.enter_context(self._inner.connected(column, mark, store, cache))
        elif read.failure:
            raise LoadError(str(read.failure))
        else:
            self._inner = read.session or self._inner
            extracts.key_value_store, extracts.key_value_cache = store, cache
            for values, left in zip(kept, read.stored, strict=True):
                values.clear()
                values.update(left)
        try:
            yield
        finally:
            read.stored = [list(values.items()) for values in kept]
            if read.chunks is not None:
                extracts.release_servers()

    def _skip_at_source(self, names: Collection[str]) -> None:
        """Every input is read, since a later load may lack one that this load skips."""

    def _read(self) -> Chunks:
        read, room = self._shared, self._options.limit
        if read.chunks is None:
            read.chunks = read.stack.enter_context(closing(Spool[Chunk]()))
            with self._failing_every_load(), closing(super()._read()) as chunks:
                for chunk in chunks:
                    read.chunks.append(chunk)
                    if room is not None and (room := room - len(chunk)) < 0:
                        break
        yield from read.chunks

    @contextmanager
    def _failing_every_load(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._shared.failure = error if isinstance(error, LoadError) else LoadError(repr(error))
            raise
