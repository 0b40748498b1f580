"""A file on a server, as an input that is read from its copy in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dataloader.files.access import Access
from dataloader.files.cache import Copy
from dataloader.files.datafile import SMALL_BYTES, DataFile
from dataloader.files.locations import file_name, is_http, public_name
from dataloader.files.places import Version

if TYPE_CHECKING:
    from dataloader.files.downloads import Downloads


@dataclass(frozen=True)
class Downloaded:
    copy: Copy
    path: Path
    """Where the newest copy is kept."""
    pinned: Path
    """This very copy, until the downloads are closed."""


class RemoteFile:
    def __init__(self, downloads: Downloads, url: str, listed: Version | None) -> None:
        self.location, self.listed = url, listed
        self.name = public_name(url)
        self.download: Future[Downloaded] | None = None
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
        return self.download.result()

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        downloaded = self.wait()
        name, path = file_name(self.location), str(downloaded.pinned)
        with open(path, "rb") as stream:
            file = DataFile(stream, self.name, name, path=path, modified=downloaded.copy.modified)
            if downloaded.pinned.stat().st_size <= SMALL_BYTES:
                file.hold(stream.read())
            with closing(file):
                yield file

    def credentials(self, access: Access) -> str:
        """A digest of the secrets, other than a named user's password, that go with a request."""
        if not is_http(self.location):
            return ""
        from dataloader.files.http import credentials_digest

        return credentials_digest(self.location, access.source_header)
