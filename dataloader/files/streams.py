"""Binary streams that count what passes, and turn damage into a message."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

from dataloader.errors import LoadError
from dataloader.files.datafile import BLOCK_BYTES

# Below the size for which the C library maps fresh memory at each read.
_COPY_BYTES = 120 << 10


@contextmanager
def damage_reported(label: str) -> Iterator[None]:
    """Turn a decompressor's or an archive reader's complaint into a `LoadError`."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:  # each library has its own classes, and some raise built-in ones
        if isinstance(error, OSError) and error.errno:
            raise LoadError(f"Cannot unpack {label}: {error.strerror}.") from error
        raise LoadError(
            f"{label} is truncated or damaged ({error}). Get a complete copy, then run again."
        ) from error


def fill_and_close(descriptor: int, read: Callable[[int], bytes]) -> None:
    """Copy into a descriptor: for small files, a file object costs a third more."""
    try:
        while block := read(_COPY_BYTES):
            while block:
                block = block[os.write(descriptor, block) :]
    finally:
        os.close(descriptor)


def metered(
    stream: IO[bytes] | io.BufferedIOBase,
    label: str,
    count: Callable[[int], None] | None = None,
    head: bytes = b"",
) -> BinaryIO:
    """Read `head` and then `stream`, telling `count` the size of each block of the latter."""
    return io.BufferedReader(_Metered(stream, label, count, head))


class _Metered(io.RawIOBase):
    def __init__(
        self,
        stream: IO[bytes] | io.BufferedIOBase,
        label: str,
        count: Callable[[int], None] | None,
        head: bytes,
    ) -> None:
        self._stream, self._label, self._count, self._head = stream, label, count, head
        # Takes what has arrived, so that the rows of a slow pipe need not wait for a full block.
        self._read = getattr(stream, "read1", stream.read)

    def fileno(self) -> int:
        if not hasattr(getattr(self._stream, "raw", self._stream), "fileno"):
            raise io.UnsupportedOperation("a tar file's member has no descriptor")
        return self._stream.fileno()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._head:
            block, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        else:
            with damage_reported(self._label):
                block = self._read(min(len(buffer), BLOCK_BYTES))
            if self._count:
                self._count(len(block))
        buffer[: len(block)] = block
        return len(block)
