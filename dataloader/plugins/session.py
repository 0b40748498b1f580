"""The only caller of a source's methods: for runs, workers, replays, `inspect` and the checks."""

from __future__ import annotations

from collections import deque
from collections.abc import (
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from inspect import GEN_RUNNING, getgeneratorstate
from itertools import chain
from types import MappingProxyType
from typing import Any

import polars as pl

from dataloader.errors import ConfigError, LoadError
from dataloader.frames import Chunk, chunk_from_rows, distinct_names, match_column
from dataloader.frames.schema import ColumnType, Schema
from dataloader.options import secrets
from dataloader.plugins.change_log import ChangeLog
from dataloader.plugins.discovery import blamed_on, file_of
from dataloader.plugins.snapshot import detached_rows
from dataloader.plugins.source import DataSource, Input
from dataloader.plugins.streams import Checkpoint, Complete, Index, Stream, Truncate

Rows = list[dict[Any, Any]]
Values = MutableMapping[Any, Any]
Message = Chunk | Rows | Checkpoint | Complete | Truncate

_MOST_EARLY_ROWS = 1000


class SourceSession:
    """Checks a source's answers, and gives its exceptions their file and line.

    Use it on one thread. What comes after `connected` here needs that block.
    """

    defined_types: Schema = MappingProxyType({})
    """After `columns`: those whose type a table's definition gives."""

    def __init__(self, source: DataSource, batch_size: int, *, as_rows: bool = False) -> None:
        """With `as_rows`, `getDataBatch` is called even where the source has frames."""
        self.source = source
        self._batch_size = batch_size
        self._are_frames = _offers_frames(source) and not as_rows

    def blamed(self) -> AbstractContextManager[None]:
        return blamed_on(type(self.source))

    @property
    def has_streams(self) -> bool:
        said = self.source.has_streams
        return self._defines("getStreams") if said is None else said

    @property
    def has_checkpoints(self) -> bool:
        said = self.source.has_checkpoints
        return self._defines("resumeFrom") if said is None else said

    def job_id(self) -> Any:
        with self.blamed():
            return self.source.getJobId()

    def source_name(self) -> str | None:
        with self.blamed():
            name = self.source.getSourceName()
        return name and secrets.without_token(name)

    def primary_key(self) -> list[str]:
        with self.blamed():
            return names_in(self.source.getPrimaryKey())

    def default_mapping(self) -> dict[str, Any]:
        with self.blamed():
            return dict(self.source.getDefaultMapping() or {})

    @contextmanager
    def connected(
        self,
        column: str | None = None,
        mark: Any = None,
        store: Values | None = None,
        cache: Values | None = None,
    ) -> Iterator[None]:
        """`store` and `cache` become the source's `key_value_store` and `key_value_cache`."""
        source = self.source
        source.key_value_store = {} if store is None else store
        source.key_value_cache = {} if cache is None else cache
        self._count = 0
        self._early: deque[Message] = deque()
        self._early_keys: dict[Any, None] = {}
        self._messages = self._checked()
        self.rejected_before_reading: list[Chunk] = []
        """Rejected in `connect` and the like, so that no partition brings them again."""
        self.on_reject(self._keep_reject)
        try:
            with closing(self._messages):
                with self.blamed():
                    source.connect(column, mark)
                yield
        except BaseException:
            with suppress(LoadError):  # the first failure is the one to tell
                self.disconnect()
            raise
        self.disconnect()

    def disconnect(self) -> None:
        self.on_reject(None)
        with self.blamed():
            self.source.disconnect()

    def on_reject(self, take: Callable[[Chunk], None] | None) -> None:
        """Have the rows of `rejectRow` go there at once, and not wait for the next batch."""
        self.source._on_unreadable = take

    def inputs(self) -> Sequence[Input]:
        with self.blamed():
            return self.source.getInputs()

    def skip(self, names: Collection[str]) -> None:
        with self.blamed():
            self.source.skipInputs(names)

    def columns(self) -> list[Any]:
        with self.blamed():
            schema = self.source.getSchema() or ()
            given = schema.items() if isinstance(schema, Mapping) else ()
            self.defined_types = {
                name: one for name, one in given if isinstance(one, ColumnType) and one.definition
            }
            return list(schema)

    def indexes(self) -> list[Index]:
        with self.blamed():
            return list(self.source.getIndexes())

    def cursor_columns(self) -> list[str]:
        with self.blamed():
            return names_in(self.source.getIncrementalColumns())

    def facets(self) -> dict[str, Any]:
        with self.blamed():
            return self.source.getFacets()

    def declared_columns(self, wanted: Collection[str]) -> list[Any]:
        """All that the source knows once it has looked for these."""
        with self.blamed():
            return list(self.source.findColumns(wanted) or ())

    def find_columns(self, name: str, known_before: Collection[str] = ()) -> list[str]:
        """Look for a column that the schema lacks, and return all that are known then.

        Plugins yield keys that they do not declare, so their first rows count too, and so do
        the columns of their last run: this one may have no rows.
        """
        declared = list(map(str, self.declared_columns([name])))
        if self._are_frames:
            return declared
        while True:
            found = dict.fromkeys([*declared, *known_before, *map(str, self._early_keys)])
            if match_column(name, found) is not None or self._count >= _MOST_EARLY_ROWS:
                return list(found)
            if (rows := next(self._messages, None)) is None:
                return list(found)
            if isinstance(rows, list):
                self._early_keys |= dict.fromkeys(chain.from_iterable(rows))
            self._early.append(self.detached(rows) if isinstance(rows, list) else rows)

    def messages(self) -> Generator[Message, None, None]:
        """What the source yields. Its lists and dicts may change when the next is asked for."""
        with closing(self._messages):
            yield from self._queued()
            for message in self._messages:
                yield from self._queued()
                yield message
            yield from self._queued()

    def batches(self) -> Generator[Chunk | Rows, None, None]:
        """The messages of a source of one stream."""
        with closing(self.messages()) as messages:
            for message in messages:
                if isinstance(message, Checkpoint | Complete | Truncate):
                    raise self._refusal("only rows unless the source has getStreams", message)
                yield message

    def chunks(self) -> Generator[Chunk, None, None]:
        """First a chunk without rows that has the columns. None holds rows of several inputs."""
        if self.has_streams:
            raise ConfigError("This source has several streams, so only a load can read it.")
        names = distinct_names(map(str, self.columns()))
        yield Chunk(pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
        number = 1
        with closing(self.batches()) as batches:
            for batch in batches:
                if isinstance(batch, list):
                    yield chunk_from_rows(self.detached(batch), number)
                    number += len(batch)
                else:
                    yield from batch.by_origin()

    def detached(self, rows: Rows) -> Rows:
        with self.blamed():  # a lazy value runs the source's code
            return detached_rows(rows)

    def ids(self, columns: Sequence[str]) -> Iterator[pl.DataFrame] | None:
        """These columns of every row, or None if the source cannot list them."""

        def listed(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            with self.blamed():
                yield from frames

        with self.blamed():
            listing = self.source.getIds(columns)
        return None if listing is None else listed(listing)

    def partitions(self, count: int) -> Sequence[Any] | None:
        with self.blamed():
            return self.source.getPartitions(count)

    def streams(self) -> list[Stream]:
        with self.blamed():
            streams = list(self.source.getStreams())
            return [replace(stream, key=names_in(stream.key)) for stream in streams]

    def open_stream(self, stream: Stream) -> DataSource | None:
        with self.blamed():
            return self.source.openStream(stream)

    def children(self, stream: Stream, parents: Rows) -> Iterator[Iterable[Any] | LoadError]:
        def rows(given: Iterable[Any]) -> Iterator[Any]:
            with self.blamed():
                yield from given

        with self.blamed():
            for _, given in zip(parents, self.source.getChildren(stream, parents), strict=True):
                yield given if isinstance(given, LoadError) else rows(given)

    def resume_from(self, position: Any) -> None:
        with self.blamed():
            self.source.resumeFrom(position)

    def acknowledge(self, position: Any) -> None:
        with self.blamed():
            self.source.acknowledge(position)

    def change_log(self, job: str) -> ChangeLog:
        with self.blamed():
            return self.source.getChangeLog(job)

    def reads_changes(self, stored: Values) -> bool:
        with self.blamed():
            return self.source.readsChanges(stored)

    def deleted_ids(self) -> Iterator[Chunk]:
        with self.blamed():
            yield from self.source.getDeletedIds()

    def _defines(self, method: str) -> bool:
        return getattr(type(self.source), method) is not getattr(DataSource, method)

    def _queued(self) -> Iterator[Message]:
        while self._early:
            yield self._early.popleft()

    def _keep_reject(self, chunk: Chunk) -> None:
        self._early.append(chunk)
        if getgeneratorstate(self._messages) != GEN_RUNNING:
            self.rejected_before_reading.append(chunk)

    @property
    def _method(self) -> Callable[[int], Any]:
        return self.source.getFrames if self._are_frames else self.source.getDataBatch

    def _checked(self) -> Generator[Message, None, None]:
        with self.blamed():
            self._yielder = given = self._method(self._batch_size) or ()
            if not isinstance(given, Iterable):
                raise self._refusal("batches", given)
            batches = iter(given)
            try:
                while (batch := next(batches, None)) is not None:
                    if isinstance(batch, Checkpoint | Complete | Truncate):
                        yield batch
                        continue
                    is_chunk = self._are_frames or isinstance(batch, Chunk)
                    checked = self._as_chunk(batch) if is_chunk else self._as_rows(batch)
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


def names_in(answer: Iterable[str] | None) -> list[str]:
    """A plugin may answer with one name in place of a list."""
    return [answer] if isinstance(answer, str) else list(answer or ())


def _offers_frames(source: DataSource) -> bool:
    """Whether `getFrames` is the method to call: no subclass overrides `getDataBatch` below it."""
    for holder in (source, *type(source).__mro__):
        if holder is DataSource:
            break
        if "getFrames" in vars(holder) or "getDataBatch" in vars(holder):
            return "getFrames" in vars(holder)
    return False
