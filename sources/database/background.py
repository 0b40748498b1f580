"""Reads a result, whole or in ranges, on other threads: so work overlaps and Ctrl-C is prompt."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import KIND, MIXED, Chunk, Spool, Unreadable, to_rows, to_values
from dataloader.sql import databases
from dataloader.sql.reader import QueryReader, ResultColumn, Selection
from dataloader.sql.snapshots import CANCEL_SECONDS, Readers
from dataloader.threads import prefetch, start_thread

T = TypeVar("T")

_CHUNK_ROWS = 20_000
_PARTITION_ROWS = 200_000


def in_background(function: Callable[..., T], *arguments: Any) -> T:
    [result] = prefetch(function(*arguments) for _ in range(1))
    return result


class BackgroundRead:
    """One reader, which is given back after its one read."""

    def __init__(self, readers: Readers, subject: str) -> None:
        self.readers = readers
        doing = f"Cannot read {subject}"
        self._errors = partial(databases.translated_errors, readers.engine, doing)
        self._in_use = threading.Lock()
        self._is_closed = False
        self._reading = ExitStack()
        self.reader: QueryReader = self.call(readers.take)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that uses the connection."""
        [result] = prefetch(self._guarded(function(*arguments) for _ in range(1)))
        return result

    def chunks(
        self,
        columns: Sequence[ResultColumn],
        selections: Iterable[Selection],
        cursor: ResultColumn | None = None,
    ) -> Iterator[Chunk]:
        """At least one chunk, so that an empty result still tells its types."""
        number = 1
        names = [column.name for column in columns]
        strict = [one for one in columns if self.reader.rejects_misfits(one, one == cursor)]
        with closing(self._blocks(selections)) as blocks:
            for block in blocks:
                cells = self.reader.parse(block, columns)
                rows = pl.DataFrame(list(map(pl.Series.alias, cells, names)))
                for part in rows.iter_slices(_CHUNK_ROWS):
                    yield _without_misfits(Chunk(part, numbering=number, has_nulls=True), strict)
                    number += part.height
        if number == 1:
            schema = {column.name: column.dtype for column in columns}
            yield Chunk(pl.DataFrame(schema=schema), has_nulls=True)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        is_idle = not self._in_use.locked()
        if not is_idle:
            # Cancelling opens a connection, which may hang on a dead network.
            start_thread(self._cancel, "cancel").join(CANCEL_SECONDS)
        self._reading.close()
        # A driver may crash if its connection is closed under a running call.
        if self._in_use.acquire(timeout=CANCEL_SECONDS):
            self.readers.give_back(self.reader, is_idle=is_idle)

    def _cancel(self) -> None:
        with suppress(LoadError), self._errors():
            self.reader.cancel()

    def _guarded(self, values: Iterable[T]) -> Iterator[T]:
        with self._in_use, self._errors():
            yield from values

    def _blocks(self, selections: Iterable[Selection]) -> Generator[Any, None, None]:
        def of_all() -> Iterator[Any]:
            for selection in selections:
                yield from self.reader.blocks(selection)

        blocks = prefetch(self._guarded(of_all()))
        self._reading.callback(blocks.close)
        with closing(blocks):
            if self.reader.may_keep_server_waiting:
                yield from blocks
                self.close()
                return
            with closing(Spool[Any]()) as spool:
                for block in blocks:
                    spool.append(block)
                self.close()
                yield from spool


def _without_misfits(chunk: Chunk, strict: Sequence[ResultColumn]) -> Chunk:
    """Reject the rows in which one of these time or text columns holds another kind of value."""
    loose = [column for column in strict if chunk.rows[column.name].dtype == MIXED]
    if not loose:
        return chunk
    rejected: dict[int, Unreadable] = {}
    for column in loose:
        kinds = chunk.rows[column.name].alias("").struct.field(KIND)
        indexes = (kinds != column.kind).arg_true().to_list()
        for index, row in zip(indexes, to_rows(chunk.rows.gather(indexes)), strict=True):
            expected = "a date of the years 1 to 9999" if column.is_time else "valid UTF-8"
            reason = f"{row[column.name][:40]!r} is not {expected}"
            rejected[index] = Unreadable(chunk.numbers[index], reason, "", column.name, row)
    kept = chunk.take([index for index in range(len(chunk)) if index not in rejected])
    kept.rows = kept.rows.with_columns(
        pl.Series(column.name, to_values(kept.rows[column.name]), column.dtype) for column in loose
    )
    kept.unreadable = [rejected[index] for index in sorted(rejected)]
    return kept


def key_ranges(
    reader: QueryReader, whole: Selection, key: ResultColumn, count: int
) -> list[Selection]:
    """About `count` parts of equal size. Together they cover any key, also NULL and new ones."""
    keys = reader.statement(replace(whole, columns=[key], order_by=None), names=["k"])
    [(total,)] = reader.rows(f"SELECT COUNT(k) FROM ({keys}) s", whole.start)
    size = max(1, min(_PARTITION_ROWS, -(-total // count)))
    numbered = f"SELECT k, ROW_NUMBER() OVER (ORDER BY k) AS n FROM ({keys}) s WHERE k IS NOT NULL"
    found = reader.rows(
        f"SELECT k FROM ({numbered}) r WHERE n > 1 AND (n - 1) % {size} = 0", whole.start
    )
    # SQLite may hold anything in the column.
    bounds = sorted({bound for (bound,) in found if isinstance(bound, int)})
    if not bounds:
        return [whole]
    name = reader.reference(key)
    ranges = [
        f"{name} < {bounds[0]}",
        *(f"{name} >= {low} AND {name} < {high}" for low, high in pairwise(bounds)),
        f"{name} >= {bounds[-1]} OR {name} IS NULL",  # last, or those rejects would stop the run
    ]
    return [
        replace(whole, where=f"({whole.where}) AND ({one})" if whole.where else one)
        for one in ranges
    ]
