"""One job's own database: its mark, ledger, rejects and a plugin's stored values."""

from __future__ import annotations

import json
import sqlite3
from typing import Any, Generic, Literal, TypeVar

from dataloader.errors import LoadError
from dataloader.formats.sqlite import Database
from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder
from dataloader.state.scrub import scrub_job

T = TypeVar("T")

FORMAT = 2
_FORMER = "CREATE TABLE former (id TEXT UNIQUE, batch INTEGER, returns INTEGER NOT NULL DEFAULT 0)"
"""The ids that the job has deleted, in case a backup brings them back."""
_EXCUSED = "CREATE TABLE excused (id TEXT PRIMARY KEY) WITHOUT ROWID"
"""The ids that the destination takes and does not keep."""
_SCHEMA = f"""
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE ledger (
    id TEXT PRIMARY KEY, digest INTEGER, batch INTEGER NOT NULL, input INTEGER NOT NULL,
    row_id TEXT, repeated INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE left_out (id TEXT PRIMARY KEY) WITHOUT ROWID;
{_FORMER};
{_EXCUSED};
CREATE TABLE doubts (batch INTEGER PRIMARY KEY);
CREATE TABLE inputs (
    name BLOB PRIMARY KEY, stamp TEXT, checksum TEXT, overlaps INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE rejects (
    number INTEGER PRIMARY KEY AUTOINCREMENT, identity TEXT NOT NULL UNIQUE, run INTEGER NOT NULL,
    position INTEGER NOT NULL, action TEXT NOT NULL, id TEXT, input INTEGER NOT NULL,
    origin TEXT NOT NULL, place TEXT NOT NULL, "column" TEXT, reason TEXT NOT NULL, cells TEXT,
    text TEXT NOT NULL, passed TEXT
);
CREATE INDEX rejects_by_id ON rejects (id);
CREATE TABLE plugin_values (space TEXT, key TEXT, pair BLOB NOT NULL, PRIMARY KEY (space, key))
"""


