"""RSS and Atom feeds."""

from __future__ import annotations

import hashlib
import html
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlsplit
from xml.parsers import expat
from xml.sax import SAXParseException

from markupsafe import Markup

from dataloader.errors import LoadError
from dataloader.files import DataFile, FileSource
from dataloader.formats.text import UTF_8

from .articles import article_mapping

if TYPE_CHECKING:
    from dataloader.frames import Chunk

COLUMNS = (
    *("id", "title", "link", "body", "summary", "author", "tags", "enclosures"),
    *("created_at", "modified_at", "feed_title", "feed_url"),
)
_LARGEST_MB = 64
_PART_BYTES = 500_000
_CHUNK_ENTRIES = 1000
_SQUIRRO_FLAGS = {
    "source_file": "--feed-sources",
    "source_timeout": "--query-timeout",
    "source_user": "--rss-username",
    "source_password": "--rss-password",
}
_ENTRY_START = re.compile(rb"<(?:item|entry)[\s>]")
_NAMES_OTHER_ENCODING = re.compile(rb"""(?i).{0,3}\0|\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-?8)""")
_BLOCK_TAG = re.compile(r"(?i)(?=</?(p|br|hr|div|li|dd|dt|h\d|t[rdh]|blockquote|pre|fig\w+)\b)")
_FEED_END = re.compile(rb"</(?:\w+:)?(?:rss|feed|RDF)\s*>")
_RFC_822 = re.compile(r"(\w+, *)?\d\d? [A-Za-z]{3} \d+ [\d:]+ ([+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)")
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")
_URI = re.compile(r"[a-z][a-z0-9+.-]*:", re.IGNORECASE)


class FeedSource(FileSource):
    """One row per entry of an RSS or Atom feed."""

    extensions = (".rss", ".atom", ".rdf", ".xml")
    shows_only_latest = True

    def getArguments(self) -> list[dict[str, Any]]:
        shared = super().getArguments()
        return [{**one, "flag": _SQUIRRO_FLAGS.get(one["name"], one.get("flag"))} for one in shared]

    def getPrimaryKey(self) -> list[str]:
        return ["id"]

    def getDefaultMapping(self) -> dict[str, Any]:
        # Squirro reserves the name `author`.
        facets = {"author": {"name": "feed_author"}, "tags": {}, "feed_title": {}}
        return article_mapping(self.args, facets.copy)

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        import polars as pl

        from dataloader.frames import Chunk, chunk_from_rows

        seen: Counter[str] = Counter()
        first = 1
        for parsed in (_parse(part, file) for part in _parts(file)):
            home = parsed.feed.get("link") or parsed.feed.get("id") or file.origin
            title = _plain(_html(parsed.feed.get("title_detail")))
            about = {"feed_title": title, "feed_url": file.origin}
            while entries := parsed.entries:
                some, entries[:_CHUNK_ENTRIES] = entries[:_CHUNK_ENTRIES], []
                rows = [{"id": _id(one, home, seen), **_fields(one), **about} for one in some]
                yield replace(chunk_from_rows(rows, first), unit="entry")
                first += len(rows)
        if first == 1:
            yield Chunk(pl.DataFrame(schema=dict.fromkeys(COLUMNS, pl.String)), unit="entry")


def _parts(file: DataFile) -> Iterator[bytes]:
    """Shorter feeds with some entries each, as feedparser takes ten times a feed's size."""
    with SpooledTemporaryFile(_PART_BYTES) as feed:
        while block := file.stream.read(_PART_BYTES):
            feed.write(block)
            if feed.tell() > _LARGEST_MB * 10**6:
                raise LoadError(
                    f"{file.label} is over {_LARGEST_MB} MB, which is too large for a feed."
                )
        cuts = _Cuts(feed).found() if feed.tell() > _PART_BYTES else []
        feed.seek(0)
        if not cuts:
            yield feed.read()
            return
        head = feed.read(cuts[0])
        feed.seek(cuts[-1])
        tail = feed.read()
        feed.seek(cuts[0])
        for start, end in pairwise(cuts):
            yield head + feed.read(end - start) + tail


