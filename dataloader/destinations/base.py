"""The contract between the runner and a destination."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from dataloader.destinations.options import DestinationOptions
from dataloader.errors import LoadError
from dataloader.retry import Retry

if TYPE_CHECKING:
    import polars as pl

    from dataloader.mapping.records import Facet, Shape
    from dataloader.plugins.streams import Index

Extent = Literal["complete", "changes", "incremental", "limited", "replay"]
"""Which rows a run brings. Only a complete one may replace what the destination holds.

"changes" is `--changed-only` or `--delete-missing`: the source is read whole, so a destination
that can only replace may set `replaces` and get every row.
"""


@dataclass(frozen=True, kw_only=True)
class Load:
    """What a destination is told about the run."""

    job: str
    """The same for every run of this job into this destination."""
    run: str
    """Unique to this run."""
    source_name: str
    extent: Extent = "complete"
    key: Sequence[str] = ()
    """The key columns as the user or the source named them; `open` gets their final names."""
    deletes: bool = False
    """Whether the job deletes. Where records are upserted, `verify --repair` may do so too."""
    is_redefined: bool = False
    """The source's table has a new primary key, or the destination `is_outdated_by` it."""
    flags_deletes: bool = False
    """Whether deletes come among the rows. Else a row is deleted by its absence alone."""
    stream: str | None = None
    """The stream's name, where the job has several."""
    timezone: str = "UTC"
    """The zone of times that name none."""
    unfinished_run: str | None = None
    """The previous run, if it ended without recording its success."""
    delivered_before: bool = False
    """An earlier run of the job reached this destination, so its address is no typing error."""
    earlier_columns: Sequence[str] = ()
    """Those that the job has written before. An upsert empties each that the rows now lack."""
    retry: Retry = field(default_factory=Retry)
    note: Callable[[str], None] = lambda text: None
    """Puts into the report what the destination leaves undone."""


@dataclass(frozen=True)
class Refusal:
    """A record that the destination will not take."""

    index: int
    """Its position among the records or ids given."""
    reason: str
    column: str | None = None


@dataclass(frozen=True)
class Deleted:
    """The ids that a delete did not remove, by position."""

    absent: Sequence[int] = ()
    """Certainly not there, so there was nothing to do."""
    refused: Sequence[Refusal] = ()


@dataclass(frozen=True)
class Scope:
    """What to read back. For items, only `ids` and `content` matter."""

    key: Sequence[str] = ()
    """The key columns under their final names; none for rows without a key."""
    columns: Sequence[str] = ()
    """The columns that the job writes."""
    ids: Sequence[str] | None = None
    """Only these few records are wanted. Giving more does no harm."""
    content: bool = True
    """False where the ids are enough."""


