"""A mapped chunk on its way to the destination."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from dataloader.frames import Chunk, to_rows
from dataloader.mapping.records import ROW, Fault
from dataloader.state.rejects import Reject

POSITION = "position"
"""Orders the records of a whole run."""
WEIGHT = "weight"
"""How many source rows count as delivered once the record is."""


def position(chunk_number: int, row: int) -> int:
    return (chunk_number << 32) + row


@dataclass
class Parcel:
    chunk: Chunk
    records: pl.DataFrame
    """Also the versions of an id that a later row replaces."""
    rejected_rows: set[int] = field(default_factory=set)

    def part(self, records: pl.DataFrame) -> Parcel:
        """These records, with only their rows. Each row must have one record."""
        chunk = self.chunk.take(records[ROW].to_list())
        return Parcel(chunk, records.drop(ROW).with_row_index(ROW))


def rejects_of(chunk: Chunk, faults: Iterable[tuple[Fault, int]]) -> list[Reject]:
    """Join each fault, given with its position, to its source row."""
    pairs = list(faults)
    if not pairs:
        return []
    failed = chunk.take([fault.row for fault, _ in pairs])
    rows = to_rows(failed.rows)
    return [
        Reject(
            place=chunk.place(number)
            + (f" (id {fault.id})" if fault.id and not chunk.origin else ""),
            reason=fault.reason,
            column=fault.column,
            id=fault.id,
            row=row,
            origin=chunk.origin,
            position=at,
        )
        for (fault, at), number, row in zip(pairs, failed.numbers, rows, strict=True)
    ]
