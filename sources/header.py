"""Finds the header of a CSV file or a sheet, below any title or export details."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from dataloader.errors import ConfigError

log = logging.getLogger(__name__)

SAMPLE_ROWS = 60
"""The header is looked for among this many rows that are not empty."""
NUMBER_OR_DATE = re.compile(r"[-+(]?[$€£]? ?\d[\d\s.,:/'TZ+-]*[%$€£)]?")

_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d?){0,2}|\d\d?[./]\d\d?[./](19|20)\d\d")
_MOST_DETAILS = 15
"""More rows of several cells than this are a table of their own."""


class Wording(NamedTuple):
    """How a format's messages name a row, and the options that place and replace the header."""

    unit: str
    header_flag: str
    columns_flag: str


@dataclass
class Row:
    """A row near the top of the input, as text."""

    number: int
    cells: Sequence[str]
    after_gap: bool = False
    """An empty row lies just above it."""

    @cached_property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]

    @cached_property
    def has_values(self) -> bool:
        """It holds numbers or dates, other than the years or days that head a cross table."""
        numbers = [text for text in self.filled if NUMBER_OR_DATE.fullmatch(text)]
        periods = len(numbers) > 1 and self.cells[0].strip() not in numbers
        return bool(numbers) and not (periods and all(map(_PERIOD.fullmatch, numbers)))

    @property
    def is_comment(self) -> bool:
        # "#" alone is the name of a column, and "#id,name" a header.
        return bool(re.match(r"#[#\s](?!of )", self.filled[0]))

    @property
    def is_title(self) -> bool:
        labels, values = self.filled[::2], self.filled[1::2]
        is_detail = all(one.endswith(":") for one in labels) and not "".join(values).endswith(":")
        return not values or is_detail or self.is_comment

    @property
    def is_sentence(self) -> bool:
        """It was split at commas that are punctuation."""
        return all(cell.startswith(" ") for cell in self.cells[1:])


def find_header(rows: Sequence[Row]) -> int:
    """The header's index: 0, unless the first rows are shaped like a title or export details."""
    header = 0
    for index, row in enumerate(rows[1:], 1):
        if not row.is_title and _heads_table(rows[header:index], row, rows[index + 1 : index + 6]):
            header = index
    return header


def _heads_table(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    if row.has_values and not (row.after_gap and all(one.is_title for one in above)):
        return False
    if all(one.is_comment for one in above):
        # A header may itself be written as a comment.
        last = above[-1]
        return last.is_sentence or len(last.filled) != len(row.filled)
    widest = max((len(one.filled) for one in above if not one.is_title), default=1)
    width = len(row.filled)
    if row.is_sentence and not row.after_gap and not (below and below[0].has_values):
        return False
    if not below:
        return widest == 1 and (row.after_gap or width > 2)
    if widest > 1 and width == 2:
        return row.after_gap and all(one.is_title or one.has_values for one in above[:2])
    if 2 * sum(len(one.filled) > widest for one in below) < len(below):
        return False
    if widest == 1:
        # ",value" is the header of two columns, the first of them nameless.
        return row.after_gap or width > 2 or bool(above[-1].cells[0].strip())
    # Export details, or the names of column groups: narrower, and not followed by their like.
    is_narrow = widest < width and widest <= max(2, width / 2)
    return is_narrow and (row.after_gap or below[0].has_values)


def report_header(rows: Sequence[Row], index: int, label: str, words: Wording) -> None:
    """Say what was not taken for data, and loudly where it could be."""
    above, header = rows[:index], rows[index]
    place = f"{label}, {words.unit} {header.number}"
    # Names above numbers are surely a header. Words above words may be the first row of data.
    evident = header.after_gap or any(row.has_values for row in rows[index + 1 :])
    one_word = index == 1 and len(above[0].cells) == 1 and len(above[0].cells[0].split()) == 1
    if sum(not row.is_title for row in above) > _MOST_DETAILS or (one_word and not evident):
        raise ConfigError(
            f"{place} looks like the header, but so does {words.unit} {rows[0].number}. "
            f"Say where the header is with {words.header_flag}."
        )
    if above:
        titles = all(row.is_title for row in above) and len(above) < 6
        plain = all(row.is_comment for row in above) or (titles and evident)
        log.log(
            logging.INFO if plain and not header.has_values else logging.WARNING,
            "%s is taken for the header, and what stands above it (%r%s) is not loaded. "
            "If that is wrong, give %s.",
            *(place, " ".join(above[0].filled)[:60], " and more" * (index > 1), words.header_flag),
        )
    if header.has_values:
        log.warning(
            "%s is taken for the header, though it holds numbers or dates. "
            "If it is a row of data, name the columns with %s.",
            *(place, words.columns_flag),
        )


def columns_argument(name: str) -> dict[str, Any]:
    return {
        "name": name,
        "help": "the column names, for input without a header",
        "nargs": "+",
        "metavar": "NAME",
    }


def given_names(names: Sequence[str] | None) -> list[str]:
    """The names of a `columns_argument`: `a b c`, or `a,b,c`."""
    return names[0].split(",") if names and len(names) == 1 else list(names or ())
