"""The other jobs that write to the same table, file or source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property

from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger


class Siblings:
    def __init__(
        self,
        folder: StateFolder,
        find: Callable[[], Sequence[Job]],
        state: JobState,
        spell: Callable[[list[str]], list[str]],
        *,
        dry_run: bool,
    ) -> None:
        """`state` is this job's, and `spell` gives ids as the destination holds them."""
        self._folder, self._state, self._spell, self._dry_run = folder, state, spell, dry_run
        self._find = find
        self._indexed: set[str] = set()

    @cached_property
    def _jobs(self) -> list[Job]:
        return [job for job in self._find() if self._folder.job(job.key).exists()]

    @property
    def exist(self) -> bool:
        return any(job.last_success for job in self._jobs)

    def doing_the_same(self, job: Job) -> Iterator[JobState]:
        """The states of those with this job's stream and filter, as for another day's file."""
        condition = job.options.get("filter")
        for other in self._jobs:
            if other.stream == job.stream and other.options.get("filter") == condition:
                with closing(JobState(self._folder, other)) as state:
                    yield state

    def claimed(self, ids: list[str], *, by_forerunners: bool = False) -> set[str]:
        """The ids that another job has delivered."""
        return {one for _, digests in self._claims(ids, by_forerunners) for one in digests}

    def hand_over(self, ids: list[str]) -> set[str]:
        """Of ids that have left this job's source, forget and return those that another has."""
        ledger, taken = Ledger(self._state), set[str]()
        for other, theirs in self._claims(ids, False):
            taken.update(theirs)
            if not self._dry_run and ledger.digests(list(theirs)) != theirs:
                other.note_change()  # this job's version may be the one there
        ledger.forget(list(taken))
        return taken

    def _claims(
        self, ids: list[str], by_forerunners: bool
    ) -> Iterator[tuple[JobState, dict[str, int | None]]]:
        """A forerunner is a job that has not run since this one began."""
        if not (ids and self._jobs):
            return
        forms = self._spell(ids)
        for job in self._jobs:
            with closing(JobState(self._folder, job)) as other:
                if by_forerunners or other.last_run_at >= self._state.first_run_at:
                    names = {form: form for form in forms} | self._respelled(job, other, forms)
                    found = Ledger(other).digests(list(names))
                    digests = {names[name]: digest for name, digest in found.items()}
                    pairs = zip(ids, forms, strict=True)
                    yield other, {one: digests[form] for one, form in pairs if form in digests}

    def _respelled(self, job: Job, other: JobState, forms: list[str]) -> dict[str, str]:
        """The other job's own spellings of these ids, each with the destination's."""
        sql, table = self._state.sql, f"temp.respelled_{job.key}"
        if job.key not in self._indexed:
            self._indexed.add(job.key)
            sql(f"CREATE TABLE {table} (form TEXT, id TEXT, PRIMARY KEY (form, id)) WITHOUT ROWID")
            for page in Ledger(other).pages():
                ids = [one for one, _ in page]
                odd = {a: b for a, b in zip(ids, self._spell(ids), strict=True) if a != b}
                sql(f"INSERT INTO {table} SELECT value, key FROM json_each(?)", [odd])
        query = f"SELECT id, form FROM {table} WHERE form IN (SELECT value FROM json_each(?))"
        return dict(sql(query, [forms]))
