"""What a search asks for. Whatever is typed is text to find, never syntax."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from dataloader.errors import ConfigError
from dataloader.search.text import words_of

MOST_WORDS = 500
LANGUAGE_VARIABLE = "DATALOADER_SEARCH_LANGUAGE"

_TERM = re.compile(r'["“„]([^"“”„]*)["”“]|(\S+)')
_TIME_PREFIX = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d(:\d\d)?)?)?)?)?")
_FIRST_TIME = "0001-01-01T00:00:00"


def default_language() -> str:
    return os.environ.get(LANGUAGE_VARIABLE) or "english"


@dataclass(frozen=True)
class Range:
    """Both ends are included, and an empty one is open."""

    low: str = ""
    high: str = ""


@dataclass(frozen=True, kw_only=True)
class SearchQuery:
    words: str = ""
    all_words: bool = False
    """True to find nothing, rather than items with some of the words, if none has them all."""
    language: str = field(default_factory=default_language)
    facets: Sequence[tuple[str, str]] = ()
    """Names and values. An item must have them all."""
    ranges: Sequence[tuple[str, Range]] = ()
    source: str | None = None
    created: Range = Range()
    page: int = 1
    limit: int = 10
    facet_limit: int = 10
    facet_limits: Mapping[str, int] = field(default_factory=dict)
    """For single facets, in place of `facet_limit`."""


@dataclass(frozen=True)
class Term:
    """Words that must follow each other."""

    words: tuple[str, ...]
    is_prefix: bool = False
    is_quoted: bool = False
    forms: tuple[str, ...] = ()
    """Other words with the same stem, which match too."""

    @property
    def is_bare_word(self) -> bool:
        return len(self.words) == 1 and not (self.is_prefix or self.is_quoted)


def terms_of(typed: str) -> list[Term]:
    terms: dict[Term, None] = {}
    for quoted, bare in _TERM.findall(typed):
        is_prefix = bare.endswith("*") and bare[-2:-1].isalnum()
        if words := words_of(bare[:-1] if is_prefix else quoted or bare):
            terms[Term(tuple(words), is_prefix, not bare)] = None
    if sum(len(term.words) for term in terms) > MOST_WORDS:
        raise ConfigError(f"A search takes at most {MOST_WORDS} words.")
    return list(terms)


def number(text: str) -> int | float | None:
    if not re.fullmatch(r"[-+]?(\d{1,99}\.?\d*|\.\d+)([eE][-+]?\d{1,9})?", text := text.strip()):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def bounds(name: str, span: Range, data_type: str) -> tuple[Any, Any]:
    """The lowest and highest value in the range, to compare stored values with."""
    if data_type == "datetime":
        # A year, month or day as the upper end includes all of it: "~" sorts after the rest.
        return _time(name, span.low), _time(name, span.high) + "~"
    for text in (span.low, span.high):
        if text.strip() and number(text) is None:
            raise ConfigError(f"The range of {name} takes numbers such as 1200.5, not '{text}'.")
    read = as_decimal if data_type == "decimal" else number
    low, high = read(span.low), read(span.high)
    return -math.inf if low is None else low, math.inf if high is None else high


def as_decimal(value: object) -> Decimal | None:
    return None if number(text := str(value)) is None else Decimal(text.strip())


def _time(name: str, text: str) -> str:
    time = text.strip().upper().replace(" ", "T", 1)
    try:
        if not time or _TIME_PREFIX.fullmatch(time):
            datetime.fromisoformat(time + _FIRST_TIME[len(time) :])
            return time
        moment = datetime.fromisoformat(time)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return moment.isoformat(timespec="seconds")[: 19 if "T" in time else 10]
    except (ValueError, OverflowError):
        raise ConfigError(
            f"The range of {name} takes times such as 2024, 2024-03-31 or 2024-03-31T14:30, "
            f"not '{text}'."
        ) from None
