"""What an answer says about further pages, by the names and the shapes of its values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from dataloader.files.http import parse_links

from .page import ABSENT, Page, letters

# These match a dotted name in lower case, without its punctuation.
_NEXT = re.compile(
    r".*(next(page|records)?(url|uri|link|href|cursor|token|offset|after|marker|key|maxid|number)?"
    r"|continuation(token)?|scrollid|lastevaluatedkey)|cursor|dataafter|continuecontinue"
)
_MORE = re.compile(
    r".*(has(more|next)(pages?|results|items|records|data)?|more(available|records|items.*)"
    r"|istruncated|exceededtransferlimit)|more"
)
_LAST = re.compile(r".*(islast(page)?|lastpage|endofstream)|last|done")
_SIZE = re.compile(r"(.*(perpage|pagesize|pagelen|maxresults)|(meta|pagination|paging|page)?limit)")
_COUNT = re.compile(r"(meta|info|pagination|(result|record|row|item|hit)s?)?count")
_TOTAL = re.compile(
    r".*total(results?|records?|items?|elements|size|entries|hits|rows)?(count)?"
    rf"|.*(numfound|nbhits|numbermatched)|hitstotalvalue|odatacount|{_COUNT.pattern}"
)
_PAGES = re.compile(
    r".*((total|nb|num|numberof)pages|pagecount|lastpage)|(meta|info|pagination)?pages"
)
_CURSOR = re.compile(
    r".*(cursor|(page|resum.*)token|continu(e|ation)|bookmark|marker|(cursors|search)after"
    r"|next(id|index|start))"
)
_UNFINISHED = re.compile(r".*(truncated|partial|incomplete(results)?)|remaining")
_CUT_SHORT = re.compile(r"incomplete(results|search)|timedout")
_FINISHED = re.compile(r".*(?<!in)(complete|finished)|eof")
_END = re.compile(
    rf"{_LAST.pattern}|(is|has|at|all)?"
    r"(done|finished|completed?|exhausted|nomore.*|eof|end(of.*)?|final(page)?)"
)
_ABOUT_PAGING = re.compile(rf".*(pagin|cursor|next|after).*|{_CURSOR.pattern}")
_ABOUT_MORE = re.compile(r"(?!.*nomore).*more.*")
_TRUTHS = ("true", "false", "yes", "no", "y", "n", "1", "0")
# What answers say of themselves, or of the pages before them.
_HARMLESS = re.compile(
    r".*(prev|before|first|self|current|request|trace|correlation|transaction|etag|version"
    r"|success|succeeded|valid|cache|complete|status|message|licen[cs]e|copyright|schema|context"
    r"|query|sort|order|filter|param|facet|aggregation|included|warning|csrf).*"
    r"|.*(time|timestamp|date|name|title|type|kind|object|last|startcursor)|ok|result|done|id"
)
_TOKEN = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.*(\d|[A-Z].*[A-Z]|=))(?=.*[A-Za-z])[\w+/=.:|~%-]{8,}")
_WORDS = re.compile(r"(([A-Z]?[a-z]+|[A-Z]+|\d{1,4})([-_/.:]|$))+")
"""A name such as `America/New_York` or `web-01`, which is no token."""
# A slash alone is not enough, since a cursor in base64 may start with one.
ADDRESS = re.compile(r"https?://|[\w./-]*\?|/.*[/-]\d+$")
_QUOTA_HEADER = re.compile("rate.?limit|quota|credit|usage", re.IGNORECASE)
_RECORD_RANGE = re.compile(r"(?!bytes).*/(\d+)")


def is_true(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no", "n", "0")


def next_url(page: Page) -> str | None:
    """The next page's address, from a Link header, a list of links, or a field."""
    links: list[dict[str, Any]] = parse_links(page.headers.get("Link", ""))
    for path, value in page.fields.items():
        if path.endswith(("link", "links")) and isinstance(value, list):
            links += [link for link in value if isinstance(link, dict)]
    for link in links:
        # A link may have several relations, in any letter case.
        named = {key.lower(): str(value) for key, value in link.items() if value}
        if "next" in named.get("rel", named.get("relation", "")).lower().split():
            return named.get("url") or named.get("href")
    texts = (value for _, value in _named(page, _NEXT) if isinstance(value, str))
    return next(filter(ADDRESS.match, texts), None)


def more_flag(page: Page) -> str | None:
    """The name of a flag that says that more follows."""
    return next((path for path, has_more in _flags(page) if has_more), None)


def filled_size(page: Page, url: str) -> str | None:
    """The name of a page size, in the answer or in its address, that the records fill."""
    asked = (pair for pair in parse_qsl(urlsplit(url).query) if _is_named(pair[0], _SIZE))
    sizes = (*_named(page, _SIZE), *asked)
    return next((name for name, size in sizes if page.count and str(size) == str(page.count)), None)


