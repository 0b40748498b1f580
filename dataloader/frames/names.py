"""Column names: keeping them distinct, and finding the one that a user means."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable

from dataloader.errors import ConfigError, MissingColumnError, suggestion


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number repeated names (`a`, `a_2`) and empty ones (`column_3`)."""
    given = list(names)
    reserved = set(given)
    taken: dict[str, None] = {}
    for position, name in enumerate(given, 1):
        stem = name if name.strip() else f"column_{position}"
        candidate, number = stem, 1
        while candidate in taken or (candidate != name and candidate in reserved):
            number += 1
            candidate = f"{stem}_{number}"
        taken[candidate] = None
    return list(taken)


def match_column(name: str, columns: Collection[str]) -> str | None:
    """The column of exactly this name, else the one that differs in case or outer spaces."""
    if name in columns:
        return name
    wanted = loose_name(name)
    matches = [column for column in columns if loose_name(column) == wanted]
    if len(matches) > 1:
        raise ConfigError(
            f"The name '{name}' fits the columns {_listed(matches)}. Spell it as the one you mean."
        )
    return matches[0] if matches else None


def find_column(name: str, columns: Collection[str], asker: str) -> str:
    """As `match_column`, but no match is an error. `asker` is the option or file that names it."""
    match = match_column(name, columns)
    if match is None:
        error = MissingColumnError(
            f"{asker} names the column '{name}', which the source does not have."
            f"{suggestion(name, columns)} The columns are: {_listed(columns)}."
        )
        error.column = name
        raise error
    return match


def path_within(column: str, field: str) -> str | None:
    """`b.c` for the column `a.b.c` within `a`, and "" for the field's own column."""
    steps, count = column.split("."), field.count(".") + 1
    is_within = loose_name(".".join(steps[:count])) == loose_name(field)
    return ".".join(steps[count:]) if is_within else None


def loose_name(name: str) -> str:
    """What two spellings of one column have in common."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def _listed(columns: Collection[str], most: int = 30) -> str:
    names = ", ".join(repr(column[:60]) for column in list(columns)[:most])
    return names + (f" and {len(columns) - most} more" if len(columns) > most else "")
