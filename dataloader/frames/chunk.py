"""The unit that a source hands to the engine."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, chain, groupby
from operator import itemgetter
from sys import getsizeof
from typing import Any

import polars as pl

from dataloader.frames.columns import to_column


@dataclass(frozen=True)
class Unreadable:
    """A row that the source could not read. It is counted as read, and saved as a reject."""

    number: int | None
    """Its line or row number."""
    reason: str
    text: str = ""
    """The row as it stood in the input."""
    column: str | None = None
    row: dict[str, Any] | None = None
    """The cells, where the source knows which column each belongs to."""
    is_intact: bool = False
    """`row` was read well, and only looks like no data, as totals do. So a filter may drop it."""


@dataclass
class Chunk:
    """A few MB of rows from one input, in the order read."""

    rows: pl.DataFrame
    origin: str = ""
    """The name of the `Input` that holds the rows, if any."""
    part: str = ""
    """The archive member or sheet within that input."""
    unit: str = "row"
    """What the numbers count: "line", "row" or "record"."""
    numbering: int | Callable[[], Sequence[int]] = 1
    """The first row's number or, where they are not consecutive, a function that lists them."""
    unreadable: list[Unreadable] = field(default_factory=list)
    decimal_comma_likely: bool = False
    """The input is of a kind in which `1.234` may well mean 1234."""
    has_nulls: bool = False
    """The source has a NULL of its own, so an empty text is a value."""
    originals: list[dict[str, Any]] | None = None
    """The dicts that the frame was made from, which also tell an absent key from None."""
    places: Sequence[str] | None = None
    """Where row 1, row 2 and so on lie, for rows that were gathered from many places."""
    origins: Sequence[str] | None = None
    """Likewise the input of each, where they come from several inputs or parts."""
    parts: Sequence[str] | None = None
    """With `origins`, the archive member or sheet of each."""
    dropped: int = 0
    """Rows that were read with these, and left out on purpose."""
    cursors: pl.DataFrame | None = None
    """The incremental column as it was read, where `rows` may hold it changed."""
    stream: str = ""
    """The name of its stream, where the source has several."""
    deletes: bool = False
    """The rows hold the keys of rows to delete."""
    passed: str = ""
    """A digest of the steps that the rows have passed, so that a replay knows where they enter."""
    versions: pl.DataFrame | None = None
    """Each row's id and digest as they were before the costly steps."""

    def __len__(self) -> int:
        return self.rows.height + len(self.unreadable) + self.dropped

    @cached_property
    def numbers(self) -> Sequence[int]:
        if isinstance(self.numbering, int):
            return range(self.numbering, self.numbering + self.rows.height)
        return self.numbering()

    def place(self, number: int | None) -> str:
        """Say where a row is, such as "orders.csv, line 12"."""
        if self.places and number:
            return self.places[number - 1]
        position = "" if number is None else f"{self.unit} {number}"
        return ", ".join(filter(None, (self.origin, self.part, position)))

    def row_origins(self) -> list[str]:
        if self.origins is None:
            return [self.origin] * self.rows.height
        return [self.origins[number - 1] for number in self.numbers]

    def row_parts(self) -> list[str]:
        if self.parts is None:
            return [self.part] * self.rows.height
        return [self.parts[number - 1] for number in self.numbers]

    def by_origin(self) -> Iterator[Chunk]:
        """Split rows gathered from several inputs or parts into a chunk for each."""
        if self.origins is None:
            yield self
            return
        sources = zip(self.row_origins(), self.row_parts(), strict=True)
        for (origin, part), run in groupby(enumerate(sources), key=itemgetter(1)):
            rows = self.take([index for index, _ in run])
            yield replace(rows, origin=origin, part=part, origins=None, parts=None)
        if self.unreadable or not self.rows.height:
            yield replace(self.take([]), origins=None, parts=None, unreadable=self.unreadable)

    def take(self, indexes: Sequence[int]) -> Chunk:
        """Only these rows, with their numbers, and none of the unreadable ones."""
        picked = pl.Series(indexes, dtype=pl.UInt32)
        return replace(
            self,
            rows=self.rows[picked] if indexes else self.rows.clear(),
            versions=None if self.versions is None else self.versions[picked],
            numbering=partial(list, [self.numbers[index] for index in indexes]),
            unreadable=[],
            dropped=0,
            originals=self.originals and [self.originals[index] for index in indexes],
        )

    def with_rows(self, rows: pl.DataFrame, sources: Sequence[int] | None = None) -> Chunk:
        """New rows in place of these: one for each, or one for each index in `sources`."""
        places = self if sources is None else self.take(sources)
        return replace(places, rows=rows, originals=None, unreadable=[], dropped=0)

    def head(self, count: int) -> Chunk:
        """The first `count` rows, readable or not."""
        bad = sorted(self.unreadable, key=lambda row: row.number or 0)
        order = [(row.number or 0, False) for row in bad] + [(n, True) for n in self.numbers]
        readable = sum(is_readable for _, is_readable in sorted(order)[:count])
        return replace(self.take(range(readable)), unreadable=bad[: count - readable])

    def __getstate__(self) -> dict[str, Any]:
        # A source's numbering function and a plugin's own objects may not pickle.
        state: dict[str, Any] = {**vars(self), "originals": None}
        state["numbering"] = partial(list, self.numbers)
        if objects := self._object_columns():
            columns = [to_column(name, self.rows[name].to_list()) for name in objects]
            state["rows"] = self.rows.with_columns(columns)
        return state

    def size(self) -> int:
        """In bytes, with those that a column of Python objects refers to."""
        objects = map(self.rows.get_column, self._object_columns())
        return int(self.rows.estimated_size()) + sum(map(getsizeof, chain.from_iterable(objects)))

    def _object_columns(self) -> list[str]:
        dtypes = zip(self.rows.columns, self.rows.dtypes, strict=True)
        return [name for name, dtype in dtypes if type(dtype) is pl.Object]


