"""Lists and opens the members of a zip or tar file, refusing unsafe and incomplete ones."""

from __future__ import annotations

import io
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from dataloader.errors import LoadError
from dataloader.files.datafile import damage_reported
from dataloader.files.locations import printable

MAX_MEMBERS = 100_000
_MAX_INDEX_BYTES = 32 << 20
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DOT_SLASH = re.compile(r"^(\./+)+(?=.)")
_ESCAPES = re.compile(r"^/|^[a-zA-Z]:/|(^|/)\.\.(/|$)|\0")


@dataclass(frozen=True)
class Member:
    name: str
    """Its path, with forward slashes, and known to stay inside the folder."""
    size: int
    open: Callable[[], IO[bytes]]
    fault: str = ""
    """Why it cannot be read."""


@contextmanager
def members_of(path: str, kind: str, label: str) -> Iterator[list[Member]]:
    """The files, in stored order, of an archive whose `kind` is "zip" or "tar"."""
    with _BoundedReader(path, label) as stream:
        members = []
        with damage_reported(label):
            for member in _zip_members(stream) if kind == "zip" else _tar_members(stream):
                if member and _ESCAPES.search(member.name):
                    raise LoadError(
                        f"{label} is refused: its member {member.name!r} would land outside "
                        "the folder. Pack it again with relative paths."
                    )
                members.append(member)
                if len(members) > MAX_MEMBERS:
                    raise _too_many(label)
        files = [member for member in members if member]
        # `tar -u` adds a file's new version after the old one.
        yield list({one.name: one for one in files}.values()) if kind == "tar" else files


def _zip_members(stream: IO[bytes]) -> Iterator[Member | None]:
    archive = zipfile.ZipFile(stream)
    for entry in archive.infolist():
        fault = ""
        if stat.S_ISLNK(entry.external_attr >> 16):
            fault = "is a link"
        elif entry.flag_bits & 1:
            fault = "is encrypted"
        elif entry.compress_type not in _ZIP_METHODS:
            fault = f"is compressed by zip method {entry.compress_type}, not by Deflate"
        name = _tidy(entry.filename)
        opener = partial(archive.open, entry)
        yield None if name.endswith("/") else Member(name, entry.file_size, opener, fault)


def _tar_members(stream: IO[bytes]) -> Iterator[Member | None]:
    archive = tarfile.TarFile(fileobj=stream)
    for entry in archive:
        fault = "" if entry.isfile() else "is a link or a device"
        opener = partial(tarfile.ExFileObject, archive, entry)
        yield None if entry.isdir() else Member(_tidy(entry.name), entry.size, opener, fault)
    # tarfile takes a missing or garbled header for the end of the archive.
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it has no end marker")


def _tidy(name: str) -> str:
    return _DOT_SLASH.sub("", printable(name).replace("\\", "/"))


def _too_many(label: str) -> LoadError:
    return LoadError(
        f"{label} is refused: an archive may hold {MAX_MEMBERS:,} members, and an index of "
        f"{_MAX_INDEX_BYTES >> 20} MB. Split it into smaller ones."
    )


class _BoundedReader(io.BufferedReader):
    """Both libraries read an index or header whole, at whatever size the file claims."""

    def __init__(self, path: str, label: str) -> None:
        super().__init__(io.FileIO(path))
        self._label = label

    def read(self, size: Any = -1, /) -> bytes:
        if size and size > _MAX_INDEX_BYTES:
            raise _too_many(self._label)
        return super().read(size)
