"""Files on a web server: downloading one when it has changed, and finding those a page links to."""

from __future__ import annotations

import time
from email.utils import mktime_tz, parsedate_tz
from gzip import BadGzipFile, GzipFile
from hashlib import sha256
from html.parser import HTMLParser
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import urldefrag, urljoin, urlsplit

from requests import Response

from dataloader.errors import LoadError
from dataloader.files.access import Access
from dataloader.files.cache import Copy, Fetched
from dataloader.files.datafile import damage_reported
from dataloader.files.http import HttpClient, basic_auth, charset_of, parse_headers, refusal
from dataloader.files.locations import public_name
from dataloader.files.places.hosts import Connections, Target, check_length
from dataloader.files.places.server import FileStatus
from dataloader.formats.text import encoding_of
from dataloader.retry import Retry

MAX_PAGE_BYTES = 50_000_000
_BLOCK_BYTES = 1 << 18


class WebHost:
    def __init__(self, url: str, access: Access, retry: Retry) -> None:
        # Uncompressed, the declared length and the ETag are those of the file itself.
        headers = {"Accept-Encoding": "identity"}
        if access.source_user:
            headers |= basic_auth(access.source_user, access.source_password or "")
        headers |= parse_headers(access.source_header, "--source-header")
        self._clients = Connections(lambda: HttpClient(url, headers, retry, access.source_timeout))

    def find(self, url: str, *, folders: bool) -> dict[str, FileStatus | None]:
        return {url: None}

    def fetch(
        self, url: str, listed: FileStatus | None, copy: Copy | None, target: Target
    ) -> Fetched | None:
        known = copy.version if copy else None
        with self._clients.borrow() as client:
            # If-Modified-Since would miss a file that is replaced by an older one.
            if copy and known and not copy.etag and _version(client.call("HEAD", url)) == known:
                return None
            headers = {"If-None-Match": copy.etag} if copy and known and copy.etag else {}

            def receive(reply: Response) -> None:
                if known and _version(reply) == known:
                    return
                length = reply.headers.get("Content-Length", "")
                size = int(length) if length.isdecimal() else None
                with target(size) as file:
                    _save(reply, file, url, size)

            def receive_unless_fresh(reply: Response) -> None:
                if not _is_fresh(reply):
                    receive(reply)

            reply = client.call("GET", url, receive_unless_fresh, headers=headers)
            if reply.status_code == 304 and (known or "").partition("\n")[2] != _target(reply):
                reply = client.call("GET", url, receive_unless_fresh, headers=(headers := {}))
            if reply.status_code == 200 and _is_fresh(reply):
                time.sleep(1)
                reply = client.call("GET", url, receive, headers=headers)
        if (headers and reply.status_code == 304) or (known and _version(reply) == known):
            return None
        if reply.status_code != 200:
            raise refusal(reply, url)
        modified, etag = _moment(reply, "Last-Modified"), reply.headers.get("ETag")
        return Fetched(_version(reply), modified, etag, charset=charset_of(reply))

    def links(self, url: str) -> list[str]:
        """The absolute address of each link on the page, once, in order."""
        body = bytearray()

        def receive(reply: Response) -> None:
            body.clear()
            for block in reply.iter_content(_BLOCK_BYTES):
                body.extend(block)
                if len(body) > MAX_PAGE_BYTES:
                    raise LoadError(f"{public_name(url)} is over {MAX_PAGE_BYTES:,} bytes long.")

        with self._clients.borrow() as client:
            reply = client.call("GET", url, receive)
        if reply.status_code != 200:
            raise refusal(reply, url)
        page = _Links(reply.url)
        page.feed(body.decode(encoding_of(bytes(body), charset_of(reply)), "replace"))
        return list(dict.fromkeys(page.links))

    def close(self) -> None:
        self._clients.close()


def _save(reply: Response, file: IO[bytes], url: str, size: int | None) -> None:
    if reply.headers.get("Content-Encoding", "").lower() not in ("gzip", "x-gzip"):
        file.writelines(reply.iter_content(_BLOCK_BYTES))
        check_length(url, reply.raw.tell(), size)
        return
    # urllib3 would decode it without a look for its end.
    del reply.raw.headers["Content-Encoding"], reply.headers["Content-Encoding"]
    with TemporaryFile() as packed:
        _save(reply, packed, url, size)
        packed.seek(0)
        with damage_reported(public_name(url)):
            try:
                file.writelines(iter(GzipFile(fileobj=packed, mode="rb").read1, b""))
            except BadGzipFile as error:  # a script may print a line end after its output
                if not (file.tell() and str(error).startswith("Not a gzipped file")):
                    raise


def _version(reply: Response) -> str | None:
    etag, modified, size = map(reply.headers.get, ("ETag", "Last-Modified", "Content-Length"))
    if reply.status_code != 200 or _is_fresh(reply) or not (etag or modified):
        return None
    return f"{size}:{modified}:{etag}\n{_target(reply)}".removesuffix("\n")


def _target(reply: Response) -> str:
    """Names where a redirect led, since two files may have one size, time and ETag."""
    return sha256(urlsplit(reply.url).path.encode()).hexdigest()[:16] if reply.history else ""


def _is_fresh(reply: Response) -> bool:
    """Whether it was written this very second, so that another edit may get the same time.

    Many servers make the ETag from that time too.
    """
    modified = _moment(reply, "Last-Modified")
    return modified is not None and modified == _moment(reply, "Date")


def _moment(reply: Response, header: str) -> float | None:
    parsed = parsedate_tz(reply.headers.get(header, ""))
    return mktime_tz(parsed) if parsed else None


class _Links(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        try:
            address = urljoin(self._base, (dict(attrs).get("href") or "").strip())
        except ValueError:
            return
        if tag == "base":
            self._base = address
        elif tag == "a" and address != self._base:
            self.links.append(urldefrag(address).url)
