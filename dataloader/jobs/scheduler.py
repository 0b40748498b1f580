"""Starts each job when it is due, or when the jobs that it follows have ended."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from dataloader.errors import LoadError
from dataloader.formats.sqlite import Database
from dataloader.jobs.file import Entry, JobsFile
from dataloader.jobs.supervisor import Process, Supervisor
from dataloader.plugins.source import job_id
from dataloader.run.report import Report
from dataloader.state.catalog import FINISHED
from dataloader.state.lock import job_lock
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_LOCKED_PAUSE = timedelta(seconds=20)
FORMAT = 1
_SCHEMA = "CREATE TABLE served (schedule TEXT, job TEXT, due TEXT, PRIMARY KEY (schedule, job))"


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def tick(self) -> None:
        # Short, so that a suspended machine or a clock that is set never makes it oversleep.
        time.sleep(_TICK_SECONDS)


class Scheduler:
    def __init__(self, supervisor: Supervisor, clock: Clock | None = None) -> None:
        self._supervisor, self._clock = supervisor, clock or Clock()
        self._entries = supervisor.file.entries
        self._running: dict[str, tuple[Process, datetime]] = {}
        self._due: dict[str, datetime] = {}
        self._results: dict[str, Report] = {}

    def run(self) -> None:
        """Return after the supervisor's `stop`, once no run is left."""
        supervisor, folder = self._supervisor, self._supervisor.file.folder()
        folder.prepare()
        self._telling = BoundedPool(4, "notify", backlog=sys.maxsize)
        with job_lock(folder, _id_of(supervisor.file)), self._telling:
            self._served = Served(supervisor.file)
            supervisor.register()
            self._plan()
            try:
                while not supervisor.is_stopping:
                    self._collect()
                    for entry in self._entries.values():
                        self._start_if_due(entry)
                    self._clock.tick()
            finally:
                supervisor.stop()
                for run, _ in self._running.values():
                    run.stop()
                while self._running:
                    self._clock.tick()
                    self._collect()

    def _plan(self) -> None:
        now = self._clock.now()
        ended = {name: self._recall(entry, now) for name, entry in self._entries.items()}
        for name, entry in self._entries.items():
            due = self._served.due(entry, now)
            if entry.after and not entry.timetable:
                due = self._served.owed(entry, filter(None, map(ended.get, entry.after)))
            if entry not in self._served:
                self._served.begin(entry, now)
            if due:
                self._due[name] = due
                when = "was due" if due < now else "due"
                log.info("%s: %s at %s", name, when, _local(due, entry))
            elif entry.fault and entry.fields.keys() & {"cron", "every", "after"}:
                self._due[name] = now  # its time is unknown, so it fails now
            elif not entry.after:
                log.info("%s: has no 'cron', 'every' or 'after', so it is not run", name)
            self._supervisor.expect(entry, due)

    def _recall(self, entry: Entry, now: datetime) -> datetime | None:
        """Take over from the job's last run, and return when that ended."""
        run = self._supervisor.last_full_run(entry)
        if not (run and run.finished and (entry.timetable or entry.after)):
            return None
        started, finished = map(datetime.fromisoformat, (run.started, run.finished))
        self._results[entry.name] = Report(
            status=run.status, exit_code=run.report.get("exit_code", 1)
        )
        # A run that outlived its scheduler was never noted.
        due = self._served.due(entry, started) or started
        is_served = run.status in FINISHED and due.replace(microsecond=0) <= started <= now
        if is_served and entry in self._served:
            self._served.note(entry, started)
        return finished if finished <= now else None

    def _start_if_due(self, entry: Entry) -> None:
        name, now = entry.name, self._clock.now()
        if not self._is_due(name, now) or self._supervisor.is_stopping:
            return
        if any(map(self._is_under_way, entry.after)):
            return
        served = due = self._due.pop(name)
        if entry.timetable:  # one run makes up for any number of missed ones
            served = entry.timetable.served(due, now)
            self._due[name] = entry.timetable.following(served)
        if name in self._running:
            log.warning(
                "%s: still running, so the run of %s is left out.", name, _local(due, entry)
            )
            self._running[name] = (self._running[name][0], served)
        elif isinstance(started := self._supervisor.start(entry, self._results), Report):
            self._end(entry, started, served)
        else:
            log.info("%s: started", name)
            self._running[name] = (started, served)

    def _is_due(self, name: str, now: datetime) -> bool:
        return name in self._due and self._due[name] <= now

    def _is_under_way(self, name: str) -> bool:
        """It runs, or waits for its lock or for another job."""
        waits = name in self._results and self._results[name].status == "locked"
        waits |= self._is_due(name, self._clock.now())
        follows = () if self._entries[name].timetable else self._entries[name].after
        return waits or name in self._running or any(map(self._is_under_way, follows))

    def _collect(self) -> None:
        for name, (run, served) in list(self._running.items()):
            if (report := run.poll()) is None:
                continue
            del self._running[name]
            if self._supervisor.is_stopping and report.status == "failed":
                log.info("%s: stopped; it runs again at the next start", name)
            else:
                self._end(self._entries[name], report, served)

    def _end(self, entry: Entry, report: Report, served: datetime) -> None:
        name, now = entry.name, self._clock.now()
        self._results[name] = report
        if report.status == "locked":
            # Try again soon: two loads of one source share a lock, and may be due together.
            log.info("%s: waiting. %s", name, report.error)
            self._due[name] = min(self._due.get(name, now + _LOCKED_PAUSE), now + _LOCKED_PAUSE)
            return
        level = logging.INFO if report.status in ("success", "unchanged") else logging.WARNING
        log.log(
            level, "%s: %s: %s", name, report.status, report.error or report.counts() or "no rows"
        )
        self._supervisor.record(entry, report)
        self._supervisor.expect(entry, self._due.get(name))
        self._telling.submit(partial(self._supervisor.tell, entry, report))
        for other in self._entries.values():
            if name in other.after and not other.timetable:
                self._due[other.name] = now
        try:
            self._served.note(entry, served)
        except LoadError as error:  # a full disk may be cleared
            log.warning("%s: cannot note the run: %s", name, error)


