"""The --add-column option: columns that are worked out from a row and from where it came."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import Chunk, match_column
from dataloader.frames.series import without
from dataloader.mapping.expressions import RowExpression

FILE, STREAM, LOADED_AT = "_file", "_stream", "_loaded_at"


class LoadFacts(NamedTuple):
    """What an expression may name besides columns and the row's file."""

    stream: str | None = None
    started: datetime | None = None


class AddedColumns:
    """Each may name the source's columns and the added ones before it."""

    def __init__(self, given: Sequence[str] | Mapping[str, str]) -> None:
        self._expressions: dict[str, RowExpression] = {}
        for name, sql in _pairs(given):
            if name in self._expressions:
                raise ConfigError(f"--add-column gives '{name}' twice. Keep one.")
            self._expressions[name] = RowExpression(sql, f"--add-column {name}")
        self.names = list(self._expressions)
        self._operands: dict[str, dict[str, str]] = {}

    def refuse_taken(self, columns: Collection[str]) -> None:
        for name in self.names:
            if match_column(name, columns) is not None:
                raise ConfigError(
                    f"--add-column: the source has a column '{name}' already. Add it under "
                    "another name; --drop-columns and --rename-columns can then swap the two."
                )

    def bind(
        self, columns: Collection[str], find: Callable[[str, str], str], facts: LoadFacts
    ) -> None:
        """`find` gives the column that a name in an expression means."""
        self._facts = facts
        self._built_in = {FILE, STREAM, LOADED_AT}.difference(columns, self.names)
        for position, (name, expression) in enumerate(self._expressions.items()):
            operands = self._operands[name] = {
                one: one if one in self._built_in else find(one, expression.flag)
                for one in expression.names
            }
            for later in set(operands.values()).intersection(self.names[position:]):
                raise ConfigError(f"{expression.flag} needs '{later}', so add that one before it.")

    def needed_for(self, columns: Iterable[str]) -> dict[str, None]:
        """These columns, and every name that they are worked out from."""
        needed = dict.fromkeys(columns)
        for name in reversed(self.names):
            if name in needed:
                needed |= dict.fromkeys(self._operands[name].values())
        return needed

    def sources_of(self, columns: Iterable[str]) -> list[str]:
        """The source's columns that give these. Empty where that takes the row's file too."""
        needed = self.needed_for(columns)
        if FILE in needed and FILE in self._built_in:
            return []
        return [name for name in needed if name not in self._built_in and name not in self.names]

    def of_the_clock(self) -> list[str]:
        """Those that differ from load to load, since they rest on its time."""
        is_ours = LOADED_AT in self._built_in
        return [name for name in self.names if is_ours and LOADED_AT in self.needed_for([name])]

    def value(self, name: str, chunk: Chunk, operand: Callable[[str], pl.Series]) -> pl.Series:
        operands = {
            spelling: self._fact(source, chunk) if source in self._built_in else operand(source)
            for spelling, source in self._operands[name].items()
        }
        return self._expressions[name].values(operands, chunk.rows.height)

    def _fact(self, name: str, chunk: Chunk) -> pl.Series:
        if name == FILE:
            files = pl.Series(chunk.row_origins(), dtype=pl.String)
            return without(files, files == "")
        value = self._facts.stream if name == STREAM else self._facts.started
        return pl.Series([value]).new_from_index(0, chunk.rows.height)


def names_file(given: Sequence[str] | Mapping[str, str]) -> bool:
    """Whether equal rows of two files come out different."""
    return any(re.search(rf"\b{FILE}\b", sql) for _, sql in _pairs(given))


def _pairs(given: Sequence[str] | Mapping[str, str]) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        pairs = [(str(name), "NULL" if sql is None else str(sql)) for name, sql in given.items()]
    else:
        pairs = [str(pair).partition("=")[::2] for pair in given]
    for name, sql in pairs:
        if not (name.strip() and sql.strip()):
            raise ConfigError(
                f"--add-column takes NAME=SQL, such as \"shop='north'\", not '{name}={sql}'."
            )
    return [(name.strip(), sql) for name, sql in pairs]
