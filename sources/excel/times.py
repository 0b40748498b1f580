"""Finds the cells of an xlsx that calamine reads as a wrong date or time.

It gives a negative number as a time of day, and 30 hours shown as `h:mm` as a day in 1900.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timedelta
from xml.etree import ElementTree

import polars as pl

_BUILT_IN = dict.fromkeys(map(str, (*range(14, 18), 22, *range(27, 32), 36, *range(50, 59))), "d")
_BUILT_IN |= dict.fromkeys(map(str, (*range(18, 22), 32, 33, 45, 47)), "h")
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)\]")
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_NEGATIVE = r"-(?:[1-9][0-9]*(?:\.[0-9]*)?|0\.0*[1-9][0-9]*)(?:[eE][+-]?[0-9]{1,2})?"
# From 10,000 days on, it is a date of which only the time is shown. A sum may fall just short of 1.
_BEYOND_CLOCK = rf"{_NEGATIVE}|[1-9][0-9]{{0,3}}(?:\.[0-9]*)?|0\.99999999[5-9][0-9]*"
_PREFIX = "(?:[A-Za-z0-9]+:)?"
_FORMULA = rf"<{_PREFIX}f(?:[^<>]*/>|[^<]*</[^<>]*>)"
_IS_NO_NUMBER = re.compile(r"""\st=["'][^n]""")


class TimeStyles:
    """The workbook's styles that show a date, and those that show only a time of day."""

    def __init__(self, styles: ElementTree.Element) -> None:
        own = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = _BUILT_IN | {one.get("numFmtId", ""): one.get("formatCode", "") for one in own}
        self._dates: list[str] = []
        self._clocks: list[str] = []
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            code = codes.get(style.get("numFmtId", ""), "").lower()
            parts = _LITERAL.sub("", code).partition(";")[0]
            if re.search("[dy]|mmm", parts):
                self._dates.append(str(number))
            elif re.search("[hs]", parts) and not _ELAPSED.search(code):
                self._clocks.append(str(number))

    def early_dates(self, xml: pl.Series) -> Iterator[bytes]:
        """The attributes of each cell whose date lies before the calendar's first day."""
        return (attributes for attributes, _ in _cells(xml, self._dates, _NEGATIVE))

    def durations(self, xml: pl.Series) -> Iterator[tuple[bytes, timedelta]]:
        """The attributes and the value of each cell whose time no clock shows."""
        for attributes, days in _cells(xml, self._clocks, _BEYOND_CLOCK):
            # To the millisecond, as calamine reads other times.
            if days > timedelta.min.days and (length := round(days * 86_400_000)):
                yield attributes, timedelta(milliseconds=length)


def _cells(xml: pl.Series, styles: list[str], number: str) -> Iterator[tuple[bytes, float]]:
    if not styles:
        return
    style = rf"""s=["'](?:{"|".join(styles)})["']"""
    rest = rf"{style}[^<>]*>\s*(?:{_FORMULA}\s*)?<{_PREFIX}v>(?:{number})<"
    if not xml.str.contains(rest).item():  # far quicker, as it begins with fixed text
        return
    for found in xml.str.extract_all(rf"<[^<>]*\s{rest}")[0]:
        attributes = found.partition(">")[0]
        if not _IS_NO_NUMBER.search(attributes):
            yield attributes.encode(), float(found[found.rindex(">") + 1 : -1])
