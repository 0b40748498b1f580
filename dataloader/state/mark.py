"""The highest cursor value that a job has delivered."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NO_VALUE = re.compile(r"|n/?a|nan|null|none|-?infinity|\d{4}-\d\d-\d\d.*|\d{5,}-\d\d-\d\d.*", re.I)
_DAY_OR_MONTH_FIRST = re.compile(
    r"\d\d?[./ -](\d\d?|[a-z]{3,})[./ -]\d{2,4}\b|[a-z]{3,}\.? \d", re.I
)

# Values of different kinds are never compared: a time outranks a number, and that a text.
_TEXT, _NUMERIC, _TIME = range(3)
Rank = tuple[int, Any]


def parse_mark(text: str) -> Any:
    """The number or time that the text spells, or else the text."""
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if number[2] else int(text)
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text)
    return text


class Mark:
    """Follows the largest value seen. Empty values, future times and invalid dates never count."""

    def __init__(self, value: Any, zone: tzinfo, time_format: str | None) -> None:
        self._zone = zone
        self._time_format = time_format
        self._now = datetime.now(UTC)
        self.value = value
        self._rank = self.rank(value)
        self.unordered: str | None = None
        """A value that looks like a date but whose order is unknown."""

    def advance(self, candidates: list[Any]) -> bool:
        """Move to the largest candidate. Return whether any could be a mark at all."""
        self._now = datetime.now(UTC)
        ranked = [(rank, value) for value in candidates if (rank := self.rank(value))]
        if ranked:
            rank, value = max(ranked, key=lambda pair: pair[0])
            if self._rank is None or rank > self._rank:
                self._rank, self.value = rank, value
        return bool(ranked)

    def rank(self, value: Any) -> Rank | None:
        if isinstance(value, str):
            value = self._read(value.strip())
        if self._time_format == "%s" and isinstance(value, int | float | Decimal):
            return (_NUMERIC, value) if value <= self._now.timestamp() else None
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            moment = moment if moment.tzinfo else moment.replace(tzinfo=self._zone)
            return (_TIME, moment) if moment <= self._now else None
        if isinstance(value, int | float | Decimal):
            return (_NUMERIC, value) if Decimal(value).is_finite() else None
        return (
            None if value is None else (_TEXT, value.hex() if type(value) is bytes else str(value))
        )

    def _read(self, text: str) -> Any:
        if self._time_format and self._time_format != "%s":
            with suppress(ValueError):
                return datetime.strptime(text, self._time_format)
        value = parse_mark(text)
        if value is not text:
            return value
        if text.isdecimal():
            return int(text)
        if _NO_VALUE.fullmatch(text):
            return None
        if re.match(r"[A-Za-z]{3}, \d", text):
            from email.utils import parsedate_to_datetime

            with suppress(ValueError):
                return parsedate_to_datetime(text)
        if _DAY_OR_MONTH_FIRST.match(text):
            self.unordered = text
            return None
        return text
