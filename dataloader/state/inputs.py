"""Which input files a job has loaded, and so which it may skip."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from dataloader.plugins.source import Input
from dataloader.state.job import JobState


@lru_cache(4096)
def input_number(name: str) -> int:
    """Stands for the input in each ledger entry."""
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:5]) if name else 0


class _Record(NamedTuple):
    stamp: str | None
    checksum: str | None
    overlaps: bool
    """It shares an id with another input, so a change to it can bring back that one's row."""


class Inputs:
    """The inputs of one run, beside the records of the last successful one."""

    def __init__(self, state: JobState, inputs: Sequence[Input], *, anew: bool) -> None:
        """A run that starts `anew` trusts no record."""
        self._state = state
        self._inputs = {one.name: one for one in inputs}
        self._stamps: dict[str, str | None] = {}
        self._checksums: dict[str, str] = {}
        records = [] if anew else state.sql("SELECT * FROM inputs")
        self._records = {os.fsdecode(name): _Record(*rest) for name, *rest in records}
        self.skipped: set[str] = set()

    @cached_property
    def _names(self) -> dict[int, str]:
        return {input_number(name): name for name in self._inputs}

    @cached_property
    def _order(self) -> dict[int, int]:
        return {number: order for order, number in enumerate(self._names)}

    @property
    def read(self) -> list[str]:
        """The names of the inputs that this run reads."""
        return [name for name in self._inputs if name not in self.skipped]

    @property
    def gone(self) -> set[str]:
        """The names of the inputs that an earlier run had and this one has not."""
        return self._records.keys() - self._inputs.keys()

    @property
    def checksum(self) -> str | None:
        """That of the one input, or a digest of several. None unless `compare` was called."""
        return _combined([self._checksums[name] for name in self._inputs if self._checksums])

    def compare(self, *, removals_matter: bool) -> bool:
        """Choose the inputs to skip. Return whether there is anything to do."""
        for name, one in self._inputs.items():
            record = self._records.get(name)
            stamp = self._stamps[name] = one.stamp()
            if record and record.checksum and stamp and stamp == record.stamp:
                self._checksums[name] = record.checksum
            else:
                one.start()
        for name, one in self._inputs.items():
            self._checksums[name] = self._checksums.get(name) or one.checksum()
        same = {
            name
            for name, record in self._records.items()
            if record.checksum and record.checksum == self._checksums.get(name)
        }
        changed = [record for name, record in self._records.items() if name not in same]
        shadows_moved = any(record.overlaps for record in changed)
        if len(same) == len(self._inputs):
            if not (shadows_moved or (changed and removals_matter)):
                return False
            same.discard(next(reversed(self._inputs)))  # one is read, for its columns
        self.skipped = set() if shadows_moved else same
        return True

    def is_renamed_copy(self) -> bool:
        """Whether the one input is the last run's under a new name, as dated files can be."""
        checksums = [record.checksum for record in self._records.values()]
        return len(self._inputs) == 1 and checksums == [self.checksum]

    def begin(self) -> None:
        """Distrust the records of all that is not skipped, as this run may not finish."""
        if not self.skipped:  # a complete read also finds every overlap again
            self._state.sql("DELETE FROM inputs")
            return
        with self._state.transaction():
            for name in self._records.keys() - self.skipped:
                self._state.sql(
                    "UPDATE inputs SET stamp = NULL, checksum = NULL WHERE name = ?",
                    [os.fsencode(name)],
                )

    def outranks(self, owner: int, challenger: int) -> bool:
        """Whether `owner` is skipped, and its rows would have come after the challenger's."""
        is_skipped = self._names.get(owner) in self.skipped
        return is_skipped and self._order[owner] > self._order.get(challenger, len(self._order))

    def note_overlap(self, current: int, others: Iterable[int]) -> None:
        listed = [number for number in others if number in self._names and number != current]
        for number in {current, *listed} & self._names.keys() if listed else ():
            self._state.sql(
                "INSERT INTO inputs (name, overlaps) VALUES (?, 1) "
                "ON CONFLICT (name) DO UPDATE SET overlaps = 1",
                [os.fsencode(self._names[number])],
            )

    def save(self) -> None:
        """Record the inputs as loaded, and forget those that are gone."""
        if not self._checksums:
            return
        for name in self.gone:
            self._state.sql("DELETE FROM inputs WHERE name = ?", [os.fsencode(name)])
        for name, checksum in self._checksums.items():
            self._state.sql(
                "INSERT INTO inputs (name, stamp, checksum) VALUES (?, ?, ?) ON CONFLICT (name) "
                "DO UPDATE SET stamp = excluded.stamp, checksum = excluded.checksum",
                [os.fsencode(name), self._stamps[name], checksum],
            )


def _combined(checksums: list[str]) -> str | None:
    if len(checksums) > 1:
        return hashlib.sha256("".join(checksums).encode()).hexdigest()
    return checksums[0] if checksums else None