def says_more(page: Page, path: str) -> bool | None:
    """What the flag at `path` says, or None if it is absent. One such as `isLast` is turned."""
    value = page.find(path)
    is_turned = _is_named(path.rpartition(".")[2], _END) and str(value).lower() in _TRUTHS
    return None if value is ABSENT else is_true(value) != is_turned


def total_above(page: Page, read: int, names: re.Pattern[str] = _TOTAL) -> str | None:
    totals = [(path, str(value)) for path, value in _named(page, names)]
    if names is _TOTAL and (span := _RECORD_RANGE.fullmatch(page.headers.get("Content-Range", ""))):
        totals.append(("header:Content-Range", span[1]))
    return next((path for path, total in totals if total.isdecimal() and int(total) > read), None)


def cut_short(page: Page) -> str | None:
    """The name of a flag by which a search says that it gave up before it had every record."""
    return next((path for path, value in _named(page, _CUT_SHORT) if value is True), None)


def has_total(page: Page) -> bool:
    return total_above(page, 0) is not None


def pages_above(page: Page, read: int) -> str | None:
    return total_above(page, read, _PAGES)


def sign_of_more(page: Page, records: int, pages: int) -> str | None:
    """The name of a value which says that there is more than has been read."""
    if any(_flags(page)):
        return more_flag(page)
    following = next((path for path, value in _named(page, _NEXT) if is_true(value)), None)
    # As a number, it is where this page starts.
    offset = page.fields.get("offset")
    if isinstance(offset, str) and offset and not offset.isdecimal():
        following = following or "offset"
    total = total_above(page, records) or pages_above(page, pages)
    return following or total or (next_url(page) and "next link")


def hint_of_more(page: Page) -> str | None:
    """The name of a value that has the shape of a way on: a true flag, a token or an address."""
    says_no_next = any(not is_true(value) for _, value in _named(page, _NEXT))
    if not page.count or any(_flags(page)) or says_no_next:
        return None
    is_complete = says_last(page, page.count, 1)
    for path, value in page.fields.items():
        if path.count(".") >= 4:
            continue
        if _is_named(path, _UNFINISHED if is_true(value) else _FINISHED) and value is not None:
            return path
        if not is_true(value):
            continue
        is_about_paging = _is_named(path, _ABOUT_PAGING)
        if _is_named(path.rpartition(".")[2] if is_about_paging else path, _HARMLESS):
            continue
        text = str(value) if isinstance(value, str | bool) else ""
        is_token = _TOKEN.fullmatch(text) and (is_about_paging or not _WORDS.fullmatch(text))
        has_shape = text.lower() == "true" or is_token or _is_beside(text, page)
        if _is_named(path, _CURSOR) or (has_shape and (is_about_paging or not is_complete)):
            return path
    headers = (pair for pair in _named(page, _CURSOR) if pair[0].startswith("header:"))
    return next((path for path, value in headers if is_true(value)), None)


def _is_beside(address: str, page: Page) -> bool:
    """Whether it is the page's own address with other parameters."""
    path, _, query = address.partition("?")
    own = urlsplit(page.url)
    return bool(query) and query != own.query and (not path or path.endswith(own.path))


def says_last(page: Page, records: int, pages: int) -> bool:
    """Whether the answer has such values, and all of them say that nothing follows."""
    names = {path for pattern in (_NEXT, _TOTAL, _PAGES) for path, _ in _named(page, pattern)}
    # `count` may count this page alone.
    names = {name for name in names if not _is_named(name, _COUNT)}
    speaks = "Link" in page.headers or any(_flags(page)) or bool(names)
    return speaks and not sign_of_more(page, records, pages)


def _flags(page: Page) -> Iterator[tuple[str, bool]]:
    """Each flag's name, and whether it says that more follows."""
    yield from ((path, is_true(value)) for path, value in _named(page, _MORE))
    more = _named(page, _ABOUT_MORE)
    yield from ((path, is_true(value)) for path, value in more if str(value).lower() in _TRUTHS)
    yield from ((path, not value) for path, value in _named(page, _LAST) if isinstance(value, bool))


def _named(page: Page, pattern: re.Pattern[str]) -> Iterator[tuple[str, Any]]:
    headers = {
        f"header:{name}": value
        for name, value in page.headers.items()
        if not _QUOTA_HEADER.search(name)
    }
    for path, value in (page.fields | headers).items():
        if path.count(".") < 5 and _is_named(path, pattern):
            yield path, value


def _is_named(name: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(letters(name)))
