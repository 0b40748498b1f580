"""A file on a server, as an input that is read from its copy in the cache."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from dataloader.files.access import Access
from dataloader.files.cache import Copy
from dataloader.files.datafile import SMALL_BYTES, DataFile
from dataloader.files.locations import file_name, is_http, public_name, split_url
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
            yield file

    def credentials(self, access: Access) -> str:
        """A digest of the secrets, other than a named user's password, that go with a request."""
        if not is_http(self.location):
            return ""
        parts = split_url(self.location)
        hidden = set(parse_qsl(parts.query)) - set(parse_qsl(split_url(self.name).query))
        token = None if parts.password else parts.username
        given = (sorted(hidden), token, access.source_header)
        return _slow_digest(json.dumps(given)) if any(given) else ""


@lru_cache(16)
def _slow_digest(secret: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), b"dataloader cache", 10_000).hex()[:16]
