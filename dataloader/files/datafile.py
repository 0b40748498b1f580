"""One file's content, as a format's reader gets it, and the streams that carry it."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO

from dataloader.errors import LoadError

BLOCK_BYTES = 1 << 20
SMALL_BYTES = 128 << 10
# Below the size for which the C library maps fresh memory at each read.
_COPY_BYTES = 120 << 10
_Count = Callable[[int], None]


@dataclass(slots=True)
class DataFile:
    """A file or an archive's member, decompressed. It is valid until the next one is opened.

    A small one is held in memory, and stays valid.
    """

    stream: BinaryIO
    """Buffered, so `read(n)` is short only at the end. It may not be seekable."""
    origin: str
    """The path or URL that it came from, without secrets."""
    name: str
    """Its own name, less any suffix of compression: `orders.csv` for `in/orders.csv.gz`."""
    member: str = ""
    """Its path within an archive."""
    path: str | None = None
    """A local file that holds just these bytes, if there is one."""
    modified: float | None = None
    """When a file that needed no unpacking was last written, in seconds since 1970."""
    is_small: bool = False
    content: bytes = field(default=b"", repr=False)
    """All the bytes of a small file."""
    to_close: tuple[IO[bytes], ...] = field(default=(), repr=False)
    charset: str | None = None
    """The encoding that its web server named."""

    @property
    def label(self) -> str:
        """Names it in messages."""
        return f"{self.origin}, {self.member}" if self.member else self.origin

    def hold(self, content: bytes) -> None:
        """Read from memory from now on."""
        self.is_small, self.content, self.stream = True, content, io.BytesIO(content)

    def local_path(self) -> str:
        """The path of a seekable file with this content. Ask before reading from `stream`."""
        if self.path is None:
            suffix = PurePosixPath(self.name).suffix[:16]
            copy = tempfile.NamedTemporaryFile(suffix=suffix)  # noqa: SIM115
            self.to_close += (copy,)
            shutil.copyfileobj(self.stream, copy, BLOCK_BYTES)
            copy.flush()
            self.path = copy.name
            self.stream = open(copy.name, "rb")  # noqa: SIM115
            self.to_close += (self.stream,)
        return self.path

    def close(self) -> None:
        for stream in self.to_close:
            stream.close()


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


def metered(stream: Any, label: str, count: _Count | None = None, head: bytes = b"") -> BinaryIO:
    """Read `head` and then `stream`, telling `count` the size of each block of the latter."""
    return io.BufferedReader(_Metered(stream, label, count, head))


class _Metered(io.RawIOBase):
    def __init__(self, stream: Any, label: str, count: _Count | None, head: bytes) -> None:
        self._stream, self._label, self._count, self._head = stream, label, count, head
        # Takes what has arrived, so that the rows of a slow pipe need not wait for a full block.
        self._read = getattr(stream, "read1", stream.read)

    def fileno(self) -> int:
        if not hasattr(getattr(self._stream, "raw", self._stream), "fileno"):
            raise io.UnsupportedOperation("a tar file's member has no descriptor")
        return int(self._stream.fileno())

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
