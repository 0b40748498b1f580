"""Goes from page to page, and tells the end of the records from a failure."""

from __future__ import annotations

import logging
import math
from argparse import Namespace
from collections.abc import Generator, Iterator
from dataclasses import replace
from urllib.parse import urljoin

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.files.http import RefusedError
from dataloader.files.locations import is_http
from dataloader.formats.json.layouts import holds_records
from dataloader.options import secrets

from . import signs
from .client import ApiClient
from .page import ABSENT, AnsweredError, Page
from .request import Request

log = logging.getLogger(__name__)

MAX_EMPTY_PAGES = 1000
_PAST_THE_END = (400, 404, 416, 422)
_USUAL_PAGE_SIZES = (10, 15, 20, 25, 30, 40, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000)
_PAGING_ADVICE = (
    "Say how to get the rest with --paging page, offset or cursor, or load one page with "
    "--paging none."
)
_END_ADVICE = "If that is how this API ends, give --more-path or --total-path."


class Pager:
    def __init__(self, client: ApiClient, first: Request, args: Namespace) -> None:
        self._client, self._first, self._args = client, first, args
        self._kind: str | None = args.paging
        self._param: str = args.page_param or args.paging
        self._next_path: str | None = args.next_path
        self._records = self._pages = self._fullest = self._empty_in_a_row = 0
        self._repeats = self._highest_total = 0
        self._total = math.inf
        self._starts_at_first = True
        self._has_lists = self._is_past_total = False
        self._asked: set[int] = set()
        if self._kind == "cursor" and not self._next_path:
            raise ConfigError("--paging cursor needs --next-path: where an answer has the cursor.")
        if not self._kind and (args.page_param or args.first_page is not None):
            raise ConfigError("--page-param and --first-page need --paging page, offset or cursor.")

    @property
    def may_have_skipped(self) -> bool:
        """A record that is removed between two pages moves another back into the page before."""
        return self._pages > 1

    def __iter__(self) -> Iterator[Page]:
        previous = with_total = None
        for page in self._numbered() if self._kind in ("page", "offset") else self._linked():
            self._count(page, previous)
            # An answer that stands for a failure has no total, or one of nothing.
            previous, with_total = page, page if page.count or signs.has_total(page) else with_total
            yield page
            if self._is_declared_last(page):
                # Only on the first page may the flag have been taken for its opposite.
                with_total = with_total if self._pages == 1 else None
                break
        if with_total:
            self._check_total(with_total)
        if self._starts_at_first and self._records < self._total < math.inf:
            raise LoadError(
                f"The API announced {self._total:,} records, but its pages ended after "
                f"{self._records:,}. Run again; if it stays so, check --total-path and --paging."
            )

    def _numbered(self) -> Iterator[Page]:
        number = self._first_number()
        if number is None:
            page, number = yield from self._find_first_page()
        else:
            page = self._client.fetch(self._first.with_param(self._param, number))
        while page:
            yield page
            if not (page.count or self._goes_past_empty(page, number)):
                self._refuse_early_end(page)
                return
            # Servers cap the page size, so a short page is not the last, nor is the step known.
            number += 1 if self._kind == "page" else page.count
            previous, page = page, self._fetch_unless_past(page, number)
            if page and self._counts_from_one(previous, page):
                number += 1
                page = self._fetch_unless_past(previous, number)
            if page and page.repeats(previous):
                is_last = signs.says_last(previous, self._records, self._pages)
                if is_last or self._records >= self._total:
                    return
                raise LoadError(
                    f"{page.name} answered with the same records as the page before, so the API "
                    f"may not know '{self._param}': check --page-param. {_END_ADVICE}"
                )

    def _goes_past_empty(self, page: Page, number: int) -> bool:
        if self._kind != "page":
            return False
        return bool(self._args.more_path or signs.pages_above(page, max(number, self._pages)))

    def _counts_from_one(self, first: Page, second: Page) -> bool:
        """Such an API takes offset 0 for 1, so that its second page starts a record too early."""
        if (self._kind, self._pages, self._first_number()) != ("offset", 1, 0):
            return False
        if not second.overlaps(first) or (first.count > 1 and second.repeats(first)):
            return False
        return self._client.fetch(self._first.with_param(self._param, 1)).repeats(first)

    def _first_number(self) -> int | None:
        given = self._args.first_page
        given = self._first.param(self._param) if given is None else given
        if given is None:
            return 0 if self._kind == "offset" else None
        if not str(given).isdecimal():
            raise ConfigError(f"The parameter '{self._param}' must start as a whole number.")
        self._starts_at_first = int(given) <= 1
        return int(given)

    def _find_first_page(self) -> Generator[Page, None, tuple[Page | None, int]]:
        """Return page 1, after yielding page 0 if the API counts from there."""
        try:
            default = self._client.fetch(self._first)
        except RefusedError as error:
            if error.status not in _PAST_THE_END:
                raise
            return self._client.fetch(self._first.with_param(self._param, 1)), 1
        try:
            one = self._client.fetch(self._first.with_param(self._param, 1))
        except RefusedError:
            return default, 0
        # Records may have been added in between, so most of them in common is enough.
        first, second = default.sample(), one.sample()
        if first != second and 2 * len({*first} & {*second}) <= min(len(first), len(second)):
            yield default
        return one, 1

    def _fetch_unless_past(self, previous: Page, number: int) -> Page | None:
        try:
            return self._client.fetch(self._first.with_param(self._param, number))
        except RefusedError as error:
            if error.status in _PAST_THE_END and self._records >= self._total:
                return None
            if error.status not in _PAST_THE_END or self._args.more_path or self._args.total_path:
                raise
            read = (previous, self._records, self._pages)
            is_short = previous.count < self._fullest and not signs.sign_of_more(*read)
            if is_short or signs.says_last(*read):
                return None
            raise LoadError(f"{error} {_END_ADVICE}") from None

    def _linked(self) -> Iterator[Page]:
        request: Request | None = self._first
        ends: list[Page] = []
        while request:
            if (asked := hash(repr(request))) in self._asked:
                if self._records >= self._total:
                    return
                doubt = f" The API may not know '{self._param}': check --page-param."
                raise LoadError(
                    f"Page {self._pages} leads to a page that was read already, so paging would "
                    f"never end.{doubt * (self._kind == 'cursor')} {_END_ADVICE}"
                )
            self._asked.add(asked)
            if self._is_past_total:
                if not (page := self._fetch_past_total(request, ends)):
                    return
            else:
                page = self._client.fetch(request)
            ends = [*ends[:1], page]
            # Find the next request first, so that wrong options stop the run before it writes.
            request = None if self._kind == "none" else self._following(page, request)
            yield page

    def _fetch_past_total(self, request: Request, ends: list[Page]) -> Page | None:
        """A total may be stale or capped, so a link past it is tried, but it need not work."""
        try:
            page = self._client.fetch(request)
        except AnsweredError:
            return None
        except RefusedError as error:
            if error.status in _PAST_THE_END:
                return None
            raise
        is_list = page.count and not page.is_lone_object
        return page if is_list and not any(map(page.repeats, ends)) else None

    def _following(self, page: Page, request: Request) -> Request | None:
        target = page.find(self._next_path) if self._next_path else signs.next_url(page)
        if target is ABSENT or target in (None, "") or target is False:
            self._refuse_unfollowed(page, is_absent=target is ABSENT)
            return None
        if self._kind == "cursor":
            return self._first.with_param(self._param, target)
        url = urljoin(page.url, str(target))
        may_be_cursor = self._next_path and not (self._kind or signs.ADDRESS.match(str(target)))
        if may_be_cursor or not isinstance(target, str) or not is_http(url):
            raise ConfigError(
                f"'{self._next_path or 'Link'}' in the answer of {page.name} is not an HTTP "
                "address. If it is a cursor, give --paging cursor and --page-param."
            )
        # The body may hold credentials.
        return replace(request, url=url) if self._client.is_home(url) else Request("GET", url)

    def _refuse_unfollowed(self, page: Page, *, is_absent: bool) -> None:
        """There is no way on. That is wrong if the answer itself says that more follows."""
        self._refuse_early_end(page)
        if self._pages or self._args.more_path:
            return
        sign = signs.sign_of_more(page, page.count, 1)
        path = self._next_path or ""
        if is_absent and (sign or suggestion(path, page.fields).count(path[:4])):
            raise ConfigError(page.lacks("--next-path", path))
        if path:
            return
        if sign:
            raise ConfigError(
                f"{page.name} has more than this page, by its '{sign}'. {_way_on(page, sign)}"
            )
        if hint := signs.hint_of_more(page):
            raise ConfigError(
                f"{page.name} may have more than this page, by its '{hint}'. {_way_on(page, hint)}"
            )
        if self._kind or signs.says_last(page, page.count, 1):
            return
        if size := signs.filled_size(page, self._first.url):
            raise ConfigError(f"{page.name} is a full page, by its '{size}'. {_PAGING_ADVICE}")
        if page.count in _USUAL_PAGE_SIZES:
            if self._first.method == "GET":  # any other request may have an effect
                self._refuse_second_page(page)
            log.warning(
                "%s has %d records, as a page may. %s", page.name, page.count, _PAGING_ADVICE
            )

    def _refuse_second_page(self, page: Page) -> None:
        """Ask for one in the two usual ways."""
        for name, first, step in (("page", 1, 1), ("offset", 0, page.count)):
            given = str(self._first.param(name))
            number = step + (int(given) if given.isdecimal() else first)
            try:
                second = self._client.fetch(self._first.with_param(name, number))
            except LoadError:
                continue
            if second.count and set(second.sample()).isdisjoint(page.sample()):
                raise ConfigError(
                    f"{page.name} has more than this page: {name}={number} gives other records. "
                    f"Give --paging {name}, or --paging none to load one page."
                )

    def _refuse_early_end(self, page: Page) -> None:
        path = self._args.more_path or (self._pages and signs.more_flag(page))
        if path and signs.says_more(page, path):
            raise LoadError(
                f"{page.name} says in '{path}' that more follows, but does not lead there. "
                "Check --paging and --next-path."
            )

    def _check_total(self, last: Page) -> None:
        """Many APIs estimate their totals, so a shortfall fails only a run that would delete."""
        is_whole = self._starts_at_first and self._kind != "none" and not self._args.total_path
        if not (is_whole and (total := signs.total_above(last, self._records))):
            return
        self._fall_short(
            f"The pages ended after {self._records:,} records, but '{total}' counts more. "
            "The API may cap its results",
            "To fail in that case, give --total-path.",
        )

    def _fall_short(self, shortfall: str, advice: str) -> None:
        if getattr(self._args, "delete_missing", False):
            raise LoadError(
                f"{shortfall}, so nothing is deleted. Ask for fewer records, or leave out "
                "--delete-missing."
            )
        log.warning("%s. %s", shortfall, advice)

    def _refuse_blank(self, page: Page, previous: Page) -> None:
        flag = self._args.more_path or signs.more_flag(previous)
        if flag and signs.says_more(previous, flag) and page.find(flag) in (None, ABSENT):
            raise LoadError(
                f"{page.name} answered with nothing, though the page before said in '{flag}' that "
                "more follows. Run again."
            )

    def _count(self, page: Page, previous: Page | None) -> None:
        failure = LoadError if self._records else ConfigError
        if page.is_lone_object and self._has_lists:
            raise LoadError(
                f"{page.name} answered with one object, where the pages before it were lists: "
                f"{secrets.redact(page.sample()[0])[:300]}. {_END_ADVICE}"
            )
        if page.is_blank and previous:
            self._refuse_blank(page, previous)
        if cut := signs.cut_short(page):
            self._fall_short(f"{page.name} lacks records, by its '{cut}'", "Ask for fewer records.")
        self._has_lists |= not page.is_lone_object and page.count > 1
        if not page.has_record_path and not self._leaves_out_empty_list(page):
            raise failure(page.lacks("--json-record-path", self._args.json_record_path))
        for flag, path in (
            ("--more-path", self._args.more_path),
            ("--total-path", self._args.total_path),
        ):
            if path and page.count and not self._pages and page.find(path) is ABSENT:
                raise failure(page.lacks(flag, path))
        self._records += page.count
        self._repeats += page.repeated_from(previous) if previous and self._args.total_path else 0
        self._pages += 1
        self._fullest = max(self._fullest, page.count)
        self._empty_in_a_row = 0 if page.count else self._empty_in_a_row + 1
        if self._empty_in_a_row > MAX_EMPTY_PAGES:
            raise LoadError(f"{MAX_EMPTY_PAGES:,} pages in a row were empty. {_END_ADVICE}")

    def _leaves_out_empty_list(self, page: Page) -> bool:
        if any(map(holds_records, page.fields.values())):
            return False
        return not page.fields or signs.says_last(page, self._records, self._pages + 1)

    def _is_declared_last(self, page: Page) -> bool:
        more_path, total_path = self._args.more_path, self._args.total_path
        total = page.find(total_path) if total_path else ABSENT
        if total is not ABSENT and total is not None:
            if not str(total).isdecimal():
                raise LoadError(f"--total-path: '{total_path}' of {page.name} is not a count.")
            # Records come and go while the pages are read.
            self._total = min(self._total, int(total))
            self._highest_total = max(self._highest_total, int(total))
            flag = more_path or signs.more_flag(page)
            is_reached = self._records - self._repeats >= self._highest_total
            self._is_past_total = is_reached and not (flag and signs.says_more(page, flag))
            if self._is_past_total and self._kind in ("page", "offset"):
                return True
        return bool(more_path) and signs.says_more(page, more_path) is False


def _way_on(page: Page, sign: str) -> str:
    value = page.find(sign)
    if not isinstance(value, str) or value.isdecimal() or sign == signs.more_flag(page):
        return _PAGING_ADVICE
    return (
        f"Give --next-path {sign}, with --paging cursor and --page-param if that is a cursor, or "
        "--paging next-url if it is an address. To load one page, give --paging none."
    )