def _to_format_2(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE rejects ADD COLUMN passed TEXT")
    db.execute("CREATE TABLE left_out (id TEXT PRIMARY KEY) WITHOUT ROWID")
    scrub_job(db)
    db.execute(_FORMER)
    db.execute(_EXCUSED)
    db.execute(  # what a pipeline remembers lay in its sources' cache
        """UPDATE plugin_values SET space = 'steps' WHERE space = 'cache'
        AND (key IN ('["feed","columns"]', '["feed","extracted"]')
            OR key LIKE '["step %","readings"]')"""
    )


class Fact(Generic[T]):
    """An attribute that is kept as JSON in the table `facts`."""

    def __init__(self, default: T) -> None:
        self._default = json.dumps(default)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name.lstrip("_")

    def __get__(self, state: JobState, owner: type) -> T:
        value: T = json.loads(state.facts.get(self._name, self._default))
        return value

    def __set__(self, state: JobState, value: T) -> None:
        text = json.dumps(value, default=str)
        with state.transaction():
            if text != state.facts.get(self._name, self._default):
                state.sql("REPLACE INTO facts VALUES (?, ?)", [self._name, text])
                state.facts[self._name] = text


class JobState(Database):
    _mark = Fact[tuple[str, str] | tuple[None, None]]((None, None))
    cursor = Fact[str | None](None)
    """The column that the mark is of."""
    settings = Fact[str | None](None)
    """A digest of the mapping, the steps and the options that decide the source's rows."""
    readings = Fact[dict[str, str]]({})
    """By column, the date order or decimal mark that the inputs have shown."""
    reject_readings = Fact[dict[str, dict[str, str]]]({})
    """The same for each input that has open rejects, as that input has shown them."""
    currencies = Fact[dict[str, str]]({})
    """By column, the currency of its amounts."""
    incarnation = Fact[str | None](None)
    """What the destination last said of itself; see `Destination.check`."""
    unfinished_run = Fact[str | None](None)
    last_batch = Fact(0)
    """The ledger's highest batch number. The ledger is off while this is 0."""
    epoch = Fact[str | None](None)
    """Names one read of a change log from its start. A job and its streams must agree on it."""
    log_position = Fact[Any](None)
    """Where a `ChangeLog` is read on from."""
    held_log = Fact[int | None](None)
    """How many bytes of it the source kept after the last run. None if it keeps none."""
    name_claims = Fact[list[list[str]]]([])
    """A copy of the catalog's claim to the source name, in case the catalog is lost."""

    # The source as the last run saw it, for a replay and for a run without rows.
    columns = Fact[list[str]]([])
    undeclared_columns = Fact[list[str]]([])
    primary_key = Fact[list[str]]([])
    facets = Fact[dict[str, Any]]({})
    column_types = Fact[dict[str, str | None]]({})
    """By delivered name, the definition that the source's table gave a column, if any.

    None is for a column that the source did not know ahead of its rows.
    """
    table_key = Fact[list[str] | None](None)
    """The primary key of that table, as the destination has it."""
    copied_indexes = Fact[list[dict[str, Any]]]([])
    """The fields of each `Index` that --copy-indexes may have given the destination."""
    stream_rows = Fact[dict[str, int]]({})
    """Of a job of several streams: how many rows each had."""

    traced = Fact(False)
    """The ledger names each id's input rightly, so unchanged inputs may be skipped."""
    deletes_done = Fact(False)
    """The last run deleted what was missing, so unchanged inputs call for no delete."""
    has_nulls = Fact(False)
    """As in `Chunk`, for the rows of the open rejects and for listed ids."""
    hashed_columns = Fact[list[str]]([])
    """Those that the open rejects hold hashed."""
    ids_compared_at = Fact[float](0)
    """When the source last showed all its ids, in seconds since 1970."""
    mark_was_set = Fact(False)
    """A person chose the mark, so the rows before it are left out on purpose."""
    written_columns = Fact[dict[str, bool]]({})
    """Every column that the job has written, with whether the source still brings it."""
    blank_columns = Fact[list[str] | None](None)
    """The columns whose empty cells count in a row's default id. None for all."""

    # What `run.audit` checks the destination by. Times are in seconds since 1970.
    doubt = Fact[Literal["changed", "lost", "reset"] | None](None)
    """Why the ledger cannot be trusted: the destination has changed, or the state is gone."""
    scope = Fact[tuple[list[str], list[str]]](([], []))
    """The key and the columns, under the destination's names."""
    stamp = Fact[str | None](None)
    sample = Fact[dict[str, tuple[int, int]]]({})
    """By id, the last batch when the row was read back, and a digest of what came."""
    surplus = Fact(0)
    """How many more records the destination counts than the ledger."""
    sent_at = Fact[list[tuple[float, int]]]([])
    """Recent times, each with the last batch that was sent by then."""
    listed_batch = Fact(0)
    """The ids of batches up to this have been looked for at the destination."""
    listed_at = Fact(0.0)
    first_run_at = Fact(0.0)
    last_run_at = Fact(0.0)

    def __init__(self, folder: StateFolder, job: Job) -> None:
        path = folder.job(job.key)
        remedy = (
            f"Restore it from a backup, or start the job again with: dataloader reset {job.key}"
        )
        if job.last_success and not path.exists():
            raise LoadError(f"The state of {job.job_id}, {path}, is missing. {remedy}")
        super().__init__(path, _SCHEMA, FORMAT, remedy, [_to_format_2])
        self._facts: dict[str, str] | None = None

    @property
    def facts(self) -> dict[str, str]:
        """Read once, since a run of each stream asks for them some fifty times."""
        with self._lock:
            if self._facts is None:
                self._facts = dict(self.sql("SELECT name, value FROM facts"))
            return self._facts

    def _roll_back(self) -> None:
        self._facts = None
        super()._roll_back()

    @property
    def mark(self) -> Any:
        from dataloader.values import decode

        return decode(*self._mark)

    @mark.setter
    def mark(self, value: Any) -> None:
        from dataloader.values import encode

        self._mark = encode(value)

    def rewind(self) -> None:
        """Have the next read start from the beginning."""
        with self.transaction():
            self.mark = self.cursor = self.epoch = None
            self.sql("DELETE FROM plugin_values")
            self.distrust_inputs()

    def note_change(self) -> None:
        """The destination is not as the job left it. That outweighs an unfinished reset."""
        if self.doubt != "lost":
            self.doubt = "changed"

    def distrust_inputs(self) -> None:
        self.sql("UPDATE inputs SET stamp = NULL, checksum = NULL")
