"""What a source of several streams lists, and what it yields beside rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dataloader.plugins.snapshot import detached_rows

if TYPE_CHECKING:
    from dataloader.frames import Chunk
    from dataloader.frames.schema import Schema


@dataclass(frozen=True)
class Stream:
    """Rows of one kind, such as a table or a sheet. Each stream has its own state and rejects."""

    name: str
    schema: Schema | Sequence[str] = field(default=(), compare=False)
    """The columns: their names, or their types by name."""
    key: Sequence[str] = field(default=(), compare=False)
    """The default of `--map-id` and `--key`."""
    cursor: str | None = None
    """The default of `--incremental-column`, for a stream that `openStream` reads."""
    deletes: bool = False
    """Whether the source may yield deletes for it."""
    parent: str | None = None
    """The stream for whose rows `getChildren` gives this one's."""
    is_table: bool = False
    """A database's table: no read of it is cut short, and a cursor needs a key to go with it."""

    @property
    def types(self) -> Schema:
        return self.schema if isinstance(self.schema, Mapping) else {}

    def batch(self, rows: Iterable[Mapping[str, Any]], *, deletes: bool = False) -> Chunk:
        """These rows as this stream's. With `deletes`, they hold the keys of rows to delete."""
        from dataloader.frames import chunk_from_rows

        chunk = chunk_from_rows(detached_rows(map(dict, rows)))
        return replace(chunk, stream=self.name, deletes=deletes)


@dataclass(frozen=True)
class Index:
    """An index of a table or, where it `refers_to` another stream, a foreign key."""

    name: str
    columns: tuple[str, ...]
    is_unique: bool = False
    is_portable: bool = True
    """False where the columns do not say all, as for an expression or a condition."""
    clause: str | None = None
    """The end of its definition: an index's in the SQL of `system`, or a foreign key's actions."""
    system: str = ""
    refers_to: str | None = None
    referred: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    """Says that a read from `position` on needs none of the rows that came before."""

    position: Any
    """Any value that pickles."""


@dataclass(frozen=True)
class Truncate:
    """Says that the stream's rows from here to the next checkpoint are all that it has."""

    stream: str


@dataclass(frozen=True)
class Complete:
    """Says that the stream's rows from the last checkpoint to the next are all that it has."""

    stream: str