class Destination(ABC):
    """The runner calls `check`, `open`, any number of `write` and `delete`, `commit`, `close`.

    A dry run calls only the checks, the methods that read back, and `close`. Calls come from
    several threads, but only `write`, `delete` and `held` overlap, at most `lanes` of them, and
    no two write the same id. A `LoadError` from any method ends the run with its message.
    """

    arguments: ClassVar[Sequence[Any]] = ()
    """Its own options, in the form of a source's `getArguments()`. `options` has their values."""
    takes: Shape = "items"
    lanes = 1
    takes_more_lanes = False
    """True where `lanes` may be multiplied by the number of Dask workers."""
    takes_streams_at_once = False
    """True where the destinations of several streams may be written at the same time."""
    deletes_per_call = 1000
    keeps_facets_for_good = False
    """Facets cannot be undone here, so a load without any mapping is refused."""
    attached_files: Literal["read", "kept", "ignored"] = "kept"
    """A place that reads files gets documents as they are; one that ignores them, only the text."""
    shares_ids = False
    """True where items of different source names take each other's place if their ids are equal."""
    replaces = False
    """Set by `check`: this run's records become the whole content, so none may be skipped."""
    upserts = True
    """Set by `check`: a record takes the place of an earlier one with its id."""
    acknowledges_on_commit = False
    """Set by `check`: nothing counts as delivered until `commit` returns."""
    rolls_back = True
    """False where the records of a replace that fails stay beside the old ones."""
    reads_back: Literal["ids", "records"] | None = None
    """What `held` can give."""
    delay_seconds: float = 0
    """How long an acknowledged record may take to show in `held`."""
    loaded_before: bool | None = None
    """Set by `check`: whether the place bears this job's mark. None where it can bear none."""
    own_columns: Sequence[str] = ()
    """Set by `check`: the columns that an upsert could empty, if this job made the table."""

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        """Validate the options, without any input or output. `data_folder` is --meta-db-dir."""
        self.options = options
        self.data_folder = data_folder

    @property
    @abstractmethod
    def identity(self) -> str:
        """Names the place in messages and in the job's state. It holds no secret."""

    @abstractmethod
    def check(self, load: Load) -> str | None:
        """Change nothing, and raise `ConfigError` if this load cannot go here.

        Return text that differs once the table, file or source is gone and made again, or None
        if it does not exist. When that changes, the job starts from nothing.
        """

    def sharing(self) -> AbstractContextManager[object]:
        """Entered around all the streams of a job, so that they can share connections."""
        return nullcontext()

    def references(self, tables: Collection[str]) -> dict[str, set[str]]:
        """For each of a job's tables, those of them that it refers to. Asked before any `check`."""
        return {}

    def follow(self, changed: Sequence[Facet], dropped: Sequence[str]) -> None:  # noqa: B027
        """Before `open`: the columns that are new or have another `type`, and those that went."""

    def is_outdated_by(self, retyped: Sequence[Facet], dropped: Sequence[str]) -> bool:
        """Whether it can follow only as a new table. The run then starts again, as redefined."""
        return False

    def add_indexes(self, job: str, indexes: Sequence[Index]) -> Iterable[str]:
        """After the job's rows, on a new instance. Yield what is left undone."""
        return ()

    def drop_indexes(self, job: str, indexes: Sequence[Index]) -> Iterable[str]:
        """Likewise before the rows, for those that the source no longer has."""
        return ()

    def check_facets(self, facets: Sequence[Facet]) -> None:  # noqa: B027
        """In a dry run, in place of `open`: raise `ConfigError` where `open` would."""

    @abstractmethod
    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        """Prepare for records. Called again, with no write in flight, when facets are added.

        For rows, `facets` lists every column known so far, in order. In an upsert with
        --partial-rows it lists those of the next records, and the others must stay as they are.
        """

    def cut(self, records: pl.DataFrame) -> Iterable[pl.DataFrame]:
        """Slice a chunk's records, in order, into those of one `write` each."""
        return [records]

    @abstractmethod
    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        """Deliver all the records but the refused ones. See `mapping.records` for the columns."""

    def delete(self, ids: Sequence[str]) -> Deleted:
        raise LoadError(f"{self.identity} cannot delete.")

    @property
    def can_delete(self) -> bool:
        return type(self).delete is not Destination.delete

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        """A text that is equal for ids that may name one row. None if ids compare as text."""
        return None

    def respell(self, old: str, new: str) -> bool:
        """Whether two ids of one form do name one row. If so, it is spelled as `new` from now."""
        return True

    def commit(self) -> None:  # noqa: B027
        """Finish a successful run."""

    @abstractmethod
    def incarnation(self) -> str | None:
        """What `check` would return now. Asked after `open` and after `commit`."""

    def has_committed(self, run: str) -> bool:
        """Whether `commit` took effect for an unfinished run. Asked after `check`."""
        return False

    def count(self) -> int | None:
        """How many records there are, if that is cheap to learn. Other jobs' may be among them."""
        return None

    def stamp(self) -> str | None:
        """Names what this job last committed, for a place in which no id can be looked up."""
        return None

    def still_holds(self, stamp: str) -> bool:
        """Whether what an earlier `stamp` named is as it was."""
        return self.stamp() == stamp

    def held(self, scope: Scope) -> Iterable[pl.DataFrame]:
        """The committed records, a few MB at a time: `id`, with `json` or `cells` for content.

        Items are those of the load's source name. Called after `check`, perhaps without `open`.
        """
        raise LoadError(f"{self.identity} cannot be read back.")

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        """The records, in order, as `held` would spell them. They may have only an `id`."""
        return records

    def close(self) -> None:  # noqa: B027
        """Release everything, and discard what was not committed. Always called."""


def bisect_refused(
    send: Callable[[int, int], str | None], start: int, stop: int
) -> Iterator[Refusal]:
    """Send records `start` to `stop`, halving each refused range down to single records.

    `send` returns None once a range is accepted, else the server's reason.
    """
    reason = send(start, stop)
    if reason is None:
        return
    if stop - start == 1:
        yield Refusal(start, reason)
        return
    middle = (start + stop) // 2
    yield from bisect_refused(send, start, middle)
    yield from bisect_refused(send, middle, stop)
