"""Runs each job in a process of its own, and sees that its result is recorded and told once."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from dataloader.errors import ConfigError, LoadError
from dataloader.jobs.file import Audience, Entry, JobsFile
from dataloader.notify import check_urls, notify_of_run
from dataloader.options.resolving import Layers
from dataloader.run.options import ARGUMENTS
from dataloader.run.report import Report, message_of
from dataloader.state.catalog import FINISHED, Catalog, NamedJob, Run
from dataloader.state.folder import StateFolder, state_folder
from dataloader.state.lock import stored_time
from dataloader.threads import start_thread

T = TypeVar("T")

GRACE_SECONDS = 20.0
log = logging.getLogger(__name__)

_TICK_SECONDS = 0.02
_OVERDUE_AFTER = timedelta(minutes=10)


class Process:
    """One run with a time limit. Its command prints the report as JSON, on the last line."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._timeout = timeout
        self._began = time.monotonic()
        self._kill_at: float | None = None
        self._timed_out = False
        self._last_line = b""
        # In its own session, so that a signal also reaches whatever it has started.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._reader = start_thread(self._read, "report")

    def poll(self) -> Report | None:
        """Keep the time limit, and return the report once the run is over."""
        if self._process.poll() is not None:
            self._reader.join(1)
            return self._report()
        if self._kill_at is None and time.monotonic() - self._began > self._timeout:
            self._timed_out = True
            self.stop()
        elif self._kill_at is not None and time.monotonic() > self._kill_at:
            self._signal(signal.SIGKILL)
        return None

    def stop(self) -> None:
        """Ask it to end. `poll` kills it if it has not after a while."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + GRACE_SECONDS
            self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._last_line = line

    def _report(self) -> Report:
        code = self._process.returncode
        try:
            printed = json.loads(self._last_line)
            report = _report_of(printed)
        except (ValueError, KeyError, TypeError):
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            report = failure(LoadError(f"The process ended without a report: {cause}."))
        if self._timed_out and report.status == "failed":
            report.details["timed_out"] = True
            report.error = (
                f"Stopped at its time limit of {self._timeout:g} s. If it needs longer, raise "
                "its 'timeout'."
            )
        return report


def _report_of(printed: Mapping[str, Any]) -> Report:
    report = Report(**{one.name: printed[one.name] for one in fields(Report) if one.repr})
    report.tolerated, report.details = printed.get("tolerated", 0), printed.get("details", {})
    report.streams = {name: _report_of(one) for name, one in printed.get("streams", {}).items()}
    return report


def failure(error: BaseException) -> Report:
    report = (isinstance(error, LoadError) and error.report) or Report()
    report.fail(error)
    return report


def in_history(folder: StateFolder, action: Callable[[Catalog], T]) -> T | None:
    """A history that cannot be written must not keep an alert from going out."""
    try:
        folder.prepare()
        with closing(Catalog(folder)) as catalog:
            return action(catalog)
    except LoadError as error:
        log.warning("Cannot add to the history: %s", message_of(error))
        return None


class Supervisor:
    def __init__(
        self, file: JobsFile, start: Callable[[Entry], Process], *, dry_run: bool = False
    ) -> None:
        """A dry run is neither recorded nor told."""
        self.file, self._start, self._dry_run = file, start, dry_run
        self._audiences = {name: audiences_of(file, one) for name, one in file.entries.items()}
        self.is_stopping = False
        self._last_run: dict[str, int] = {}

    def register(self) -> None:
        """Have `status` list the file's jobs, and no longer those that were taken out."""
        file = self.file
        by_folder: dict[StateFolder, list[NamedJob]] = {file.folder(): []}
        for entry in file.entries.values():
            by_folder.setdefault(file.folder(entry), []).append(file.named(entry))
        for folder, jobs in () if self._dry_run else by_folder.items():
            in_history(folder, partial(Catalog.register, file=str(file.path), jobs=jobs))

    def expect(self, entry: Entry, due: datetime | None = None) -> None:
        """Note when the job is next to run, by default counted from now."""
        times: list[str | None] = [None, None, None]
        if timetable := entry.timetable:
            due = due or timetable.following(datetime.now(UTC))
            late = min(due + _OVERDUE_AFTER, timetable.following(due))
            times = [str(timetable), stored_time(due), stored_time(late)]
        self._in_history(entry, lambda catalog, key: catalog.expect(key, *times))

    def last_full_run(self, entry: Entry) -> Run | None:
        runs = self._in_history(entry, lambda catalog, key: catalog.runs(key, 1, full=True))
        return runs[0] if runs else None

    def start(self, entry: Entry, results: Mapping[str, Report]) -> Process | Report:
        """The job's process, or the report of why it has none. `results` are those of others."""
        latest = self._in_history(entry, lambda catalog, key: catalog.runs(key, 1))
        self._last_run[entry.name] = latest[0].number if latest else 0
        if entry.fault:
            return failure(entry.fault)
        for name in entry.after:
            if name in results and (result := results[name]).status not in FINISHED:
                if self._has_been_mended(name):
                    continue
                # A job that is running elsewhere is no fault, and will be followed up there.
                status = "locked" if result.status == "locked" else "blocked"
                message = f"Not run, because '{name}' has not finished."
                return Report(status=status, error=message, exit_code=result.exit_code)
        try:
            return self._start(entry)
        except OSError as error:
            return failure(LoadError(f"Cannot start: {message_of(error)}"))

    def record(self, entry: Entry, report: Report) -> None:
        """Add the run to the history, unless its own process has recorded how it went."""
        before = self._last_run.get(entry.name, 0)

        def add(catalog: Catalog, key: str) -> None:
            own = [run for run in catalog.runs(key, 1) if run.number > before]
            if own and report.details.get("timed_out"):
                catalog.fail_run(own[0].number, report.to_json())
            elif not own or (report.status == "failed" and own[0].status in FINISHED):
                catalog.add_run(key, report.status, report.to_json())

        if not (report.dry_run or report.status == "locked"):
            self._in_history(entry, add)

    def tell(self, entry: Entry, report: Report) -> None:
        if self._dry_run or report.status == "blocked":  # the job that it waited for has alerted
            return
        lines = [report.counts(), *report.details.get("rejects", ()), f"File: {self.file.path}"]
        name = entry.name + (f" ({self.file.environment})" if self.file.environment else "")
        told: set[str] = set()
        for audience in self._audiences[entry.name]:
            urls = [url for url in audience.urls if url not in told]
            if notify_of_run(report, urls, audience.when, name, lines):
                told.update(urls)

    def run_in_order(self, entries: Sequence[Entry]) -> dict[str, Report]:
        """One at a time. After `stop`, the rest is left out."""
        self.register()
        for entry in entries:  # a job that waits for its turn is not overdue
            self.expect(entry)
        results: dict[str, Report] = {}
        for entry in takewhile(lambda _: not self.is_stopping, entries):
            started = self.start(entry, results)
            report = started if isinstance(started, Report) else self._awaited(started)
            results[entry.name] = report
            self.record(entry, report)
            self.expect(entry)
            self.tell(entry, report)
        return results

    def stop(self) -> None:
        """Safe to call from a signal handler."""
        self.is_stopping = True

    def _has_been_mended(self, name: str) -> bool:
        """Whether a run by other means has finished since ours began."""
        run = self.last_full_run(self.file.entries[name])
        return bool(run and run.status in FINISHED and run.number > self._last_run.get(name, 0))

    def _awaited(self, process: Process) -> Report:
        while (report := process.poll()) is None:
            if self.is_stopping:
                process.stop()
            time.sleep(_TICK_SECONDS)
        return report

    def _in_history(self, entry: Entry, action: Callable[[Catalog, str], T]) -> T | None:
        key, folder = self.file.named(entry).key, self.file.folder(entry)
        return None if self._dry_run else in_history(folder, lambda catalog: action(catalog, key))