def can_merge(first: Chunk, second: Chunk) -> bool:
    return (
        not (first.unreadable or second.unreadable or first.dropped or second.dropped)
        and first.cursors is None
        and second.cursors is None
        and first.rows.columns == second.rows.columns
        and first.rows.dtypes == second.rows.dtypes
        and first.decimal_comma_likely == second.decimal_comma_likely
        and (first.deletes, first.passed) == (second.deletes, second.passed)
        and first.has_nulls == second.has_nulls
    )


def merge(chunks: Sequence[Chunk]) -> Chunk:
    """Join small chunks, as much of the work on one does not shrink with its size.

    The rows keep their places and origins. Each pair must pass `can_merge`.
    """
    if len(chunks) == 1:
        return chunks[0]
    origins = [origin for chunk in chunks for origin in chunk.row_origins()]
    parts = [part for chunk in chunks for part in chunk.row_parts()]
    is_mixed = len(set(origins)) > 1 or len(set(parts)) > 1
    has_originals = all(chunk.originals is not None for chunk in chunks)
    return replace(
        chunks[0],
        rows=pl.concat([chunk.rows for chunk in chunks], rechunk=True),
        origin=origins[0] if origins else chunks[0].origin,
        part=parts[0] if parts else chunks[0].part,
        numbering=1,
        originals=[row for one in chunks for row in one.originals or ()] if has_originals else None,
        places=_Places(chunks),
        origins=origins if is_mixed else None,
        parts=parts if is_mixed else None,
    )


class _Places(Sequence[str]):
    """Works a place out only when a message needs it."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = list(chunks)
        self._starts = list(accumulate((chunk.rows.height for chunk in chunks), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        at = bisect_right(self._starts, index) - 1
        chunk = self._chunks[at]
        return chunk.place(chunk.numbers[index - self._starts[at]])
