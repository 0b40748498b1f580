"""Recognises records that are not a plain list of objects: keyed by id, or rows of cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from dataloader.errors import ConfigError
from dataloader.frames import Unreadable, distinct_names
from dataloader.values import to_json

KEY_COLUMN = "_key"
HEADER_KEY = re.compile(r"col(umn)?s|column_?(names|headers)|fields|headers?", re.IGNORECASE)
_RECORDS_KEY = re.compile(r"data|items|results|records|rows|objects|entries|values?", re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/TZ +-]*")
_WEIGHED_ROWS = 20


def holds_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) for one in value[:1])


def is_keyed(value: Any, *, surely: bool = False) -> bool:
    """Whether an object's values are records of one kind. `billing` and `shipping` may be."""
    if not isinstance(value, dict):
        return False
    # A deleted record may be null, and a count or a version may stand among the records.
    records = {key: one for key, one in value.items() if isinstance(one, dict)}
    strays = sum(one is not None for one in value.values()) - len(records)
    if len(records) < max(2, 2 * strays) or any(map(holds_records, value.values())):
        return False
    first, *others = islice(records.values(), 10)
    if not any(2 * len(first.keys() & one.keys()) >= max(len(first), 1) for one in others):
        return False
    are_ids = len(records) >= 5 or all(re.search(r"\d", key) for key in records)
    return are_ids or not (surely or len(records) < len(value))


def record_paths(value: Any, path: str = "", is_alone: bool = True) -> Iterator[tuple[int, str]]:
    """Each path in a lone object that may lead to records, and how many."""
    prefix = path and f"{path}."
    if is_keyed(value, surely=not is_alone):
        yield len(value), f"{prefix}*"
    elif isinstance(value, dict) and prefix.count(".") < 5:
        for key, inner in value.items():
            yield from record_paths(inner, prefix + key, is_alone and len(value) == 1)
    elif isinstance(value, list):
        # Only its name tells an empty page from an empty list of tags, or rows from coordinates.
        is_named = _RECORDS_KEY.fullmatch(path.rpartition(".")[2])
        has_rows = all(isinstance(one, list) for one in value)
        if holds_records(value) or (has_rows and is_named):
            yield len(value), path


def with_key(record: Any, key: str) -> Any:
    """The record with the key that it stood under. Keys of several levels are joined by dots."""
    if not isinstance(record, dict):
        return record
    inner = record.pop(KEY_COLUMN, key)
    return {KEY_COLUMN: key if inner == key else f"{key}.{inner}", **record}


def header_in(value: Any) -> list[str] | None:
    """The names in a list such as `["id", "city"]` or `[{"name": "id"}, {"name": "city"}]`."""
    if not isinstance(value, list):
        return None
    names = [one.get("name") if isinstance(one, dict) else one for one in value]
    return names if names and all(isinstance(name, str) for name in names) else None  # type: ignore[return-value]


def named_rows(rows: Iterator[Any], names: Sequence[str] | None, label: str) -> Iterator[Any]:
    """Lists of cells as records. Without `names`, a first row of text or years is the header."""
    start = list(islice(rows, _WEIGHED_ROWS))
    lists: list[list[Any]] = [row if isinstance(row, list) else [None] for row in start]
    first, *below = lists or [[]]
    years = [at for at, cell in enumerate(first) if _is_year(cell)]
    is_names = all(isinstance(cell, str) or _is_year(cell) for cell in first)
    header = list(map(str, first)) if is_names else None
    cells = [row[at] for row in below for at in years if at < len(row) and row[at] is not None]
    if years and not names and 2 * sum(map(_is_year, cells)) >= len(cells):
        header = None  # they are values, like those below them
    if header and not names:
        second = below[0] if below else first
        is_text_too = header_in(second) == second and any(map(_NUMBER_OR_DATE.fullmatch, header))
        steps = {first[right] - first[left] for left, right in pairwise(years)}
        is_series = len(steps) == 1 and steps != {0}
        if not is_series if years else is_text_too:
            raise ConfigError(
                f"{label}: the first row, {ascii(header)[:100]}, could be a header or data. Name "
                "the columns with --json-columns; a first row of those names is skipped."
            )
        names = header
    if header and header == list(names or ()):
        del start[0]
    columns = distinct_names(names or ())
    for row in chain(start, rows):
        if not isinstance(row, list):
            yield row
        elif not names:
            yield {f"column_{position}": cell for position, cell in enumerate(row, 1)}
        elif len(row) > len(columns):
            reason = f"the row has {len(row)} cells, and the header {len(columns)}"
            yield Unreadable(None, reason, as_text(row))
        elif row:
            yield dict(zip(columns, row, strict=False))


def _is_year(cell: Any) -> bool:
    return isinstance(cell, int) and 1900 <= cell < 2100


def as_text(value: Any) -> str:
    """A rejected value, as it is saved."""
    try:
        return to_json(value)
    except RecursionError:
        return ""
    except TypeError:  # text with half of a surrogate pair
        return ascii(value)
