"""What mapping hands on to the runner and the destinations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames.schema import ColumnType

Shape = Literal["items", "rows"]

ROW = "row"
"""UInt32: the index in its chunk of the row that a record came from."""
ID = "id"
"""String: an item's id, or a row's key (several key columns as a JSON array of their texts)."""
ROW_ID = "row_id"
"""String: the id before pipelets. The column is absent where they cannot have changed it."""
DELETE = "delete"
"""Boolean: the record asks for its id to be deleted. The column is absent where none can."""
JSON = "json"
"""String, for items: the whole item as it is sent, on one line."""
CELLS = "cells"
"""Struct, for rows: the typed row, a field per destination column."""
VERSION = "version"
"""String: what to digest in place of the record, where that holds the load's time. Else absent."""
DIGEST = "digest"
"""Int64: what the ledger keeps of the record."""
INPUT = "input"
"""Int64: the number of the input that its row came from."""
POSITION = "position"
"""Int64: orders the records of a whole run."""


@dataclass(frozen=True)
class Facet:
    """A keyword of items, or a column of rows, as it is declared to the destination."""

    name: str
    data_type: str | None = None
    """As in the facets file; None where the file gives none."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The other server-side keys that the file sets, such as `display_name` and `visible`."""
    type: ColumnType | None = None
    """From the definition of the source's table, for a column that the mapping leaves as it is."""


@dataclass(frozen=True)
class Fault:
    """Why a row of a chunk is rejected."""

    row: int
    reason: str
    column: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Mapped:
    """A mapped chunk. A row with neither a record nor a fault was dropped on purpose."""

    records: pl.DataFrame
    """The columns above, in row order. A row with a fault has no record."""
    faults: list[Fault]
    """At most one per row."""
    filtered: Sequence[int] = ()
    """The rows whose record is a delete only because they fail the filter."""


Draft = Callable[[], Mapped]
"""Finishes a typed chunk. It may run on another thread, while the next chunk is typed."""
