"""Collects the reasons for which rows of one chunk are rejected."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from dataloader.frames import Chunk
from dataloader.mapping.records import Fault

_LONGEST_QUOTE = 60


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


@dataclass(frozen=True)
class Cells:
    """Where the values being read come from, and where their faults go."""

    chunk: Chunk
    column: str
    faults: dict[int, Fault]
    """By row. The first fault of a row is the one kept."""
    owners: pl.Series | None = None
    """The row of each value, where cells were split into several."""

    def at(self, positions: pl.Series) -> Cells:
        """For the values at these positions alone."""
        rows = positions if self.owners is None else self.owners.gather(positions)
        return replace(self, owners=rows)

    def reject(self, mask: pl.Series, texts: pl.Series | None, reason: str) -> None:
        """Reject the rows of the masked values. The reason follows the quoted value."""
        if not mask.any():
            return
        positions = mask.arg_true()
        rows = positions if self.owners is None else self.owners.gather(positions)
        values = [None] * len(rows) if texts is None else texts.gather(positions).to_list()
        for row, value in zip(rows, values, strict=True):
            if row not in self.faults:
                why = reason if value is None else f"{quoted(value)} {reason}"
                self.faults[row] = Fault(row, why, self.column)

    def place(self, position: int) -> str:
        row = position if self.owners is None else self.owners[position]
        return self.chunk.place(self.chunk.numbers[row])
