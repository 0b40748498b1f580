"""The contract between the engine and a source module."""

from __future__ import annotations

import hashlib
import json
import re
from argparse import Namespace
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, Protocol

from dataloader.errors import LoadError

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames import Chunk
    from dataloader.plugins.change_log import ChangeLog
    from dataloader.plugins.streams import Index, Stream


class Input(Protocol):
    """A file that a source reads, as far as the engine needs to know it to skip it."""

    @property
    def name(self) -> str:
        """Its absolute path or URL, without secrets. Its chunks have this as their `origin`."""

    def stamp(self) -> str | None:
        """Text that changes with the content and is had without reading it, or None."""

    def start(self) -> None:
        """Begin to fetch it in the background, since `checksum` will be called."""

    def checksum(self) -> str:
        """The SHA-256 of the bytes that the source will read, in hex."""


class DataSource:
    """Subclass this, and write `getSchema` and either `getDataBatch` or `getFrames`.

    Plugins never call the base constructor, so there is none. The engine calls every method
    on the thread that started the load.
    """

    args: Namespace
    """The source's own options and the loader's. Set after `getArguments`."""
    key_value_store: MutableMapping[Any, Any]
    """Kept with the job. Writes are saved once every row of the run is accounted for."""
    key_value_cache: MutableMapping[Any, Any]
    preview_mode = False

    filters_by_mark = True
    """False for a source that yields every row, whatever mark `connect` is given."""
    job_id_covers_options = False
    """True where `getJobId` names all that is read, so that other options share its state."""
    reads_standard_input = False
    """True where one run's rows say nothing about the next run's."""
    reads_documents = False
    """True where each row is one of `getInputs`, with the bytes in `data` unless they are text."""
    read_may_skip_rows = False
    """True where a change during the read can hide another row, as paging by offset does."""
    shows_only_latest = False
    """True where old rows drop out without being deleted, as in a feed. `verify` lets them stay."""
    lists_ids_cheaply = False
    """True to have `getIds` asked, without `--delete-missing` too, for rows behind the mark."""
    has_streams: bool | None = None
    """Set it where that depends on the options. None: whether `getStreams` is defined."""
    reads_streams_at_once = False
    """True where `openStream` and the sources that it gives may run on several threads."""
    deletes_missing = False
    """Of what `openStream` gives: True to delete the rows that it lacks, as after `Complete`."""
    stream_name: str | None = None
    """For a source of one stream, the default of `--table` and the value of `{stream}`."""
    has_checkpoints: bool | None = None
    """As for `has_streams`. None: whether `resumeFrom` is defined."""
    abandoned_position: Any = None
    """The saved position, where `resumeFrom` gets None because a stream is new or starts over."""
    has_change_log = False
    """True to have `getChangeLog` asked, and `readsChanges` of what `openStream` gives."""

    partition: Any = None
    """On a Dask worker, the entry of `getPartitions` to read. Set before `connect`."""

    _on_unreadable: Callable[[Chunk], None] | None = None
    _files_are_only_parsed = False
    """With `reads_documents`: no step or destination reads `data`, so it may be of type Object."""

    def getArguments(self) -> list[dict[str, Any]]:
        """The source's options. The keys of each dict are the fields of `Argument`."""
        return []

    def getJobId(self) -> str:
        """Name the job for its lock and state. The same on every run, and free of secrets."""
        return type(self).__name__

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        """Open the source. Given a column and a mark, yield the rows from the mark on."""

    def disconnect(self) -> None:
        """Release what the source holds. Called after a failure too, even one in `connect`."""

    def getSchema(self) -> Iterable[str]:
        """The column names. Called after `connect`."""
        raise NotImplementedError(f"{type(self).__name__} must define getSchema()")

    def _is_empty(self, one: Input) -> bool:
        """Whether it has 0 bytes, as a failed export leaves it."""
        return one.checksum() == hashlib.sha256().hexdigest()

    def getDataBatch(self, batch_size: int) -> Iterator[Any]:
        """Yield lists of up to `batch_size` rows, each a dict by column name."""
        from dataloader.frames import Chunk, to_rows

        if type(self).getFrames is DataSource.getFrames:
            raise NotImplementedError(f"{type(self).__name__} must define getDataBatch()")
        batch: list[dict[str, Any]] = []
        for frame in self.getFrames(batch_size):
            chunk = frame if isinstance(frame, Chunk) else Chunk(frame)
            if chunk.unreadable:
                self._report_unreadable(chunk)
            for row in chunk.originals or to_rows(chunk.rows):
                batch.append(row)
                if len(batch) >= batch_size:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def getFrames(self, batch_size: int) -> Iterator[Any]:
        """Yield polars frames of a few MB, or chunks, which also say where the rows lie."""
        from dataloader.frames import chunk_from_rows

        number = 1
        for batch in self.getDataBatch(batch_size) or ():
            if batch is None:
                return
            rows = list(batch)
            yield chunk_from_rows(rows, number)
            number += len(rows)

    def rejectRow(
        self, row: Any, reason: str | Exception, column: str | None = None, stream: str = ""
    ) -> None:
        """In `connect` or while yielding: count a row that cannot be yielded, as a reject."""
        import polars as pl

        from dataloader.frames import Chunk, Unreadable

        cells = dict(row) if hasattr(row, "keys") else {"row": row}
        unreadable = Unreadable(None, str(reason), column=column, row=cells)
        self._report_unreadable(Chunk(pl.DataFrame(), unreadable=[unreadable], stream=stream))

    def getIncrementalColumns(self) -> Iterable[str] | None:
        """The columns that can be a cursor, or None for any."""
        return None

    def findColumns(self, names: Collection[str]) -> Iterable[str]:
        """Look further for columns that `getSchema` lacks, and return the columns known then."""
        return self.getSchema()

    def getDefaultMapping(self) -> dict[str, Any]:
        """Options such as `map_title` for items, used when none maps a body or file."""
        return {}

    def getFacets(self) -> dict[str, Any]:
        """Entries as in a facets file, used when no option gives any. Called after `getSchema`."""
        return {}

    def getSourceName(self) -> str | None:
        """The default of `--source-name`. Called before `connect`."""
        return None

    def getPrimaryKey(self) -> Sequence[str]:
        """The default of `--map-id` and `--key`. Called before `connect`."""
        return ()

    def getIndexes(self) -> Sequence[Index]:
        """The indexes and foreign keys, for `--copy-indexes`. Called after `getSchema`."""
        return ()

    def getIds(self, columns: Sequence[str]) -> Iterator[pl.DataFrame] | None:
        """These columns of every row, whatever the mark, or None. Asked after the last batch."""
        return None

    def getPartitions(self, count: int) -> Sequence[Any] | None:
        """Share the read out, in about `count` parts, or return None if it cannot be.

        Called after `connect`, in place of `getDataBatch`. Each entry, any value that pickles,
        becomes the `partition` of a new instance. Their rows, in this order, are the source's.
        """
        return None

    def getInputs(self) -> Sequence[Input]:
        """The files to read, in order. Called after `connect` and before `getSchema`."""
        return ()

    def skipInputs(self, names: Collection[str]) -> None:
        """Leave these inputs unread, as they are loaded already. Never all of them."""

    def getStreams(self) -> Iterable[Stream]:
        """The streams, in the order to deliver them. Called after `connect`, for `getSchema`."""
        return ()

    def openStream(self, stream: Stream) -> DataSource | None:
        """A source of this stream alone, or None if its rows are among this source's batches."""
        return None

    def getChildren(
        self, stream: Stream, parents: Sequence[dict[str, Any]]
    ) -> Iterable[Iterable[Any] | LoadError]:
        """For each of these rows of the stream's parent, in order, all its rows in `stream`.

        A `LoadError` in their place is saved as a reject, and the parent keeps its old children.
        """
        raise NotImplementedError(f"{type(self).__name__} must define getChildren()")

    def resumeFrom(self, position: Any) -> None:
        """Read on from this `Checkpoint`'s position, or from the start for None."""

    def acknowledge(self, position: Any) -> None:
        """Every row before this position is delivered or rejected, and the position is saved."""

    def getChangeLog(self, job: str) -> ChangeLog:
        """The log for the job with this key. Asked after `getStreams`, or alone for a reset."""
        raise NotImplementedError(f"{type(self).__name__} must define getChangeLog()")

    def readsChanges(self, stored: Mapping[Any, Any]) -> bool:
        """Before `connect`: whether it will yield only the rows that changed since `stored`.

        That is its `key_value_store` after the last run that the destination still holds.
        """
        return False

    def getDeletedIds(self) -> Iterable[Chunk]:
        """After the changes: the keys of deleted rows. One that was yielded too is kept."""
        return ()

    def _report_unreadable(self, chunk: Chunk) -> None:
        from dataclasses import replace

        if self._on_unreadable is None:
            first = chunk.unreadable[0]
            raise LoadError(f"{chunk.place(first.number) or 'A row'}: {first.reason}")
        self._on_unreadable(replace(chunk.take([]), unreadable=chunk.unreadable))


def job_id(label: str, *identity: Any) -> str:
    """A job id that is easy to type: `label`, then a digest of what is read."""
    digest = hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()
    readable = re.sub(r"[^\w.-]+", "_", label).strip("_-")[:40]
    return f"{readable or 'job'}-{digest[:10]}"
