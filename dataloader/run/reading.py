"""Takes rows from a source, on the caller's thread, and passes them on as chunks."""

from __future__ import annotations

import threading
import time
from contextlib import closing, suppress
from typing import Any, Protocol

from dataloader.errors import LoadError
from dataloader.frames import Chunk, chunk_from_rows
from dataloader.frames.merging import can_merge, merge
from dataloader.run.batches import Batches
from dataloader.run.conveyor import Maker

_CHUNK_BYTES = 4_000_000
_FIRST_ROWS = 1000
_MOST_ROWS = 10_000
_LINGER_SECONDS = 0.25


class Receiver(Protocol):
    def put(self, make: Maker) -> None:
        """Queue a chunk. Once one has failed, every later call must fail too."""

    def look_ahead(self, chunk: Chunk) -> bool:
        """See rows past the limit. Return whether more are needed."""


class Reader:
    """Gathers small batches into chunks; a source that pauses has its rows sent on."""

    def __init__(self, batches: Batches, limit: int | None, conveyor: Receiver) -> None:
        self._batches = batches
        self._allowed = float("inf") if limit is None else limit
        self._conveyor = conveyor
        self._rows: list[dict[Any, Any]] = []
        self._chunks: list[Chunk] = []
        self._chunk_bytes = 0
        self._rows_per_chunk = _FIRST_ROWS
        self._next_number = 1
        self._flushed_at = time.monotonic()
        self._lock = threading.RLock()
        batches.source._on_unreadable = self._add_chunk

    def read(self) -> None:
        done = threading.Event()
        threading.Thread(target=self._flush_when_idle, args=[done], daemon=True).start()
        try:
            with closing(self._batches):
                self._take()
        except LoadError:
            self._flush()  # so that the next run need not send these rows
            raise
        finally:
            done.set()
        self._flush()

    def _take(self) -> None:
        for batch in self._batches:
            if isinstance(batch, Chunk):
                self._add_chunk(batch)
            else:
                self._add_rows(batch)
            if not self._allowed:
                self._flush()
                chunk = batch if isinstance(batch, Chunk) else chunk_from_rows(batch)
                if not self._conveyor.look_ahead(chunk):
                    return

    def _add_chunk(self, chunk: Chunk) -> None:
        with self._lock:
            if len(chunk) > self._allowed:
                chunk = chunk.head(int(self._allowed))
            self._allowed -= len(chunk)
            # A cell takes 16 bytes however short it is.
            size = int(chunk.rows.estimated_size()) + 16 * chunk.rows.height * chunk.rows.width
            is_small = size < _CHUNK_BYTES // 4
            if self._rows or (
                self._chunks and not (is_small and can_merge(self._chunks[0], chunk))
            ):
                self._flush()
            self._chunks.append(chunk)
            self._chunk_bytes += size
            if not is_small or self._chunk_bytes > _CHUNK_BYTES or len(self._chunks) >= 1000:
                self._flush()

    def _add_rows(self, rows: list[dict[Any, Any]]) -> None:
        if len(rows) > self._allowed:
            rows = rows[: int(self._allowed)]
        self._allowed -= len(rows)
        with self._lock:
            start = 0
            while start < len(rows):
                room = max(1, self._rows_per_chunk - len(self._rows))
                self._rows += rows[start : start + room]
                start += room
                if len(self._rows) >= self._rows_per_chunk:
                    self._flush()

    def _flush(self) -> None:
        with self._lock:
            if self._chunks:
                chunks, self._chunks, self._chunk_bytes = self._chunks, [], 0
                self._conveyor.put(lambda: merge(chunks))
            rows, first = self._rows, self._next_number
            if rows:
                self._rows = []
                self._next_number += len(rows)
                self._conveyor.put(lambda: self._to_chunk(rows, first))
            self._flushed_at = time.monotonic()

    def _to_chunk(self, rows: list[dict[Any, Any]], first_number: int) -> Chunk:
        chunk = chunk_from_rows(rows, first_number)
        # A Python value takes about 60 bytes more than its place in a frame.
        row_bytes = chunk.rows.estimated_size() / len(rows) + 60 * len(rows[0]) + 1
        self._rows_per_chunk = max(1, min(_MOST_ROWS, int(2 * _CHUNK_BYTES / row_bytes)))
        return chunk

    def _flush_when_idle(self, done: threading.Event) -> None:
        # A failure further on stays in the conveyor, and reaches the reading thread from there.
        with suppress(Exception):
            while not done.wait(_LINGER_SECONDS / 2):
                if time.monotonic() - self._flushed_at > _LINGER_SECONDS:
                    self._flush()
