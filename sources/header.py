"""Finds the table in a CSV file or a sheet, by the shapes and types of the first rows.

A table begins at the last row that is unlike the rows above it and like those below. That row and
the next few are then weighed against their columns, to tell the header from the data.
"""

from __future__ import annotations

import logging
import re
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from dataloader.errors import ConfigError

from .rows import Role, Row, is_value, kind, weigh, without_footer

log = logging.getLogger(__name__)

SAMPLE_ROWS = 60
"""The header is looked for among this many rows that are not empty."""

_MOST_NOTES = 15
"""More rows than this above a header are a table of their own."""
_MOST_HEADER_ROWS = 4
_DETAIL = re.compile(":( |$)")
_UNIT = re.compile(r"[(\[{].*[)\]}]")


class Given(NamedTuple):
    """What the options say about the table."""

    format: str
    """The first word of those options."""
    is_placed: bool
    """The first row is the header, as its line was given."""
    names: list[str]
    header_rows: int | None
    skipped: int
    is_plain: bool

    @classmethod
    def of(cls, args: Namespace, format: str, is_placed: bool) -> Given:
        names, rows, skipped = (
            getattr(args, f"{format}_{name}")
            for name in ("columns", "header_rows", "skip_after_header")
        )
        names = names[0].split(",") if names and len(names) == 1 else list(names or ())
        return cls(format, is_placed, names, rows, skipped or 0, args.plain_table)

    @property
    def searches(self) -> bool:
        return not (self.is_placed or (self.names and self.header_rows is None))

    @property
    def unit(self) -> str:
        return "line" if self.format == "csv" else "row"

    @property
    def place_flag(self) -> str:
        return "--csv-header-line" if self.format == "csv" else "--excel-boundaries"


def layout_arguments(format: str) -> list[dict[str, Any]]:
    count = {"type": "int", "minimum": 0, "metavar": "N"}
    return [
        {
            "name": f"{format}_columns",
            "help": "the column names, for input without a header",
            "nargs": "+",
            "metavar": "NAME",
        },
        {
            "name": f"{format}_header_rows",
            "help": "how many rows are joined into the column names, or 0 (default: found)",
            **count,
        },
        {
            "name": f"{format}_skip_after_header",
            "help": "how many rows below the header to leave out, such as units",
            **count,
        },
        {
            "name": "plain_table",
            "help": "assume one header row, no notes below the table, and that the first sheet "
            "is meant; on under the name squirro_data_load",
            "action": "store_true",
            "squirro_default": True,
        },
    ]


class Header(NamedTuple):
    rows: Sequence[Row]
    """The rows that name the columns; none if the table has no header."""
    end: int
    """The index of the first row of data."""

    @property
    def names(self) -> list[str]:
        return _joined(self.rows) if len(self.rows) != 1 else list(self.rows[0].cells)


def find_start(rows: Sequence[Row]) -> int:
    """The index of the table's first row, below any title or export details."""
    start = 0
    for index, row in enumerate(rows[1:], 1):
        above, below = rows[start:index], rows[index + 1 :]
        if row.is_title:
            continue
        if all(one.is_comment for one in above):
            # The header may itself be written as a comment.
            last = above[-1]
            is_names = len(last.filled) == len(row.filled) and not row.after_gap
            start = index - (is_names and (row.has_values or not last.is_sentence))
        elif _is_wider(above, row, below[:5]) or _ends_notes(above, row, below):
            start = index
    return start


