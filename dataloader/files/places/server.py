"""What the FTP, SFTP and S3 servers have in common."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, BinaryIO, Literal, Protocol


@dataclass(frozen=True)
class FileStatus:
    """What a server says of a file without sending it."""

    size: int | None
    modified: float | None
    etag: str | None = None

    @property
    def stamp(self) -> str | None:
        # Without a time or an ETag there is no stamp: the size alone would miss an edit.
        mark = self.etag or self.modified
        return f"{self.size}:{mark}" if mark else None


Entry = FileStatus | Literal["folder", "linked folder"]


class Server(Protocol):
    """What our filesystems add to fsspec's. A path that is not there is a FileNotFoundError."""

    def entries(self, folder: str) -> dict[str, Entry]:
        """By name. `folder` ends in a slash, and the name of a folder in it may."""

    def version(self, path: str) -> FileStatus: ...

    def download(self, path: str, target: IO[bytes]) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Upload:
    content: BinaryIO
    extends: bool = False
    """It begins with the file as it was, so it must take the place of no other version."""
    old: FileStatus | None = None
    """That version. None if there was no file."""

    @property
    def size(self) -> int:
        return os.fstat(self.content.fileno()).st_size


class WritableServer(Server, Protocol):
    def can_hold(self, path: str, *, makes_folders: bool) -> bool:
        """Whether a file could be there, as far as that shows without writing."""

    def reader(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A file that seeks, and fetches little more than is read."""

    def upload(self, upload: Upload, path: str, beside: str) -> bool:
        """Replace the file in one step, or return False if it is not the one that is extended.

        The content may wait at `beside` until it is complete.
        """
