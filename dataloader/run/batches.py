"""What a source yields, checked, and detached from objects that it may fill again."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from inspect import GEN_RUNNING, getgeneratorstate
from itertools import chain
from typing import Any

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import Chunk, match_column
from dataloader.plugins.discovery import blamed_on, file_of
from dataloader.plugins.snapshot import detached_rows
from dataloader.plugins.source import DataSource, offers_frames

Rows = list[dict[Any, Any]]

_MOST_EARLY_ROWS = 1000


class Batches:
    """Make before the source connects, iterate once on its thread, close before it disconnects."""

    def __init__(self, source: DataSource, batch_size: int, *, as_rows: bool = False) -> None:
        self.source = source
        self._are_frames = offers_frames(source) and not as_rows
        self._method = source.getFrames if self._are_frames else source.getDataBatch
        self._batch_size = batch_size
        self._count = 0
        self._early: deque[Chunk | Rows] = deque()
        self._early_keys: dict[Any, None] = {}
        self._batches = self._checked()
        self.rejected_before_reading: list[Chunk] = []
        """Rejected in `connect` and the like, so that no partition brings them again."""
        source._on_unreadable = self._note_unreadable

    def __iter__(self) -> Iterator[Chunk | Rows]:
        for batch in self.borrowed():
            yield batch if isinstance(batch, Chunk) else self.detached(batch)

    def borrowed(self) -> Iterator[Chunk | Rows]:
        """The source's own lists and dicts, which may change when the next is asked for."""
        while self._early:
            yield self._early.popleft()
        yield from self._batches

    def detached(self, rows: Rows) -> Rows:
        with blamed_on(type(self.source)):  # a lazy value runs its code
            return detached_rows(rows)

    def close(self) -> None:
        self._batches.close()
        self.source._on_unreadable = None

    def find_columns(self, name: str, known_before: Collection[str] = ()) -> list[str]:
        """Look for a column that the schema lacks, and return all that are known then.

        Plugins yield keys that they do not declare, so their first rows count too, and so do
        the columns of their last run: this one may have no rows.
        """
        with blamed_on(type(self.source)):
            declared = [str(column) for column in self.source.findColumns([name]) or ()]
        if self._are_frames:
            return declared
        while True:
            found = dict.fromkeys([*declared, *known_before, *map(str, self._early_keys)])
            if match_column(name, found) is not None or self._count >= _MOST_EARLY_ROWS:
                return list(found)
            rows = next(self._batches, None)
            if not isinstance(rows, list):
                return list(found)
            self._early.append(self.detached(rows))
            self._early_keys |= dict.fromkeys(chain.from_iterable(rows))

    def _note_unreadable(self, chunk: Chunk) -> None:
        self._early.append(chunk)
        if getgeneratorstate(self._batches) != GEN_RUNNING:
            self.rejected_before_reading.append(chunk)

    def _checked(self) -> Generator[Chunk | Rows, None, None]:
        with blamed_on(type(self.source)):
            self._yielder = given = self._method(self._batch_size) or ()
            if not isinstance(given, Iterable):
                raise self._refusal("batches", given)
            batches = iter(given)
            try:
                while (batch := next(batches, None)) is not None:
                    checked = self._as_chunk(batch) if self._are_frames else self._as_rows(batch)
                    self._count += len(checked)
                    yield checked
            finally:
                with suppress(RuntimeError):  # a bare `except:` around its yield
                    getattr(batches, "close", lambda: None)()

    def _as_chunk(self, frame: object) -> Chunk:
        if isinstance(frame, pl.DataFrame):
            return Chunk(frame, numbering=self._count + 1)
        if not isinstance(frame, Chunk):
            raise self._refusal("polars frames", frame)
        return frame

    def _as_rows(self, batch: object) -> Rows:
        is_table = type(batch).__name__ == "DataFrame"  # it would give its columns
        if is_table or isinstance(batch, Mapping | str | bytes) or not isinstance(batch, Iterable):
            raise self._refusal("lists of dicts", batch)
        if type(batch) is list and set(map(type, batch)) <= {dict}:
            return batch
        rows: Rows = []
        for given in batch:
            if not hasattr(given, "keys"):
                raise self._refusal("a dict for each row", given, len(rows))
            rows += detached_rows([dict(given)])  # making the next row may change this one
        return rows

    def _refusal(self, wanted: str, got: object, offset: int = 0) -> LoadError:
        if frame := getattr(self._yielder, "gi_frame", None):
            place = f"{frame.f_code.co_filename}, line {frame.f_lineno}"
        else:
            line = getattr(getattr(self._method, "__code__", None), "co_firstlineno", "?")
            place = f"{file_of(type(self.source))}, line {line}"
        return LoadError(
            f"{place}: {'getFrames' if self._are_frames else 'getDataBatch'} must yield {wanted}, "
            f"but gave {type(got).__name__} at row {self._count + offset + 1}."
        )
