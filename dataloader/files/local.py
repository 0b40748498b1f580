"""Inputs on this machine: files, globs and pipes."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.files.datafile import DataFile

STANDARD_INPUT = "-"
# File times advance in ticks, so an edit in the same tick as the last one would not show.
_TICK_SECONDS = 0.02


class LocalFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = printable(path)
        self._stamp: str | None = None

    def stamp(self) -> str:
        if self._stamp is None:
            with self._explained():
                status = os.stat(self.path)
            if 0 <= (age := time.time() - status.st_ctime) < _TICK_SECONDS:
                time.sleep(_TICK_SECONDS - age)
            self._stamp = _stamp(status)
        return self._stamp

    def checksum(self) -> str:
        with self._open() as stream:
            return _digest(stream)

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        with self._open() as stream:
            yield DataFile(stream, self.name, os.path.basename(self.name), path=self.path)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with self._explained():
            stream = open(self.path, "rb")  # noqa: SIM115
        with stream:
            self._stamp = self._stamp or _stamp(os.fstat(stream.fileno()))
            yield stream
            if _stamp(os.fstat(stream.fileno())) != self._stamp:
                raise LoadError(
                    f"{self.name} changed while it was read. Run again once it is complete; "
                    "its writer can use another name and rename it when done."
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LoadError(f"Cannot read {self.name}: {error.strerror}.") from error


class Pipe:
    """Standard input or a named pipe, which can be read only once."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else printable(path)

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        if self.path != STANDARD_INPUT:
            with open(self.path, "rb") as stream:
                yield DataFile(stream, self.name, os.path.basename(self.name))
        elif sys.stdin is None or sys.stdin.isatty():
            raise ConfigError("Nothing to read: give --source-file, or pipe the data in.")
        else:
            yield DataFile(sys.stdin.buffer, self.name, "")


def is_pipe(path: str) -> bool:
    try:
        mode = stat.S_IFIFO if path == STANDARD_INPUT else os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def find_local(pattern: str) -> list[LocalFile | Pipe]:
    """The file of exactly this name, else the files that match it as a glob, sorted."""
    if is_pipe(pattern):
        return [Pipe(pattern)]
    if os.path.isdir(pattern):
        raise ConfigError(
            f"{pattern} is a folder. Name its files, as in '{os.path.join(pattern, '*.csv')}', "
            "or load them as documents with --source-type filesystem."
        )
    if os.path.exists(pattern):
        return [LocalFile(os.path.abspath(pattern))]
    matches = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if matches:
        return [LocalFile(os.path.abspath(match)) for match in matches]
    if glob.has_magic(pattern):
        raise ConfigError(f"No file matches {os.path.abspath(pattern)}.")
    folder, name = os.path.split(os.path.abspath(pattern))
    neighbours = glob.glob("*", root_dir=folder)
    raise ConfigError(
        f"There is no file {os.path.join(folder, name)}.{suggestion(name, neighbours)}"
    )


def printable(path: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, so that it can be stored."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _digest(stream: BinaryIO) -> str:
    return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[arg-type]


def _stamp(status: os.stat_result) -> str:
    # No program can set the ctime back, as it can the mtime.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
