"""Which input files a job has loaded, and so which it may skip.

There may be millions, so what is known of each lies in temporary tables, not in memory.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar
from urllib.parse import unquote

from dataloader.options.secrets import stored_name
from dataloader.plugins.source import Input
from dataloader.state.job import JobState

T = TypeVar("T")

_PAGE_ROWS = 200
_SKIPPED = "(SELECT name FROM temp.compared WHERE skipped)"
_GONE = "name NOT IN (SELECT name FROM temp.compared)"


def _stored(name: str) -> bytes:
    return os.fsencode(stored_name(name))


@lru_cache(4096)
def input_number(name: str) -> int:
    """Stands for the input in each ledger entry."""
    return int.from_bytes(hashlib.sha256(_stored(name)).digest()[:5]) if name else 0


class _Skipped(Collection[str]):
    """The names of the inputs that this run leaves unread."""

    def __init__(self, state: JobState) -> None:
        self._state = state
        self.count = 0

    def __len__(self) -> int:
        return self.count

    def __contains__(self, name: Any) -> bool:
        named = "temp.compared WHERE skipped AND name = ?"
        return bool(self.count and self._state.count(named, [_stored(name)]))

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, _compared(self._state, "name", "skipped") if self.count else ())

    def clear(self) -> None:
        self.count = 0


class _Read(Collection[str]):
    """The names of the other inputs."""

    def __init__(self, state: JobState, inputs: Sequence[Input], skipped: _Skipped) -> None:
        self._state, self._inputs, self._skipped = state, inputs, skipped

    def __len__(self) -> int:
        return len(self._inputs) - len(self._skipped)

    def __contains__(self, name: object) -> bool:
        return any(one == name for one in self)

    def __iter__(self) -> Iterator[str]:
        if self._skipped:
            return map(os.fsdecode, _compared(self._state, "name", "NOT skipped"))
        return (one.name for one in self._inputs)


class Inputs:
    """The inputs of one run, beside the records of the last successful one.

    A record `overlaps` if its input shares an id with another, so that a change to it can bring
    back that one's row.
    """

    def __init__(self, state: JobState, inputs: Sequence[Input], *, anew: bool) -> None:
        """A run that starts `anew` trusts no record."""
        self._state, self._inputs = state, inputs
        self._records = "inputs WHERE 0" if anew else "inputs WHERE 1"
        self._count = 0
        self._is_numbered = False
        self.skipped = _Skipped(state)
        self.read = _Read(state, inputs, self.skipped)
        self.only_grew = self.has_renames = False
        self.checksum: str | None = None
        """That of the one input, or a digest of several. None unless `compare` was called."""

    @property
    def gone(self) -> int:
        """After `compare`: how many inputs an earlier run had and this one has not."""
        return self._state.count(f"{self._records} AND {_GONE}")

    def numbered(self, find: Callable[[], Collection[int]]) -> Iterator[Input]:
        """Those with these numbers, if there are several. One input alone may be a pipe."""
        if len(self._inputs) > 1 and (numbers := find()):
            yield from (one for one in self._inputs if input_number(one.name) in numbers)

    def compare(self, *, removals_matter: bool, reads_on: bool) -> bool:
        """Choose the inputs to skip. Return whether there is anything to do.

        With `reads_on`, none is skipped after the first that is read.
        """
        state = self._state
        state.sql(
            "CREATE TEMP TABLE compared "
            "(name BLOB UNIQUE, stamp TEXT, checksum TEXT, skipped INTEGER)"
        )
        for page in _pages(self._inputs):
            _insert(state, "temp.compared", self._compare_page(page))
        self._count = state.count("temp.compared")
        self.checksum = _combined(_compared(state, "checksum"), self._count)
        [(changed, shadows_moved)] = state.sql(
            f"SELECT count(*), max(overlaps) FROM {self._records} AND name NOT IN {_SKIPPED}"
        )
        self.only_grew = not changed
        renamed = f"{_GONE} AND checksum IN (SELECT checksum FROM temp.compared)"
        self.has_renames = bool(changed and state.count(f"{self._records} AND {renamed}"))
        if not state.count("temp.compared WHERE NOT skipped"):
            if not (shadows_moved or (changed and removals_matter)):
                return False
            # One is read, for its columns.
            state.sql("UPDATE temp.compared SET skipped = 0 WHERE rowid = ?", [self._count])
        if reads_on:
            first = "SELECT min(rowid) FROM temp.compared WHERE NOT skipped"
            state.sql(f"UPDATE temp.compared SET skipped = 0 WHERE rowid > ({first})")
        self.skipped.count = 0 if shadows_moved else state.count("temp.compared WHERE skipped")
        return True

    def _compare_page(self, inputs: list[Input]) -> list[tuple[Any, ...]]:
        names = [_stored(one.name) for one in inputs]
        listed = f"checksum NOT NULL AND name IN ({_marks(len(names))})"
        found = self._state.sql(
            f"SELECT name, stamp, checksum FROM {self._records} AND {listed}", names
        )
        records = {name: (stamp, checksum) for name, stamp, checksum in found}
        looked = []
        for one, name in zip(inputs, names, strict=True):
            stamp, (old_stamp, old_checksum) = one.stamp(), records.get(name, (None, None))
            is_same = bool(stamp) and stamp == old_stamp
            if not is_same:
                one.start()
            looked.append((one, name, stamp, old_checksum, is_same))
        return [
            (name, stamp, checksum := old if is_same else one.checksum(), checksum == old)
            for one, name, stamp, old, is_same in looked
        ]

    def renamed(self) -> list[int]:
        """The numbers of the recorded inputs whose content is now under a name that is new."""
        if not self._count:
            return []
        new = "SELECT checksum FROM temp.compared WHERE name NOT IN (SELECT name FROM inputs)"
        rows = self._state.sql(f"SELECT name FROM inputs WHERE {_GONE} AND checksum IN ({new})")
        return [input_number(os.fsdecode(name)) for (name,) in rows]

    def is_renamed_copy(self) -> bool:
        """Whether the one input is the last run's under a new name, as dated files can be."""
        checksums = self._state.sql(f"SELECT checksum FROM {self._records} LIMIT 2")
        is_copy = self._count == 1 and checksums == [(self.checksum,)]
        # A folder such as `day=2024-06-01` is a part of each row.
        return is_copy and not any(
            "=" in unquote(os.path.dirname(one.name)) for one in self._inputs
        )

    def begin(self) -> None:
        """Distrust the records of all that is not skipped, as this run may not finish."""
        if self.skipped:
            self._state.sql(
                f"UPDATE inputs SET stamp = NULL, checksum = NULL WHERE name NOT IN {_SKIPPED}"
            )
        else:  # a complete read also finds every overlap again
            self._state.sql("DELETE FROM inputs")

    def outranks(self, owner: int, challenger: int) -> bool:
        """Whether `owner` is skipped, and its rows would have come after the challenger's."""
        if not self.skipped:
            return False
        first, second = self._find(challenger), self._find(owner)
        return bool(first and second and second > first and os.fsdecode(second[1]) in self.skipped)

    def note_overlap(self, current: int, others: Iterable[int]) -> None:
        listed = [found for one in others if one != current and (found := self._find(one))]
        for _, name in filter(None, [self._find(current), *listed]) if listed else ():
            self._state.sql(
                "INSERT INTO inputs (name, overlaps) VALUES (?, 1) "
                "ON CONFLICT (name) DO UPDATE SET overlaps = 1",
                [name],
            )

    def save(self) -> None:
        """Record the inputs as loaded, and forget those that are gone."""
        if self._count:
            self._state.sql(f"DELETE FROM inputs WHERE {_GONE}")
            self._state.sql(
                "INSERT INTO inputs (name, stamp, checksum) "
                "SELECT name, stamp, checksum FROM temp.compared WHERE 1 ON CONFLICT (name) "
                "DO UPDATE SET stamp = excluded.stamp, checksum = excluded.checksum"
            )

    def _find(self, number: int) -> tuple[int, bytes] | None:
        """The position and name of this run's input with that number."""
        if not self._is_numbered:
            self._number()
        rows = self._state.sql("SELECT rowid, name FROM temp.numbered WHERE number = ?", [number])
        return rows[0] if rows else None

    def _number(self) -> None:
        with self._state.transaction(durable=False):
            self._state.sql(
                "CREATE TEMP TABLE IF NOT EXISTS numbered (number INTEGER UNIQUE, name BLOB)"
            )
            for names in _pages(one.name for one in self._inputs):
                rows = [(input_number(name), _stored(name)) for name in names]
                _insert(self._state, "temp.numbered", rows)
        self._is_numbered = True


def _pages(values: Iterable[T]) -> Iterator[list[T]]:
    coming = iter(values)
    return iter(lambda: list(islice(coming, _PAGE_ROWS)), [])


def _marks(count: int) -> str:
    return ",".join("?" * count)


def _insert(state: JobState, table: str, rows: list[tuple[Any, ...]]) -> None:
    values = ",".join([f"({_marks(len(rows[0]))})"] * len(rows))
    state.sql(f"INSERT OR IGNORE INTO {table} VALUES {values}", list(chain.from_iterable(rows)))


def _compared(state: JobState, column: str, condition: str = "1") -> Iterator[Any]:
    """One column of the compared inputs, in their order."""
    page = f"SELECT rowid, {column} FROM temp.compared WHERE rowid > ? AND {condition} ORDER BY 1"
    after = 0
    while rows := state.sql(f"{page} LIMIT {_PAGE_ROWS}", [after]):
        yield from (value for _, value in rows)
        after = rows[-1][0]


def _combined(checksums: Iterator[str], count: int) -> str | None:
    if count < 2:
        return next(checksums, None)
    digest = hashlib.sha256()
    for checksum in checksums:
        digest.update(checksum.encode())
    return digest.hexdigest()
