"""What an engine must do for a staged load."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import polars as pl
from arro3.core import RecordBatch, RecordBatchReader, Schema, Table

from dataloader.destinations.staged.stage import Stage
from dataloader.destinations.tabular.modes import Mode
from dataloader.frames.schema import ColumnType


class Append(NamedTuple):
    """A job's last append, stored with its rows. Each is a digest: Delta keeps only numbers."""

    run: int
    rows: int
    last_attempt: int
    """The latest run that tried these rows: `run`, or an unfinished one after it."""


@dataclass(frozen=True)
class Stored:
    types: dict[str, ColumnType]
    """Of kind "any" where we cannot tell which values the column would change."""
    comment: str
    serial: str = "present"
    """Differs for a table that is made again, where the engine tells."""


@dataclass(frozen=True)
class Change:
    mode: Mode
    stage: Stage
    marker: str
    """The comment for a new table."""
    is_ours: bool
    append: Append | None
    is_anew: bool
    """Whether a replace also takes the table's old columns away."""


class ColumnarTable(ABC):
    """A table, or the place for one, as it was when it was opened."""

    stored: Stored | None

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def scan(self, names: Sequence[str], among: pl.Series | None = None) -> Iterator[pl.DataFrame]:
        """At least the rows that have one of these values in the column that `among` names."""

    @abstractmethod
    def last_append(self) -> Append | None: ...

    @abstractmethod
    def apply(self, change: Change) -> None:
        """Make or alter the table and write the stage, all in one transaction."""


def as_arrow(
    schema: pl.Schema, batches: Iterable[pl.DataFrame], like: Schema | None = None
) -> RecordBatchReader:
    """One stream, which an engine pulls from threads of its own.

    The columns of `like` keep their comments and NOT NULL, for which polars has no place.
    """
    parts: Iterator[RecordBatch]
    parts = (part for rows in batches for part in Table.from_arrow(rows.rechunk()).to_batches())
    # The first part waits for the old rows, which Delta cannot read from within its own write.
    parts = chain(list(islice(parts, 1)), parts)
    known = {name: like.field(name) for name in like.names} if like else {}
    plain = Table.from_arrow(pl.DataFrame(schema=schema)).schema
    fields = [known.get(one.name, one).with_type(one.type) for one in map(plain.field, schema)]
    full = Schema(fields)
    return RecordBatchReader.from_batches(full, (part.with_schema(full) for part in parts))
