"""Finds remote files and fetches them side by side, through the cache."""

from __future__ import annotations

import io
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from dataloader.errors import ConfigError, LoadError
from dataloader.files.access import Access
from dataloader.files.cache import Copy, DownloadCache, Slot
from dataloader.files.datafile import SMALL_BYTES, DataFile
from dataloader.files.http import credentials_digest
from dataloader.files.locations import (
    file_name,
    is_http,
    local_path,
    public_name,
    scheme_of,
    split_url,
)
from dataloader.files.places.hosts import ServerHost
from dataloader.files.places.local import LocalFile, Pipe, find_local
from dataloader.files.places.server import FileStatus
from dataloader.files.places.web import WebHost
from dataloader.retry import DEFAULT_SECONDS, Retry
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)


class Downloads(AbstractContextManager["Downloads"]):
    """Use it in a `with` block. `options` are a file source's, such as `source_header`.

    The cache is `cache/` below `meta_db_dir` or, with `dry_run`, a temporary folder.
    """

    def __init__(
        self,
        meta_db_dir: str | Path,
        retry_seconds: float = DEFAULT_SECONDS,
        dry_run: bool = False,
        **options: Any,
    ) -> None:
        self.found: list[RemoteFile] = []
        self._access = Access.read(options)
        self._meta_db_dir, self._dry_run = meta_db_dir, dry_run
        self._retry = Retry(retry_seconds)
        self._hosts: dict[tuple[str, str], ServerHost | WebHost] = {}
        self._linked_from: dict[str, str] = {}
        self._pool = BoundedPool(self._access.downloads, "download", backlog=sys.maxsize)
        self._guard = threading.Lock()
        self._resources = ExitStack()

    def files(self, *locations: str | Path) -> list[str]:
        """The path or URL of each file that these paths, globs and URLs name."""
        return [one.location for location in locations for one in self._find_anywhere(location)]

    def links(self, page: str, pattern: str = "*") -> list[str]:
        """The URLs that a web page links to, where the file name matches the glob `pattern`."""
        host = self._host(page)
        if not isinstance(host, WebHost):
            raise ConfigError(f"{public_name(page)} is not a web page.")
        links = [url for url in host.links(page) if scheme_of(url) in ("http", "https", "ftp")]
        links = [url for url in links if _is_file_like(url, pattern)]
        self._linked_from.update(dict.fromkeys(links, page))
        return links

    def fetch(self, *locations: str | Path) -> list[Path]:
        """A local path for each file, downloading the ones that are new or have changed."""
        found = [one for location in locations for one in self._find_anywhere(location)]
        for one in found:
            one.start()
        return [
            one.wait().path if isinstance(one, RemoteFile) else Path(one.location) for one in found
        ]

    def find(self, url: str, *, folders: bool = False) -> list[RemoteFile]:
        """The files at a URL as inputs. With `folders`, a folder stands for all below it."""
        listing = self._host(url).find(url, folders=folders)
        return [self.add(address, listed) for address, listed in listing.items()]

    def add(self, url: str, listed: FileStatus | None) -> RemoteFile:
        """The input for a file that has been listed already."""
        self._host(url)
        self.found.append(RemoteFile(self, url, listed))
        return self.found[-1]

    def start(self, file: RemoteFile) -> None:
        """Have the file fetched in the background."""
        with self._guard:
            if not file.download:
                file.download = self._pool.submit(partial(self._download, self._cache, file))

    def is_due(self, file: RemoteFile) -> bool:
        """Whether the options ask for a download, whatever the server says of the file."""
        if self._access.max_age is None:
            return self._access.refresh
        with self._slot(self._cache, file) as slot:
            copy = slot.current()
        return not copy or self._has_expired(copy.age)

    def close(self) -> None:
        self._retry.stop.set()
        self._pool.abort(LoadError("The downloads were stopped."))
        self._resources.close()

    def __exit__(self, *details: object) -> None:
        self.close()

    @cached_property
    def _cache(self) -> DownloadCache:
        if self._dry_run:
            folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        else:
            folder = Path(self._meta_db_dir).expanduser().absolute()
        try:
            return self._resources.enter_context(closing(DownloadCache(folder / "cache")))
        except OSError as error:
            raise ConfigError(
                f"Cannot write the download cache in {folder}: {error.strerror}. "
                "Choose another --meta-db-dir."
            ) from error

    @cached_property
    def _progress(self) -> Any:
        from tqdm import tqdm

        bar = tqdm(desc="Downloading", unit="B", unit_scale=True, disable=None, leave=False)
        return self._resources.enter_context(bar)

    def _find_anywhere(self, location: str | Path) -> Sequence[RemoteFile | LocalFile | Pipe]:
        if scheme_of(text := os.fspath(location)):
            return self.find(text)
        return list(find_local(local_path(text)))

    def _host(self, url: str) -> ServerHost | WebHost:
        """The first host gets the credentials; one that a page merely links to gets none."""
        key = (scheme_of(url), split_url(url).netloc)
        if key not in self._hosts:
            access = self._access
            if url in self._linked_from:
                access = access.without_credentials()
            elif self._hosts:
                self._check_no_credentials(url)
            self._hosts[key] = (WebHost if is_http(url) else ServerHost)(url, access, self._retry)
            self._resources.callback(self._hosts[key].close)
        return self._hosts[key]

    def _check_no_credentials(self, url: str) -> None:
        are_buckets = {scheme for scheme, _ in self._hosts} | {scheme_of(url)} == {"s3"}
        if self._access.has_credentials and not are_buckets:
            raise ConfigError(
                f"{public_name(url)} is on a second host, so it is unclear which one the "
                "credentials are for. Load each host in a run of its own, or put a user and "
                "password into each URL."
            )

    def _download(self, cache: DownloadCache, file: RemoteFile) -> Downloaded | LoadError:
        """A failure is returned, not raised, so that the pool goes on with the other files."""
        try:
            return self._fetch(cache, file)
        except OSError as error:
            return LoadError(f"Cannot keep a copy of {file.name}: {error}.")
        except LoadError as error:
            return error

    def _fetch(self, cache: DownloadCache, file: RemoteFile) -> Downloaded:
        url, headers = file.location, self._access.source_header
        credentials = credentials_digest(url, headers) if is_http(url) else ""
        with self._slot(cache, file) as slot:
            copy = slot.current()
            if copy and (self._has_expired(copy.age) or copy.credentials != credentials):
                copy = None
            draft = cache.draft()
            target = partial(self._open_draft, draft)
            if fetched := self._host(url).fetch(url, file.listed, copy, target):
                copy = slot.keep(draft, fetched, credentials)
                log.info("Downloaded %s (%s bytes).", file.name, f"{copy.size:,}")
            assert copy
            return Downloaded(copy, slot.path, cache.pin(slot))

    def _slot(self, cache: DownloadCache, file: RemoteFile) -> AbstractContextManager[Slot]:
        return cache.slot(file.name, f"{self._access.source_user} {self._access.s3_endpoint}")

    def _has_expired(self, age: float) -> bool:
        limit = self._access.max_age
        return self._access.refresh or (limit is not None and age >= limit)

    def _open_draft(self, draft: Path, size: int | None) -> IO[bytes]:
        with self._guard:
            if size and not self._progress.disable:
                self._progress.total = (self._progress.total or 0) + size
        return io.BufferedWriter(_Draft(draft, self._advance))

    def _advance(self, size: int) -> None:
        if self._retry.stop.is_set():
            raise LoadError("The downloads were stopped.")
        self._progress.update(size)


