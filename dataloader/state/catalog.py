"""The list of jobs, and the history of their runs."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataloader.errors import ConfigError, suggestion
from dataloader.formats.sqlite import Database
from dataloader.options.secrets import stored_id
from dataloader.state.folder import StateFolder
from dataloader.state.lock import holder_note, now
from dataloader.state.scrub import scrub_catalog

FORMAT = 2
_FORMAT_1 = """
CREATE TABLE jobs (
    key TEXT PRIMARY KEY, job_id TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
    destination TEXT NOT NULL, options TEXT NOT NULL, last_success TEXT
);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, job TEXT NOT NULL, started TEXT NOT NULL, finished TEXT,
    status TEXT NOT NULL, report TEXT NOT NULL DEFAULT '{}', details TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX runs_of_job ON runs (job, number);
CREATE TABLE source_names (
    destination TEXT, holder TEXT, name TEXT NOT NULL, PRIMARY KEY (destination, holder)
)
"""
_ADDED_IN_2 = """
ALTER TABLE jobs ADD parent TEXT;
ALTER TABLE jobs ADD stream TEXT;
ALTER TABLE jobs ADD owner TEXT;
ALTER TABLE jobs ADD within TEXT;
ALTER TABLE jobs ADD stamp TEXT;
ALTER TABLE runs ADD owner TEXT;
ALTER TABLE runs ADD holder TEXT;
ALTER TABLE runs ADD partial INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_of_parent ON jobs (parent);
CREATE INDEX runs_of_owner ON runs (owner, number) WHERE owner IS NOT NULL;
CREATE TABLE named_jobs (
    key TEXT PRIMARY KEY, name TEXT NOT NULL, kind TEXT NOT NULL, file TEXT NOT NULL,
    environment TEXT, job TEXT, last_success TEXT, timetable TEXT, due TEXT, overdue_at TEXT
);
CREATE TABLE launches (digest TEXT PRIMARY KEY, secret_options TEXT NOT NULL, job TEXT NOT NULL);
CREATE TABLE failed_inputs (job TEXT, name TEXT, run INTEGER NOT NULL, PRIMARY KEY (job, name))
"""
CHILD_KEY = "child_key"
"""Kept as if it were an option: the columns that tell a child from its parent's others."""
FINISHED = ("success", "unchanged", "rejected")
"""The statuses of a run that accounted for every row."""
NAMED = "named-"
"""The start of a named job's key."""


def _to_format_2(db: sqlite3.Connection) -> None:
    for statement in _ADDED_IN_2.split(";"):
        db.execute(statement)
    scrub_catalog(db)
    db.execute(
        "UPDATE runs SET partial = 1 "
        "WHERE CASE WHEN json_valid(details) THEN json_type(details, '$.options.limit') END "
        "= 'integer'"
    )


@dataclass(frozen=True)
class Job:
    """A job id with one set of plugin options and one destination."""

    key: str
    job_id: str
    kind: str = "load"
    """One of load, flow and handler."""
    name: str = ""
    """A load's source name, or the name of the flow or handler."""
    destination: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of the latest run that was not refused, without secrets."""
    last_success: str | None = None
    parent: str | None = None
    """For a stream, the key of the job that it is a part of."""
    stream: str | None = None
    owner: str | None = None
    """The key of the named job that ran it last, and that is listed in its place."""
    within: str | None = None
    """The key of the flow or handler that ran it last."""
    stamp: str | None = None
    """That of its state's file when its last run ended."""

    @property
    def is_child(self) -> bool:
        return CHILD_KEY in self.options

    @property
    def path(self) -> str:
        """How a command names this stream alone."""
        return f"{self.job_id}/{self.stream or self.name}"


@dataclass(frozen=True)
class NamedJob:
    """A job of a jobs file. Its history outlasts a change of its source or destination."""

    key: str
    name: str
    kind: str
    file: str
    environment: str | None = None
    job: str | None = None
    """The key of the job that it last ran as."""
    last_success: str | None = None
    timetable: str | None = None
    due: str | None = None
    overdue_at: str | None = None


@dataclass(frozen=True)
class Run:
    number: int
    job: str
    """The job's key."""
    started: str
    finished: str | None
    status: str
    """A report's status, or "running" until the run ends, which a killed one never does."""
    report: dict[str, Any]
    """As `--json` printed it; empty until the run ends."""
    details: dict[str, Any]
    """`options`, `timings`, the first `rejects`, a flow's `steps` and `metrics`, a handler's
    `files`, the reports of `streams`."""
    owner: str | None
    holder: str | None
    """The process that held the job's lock for it."""
    is_partial: bool
    """It was not meant to read everything, as in a replay, so it says nothing of the job."""


