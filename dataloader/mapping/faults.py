"""Collects the reasons for which rows of one chunk are rejected."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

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
    owners: Callable[[], pl.Series] | None = None
    """Lists the row of each value, where that is not its position. Only a fault needs it."""

    def at(self, positions: pl.Series) -> Cells:
        """For the values at these positions alone."""
        return replace(self, owners=partial(self._rows, positions))

    def reject(self, mask: pl.Series, texts: pl.Series | None, reason: str) -> None:
        """Reject the rows of the masked values. The reason follows the quoted value."""
        if not mask.any():
            return
        positions = mask.arg_true()
        rows = self._rows(positions)
        values = [None] * len(rows) if texts is None else texts.gather(positions).to_list()
        for row, value in zip(rows, values, strict=True):
            if row not in self.faults:
                why = reason if value is None else f"{quoted(value)} {reason}"
                self.faults[row] = Fault(row, why, self.column)

    def place(self, position: int) -> str:
        return self.chunk.place(self.chunk.numbers[self._rows(pl.Series([position])).item()])

    def _rows(self, positions: pl.Series) -> pl.Series:
        return positions if self.owners is None else self.owners().gather(positions)