def _id_of(file: JobsFile) -> str:
    return job_id(file.path.stem, "schedule", file.path.resolve())


def _local(moment: datetime, entry: Entry) -> str:
    return moment.astimezone(entry.zone).isoformat(" ", "seconds")


class Served:
    """Each job's last served time, by which a restart sees missed runs. Reading makes no file."""

    def __init__(self, file: JobsFile) -> None:
        self._schedule = _id_of(file)
        self._path = file.folder().path / "schedules.db"
        self._times: dict[str, str] = {}
        if self._path.exists():
            query = "SELECT job, due FROM served WHERE schedule = ?"
            self._times = dict(self._execute(query, self._schedule))

    def __contains__(self, entry: Entry) -> bool:
        return entry.name in self._times

    def due(self, entry: Entry, now: datetime) -> datetime | None:
        """When the job is next to run. That is in the past if a run was missed."""
        if not entry.timetable:
            return None
        if entry not in self:
            return entry.timetable.first(now)
        # A time ahead of the clock was noted while the clock was wrong.
        served = min(datetime.fromisoformat(self._times[entry.name]), now)
        return entry.timetable.following(served)

    def owed(self, entry: Entry, ends: Iterable[datetime]) -> datetime | None:
        """When a job that only follows others became due, if it has not run since their `ends`."""
        if entry not in self:
            return None
        served = datetime.fromisoformat(self._times[entry.name])
        return max((end for end in ends if end > served), default=None)

    def begin(self, entry: Entry, now: datetime) -> None:
        """Note a new job, without putting off a run that is due at once."""
        table = entry.timetable
        if table and table.first(now) <= now:
            now -= table.following(now) - now
        self.note(entry, now)

    def note(self, entry: Entry, time: datetime) -> None:
        self._times[entry.name] = time.isoformat()
        values = (self._schedule, entry.name, time.isoformat())
        self._execute("REPLACE INTO served VALUES (?, ?, ?)", *values)

    def _execute(self, statement: str, *values: str) -> list[tuple[str, str]]:
        remedy = "Remove it; runs that were missed are then not caught up."
        with closing(Database(self._path, _SCHEMA, FORMAT, remedy)) as database:
            return database.sql(statement, values)
