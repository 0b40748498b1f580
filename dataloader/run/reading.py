"""Takes rows from a source, on the caller's thread, and passes them on as chunks."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, Protocol

from dataloader.errors import LoadError
from dataloader.frames import MIXED, Chunk, chunk_from_rows
from dataloader.frames.chunk import can_merge, merge
from dataloader.plugins.session import SourceSession
from dataloader.run.stages import Maker
from dataloader.threads import start_thread

_CHUNK_BYTES = 4_000_000
_SMALL_BYTES = _CHUNK_BYTES // 4
_LARGE_ROW_BYTES = 16 << 20
_MOST_ROWS = 1000
_LINGER_SECONDS = 0.25


class Receiver(Protocol):
    def put(self, make: Maker) -> None:
        """Queue a chunk. Once one has failed, every later call must fail too."""

    def drain(self) -> None:
        """Wait until the queued chunks take no more memory."""

    def look_ahead(self, chunk: Chunk) -> bool:
        """See rows past the limit. Return whether more are needed."""


class ChunkReader:
    """Gathers small batches into chunks; a source that pauses has its rows sent on."""

    def __init__(
        self,
        session: SourceSession,
        limit: int | None,
        receiver: Receiver,
        *,
        keeps_dicts: bool = True,
    ) -> None:
        """Templates get a plugin's own dicts as `row`, which `keeps_dicts` is for."""
        self._keeps_dicts = keeps_dicts
        self._frames_suffice = not keeps_dicts
        """Whether rows that go into a frame at once need no other copy."""
        self._session = session
        self._allowed = float("inf") if limit is None else limit
        self._receiver = receiver
        self._rows: list[dict[Any, Any]] = []
        self._chunks: list[Chunk] = []
        self._chunk_bytes = 0
        self._rows_per_frame = _MOST_ROWS
        self._next_number = 1
        self._flushed_at = time.monotonic()
        self._lock = threading.RLock()
        session.on_reject(self._add_chunk)

    def read(self) -> None:
        done = threading.Event()
        start_thread(lambda: self._flush_when_idle(done), "linger")
        try:
            with closing(self._session.batches()) as batches:
                self._take(batches)
        except LoadError:
            self._flush()  # so that the next run need not send these rows
            raise
        finally:
            done.set()
        self._flush()

    def _take(self, batches: Iterable[Chunk | list[dict[Any, Any]]]) -> None:
        for batch in batches:
            if isinstance(batch, Chunk):
                self._add_chunk(batch)
            else:
                self._add_rows(batch)
            if not self._allowed:
                self._flush()
                chunk = batch if isinstance(batch, Chunk) else chunk_from_rows(batch)
                if not self._receiver.look_ahead(chunk):
                    return

    def _add_chunk(self, chunk: Chunk) -> None:
        with self._lock:
            if len(chunk) > self._allowed:
                chunk = chunk.head(int(self._allowed))
            self._allowed -= len(chunk)
            self._gather_rows()
            self._gather(chunk, _size(chunk))

    def _add_rows(self, rows: list[dict[Any, Any]]) -> None:
        if len(rows) > self._allowed:
            rows = rows[: int(self._allowed)]
        self._allowed -= len(rows)
        with self._lock:
            start = 0
            while start < len(rows):
                room = max(1, self._rows_per_frame - len(self._rows))
                part = rows[start : start + room]
                start += room
                is_enough = len(self._rows) + len(part) > self._rows_per_frame * 3 // 4
                needs_copy = not (is_enough and self._frames_suffice)
                self._rows += self._session.detached(part) if needs_copy else part
                if is_enough:
                    self._gather_rows()

    def _gather_rows(self) -> None:
        """Make a frame of the dicts at once: that is twice as fast while the CPU caches them."""
        rows, self._rows = self._rows, []
        if not rows:
            return
        chunk = chunk_from_rows(rows, self._next_number)
        if self._frames_suffice and MIXED in chunk.rows.dtypes:  # a lazy value may be in there
            self._frames_suffice = False
            chunk = chunk_from_rows(self._session.detached(rows), self._next_number)
        self._next_number += len(rows)
        size = _size(chunk) + 1
        self._rows_per_frame = max(1, min(_MOST_ROWS, len(rows) * _SMALL_BYTES * 3 // (4 * size)))
        if not self._keeps_dicts:
            chunk.originals = None
        self._gather(chunk, size)

    def _gather(self, chunk: Chunk, size: int) -> None:
        is_small = size < _SMALL_BYTES
        if self._chunks and not (is_small and can_merge(self._chunks[0], chunk)):
            self._send()
        self._chunks.append(chunk)
        self._chunk_bytes += 2 * size if chunk.originals else size
        if not is_small or self._chunk_bytes > _CHUNK_BYTES or len(self._chunks) >= 1000:
            self._send()
        if size > _LARGE_ROW_BYTES * max(1, len(chunk)):  # each stage would hold one such file
            self._receiver.drain()

    def _send(self) -> None:
        if chunks := self._chunks:
            self._chunks, self._chunk_bytes = [], 0
            self._receiver.put(lambda: merge(chunks))
        self._flushed_at = time.monotonic()

    def _flush(self) -> None:
        with self._lock:
            self._gather_rows()
            self._send()

    def _flush_when_idle(self, done: threading.Event) -> None:
        # A failure further on stays in the receiver, and reaches the reading thread from there.
        with suppress(Exception):
            while not done.wait(_LINGER_SECONDS / 2):
                if time.monotonic() - self._flushed_at > _LINGER_SECONDS:
                    self._flush()


def _size(chunk: Chunk) -> int:
    # A cell takes 16 bytes however short it is.
    return chunk.size() + 16 * chunk.rows.height * chunk.rows.width
