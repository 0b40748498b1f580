"""Holds chunks on disk until they can go on, as when reading ahead for a column."""

from __future__ import annotations

import copyreg
import pickle
import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

import polars as pl

from dataloader.errors import LoadError
from dataloader.frames.chunk import Chunk
from dataloader.frames.names import match_column

T = TypeVar("T")


def dump(entry: object, file: IO[bytes]) -> None:
    """Pickle it, with only their own text in its frames.

    Columns that were cut from one stack share its buffers, and polars would write those for each.
    """
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, pl.DataFrame: _packed}
    pickler.dump(entry)


def _packed(frame: pl.DataFrame) -> tuple[Any, ...]:
    if any(one.is_object() for one in frame.dtypes):  # Arrow would write only their addresses
        raise pickle.PicklingError("a column of Python objects cannot be held on disk")
    # polars locks a frame while it writes, and deadlocks with a thread that reads the same one.
    stream = frame.clone().write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return _unpacked, (stream.getvalue(),)


def _unpacked(stream: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(stream)


class Spool(Generic[T]):
    """A list in a nameless temporary file, so that holding rows back takes no memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def append(self, entry: T) -> None:
        try:
            offset = self._file.seek(0, 2)
            dump(entry, self._file)
            self._file.flush()
        except OSError as error:
            raise LoadError(
                f"Cannot hold rows in {tempfile.gettempdir()}: {error.strerror or error}. "
                "Make room there, or set TMPDIR to another folder."
            ) from error
        self._offsets.append(offset)

    def __getitem__(self, index: int) -> T:
        self._file.seek(self._offsets[index])
        entry: T = pickle.load(self._file)
        return entry

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def close(self) -> None:
        with suppress(OSError):  # a full disk fails again on the buffered rest
            self._file.close()


class Lookahead:
    """Reads chunks early to learn their columns, and gives them back in order."""

    def __init__(self, chunks: Generator[Chunk, None, None]) -> None:
        self.columns: dict[str, None] = {}
        self._chunks = chunks
        self._first: list[Chunk] = []
        self._later: Spool[Chunk] | None = None

    def find_more_columns(self) -> bool:
        """Read on until a chunk brings a new column. False at the end of the input."""
        known = len(self.columns)
        for chunk in self._chunks:
            if not self._first:
                self._first.append(chunk)
            else:
                self._later = self._later or Spool()
                self._later.append(chunk)
            self.columns.update(dict.fromkeys(chunk.rows.columns))
            if len(self.columns) > known:
                return True
        return False

    def find_columns(self, names: Collection[str]) -> None:
        """Read on until each of these columns has been seen, or the input ends."""
        while any(match_column(name, self.columns) is None for name in names):
            if not self.find_more_columns():
                return

    def __iter__(self) -> Iterator[Chunk]:
        if self._first:
            yield self._first.pop()
        yield from self._later or ()
        yield from self._chunks

    def close(self) -> None:
        self._chunks.close()
        if self._later:
            self._later.close()