class _Cuts:
    def __init__(self, feed: IO[bytes]) -> None:
        self._feed = feed
        self._parser = expat.ParserCreate()
        self._cuts: list[int] = []
        self._depth = self._entry_depth = 0
        self._is_past_entries = False

    def found(self) -> list[int]:
        """Where the parts begin and the last ends, if the XML is sound and its entries adjoin."""
        parser = self._parser
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._give_up  # an entity may hold entries
        self._feed.seek(0)
        try:
            parser.ParseFile(self._feed)
        except (expat.ExpatError, ValueError, LookupError):  # or an odd encoding
            return []
        return self._cuts

    def _start(self, name: str, _: object) -> None:
        self._depth += 1
        if name.rpartition(":")[2].lower() not in ("item", "entry"):
            if self._depth == self._entry_depth:
                self._pass_entries()
        elif self._is_past_entries or self._depth == 1:
            self._give_up()
        elif not self._cuts or (
            self._depth == self._entry_depth
            and self._parser.CurrentByteIndex - self._cuts[-1] > _PART_BYTES
        ):
            self._entry_depth = self._depth
            self._cuts.append(self._parser.CurrentByteIndex)

    def _end(self, _: str) -> None:
        if self._depth < self._entry_depth:
            self._pass_entries()
        self._depth -= 1

    def _pass_entries(self) -> None:
        if not self._is_past_entries:
            self._is_past_entries = True
            self._cuts.append(self._parser.CurrentByteIndex)

    def _give_up(self, *_: object) -> None:
        raise ValueError("the feed cannot be cut")


def _parse(content: bytes, file: DataFile) -> Any:
    import feedparser

    headers = {"content-type": "application/xml"}
    if (url := urlsplit(file.origin)).scheme in ("http", "https"):
        # Relative links start from here.
        headers["content-location"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    # As a stream, since feedparser takes bytes for the name of a file to open.
    parsed = feedparser.parse(
        io.BytesIO(_in_utf_8(content, file.charset)), response_headers=headers
    )
    if not parsed.get("version"):
        raise LoadError(
            f"{file.label} is not an RSS or Atom feed. Give the feed's own address, not a page's."
        )
    # Many feeds are not quite XML. They are read all the same, unless that loses entries.
    fault = parsed.get("bozo_exception")
    if isinstance(fault, SAXParseException) and not (
        _FEED_END.search(content) and len(_ENTRY_START.findall(content)) <= len(parsed.entries)
    ):
        raise LoadError(
            f"{file.label} is cut off or damaged ({fault.getMessage()}), so entries would be "
            "lost. Fetch it again, or tell its publisher."
        )
    return parsed


def _in_utf_8(content: bytes, charset: str | None) -> bytes:
    """Where the encoding is known. For one stray byte, feedparser would guess it anew."""
    if content.isascii() or _NAMES_OTHER_ENCODING.match(content):
        return content
    text = content.decode(UTF_8, "replace")
    # Many servers name one encoding for every file, so their word counts only after the bytes.
    if 2 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return text.encode()
    with suppress(UnicodeError):
        return content.decode(charset or UTF_8).encode()
    return content


def _id(entry: Any, home: str, seen: Counter[str]) -> str:
    """An id that no entry of another site has, as a bare `17` might."""
    if given := entry.get("id"):
        return str(given) if _URI.match(given) else f"{home}#{given}"
    # The link alone is not enough: some feeds give every entry the same.
    marks = [entry.get("link"), entry.get("title") or entry.get("summary"), entry.get("published")]
    seen[text := ascii([home, *marks])] += 1
    return hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:32]


def _fields(parsed: Any) -> dict[str, Any]:
    # feedparser's own look-up is slow, and answers for a missing time with the other one.
    entry = dict(parsed)
    summary = _html(entry.get("summary_detail"))
    link = entry.get("link", "")
    links, tags = (map(dict, entry.get(name, ())) for name in ("links", "tags"))
    # RSS takes any id for a link, unless the feed denies it.
    is_only_id = link == entry.get("id") and not link.startswith(("http://", "https://"))
    published, updated = _time(entry, "published"), _time(entry, "updated")
    return {
        "title": _plain(_html(entry.get("title_detail"))),
        "link": None if is_only_id else link,
        "body": max(map(_html, entry.get("content", ())), key=len, default="") or summary,
        "summary": _plain(summary),
        "author": entry.get("author"),
        "tags": [tag["term"] for tag in tags if tag.get("term")],
        "enclosures": [
            one["href"] for one in links if one.get("rel") == "enclosure" and one.get("href")
        ],
        "created_at": published or updated,
        "modified_at": updated or published,
    }


def _time(entry: Any, name: str) -> str | None:
    """In UTC if it follows a standard of feeds, and otherwise as it stands, for the mapping.

    feedparser's own reading drops PM and zones such as CET, and finds a date in any number.
    """
    if not (text := str(entry.get(name) or "").strip()):
        return None
    if _YEAR_OR_MONTH.fullmatch(text):
        return f"{text}-01-01"[:10]
    with suppress(ValueError, OverflowError):
        if _RFC_822.fullmatch(text):
            time = parsedate_to_datetime(text.replace("-0000", "+0000"))
        else:
            time = datetime.fromisoformat(text)
        if time.tzinfo:
            return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return text


def _html(text: Any) -> str:
    if not text:
        return ""
    text = dict(text)
    value: str = text["value"]
    return value if "html" in text["type"] else html.escape(value, quote=False)


def _plain(markup: str) -> str:
    return Markup(_BLOCK_TAG.sub(" ", markup)).striptags()
