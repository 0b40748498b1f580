"""Reads the columns that share a rule as one, wherever no column's own case comes up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import polars as pl

from dataloader.frames import Chunk
from dataloader.frames.series import stacks
from dataloader.mapping.faults import Cells
from dataloader.mapping.records import Fault
from dataloader.mapping.series import column_of
from dataloader.mapping.typing.column_reader import ColumnReader
from dataloader.mapping.typing.readings import Question, Readings


class _UnsettledError(Exception):
    """Some value has something to tell about its column."""


class _Settled(Readings):
    """Answers for columns that are all read in one way, and learns nothing."""

    def __init__(self, reading: str | None) -> None:
        super().__init__()
        self._reading = reading

    def sure(self, cells: Cells) -> str | None:
        return self._reading

    def choose(
        self,
        question: Question,
        texts: pl.Series,
        read: Callable[[pl.Series, str], pl.Series],
        assume: Callable[[pl.Series], str | None],
        cells: Cells,
    ) -> pl.Series:
        if self._reading and self._reading in question.readings:
            values = read(texts, self._reading)
            if values.null_count() == texts.null_count():
                return values
        raise _UnsettledError


def read_stacked(
    chunk: Chunk, frame: pl.DataFrame, readers: Mapping[str, ColumnReader], readings: Readings
) -> dict[str, pl.Series]:
    """Leaves out each column that must be read alone, such as one with a fault."""
    sources = [source for source in readers if source not in readings.currencies]
    columns = [column_of(frame, source) for source in sources]
    typed = {}
    likeness = (readers[source].likeness(one) for source, one in zip(sources, columns, strict=True))
    ways = (readings.sure(Cells(chunk, source, {})) for source in sources)
    for stack, parts, (_, way) in stacks(columns, likeness, ways):
        first, settled, faults = sources[min(parts)], _Settled(way), dict[int, Fault]()
        if len(parts) == 1 or not readers[first].takes_stack(stack):
            continue
        with suppress(_UnsettledError):
            values = readers[first].read(stack, settled, Cells(chunk, first, faults))
            faulty = {row - row % frame.height for row in faults}
            for place, rows in parts.items():
                if not (settled.currencies or rows.start in faulty):
                    typed[sources[place]] = values[rows]
    return typed
