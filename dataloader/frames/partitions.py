"""Groups rows on disk, so that each group can be worked on in memory."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from dataloader.frames.spool import Spool

_BUFFER_BYTES = 8 << 20
_BUCKETS = 64


class Partitions:
    """Rows with the same value of `by` are in one part, in the order in which they were added."""

    def __init__(self, by: pl.Expr) -> None:
        self._by = by
        self._waiting: list[pl.DataFrame] = []
        self._bytes = 0
        self._spool: Spool[pl.DataFrame] = Spool()
        self._places: dict[object, list[int]] = {}

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)
        self._bytes += int(rows.estimated_size())
        if self._bytes > _BUFFER_BYTES:
            self._spill()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._waiting and not self._places:
            yield pl.concat(self._waiting, how="diagonal")
            return
        self._spill()
        yield from map(self._read, self._places.values())

    def get(self, value: object) -> pl.DataFrame | None:
        self._spill()
        return self._read(self._places[value]) if value in self._places else None

    def close(self) -> None:
        self._spool.close()

    def _read(self, places: list[int]) -> pl.DataFrame:
        return pl.concat([self._spool[place] for place in places], how="diagonal")

    def _spill(self) -> None:
        if not self._waiting:
            return
        rows = pl.concat(self._waiting, how="diagonal").with_columns(part=self._by)
        self._waiting, self._bytes = [], 0
        for (value,), part in rows.partition_by("part", as_dict=True, include_key=False).items():
            self._places.setdefault(value, []).append(len(self._spool))
            # A new buffer, or each part would be stored with the texts of all.
            self._spool.append(part.with_columns(pl.col(pl.String) + ""))


def bucket_of(column: str) -> pl.Expr:
    return pl.col(column).hash() % _BUCKETS