class Catalog(Database):
    """A power cut may lose its last line of history; marks and ledgers are kept elsewhere."""

    def __init__(self, folder: StateFolder) -> None:
        self.folder = folder
        remedy = "Restore it from a backup, or remove it to begin a new history."
        super().__init__(
            folder.catalog, f"{_FORMAT_1};{_ADDED_IN_2}", FORMAT, remedy, [_to_format_2]
        )

    def jobs(self, parent: str | None = None) -> list[Job]:
        """Every job or, given a job's key, its streams."""
        rows = self.sql("SELECT * FROM jobs WHERE parent IS ? ORDER BY name, key", [parent])
        return list(map(_job, rows))

    def jobs_into(self, destination: str) -> list[Job]:
        loads = "SELECT * FROM jobs WHERE destination = ? AND kind = 'load'"
        return list(map(_job, self.sql(loads, [destination])))

    def listed(self) -> list[Job | NamedJob]:
        """What `status` shows."""
        return [*self.named_jobs(), *(job for job in self.jobs() if job.owner is None)]

    def shown_as(self, job: Job) -> Job | NamedJob:
        return self.named(job.owner or "") or job

    def owned_by(self, named: str) -> list[Job]:
        return list(map(_job, self.sql("SELECT * FROM jobs WHERE owner = ?", [named])))

    def loads_within(self, job: str) -> list[Job]:
        loads = "SELECT * FROM jobs WHERE within = ? AND parent IS NULL AND kind = 'load'"
        return list(map(_job, self.sql(loads, [job])))

    def named_jobs(self) -> list[NamedJob]:
        return [NamedJob(*row) for row in self.sql("SELECT * FROM named_jobs ORDER BY name, key")]

    def named(self, key: str) -> NamedJob | None:
        rows = self.sql("SELECT * FROM named_jobs WHERE key = ?", [key])
        return NamedJob(*rows[0]) if rows else None

    def find_named(self, wanted: str) -> NamedJob | None:
        found = [one for one in self.named_jobs() if wanted in (one.key, one.name)]
        if len(found) > 1:
            choices = "; ".join(f"{one.key} ({one.file})" for one in found)
            raise ConfigError(f"Several files have a job '{wanted}'. Name one: {choices}.")
        return found[0] if found else None

    def register(self, file: str, jobs: Sequence[NamedJob]) -> None:
        """These are now the jobs of the file."""
        keys, names = {job.key for job in jobs}, {job.name for job in jobs}
        with self.transaction(durable=False):
            for known in self.named_jobs():
                has_moved = known.name in names and not os.path.exists(known.file)
                if (known.file == file or has_moved) and known.key not in keys:
                    self.retire(known.key)
            for job in jobs:
                self.sql(
                    "INSERT INTO named_jobs (key, name, kind, file, environment) "
                    "VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET kind = excluded.kind",
                    [job.key, job.name, job.kind, job.file, job.environment],
                )

    def expect(self, key: str, timetable: str | None, due: str | None, late: str | None) -> None:
        """Say when the named job is next to run, and from when it counts as overdue."""
        update = "UPDATE named_jobs SET timetable = ?, due = ?, overdue_at = ? WHERE key = ?"
        with self.transaction(durable=False):
            self.sql(update, [timetable, due, late, key])

    def retire(self, key: str) -> None:
        """Take a job off the list until it runs again. Its state and history stay."""
        self.sql("DELETE FROM named_jobs WHERE key = ?", [key])
        self.sql("UPDATE jobs SET owner = '' WHERE key = ?", [key])

    def keys(self) -> set[str]:
        return {key for (key,) in self.sql("SELECT key FROM jobs")}

    def job(self, key: str) -> Job | None:
        return next(map(_job, self.sql("SELECT * FROM jobs WHERE key = ?", [key])), None)

    def find(self, wanted: str) -> list[Job]:
        """The entries of the job with this key, id or name, or whose id starts so."""
        if named := self.find_named(wanted):
            if not (current := self.job(named.job or "")):
                raise ConfigError(f"The job '{wanted}' has no state yet. Run it first.")
            return [current]
        name, _, stream = wanted.partition("/")
        if (named := self.find_named(name)) and (current := self.job(named.job or "")):
            parts = [current, *self.jobs(current.key)]
            if found := [one for one in parts if stream == (one.stream or one.name)]:
                return found
        jobs, wanted = self.jobs(), stored_id(wanted)
        streams = (
            "SELECT part.* FROM jobs AS part LEFT JOIN jobs AS whole ON whole.key = part.parent "
            "WHERE ? IN (part.key, part.name, whole.name || '/' || part.stream, "
            "part.job_id || '/' || coalesce(part.stream, part.name))"
        )
        found = (
            [job for job in jobs if wanted in (job.key, job.job_id)]
            or [job for job in jobs if wanted == job.name]
            or list(map(_job, self.sql(streams, [wanted])))
            or [job for job in jobs if wanted and job.job_id.startswith(wanted)]
        )
        ids = sorted({job.job_id for job in found})
        if len(ids) > 1:
            raise ConfigError(f"'{wanted}' fits several jobs. Name one of: {', '.join(ids)}.")
        if not found:
            parts = [one for job in jobs if "/" in wanted for one in self.jobs(job.key)]
            names = [name for job in jobs for name in (job.job_id, job.name)]
            names += [one.path for one in parts] + [one.name for one in self.named_jobs()]
            raise unknown_job(wanted, self.folder, names)
        return found

    def runs(
        self, job: str, limit: int, before: int | None = None, *, full: bool = False
    ) -> list[Run]:
        """The job's latest runs, newest first; with `before`, those below that number.

        Only `run` gives the details, which for a handler can be megabytes.
        """
        rows = self.sql(
            "SELECT number, job, started, finished, status, report, '{}', owner, holder, partial "
            f"FROM runs WHERE {_column(job)} = ? AND number < ? AND NOT (? AND partial) "
            "ORDER BY number DESC LIMIT ?",
            [job, before or 2**62, full, limit],
        )
        return [_run(row) for row in rows]

    def run(self, number: int) -> Run | None:
        return next(map(_run, self.sql("SELECT * FROM runs WHERE number = ?", [number])), None)

    def claim_name(self, destination: str, holder: str, wanted: str, *, exact: bool) -> str:
        """The holder's source name there: the one it had, else `wanted`, made distinct."""
        holder = f"named {wanted}" if exact else holder
        with self.transaction(durable=False):
            held = "SELECT holder, name FROM source_names WHERE destination = ?"
            names: dict[str, str] = dict(self.sql(held, [destination]))
            if holder not in names:
                taken = not exact and wanted in names.values()
                names[holder] = f"{wanted}-{holder[:6]}" if taken else wanted
                claim = [destination, holder, names[holder]]
                self.sql("INSERT INTO source_names VALUES (?, ?, ?)", claim)
        return names[holder]

    def claims(self, job: Job) -> list[list[str]]:
        held = "SELECT * FROM source_names WHERE destination = ? AND name = ?"
        return list(map(list, self.sql(held, [job.destination, job.name])))

    def restore_claims(self, claims: list[list[str]]) -> None:
        for claim in claims:
            self.sql("INSERT OR IGNORE INTO source_names VALUES (?, ?, ?)", claim)

    def start_run(self, job: Job, *, is_partial: bool = False) -> int:
        """Record the job and a run of it. The caller holds the job's lock.

        Without an `owner`, the run belongs to the named job that the last one belonged to.
        """
        options = json.dumps(job.options, default=str)
        with self.transaction(durable=False):
            owner = job.owner or self._owner_of(job.key)
            self.sql(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, NULL) "
                "ON CONFLICT (key) DO UPDATE SET name = excluded.name, options = excluded.options, "
                "job_id = excluded.job_id, owner = excluded.owner, "
                "within = coalesce(excluded.within, within)",
                [
                    *(job.key, job.job_id, job.kind, job.name, job.destination, options),
                    *(job.parent, job.stream, owner, job.within),
                ],
            )
            if job.owner:
                self._adopt(job.owner, job.key)
            return self._insert_run(
                job.key, owner, holder_note(self.folder, job.job_id), is_partial
            )

    def add_run(self, key: str, status: str, report: str, *, is_partial: bool = False) -> None:
        """Record a run of a job or a named job that ended before it had the lock."""
        with self.transaction(durable=False):
            named = self.named(key)
            job, owner = (named.job or key, key) if named else (key, self._owner_of(key))
            self.sql("UPDATE jobs SET owner = ? WHERE key = ?", [owner, job])
            self.finish_run(self._insert_run(job, owner, None, is_partial), status, report, {})

    def _owner_of(self, job: str) -> str | None:
        query = "SELECT owner FROM jobs JOIN named_jobs AS n ON n.key = owner WHERE jobs.key = ?"
        return next((owner for (owner,) in self.sql(query, [job])), None)

    def _adopt(self, named: str, job: str) -> None:
        """A job that moves into a jobs file keeps its history."""
        self.sql("UPDATE runs SET owner = ? WHERE job = ? AND +owner IS NULL", [named, job])
        self.sql(
            "UPDATE named_jobs SET job = :job, last_success = coalesce(last_success, "
            "(SELECT max(finished) FROM runs WHERE owner = :key AND NOT partial "
            f"AND status IN {FINISHED})) WHERE key = :key",
            {"job": job, "key": named},
        )

    def _insert_run(self, job: str, owner: str | None, holder: str | None, partial: bool) -> int:
        self.sql(
            "INSERT INTO runs (job, started, status, owner, holder, partial) "
            "VALUES (?, ?, 'running', ?, ?, ?)",
            [job, now(), owner, holder, partial],
        )
        return int(self.sql("SELECT last_insert_rowid()")[0][0])

    def note_launch(self, job: str, digests: list[str], secret_options: Collection[str]) -> None:
        names = json.dumps(sorted(secret_options))
        with self.transaction(durable=False):
            for digest in digests:
                self.sql("REPLACE INTO launches VALUES (?, ?, ?)", [digest, names, job])

    def launched_by(self, digests: Callable[[Collection[str]], list[str]]) -> list[Job]:
        """The job that was last started in this way, if any."""
        known = self.sql("SELECT DISTINCT secret_options FROM launches")
        query = "SELECT jobs.* FROM launches JOIN jobs ON job = key WHERE digest = ?"
        closest_first = zip(*(digests(json.loads(names)) for (names,) in known), strict=True)
        rows = [row for some in closest_first for one in some for row in self.sql(query, [one])]
        return list(map(_job, rows[:1]))

    def note_input(self, job: str, name: str, run: int, *, has_failed: bool) -> None:
        """A handler's failed input stays in view until that handler publishes one of its name."""
        with self.transaction(durable=False):
            own = self._owner_of(job) or job  # several named jobs may publish to one place
            self.sql("DELETE FROM failed_inputs WHERE job IN (?, ?) AND name = ?", [job, own, name])
            if has_failed:
                self.sql("INSERT INTO failed_inputs VALUES (?, ?, ?)", [own, name, run])

    def failed_inputs(self, key: str) -> list[dict[str, Any]]:
        rows = self.sql(
            "SELECT name, run, json_extract(report, '$.error') FROM failed_inputs "
            f"CROSS JOIN runs ON number = run WHERE runs.{_column(key)} = ? ORDER BY run DESC",
            [key],
        )
        return [dict(zip(("name", "run", "error"), row, strict=True)) for row in rows]

    def clear_inputs(self, key: str) -> None:
        runs = f"SELECT number FROM runs WHERE {_column(key)} = ?"
        self.sql(f"DELETE FROM failed_inputs WHERE run IN ({runs})", [key])

    def restore_options(self, job: Job) -> None:
        """Wrong options must not become those of a replay."""
        self.sql("UPDATE jobs SET options = ? WHERE key = ?", [json.dumps(job.options), job.key])

    def fail_run(self, number: int, report: str) -> None:
        """Give the reason that only the run's supervisor knows."""
        self.sql(
            "UPDATE runs SET status = 'failed', report = ?, finished = coalesce(finished, ?) "
            f"WHERE number = ? AND status NOT IN {FINISHED}",
            [report, now(), number],
        )

    def finish_run(self, number: int, status: str, report: str, details: dict[str, Any]) -> None:
        with self.transaction(durable=False):
            self.sql(
                "UPDATE runs SET finished = ?, status = ?, report = ?, details = ? "
                "WHERE number = ?",
                [now(), status, report, json.dumps(details, default=str), number],
            )
            query = "SELECT job, owner, partial FROM runs WHERE number = ?"
            [(job, owner, is_partial)] = self.sql(query, [number])
            self.sql("UPDATE jobs SET stamp = ? WHERE key = ?", [self.folder.stamp(job), job])
            if status in FINISHED and not is_partial:
                self.sql("UPDATE jobs SET last_success = ? WHERE key = ?", [now(), job])
                self.sql("UPDATE named_jobs SET last_success = ? WHERE key = ?", [now(), owner])


def unknown_job(wanted: str, folder: StateFolder, names: list[str]) -> ConfigError:
    return ConfigError(
        f"There is no job '{wanted}' in {folder.path}.{suggestion(wanted, names)} "
        "`dataloader status` lists the jobs; give it the run's --env or --meta-db-dir, if any."
    )


def named_key(file: str, name: str) -> str:
    return NAMED + hashlib.sha256(ascii((file, name)).encode()).hexdigest()[:12]


def _column(key: str) -> str:
    """The one by which runs belong to the job with this key."""
    return "owner" if key.startswith(NAMED) else "job"


def _job(row: tuple[Any, ...]) -> Job:
    key, job_id, kind, name, destination, options, *rest = row
    return Job(key, job_id, kind, name, destination, json.loads(options), *rest)


def _run(row: tuple[Any, ...]) -> Run:
    from dataloader.values import from_json

    number, job, started, finished, status, report, details, owner, holder, partial = row
    found = from_json(report), json.loads(details)
    return Run(number, job, started, finished, status, *found, owner, holder, bool(partial))