def _is_wider(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    """The rows from this one on fill more cells than the titles and details above it."""
    if row.has_values and not (row.after_gap and all(one.is_title for one in above)):
        return False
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
        return row.after_gap or width > 2 or bool(above[-1][0])
    # Export details, or the names of column groups: narrower, and not followed by their like.
    signs = [widest <= max(2, width / 2), row.after_gap, below[0].has_values]
    return widest < width and sum(signs) > 1


def _ends_notes(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    """The rows above are no part of a table of this row's shape, though they may be as wide."""
    if len(above) > _MOST_NOTES or row.is_sentence:
        return False
    wide = [one for one in above if not one.is_title]
    if any(len(upper.cells) == len(lower.cells) for upper, lower in pairwise(wide)):
        return False  # they are a table themselves
    width, widths = len(row.cells), {len(one.cells) for one in wide}
    near = without_footer(below)[:5]
    is_set_apart = row.after_gap and not all(one.after_gap for one in near)
    is_prose = all(one.is_sentence for one in wide)
    has_other_width = width not in widths
    # A sentence of several words heads only rows of its own width, directly below it.
    if wide and near and is_prose and all(" " in one[0] or one.has_values for one in wide):
        heads_rows = widths & {len(one.cells) for one in near}
        if is_set_apart or not heads_rows or (has_other_width and row.is_all_names):
            return True
    is_regular = 2 * sum(len(one.cells) == width for one in near) > len(near)
    if not (is_regular and (is_set_apart or has_other_width or is_prose)):
        return False
    evidence = weigh(row, below)
    if not wide:
        return _follows_title(above, row, evidence.role)
    if evidence.role is Role.NAMES:
        return not row.has_values or (evidence.names > 1 and (is_prose or has_other_width))
    if evidence.role is Role.UNKNOWN and not row.has_values:
        signs = [is_set_apart, has_other_width, is_prose, all(one.has_values for one in wide)]
        return sum(signs) > 1 and row.is_all_names
    return is_set_apart and has_other_width and is_prose


def _follows_title(above: Sequence[Row], row: Row, role: Role) -> bool:
    """Above data, a lone text could also be a column's name, or a row with only its first cell."""
    if role is Role.NAMES:
        return bool(above[-1][0])
    is_unlike = is_value(row[0]) or all(len(one.cells) != len(row.cells) for one in above)
    return is_unlike and len(row.cells) > 2 and all(" " in one[0] for one in above)


def find_header(rows: Sequence[Row], start: int, label: str, given: Given) -> Header:
    """The header of the table that begins at `rows[start]`. What is not loaded is logged."""
    count = given.header_rows
    if count is None and given.names:
        count = int(given.is_placed)
    elif count is None and (given.is_placed or given.skipped):
        count = 1
    if (count or 0) + given.skipped > _MOST_NOTES:
        raise ConfigError(
            f"--{given.format}-header-rows and --{given.format}-skip-after-header take up to "
            f"{_MOST_NOTES} rows together."
        )
    finder = _Finder(rows, start, label, given)
    if given.searches:
        if not given.is_plain:
            finder.skip_details()
        if count != 1 and not given.is_plain:
            finder.include_groups(count)
        finder.report_notes()
    if count is None:
        count = 1 if given.is_plain else finder.count_header_rows()
        finder.report_header(count)
    return Header(rows[finder.start : finder.start + count], finder.start + count + given.skipped)


def is_plainly_data(row: Row) -> bool:
    """Below a row that `is_all_names`, this row is data, whatever follows it."""
    return bool(row[0]) and row.has_values


def is_plain_top(rows: Sequence[Row], given: Given) -> bool:
    """Whether the first row is the whole header, beyond doubt."""
    finder = _Finder(rows, find_start(rows), "", given)
    try:
        finder.skip_details()
        return not finder.start and finder.count_header_rows() == 1
    except ConfigError:
        return False


class _Finder:
    def __init__(self, rows: Sequence[Row], start: int, label: str, given: Given) -> None:
        self._rows, self.start, self._label, self._given = rows, start, label, given
        self._last_name_row = start
        self._rows_flag = f"--{given.format}-header-rows"

    @property
    def _place(self) -> str:
        return f"{self._label}, {self._given.unit} {self._rows[self.start].number}"

    def skip_details(self) -> None:
        """Lines such as `Account,4711` have the shape of a table of two columns below them."""
        top = self._rows[self.start :]
        for index, row in enumerate(top[1 : _MOST_NOTES + 1], 1):
            above, below = top[:index], top[index + 1 :]
            if len(above[-1].filled) > 2 or kind(above[-1][0]) != "word":
                return
            is_new = all(one[1] != row[1] for one in above)
            if not (index > 1 and len(row.cells) == 2 and row.is_all_names and is_new):
                continue
            evidence = weigh(row, below)
            kinds = {kind(one[1]) for one in above if is_value(one[1])}
            is_set_apart = row.after_gap and not all(one.after_gap for one in below[:5])
            if evidence.names > 1 and (kinds or is_set_apart or index >= _MOST_HEADER_ROWS):
                self.start = self._last_name_row = self.start + index
                return
            # One word among numbers may be a value, if the rows above it have numbers too.
            is_unlike = kinds.isdisjoint(kind(one[1]) for one in below)
            is_sign = is_set_apart or (is_unlike and evidence.depth >= (3 if kinds else 10))
            if evidence.names == 1 and is_sign:
                self._refuse_two_starts(row, top[0])

    def include_groups(self, count: int | None) -> None:
        """Begin at the names of column groups, if the names below them do not stand alone."""
        rows, last = self._rows, self.start
        while self.start and last - self.start + 1 < (count or _MOST_HEADER_ROWS):
            upper, lower = rows[self.start - 1], rows[self.start]
            if count == 0 or lower.after_gap or not _spans(upper, lower):
                return
            names = [name for name in _joined(rows[self.start : last + 1]) if name]
            joined = [name for name in _joined(rows[self.start - 1 : last + 1]) if name]
            if not count and len(set(joined)) <= len(set(names)):
                return
            self.start -= 1

    def report_notes(self) -> None:
        rows, start, given = self._rows, self.start, self._given
        above, first, below = rows[:start], rows[start], rows[start + 1 :]
        notes = [row for row in above if not row.is_comment and not _DETAIL.search(row.filled[0])]
        # Names above numbers are surely a header. Words above words may be a row of data.
        evident = first.after_gap or any(row.has_values for row in below[:2])
        like_a_list = len(notes) > 1 or any(map(_is_one_word, notes))
        if len(notes) > _MOST_NOTES or (like_a_list and not evident):
            self._refuse_two_starts(first, rows[0])
        if above:
            few = len(notes) < min(5, len(first.filled) + first.after_gap)
            plain = not notes or (evident and few and all(row.is_title for row in notes))
            log.log(
                logging.INFO if plain and not first.has_values else logging.WARNING,
                "%s is taken for the first of the table, and what stands above it (%r%s) is not "
                "loaded. If that is wrong, give %s.",
                *(self._place, " ".join(above[0].filled)[:60], " and more" * (start > 1)),
                given.place_flag,
            )

    def count_header_rows(self) -> int:
        first, *below = self._rows[self.start :]
        if first.is_all_names and below and is_plainly_data(below[0]):
            return 1
        # Rows that are all one cell longer may begin with their own names.
        are_longer = {len(row.cells) for row in below[:2]} == {len(first.cells) + 1}
        if are_longer and below[0][0] and not first.has_values:
            return 1
        count = self._rows_of_names()
        if count > 1:
            return count
        evidence = weigh(first, below)
        full = next((row for row in below if not row.is_title), first)
        is_padded_title = first.filled == [first[0]] and len(first.cells) >= len(full.filled) > 2
        if is_padded_title and evidence.role is not Role.DATA:
            self._refuse_two_starts(full, first)
        if evidence.role is Role.EITHER:
            raise ConfigError(
                f"{self._place} may be the header, or a row of data. Give {self._rows_flag} 1 if "
                f"it is the header. If not, give {self._rows_flag} 0, or name the columns with "
                f"--{self._given.format}-columns."
            )
        if evidence.role is not Role.DATA and len(below) > 1:
            # Whatever it holds, a row that fills just the gaps of the header may be part of it.
            fills_gaps = first[0] and not below[0][0] and _spans(first, below[0])
            is_dashes = set(below[0].filled) <= set("-–—")  # in a row of units, "none"
            if (fills_gaps or is_dashes) and all(row[0] for row in below[1:]):
                self._refuse_second_header(1)
            self._check_words(first, below[0], below[1:])
        return int(evidence.role is not Role.DATA)

    def _rows_of_names(self) -> int:
        """How many rows from the start stand above the data, where more than the first do."""
        top = self._rows[self.start :]
        count = self._last_name_row - self.start + 1
        for index in range(count, min(_MOST_HEADER_ROWS, len(top) - 1)):
            row, upper, below = top[index], top[index - 1], top[index + 1 :]
            if (top[0].is_all_names and is_plainly_data(row)) or row.cells == top[0].cells:
                break
            evidence = weigh(row, below)
            is_short = len(row.cells) < len(below[0].cells)
            if is_short or evidence.role is not Role.NAMES or evidence.names < 1 + row.has_values:
                continue
            if any(weigh(one, below).role is Role.DATA for one in top[1:index]):
                break
            if evidence.names > 1 and all(_spans(*pair) for pair in pairwise(top[: index + 1])):
                count = index + 1
                continue
            # One word among values may well be a value too, the more so if the row's words recur.
            recurs = evidence.echoes or (index > 1 and set(row.filled) & set(upper.filled))
            if recurs and evidence.names == 1 and not _continues(upper, row):
                continue
            enough = 2 * index if _continues(upper, row) else 3 if index == 1 else 5 * index
            if evidence.names > 1 or evidence.depth >= enough:
                self._refuse_second_header(index)
        return count

    def _check_words(self, first: Row, second: Row, below: Sequence[Row]) -> None:
        """Types say nothing of a table of words, so its first row must be shaped like a header."""
        if second.has_values or any(map(is_value, second.filled)):
            return
        is_narrower = all(len(row.cells) == len(second.cells) < len(first.cells) for row in below)
        is_prose = first.is_sentence and not any(row.is_sentence for row in (second, below[0]))
        is_title = (is_narrower or is_prose) and second.is_all_names
        repeats = sum(left == right != "" for left, right in pairwise(first.cells))
        is_group = _spans(first, second) and ("" in map(str.strip, first.cells) or repeats > 1)
        if (is_title or is_group) and not weigh(second, below).echoes:
            if is_title:
                self._refuse_two_starts(second, first)
            self._refuse_second_header(1)

    def report_header(self, count: int) -> None:
        first, *below = self._rows[self.start :]
        given = self._given
        if count == 0:
            log.warning(
                "%s holds data, not names, so the columns are column_1, column_2 and so on. "
                "Name them with --%s-columns or, if it is the header, give %s 1.",
                *(self._place, given.format, self._rows_flag),
            )
        elif count > 1:
            log.warning(
                "%s begins a header of %d rows, whose names are joined. If that is wrong, give %s.",
                *(self._place, count, self._rows_flag),
            )
        elif first.has_values and not self.start:
            log.warning(
                "%s is taken for the header, though it holds numbers or dates. "
                "If it is a row of data, name the columns with --%s-columns.",
                *(self._place, given.format),
            )
        elif len(first.filled) == 1 and first[0] and below and not below[0].is_title:
            log.warning(
                "%s is taken for the header, though it has only one name. "
                "If it is a title, give %s.",
                *(self._place, given.place_flag),
            )

    def _refuse_two_starts(self, one: Row, other: Row) -> NoReturn:
        unit = self._given.unit
        raise ConfigError(
            f"{self._label}, {unit} {one.number} looks like the header, but so does {unit} "
            f"{other.number}. Say where the header is with {self._given.place_flag}."
        )

    def _refuse_second_header(self, index: int) -> NoReturn:
        given, number = self._given, self._rows[self.start + index].number
        raise ConfigError(
            f"{self._place} looks like the header, but so does {given.unit} {number}. Give "
            f"{self._rows_flag} {index + 1} to join their names, "
            f"--{given.format}-skip-after-header {index} to keep only the first, "
            f"{given.place_flag} {number} to keep only the last, "
            f"or {self._rows_flag} 1 if {given.unit} {number} is data."
        )


def _is_one_word(row: Row) -> bool:
    return len(row.cells) == 1 and len(row.cells[0].split()) == 1


def _spans(upper: Row, lower: Row) -> bool:
    """A name of the upper row covers several columns, as a merged cell does."""
    is_title = upper.is_title and (len(upper.filled) > 1 or upper[0])
    # Some programs leave out a row's last empty cells.
    is_as_wide = len(upper.cells) == len(lower.cells) or not lower[0]
    if is_title or upper.is_sentence or not is_as_wide:
        return False
    return any(
        upper[column - 1] and lower[column] and upper[column] in ("", upper[column - 1])
        for column in range(1, len(lower.cells))
    )


def _continues(upper: Row, lower: Row) -> bool:
    """The lower row is shaped like the rest of a header: it has units, or leaves names standing."""
    return (
        _spans(upper, lower)
        or any(map(_UNIT.fullmatch, lower.filled))
        or lower[0] in ("", upper[0])
        or (len(upper.filled) == 1 and " " in upper[0] and len(lower.cells) > 1)
        or upper.has_values
        or (lower.after_gap and upper.is_title)
    )


def _joined(rows: Sequence[Row]) -> list[str]:
    """Each column's names from top to bottom. A group's name reaches up to the next one."""
    names: list[str] = []
    groups = [""] * len(rows)
    for column in range(max((len(row.cells) for row in rows), default=0)):
        parts = [row[column] for row in rows]
        filled = [level for level, part in enumerate(parts) if part]
        if filled:
            parts[: filled[0]] = groups[: filled[0]]
        # A name with none below it is a column's own, not a group's.
        groups = parts if filled and filled[-1] == len(rows) - 1 else [""] * len(rows)
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
    return names
