"""The destination and the state of a dry run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.mapping.records import Facet
from dataloader.state.catalog import Catalog, Job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState


def copy_of_state(folder: StateFolder, job: Job, scratch: Path) -> StateFolder:
    copy = StateFolder(scratch, folder.catalog.name)
    copy.prepare()
    jobs = [job]
    if folder.catalog.exists():
        with closing(Catalog(folder)) as catalog:
            catalog.copy_to(copy.catalog)
            jobs = [catalog.job(job.key) or job, *catalog.jobs(job.key)]
    for one in jobs:
        if one.last_success or folder.job(one.key).exists():
            with closing(JobState(folder, one)) as state:
                state.copy_to(copy.job(one.key))
    return copy


class DryRunDestination(Destination):
    """Lets the real destination check the load, then accepts everything and writes nothing."""

    def __init__(self, real: Destination) -> None:
        self._real = real
        self._found: str | None = None
        self.takes, self.shares_ids = real.takes, real.shares_ids
        self.keeps_facets_for_good = real.keeps_facets_for_good

    @property
    def identity(self) -> str:
        return self._real.identity

    def check(self, load: Load) -> str | None:
        self._found = self._real.check(load)
        self.replaces, self.upserts = self._real.replaces, self._real.upserts
        self.acknowledges_on_commit = self._real.acknowledges_on_commit
        self.reads_back, self.loaded_before = self._real.reads_back, self._real.loaded_before
        self.delay_seconds = self._real.delay_seconds
        return self._found

    def count(self) -> int | None:
        return self._real.count()

    def stamp(self) -> str | None:
        return self._real.stamp()

    def still_holds(self, stamp: str) -> bool:
        return self._real.still_holds(stamp)

    def held(self, scope: Scope) -> Iterable[pl.DataFrame]:
        return self._real.held(scope)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        return self._real.as_held(records, scope)

    def has_committed(self, run: str) -> bool:
        return self._real.has_committed(run)

    def incarnation(self) -> str | None:
        return self._found

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self._real.check_facets(facets)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        return ()

    def delete(self, ids: Sequence[str]) -> Deleted:
        return Deleted()

    @property
    def can_delete(self) -> bool:
        return self._real.can_delete

    def close(self) -> None:
        self._real.close()