def audiences_of(file: JobsFile, entry: Entry) -> list[Audience]:
    """Those that can be told. One that cannot becomes the job's fault."""
    audiences = []
    try:
        with entry.node.blamed():
            for audience in file.audiences(entry):
                check_urls(audience.urls)
                audiences.append(audience)
    except ConfigError as error:
        entry.fault = entry.fault or error
    return audiences


def account_for_file(
    path: str,
    environment: str | None,
    flags: Mapping[str, Any],
    names: Collection[str],
    error: ConfigError,
) -> None:
    """The whole file is unusable, so each job that it is known to have has failed."""
    report = failure(error)
    folder = state_folder(flags).of_environment(environment)
    urls = Layers({}, config=False).value(ARGUMENTS["notify"]) or []
    with suppress(ConfigError):
        rest = JobsFile(path, environment, flags, without_jobs=True)
        folder = rest.folder()
        urls += [url for one in rest.audiences(rest.find("job 1")) for url in one.urls]

    def add(catalog: Catalog) -> None:
        for job in catalog.named_jobs():
            if job.file == os.path.abspath(path) and (job.name in names or not names):
                catalog.add_run(job.key, report.status, report.to_json())

    if os.path.exists(folder.catalog):
        in_history(folder, add)
    notify_of_run(report, urls, "failure", os.path.basename(path), [])
