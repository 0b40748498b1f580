"""Inputs on this machine: files, globs and pipes."""

from __future__ import annotations

import glob
import hashlib
import io
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.files.datafile import SMALL_BYTES, DataFile
from dataloader.files.locations import STANDARD_INPUT, printable
from dataloader.files.wildcards import Kind, matching_files

# File times advance in ticks, so an edit in the same tick as the last one would not show.
_TICK_SECONDS = 0.02


class LocalFile:
    __slots__ = ("_stamp", "location", "name")  # a run holds one for every file

    def __init__(self, path: str) -> None:
        self.location = path
        self.name = printable(path)
        self._stamp: str | None = None

    def start(self) -> None:
        """There is nothing to fetch."""

    def stamp(self) -> str:
        if self._stamp is None:
            try:
                status = os.stat(self.location)
            except OSError as error:
                raise self._unreadable(error) from error
            if 0 <= (age := time.time() - status.st_ctime) < _TICK_SECONDS:
                time.sleep(_TICK_SECONDS - age)
            self._stamp = _stamp(status)
        return self._stamp

    def checksum(self) -> str:
        with self.open() as file:
            if file.is_small:
                return hashlib.sha256(file.content).hexdigest()
            return sha256_of(file.stream)

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        try:
            raw = open(self.location, "rb", 0)  # noqa: SIM115
        except OSError as error:
            raise self._unreadable(error) from error
        with raw:
            status = os.fstat(raw.fileno())
            self._stamp = self._stamp or _stamp(status)
            file = DataFile(raw, self.name, self.name.rpartition("/")[2])
            file.path, file.modified = self.location, status.st_mtime
            if status.st_size <= SMALL_BYTES:
                content = raw.read(status.st_size + 1)
                file.hold(content if len(content) == status.st_size else content + raw.readall())
            else:
                file.stream = io.BufferedReader(raw)
            yield file
            if _stamp(os.fstat(raw.fileno())) != self._stamp:
                raise LoadError(
                    f"{self.name} changed while it was read. Run again once it is complete; "
                    "its writer can use another name and rename it when done."
                )

    def _unreadable(self, error: OSError) -> LoadError:
        return LoadError(f"Cannot read {self.name}: {error.strerror}.")


class Pipe:
    """Standard input or a named pipe, which can be read only once."""

    def __init__(self, path: str) -> None:
        self.location = path
        self.name = "standard input" if path == STANDARD_INPUT else printable(path)

    def start(self) -> None:
        """There is nothing to fetch."""

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        if self.location != STANDARD_INPUT:
            with open(self.location, "rb") as stream:
                yield DataFile(stream, self.name, os.path.basename(self.name))
        elif sys.stdin is None or sys.stdin.isatty():
            raise ConfigError("Nothing to read: give --source-file, or pipe the data in.")
        else:
            # A thread that waits in the buffered reader would abort the interpreter's exit.
            yield DataFile(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), self.name, "")


def is_pipe(path: str) -> bool:
    try:
        mode = stat.S_IFIFO if path == STANDARD_INPUT else os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def find_local(pattern: str, *, folders: bool = False) -> list[LocalFile | Pipe]:
    """The file of exactly this name, else the files that match it as a glob, sorted.

    With `folders`, a folder stands for all the files below it.
    """
    if is_pipe(pattern):
        return [Pipe(pattern)]
    if os.path.isdir(pattern) and folders:
        return find_local(os.path.join(glob.escape(os.path.abspath(pattern)), "**"))
    if os.path.isdir(pattern):
        raise ConfigError(
            f"{pattern} is a folder. Name its files, as in '{os.path.join(pattern, '*.csv')}', "
            "or load them as documents with --source-type filesystem."
        )
    if os.path.exists(pattern):
        return [LocalFile(os.path.abspath(pattern))]
    # The working folder's own name may hold brackets.
    absolute = os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))
    if glob.has_magic(pattern) and (matches := matching_files(absolute, _entries)):
        return list(map(LocalFile, matches))
    if glob.has_magic(pattern):
        raise ConfigError(f"No file matches {os.path.abspath(pattern)}.")
    folder, name = os.path.split(os.path.abspath(pattern))
    neighbours = glob.glob("*", root_dir=folder)
    raise ConfigError(
        f"There is no file {os.path.join(folder, name)}.{suggestion(name, neighbours)}"
    )


def _entries(folder: str) -> dict[str, Kind]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: _kind(entry) for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise LoadError(f"Cannot list {printable(folder)}: {error.strerror}.") from error


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.is_dir():
        return "linked folder" if entry.is_symlink() else "folder"
    return "file" if entry.is_file() else "other"


def sha256_of(stream: Any) -> str:
    return hashlib.file_digest(stream, "sha256").hexdigest()


def _stamp(status: os.stat_result) -> str:
    # No program can set the ctime back, as it can the mtime.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
