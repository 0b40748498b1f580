"""Printing for people and for programs."""

from __future__ import annotations

import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "  "
_NARROWEST = 8


def print_json(value: Any) -> None:
    from dataloader.values import to_json

    print(to_json(value))


def printable(text: str) -> str:
    """One line that cannot steer the terminal."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], text)


def bold(text: str) -> str:
    plain = (
        not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    )
    return text if plain else f"\x1b[1m{text}\x1b[0m"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], *, whole: int = 0) -> None:
    """Numbers go right. On a terminal, the widest texts are cut and the last columns left out.

    The first `whole` columns are never cut.
    """
    body = list(rows)
    numeric = [any(_is_number(row[at]) for row in body) for at in range(len(headers))]
    lines = [list(headers), *([_cell(value) for value in row] for row in body)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() or os.environ.get("COLUMNS"):
        least = [
            width if at < whole or numeric[at] else min(width, _NARROWEST)
            for at, width in enumerate(widths)
        ]
        widths = _narrowed(widths, least, shutil.get_terminal_size().columns)
    for number, line in enumerate(lines):
        text = _GAP.join(map(_fit, line, widths, numeric)).rstrip()
        print(text if number else bold(text))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _cell(value: Any) -> str:
    if _is_number(value):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def _narrowed(widths: list[int], least: list[int], room: int) -> list[int]:
    count = len(widths)
    while count > 1 and sum(least[:count]) + len(_GAP) * (count - 1) > room:
        count -= 1
    widths = [max(min(widths[at], room), least[at]) for at in range(count)]
    for _ in range(sum(widths) + len(_GAP) * (count - 1) - room):
        if spare := [at for at in range(count) if widths[at] > least[at]]:
            widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def _fit(text: str, width: int, right: bool) -> str:
    if _width(text) > width:
        text = text[:width]
        while _width(text) >= width:
            text = text[:-1]
        text += "…"
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding
