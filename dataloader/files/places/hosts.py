"""Finds and downloads files on an FTP, SFTP or S3 host, over a pool of connections."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from glob import has_magic
from typing import IO, TYPE_CHECKING, Generic, TypeVar
from urllib.parse import quote

from dataloader.errors import ConfigError, LoadError
from dataloader.files.access import Access
from dataloader.files.cache import Copy, Fetched
from dataloader.files.locations import public_name, remote_path, scheme_of, split_url
from dataloader.files.places.connect import connect, faults_reported
from dataloader.files.places.server import FileStatus, Server
from dataloader.files.places.wildcards import Kind, matching_files
from dataloader.retry import Retry

if TYPE_CHECKING:
    from requests import Session

# Servers drop a connection that has been idle for a minute or more.
_IDLE_SECONDS = 30

Target = Callable[[int | None], IO[bytes]]
"""Opens the file to download into, empty, given the size that is expected."""


C = TypeVar("C", bound="Server | Session")


class Connections(Generic[C]):
    """Lends each connection to one thread at a time, and opens more as needed."""

    def __init__(self, open_one: Callable[[], C]) -> None:
        self._open_one = open_one
        self._idle: list[tuple[C, float]] = []

    @contextmanager
    def borrow(self) -> Iterator[C]:
        connection = self._take_idle() or self._open_one()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _take_idle(self) -> C | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS:
                    return connection
                connection.close()
        return None


class ServerHost:
    def __init__(self, url: str, access: Access, retry: Retry) -> None:
        self._access, self._retry = access, retry
        self._servers = Connections(lambda: connect(url, access))

    def find(self, url: str, *, folders: bool) -> dict[str, FileStatus | None]:
        """The URLs of the files that `url` names, with what a listing says of each."""
        with self._servers.borrow() as server, faults_reported(url):
            found = _list(server, url, folders)
            self._settle(server, url, found)
        if not found:
            raise ConfigError(f"No file matches {public_name(url)}.")
        return {_beside(url, path): version for path, version in found.items()}

    def fetch(
        self, url: str, listed: FileStatus | None, copy: Copy | None, target: Target
    ) -> Fetched | None:
        """Download the file, or return None if `copy` is still good."""
        assert listed
        if copy and copy.version and copy.version == listed.stamp:
            return None
        path = remote_path(url)
        with self._servers.borrow() as server, faults_reported(url), target(listed.size) as file:
            server.download(path, file)
            if server.version(path).stamp != listed.stamp:
                raise LoadError(
                    f"{public_name(url)} changed while it was downloaded. Run again once it is "
                    "complete; --settle sets how long a file must have stayed the same."
                )
            check_length(url, file.tell(), listed.size)
        return Fetched(listed.stamp, listed.modified, listed.etag)

    def close(self) -> None:
        self._servers.close()

    def _settle(self, server: Server, url: str, found: dict[str, FileStatus]) -> None:
        """Wait until the files that may still be arriving have stayed the same for a while."""
        quiet = self._access.settle
        deadline = time.monotonic() + self._retry.seconds
        # An S3 object, which has an ETag, appears whole.
        times = {path: one.modified or 0 for path, one in found.items() if not one.etag}
        fresh = [path for path, modified in times.items() if time.time() - modified < quiet]
        while fresh and quiet and not self._retry.stop.wait(quiet):
            now = {path: server.version(path) for path in fresh}
            fresh = [path for path in fresh if now[path] != found[path]]
            found.update(now)
            if fresh and time.monotonic() > deadline:
                raise LoadError(
                    f"{public_name(_beside(url, fresh[0]))} is still being written. Run again "
                    "later; --retry-seconds sets how long to wait."
                )


def check_length(url: str, received: int, declared: int | None) -> None:
    if declared is not None and received != declared:
        raise LoadError(
            f"{public_name(url)} is truncated: {received:,} of {declared:,} bytes came. Run again."
        )


def _list(server: Server, url: str, folders: bool) -> dict[str, FileStatus]:
    pattern = remote_path(url)
    versions: dict[str, FileStatus] = {}

    def entries(folder: str) -> dict[str, Kind]:
        try:
            listing = server.entries(folder)
        except FileNotFoundError:
            return {}
        versions.update((folder + n, one) for n, one in listing.items() if not isinstance(one, str))
        return {name: one if isinstance(one, str) else "file" for name, one in listing.items()}

    if not pattern.endswith("/") and "*" not in pattern:
        try:
            return {pattern: server.version(pattern)}
        except FileNotFoundError:
            if not (has_magic(pattern) or folders):
                raise
    if folders and not has_magic(pattern):
        pattern = pattern.removesuffix("/") + "/**"
    elif pattern.endswith("/"):
        pattern += "*"
    if scheme_of(url) != "s3":  # in a key, each slash counts
        pattern = re.sub("//+", "/", pattern)
    return {path: versions[path] for path in matching_files(pattern, entries)}


def _beside(url: str, path: str) -> str:
    """The URL of another path on the same server."""
    scheme = scheme_of(url)
    return (
        f"{scheme}://{split_url(url).netloc}{path if scheme == 's3' else quote(os.fsencode(path))}"
    )
