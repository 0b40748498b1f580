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
_MOST_NOTES = 15
"""More rows than this above a header are a table of their own."""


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

    @cached_property
    def is_comment(self) -> bool:
        # "#" alone is the name of a column, and "#id,name" a header.
        return bool(re.match(r"#[#\s](?!of )", self.filled[0]))

    @cached_property
    def is_title(self) -> bool:
        labels, values = self.filled[::2], self.filled[1::2]
        is_detail = all(one.endswith(":") for one in labels) and not "".join(values).endswith(":")
        return not values or is_detail or self.is_comment

    @property
    def is_sure_header(self) -> bool:
        """As the first row, it is the header of any rows that are no wider."""
        return len(self.filled) == len(self.cells) and not (self.is_title or self.has_values)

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
    if row.is_sentence and not (below and (row.after_gap or below[0].has_values)):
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
    signs = [widest <= max(2, width / 2), row.after_gap, below[0].has_values]
    return widest < width and sum(signs) > 1


def report_header(rows: Sequence[Row], index: int, label: str, words: Wording) -> None:
    """Say what was not taken for data, and loudly where it could be."""
    above, header, below = rows[:index], rows[index], rows[index + 1 :]
    place = f"{label}, {words.unit} {header.number}"
    notes = [row for row in above if not row.is_comment and not row.filled[0].endswith(":")]
    # Names above numbers are surely a header. Words above words may be a row of data.
    evident = header.after_gap or any(row.has_values for row in below[:2])
    like_a_list = len(notes) > 1 or any(_is_one_word(row) for row in notes)
    if len(notes) > _MOST_NOTES or (like_a_list and not evident):
        raise ConfigError(
            f"{place} looks like the header, but so does {words.unit} {rows[0].number}. "
            f"Say where the header is with {words.header_flag}."
        )
    if above:
        few = len(notes) < min(5, len(header.filled) + header.after_gap)
        plain = not notes or (evident and few and all(row.is_title for row in notes))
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
    elif len(header.filled) == 1 and header.cells[0].strip() and below and not below[0].is_title:
        log.warning(
            "%s is taken for the header, though it has only one name. If it is a title, give %s.",
            *(place, words.header_flag),
        )


def _is_one_word(row: Row) -> bool:
    return len(row.cells) == 1 and len(row.cells[0].split()) == 1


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