@dataclass(frozen=True)
class Downloaded:
    copy: Copy
    path: Path
    """Where the newest copy is kept."""
    pinned: Path
    """This very copy, until the downloads are closed."""


class RemoteFile:
    def __init__(self, downloads: Downloads, url: str, listed: FileStatus | None) -> None:
        self.location, self.listed = url, listed
        self.name = public_name(url)
        self.download: Future[Downloaded | LoadError] | None = None
        self._downloads = downloads

    def stamp(self) -> str | None:
        if self.listed:
            return None if self._downloads.is_due(self) else self.listed.stamp
        # A web server has no listing; for an unchanged file this transfers no body.
        if self.download is None:
            for other in self._downloads.found:
                if not other.listed:
                    other.start()
        return self.checksum()

    def checksum(self) -> str:
        return self.wait().copy.sha256

    def start(self) -> None:
        """Have it fetched in the background."""
        self._downloads.start(self)

    def wait(self) -> Downloaded:
        self.start()
        assert self.download
        if isinstance(outcome := self.download.result(), LoadError):
            raise outcome
        return outcome

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        downloaded = self.wait()
        name, path = file_name(self.location), str(downloaded.pinned)
        with open(path, "rb") as stream:
            file = DataFile(stream, self.name, name, path=path, modified=downloaded.copy.modified)
            file.charset = downloaded.copy.charset
            if downloaded.pinned.stat().st_size <= SMALL_BYTES:
                file.hold(stream.read())
            with closing(file):
                yield file


class _Draft(io.FileIO):
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(path, "w")
        self._advance = advance

    def write(self, block: Any, /) -> int:
        self._advance(len(block))
        return super().write(block)


def _is_file_like(url: str, pattern: str) -> bool:
    try:
        name = file_name(url)
    except ConfigError:
        return False
    return not split_url(url).path.endswith("/") and fnmatchcase(name.lower(), pattern.lower())
