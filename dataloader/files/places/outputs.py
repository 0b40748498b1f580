"""Where an output file lies, and how a finished draft takes its place in one step."""

from __future__ import annotations

import fcntl
import os
import posixpath
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, cast

from dataloader.errors import ConfigError, LoadError
from dataloader.files.access import Access
from dataloader.files.locations import public_name, remote_path, scheme_of
from dataloader.files.places.server import FileStatus, Upload, WritableServer
from dataloader.threads import start_thread

_FLUSH_SECONDS = 0.25


class Output(ABC):
    """Making one touches nothing."""

    name: str

    def __init__(self) -> None:
        self._resources = ExitStack()

    @abstractmethod
    def check(self, *, makes_folders: bool) -> None:
        """Raise `ConfigError` if no file can be written here."""

    @abstractmethod
    def status(self) -> FileStatus | None: ...

    @abstractmethod
    def open(self) -> AbstractContextManager[BinaryIO]:
        """For a look at a small part of the file."""

    @abstractmethod
    def local_path(self) -> Path:
        """For reading all of it."""

    @abstractmethod
    def new_draft(self, job: str, stage: str) -> BinaryIO:
        """An empty file on this machine, which lasts until `close`."""

    def turn(self) -> AbstractContextManager[object]:
        """Jobs that add to one file take turns, or each would drop the other's lines."""
        return nullcontext()

    @abstractmethod
    def publish(self, upload: Upload) -> None:
        """Call in a `turn`, with a flushed draft."""

    def close(self) -> None:
        with suppress(OSError):  # a full disk fails again on the buffered rest
            self._resources.close()

    def _hidden_name(self, name: str, job: str, stage: str) -> str:
        # The same name on every run, so that the next run removes what a killed one left.
        return f".{name[:100]}.{job}.{stage}"


def output_at(location: str, access: Access) -> Output:
    return RemoteOutput(location, access) if scheme_of(location) else LocalOutput(location)


class LocalOutput(Output):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path).expanduser().resolve()
        self.name = str(self._path)

    def check(self, *, makes_folders: bool) -> None:
        folder = next(one for one in self._path.parents if one.exists() or not makes_folders)
        if self._path.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise _unwritable(self.name)

    def status(self) -> FileStatus | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return FileStatus(status.st_size, status.st_mtime_ns)

    def open(self) -> BinaryIO:
        return self._path.open("rb")

    def local_path(self) -> Path:
        return self._path

    def new_draft(self, job: str, stage: str) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        path = self._path.with_name(self._hidden_name(self._path.name, job, stage))
        draft = self._resources.enter_context(path.open("w+b"))
        self._resources.callback(path.unlink, missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copymode(self._path, path)
        ended = threading.Event()
        self._resources.callback(ended.set)
        start_thread(lambda: _flush_until(ended, path), "flush")
        return draft

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(self._folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(self._folder)

    def publish(self, upload: Upload) -> None:
        os.fsync(upload.content.fileno())
        os.replace(upload.content.name, self._path)
        os.fsync(self._folder)


def _flush_until(ended: threading.Event, path: Path) -> None:
    """Let the disk work during the load. With a descriptor of its own, this hides no error."""
    while not ended.wait(_FLUSH_SECONDS):
        with suppress(OSError), path.open("rb") as draft:
            os.fsync(draft.fileno())


class RemoteOutput(Output):
    """A server has no turns, so an append fails if another job's came first."""

    def __init__(self, url: str, access: Access) -> None:
        from dataloader.files.places.connect import connect
        from dataloader.files.places.hosts import Connections

        super().__init__()
        self._url, self._path, self.name = url, remote_path(url), public_name(url)
        if scheme_of(url) == "s3" and access.s3_endpoint:
            self.name += f" at {public_name(access.s3_endpoint)}"
        self._servers = Connections(lambda: cast(WritableServer, connect(url, access)))
        self._resources.callback(self._servers.close)
        self._copies: dict[FileStatus | None, Path] = {}

    def check(self, *, makes_folders: bool) -> None:
        with self._server() as server:
            if not server.can_hold(self._path, makes_folders=makes_folders):
                raise _unwritable(self.name)

    def status(self) -> FileStatus | None:
        with self._server() as server, suppress(FileNotFoundError):
            return server.version(self._path)
        return None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._server() as server, server.reader(self._path) as file:
            yield file

    def local_path(self) -> Path:
        from dataloader.files.places.hosts import check_length

        if (status := self.status()) not in self._copies:
            copy = self._resources.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
            with self._server() as server:
                server.download(self._path, copy)
            if self.status() != status:
                raise LoadError(f"{self.name} changed while it was read. Run again.")
            copy.flush()
            check_length(self._url, copy.tell(), status.size if status else None)
            self._copies[status] = Path(copy.name)
        return self._copies[status]

    def new_draft(self, job: str, stage: str) -> BinaryIO:
        self._job = job
        return self._resources.enter_context(tempfile.TemporaryFile())

    def publish(self, upload: Upload) -> None:
        folder, name = posixpath.split(self._path)
        beside = posixpath.join(folder, self._hidden_name(name, self._job, "part"))
        with self._server() as server:
            if not server.upload(upload, self._path, beside):
                raise LoadError(
                    f"{self.name} changed while this run was adding to it, so nothing was added. "
                    "Run again."
                )

    @contextmanager
    def _server(self) -> Iterator[WritableServer]:
        from dataloader.files.places.connect import faults_reported

        with self._servers.borrow() as server, faults_reported(self._url):
            yield server


def _unwritable(name: str) -> ConfigError:
    return ConfigError(
        f"Cannot write {name}. Give --destination a file in a folder or bucket that exists "
        "and is writable."
    )
