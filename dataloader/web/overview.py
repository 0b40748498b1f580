"""How each job stands, read without creating or changing any state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from flask import abort

from dataloader.errors import LoadError
from dataloader.state.catalog import Catalog, Job, Run
from dataloader.state.job import JobState
from dataloader.state.lock import lock_holder
from dataloader.state.rejects import Rejects
from dataloader.web.pages import state_folder

ROW_COUNTS = ("delivered", "unchanged", "dropped", "rejected")
"""Together they are the rows read."""


@dataclass(frozen=True)
class Stored:
    """What a job's own state file says."""

    mark: Any = None
    open_rejects: int = 0
    fault: str | None = None


class Standing:
    def __init__(self, catalog: Catalog, job: Job) -> None:
        self.job = job
        self._catalog = catalog
        self.holder: str | None = None
        self.last_run = next(iter(catalog.runs(job.key, 1)), None)
        if self.last_run and self.last_run.status == "running":
            self.holder = lock_holder(catalog.folder, job.job_id)
            if not self.holder:  # it was killed, unless it has ended just now
                run = catalog.run(self.last_run.number) or self.last_run
                self.last_run = replace(run, status="killed") if run.status == "running" else run

    @property
    def status(self) -> str:
        return self.last_run.status if self.last_run else "new"

    @cached_property
    def stored(self) -> Stored:
        try:
            with job_state(self.job) as state:
                return Stored(state.mark, len(Rejects(state))) if state else Stored()
        except LoadError as error:
            return Stored(fault=str(error))

    def runs(self, limit: int, before: int | None = None) -> list[Run]:
        return [self.settled(run) for run in self._catalog.runs(self.job.key, limit, before)]

    def settled(self, run: Run) -> Run:
        """The run, marked as killed if it only seems to be running."""
        return self.last_run if self.last_run and self.last_run.number == run.number else run

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.job),
            "status": self.status,
            "running": self.holder,
            "mark": self.stored.mark,
            "open_rejects": self.stored.open_rejects,
            "state_error": self.stored.fault,
            "last_run": self.last_run and run_summary(self.last_run),
        }


def run_summary(run: Run) -> dict[str, Any]:
    return {name: value for name, value in vars(run).items() if name != "details"}


@contextmanager
def standings() -> Iterator[list[Standing]]:
    if not state_folder().catalog.exists():
        yield []
        return
    with open_catalog() as catalog:
        yield [Standing(catalog, job) for job in catalog.jobs()]


def open_catalog() -> closing[Catalog]:
    if not state_folder().catalog.exists():
        abort(404, "No job has run yet.")
    return closing(Catalog(state_folder()))


def find_job(catalog: Catalog, key: str) -> Job:
    return catalog.job(key) or abort(404, "There is no such job.")


@contextmanager
def job_state(job: Job) -> Iterator[JobState | None]:
    if not state_folder().job(job.key).exists():
        yield None
        return
    with closing(JobState(state_folder(), job)) as state:
        yield state
