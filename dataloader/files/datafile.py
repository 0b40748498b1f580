"""One file's content, as a format's reader gets it."""

from __future__ import annotations

import io
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, BinaryIO

BLOCK_BYTES = 1 << 20
SMALL_BYTES = 128 << 10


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
