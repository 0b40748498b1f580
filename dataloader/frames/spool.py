"""Holds chunks on disk until they can go on."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from dataloader.errors import LoadError

T = TypeVar("T")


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
            pickle.dump(entry, self._file, pickle.HIGHEST_PROTOCOL)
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
