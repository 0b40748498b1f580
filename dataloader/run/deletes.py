"""--delete-missing: removes what this job delivered and the source no longer has."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import polars as pl

from dataloader.destinations.base import Destination
from dataloader.errors import LoadError
from dataloader.mapping.records import DIGEST, ID, INPUT, POSITION
from dataloader.run.counts import RowCounts
from dataloader.run.report import Report
from dataloader.run.siblings import Siblings
from dataloader.state.inputs import Inputs
from dataloader.state.job import JobState
from dataloader.state.ledger import DELETED, Ledger, SeenIds
from dataloader.state.rejects import Reject
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)


def _refuse_excess(missing: int, known: int, most: int | str | None) -> None:
    """A source that is cut short looks like a mass delete."""
    if most is None:  # a single delete is allowed in a small job too, unless it is all there is
        allowed = max(known / 5, known > 1)
    else:
        allowed = known * float(most[:-1]) / 100 if isinstance(most, str) else most
    if missing > allowed:
        limit = "a fifth" if most is None else f"--max-deletes {most}"
        raise LoadError(
            f"--delete-missing would remove {missing:,} of {known:,} items, more than {limit}, so "
            f"nothing was deleted. If the source is complete, run with --max-deletes {missing}."
        )


@dataclass
class MissingRows:
    """Deletes the ids that have left the source."""

    destination: Destination
    state: JobState
    ledger: Ledger
    counts: RowCounts
    report: Report
    pool: BoundedPool
    siblings: Siblings
    may_lose: Callable[[int], bool] | None = None
    """Whether the job as a whole allows deletes that are over this stream's default limit."""
    postpone: Callable[[dict[str, bool]], None] | None = None
    """Takes the missing ids, where other tables' rows must go first."""

    def delete_unseen(
        self,
        seen: SeenIds,
        inputs: Inputs,
        max_deletes: int | str | None,
        second_look: Callable[[], bool] | None,
    ) -> bool:
        """Return whether it could. `second_look` notes the source's ids once more, if it can."""
        missing = seen.find_missing(inputs.skipped)
        if missing and second_look:
            if not second_look():
                return False
            missing = seen.find_missing(inputs.skipped)
        if missing and self._respell(seen, read_all=True):
            missing = seen.find_missing(inputs.skipped)
        missing -= seen.moved()
        try:
            _refuse_excess(missing, seen.known_before, max_deletes)
        except LoadError:
            if max_deletes is not None or not (self.may_lose and self.may_lose(missing)):
                raise
        self._delete_missing(seen)
        return True

    def delete_reread(self, seen: SeenIds, *, may_be_respelled: bool) -> None:
        """The ids that were looked up and gave no record. They are no guess, so have no limit."""
        if seen.find_unproduced() and may_be_respelled and self._respell(seen, read_all=False):
            seen.find_unproduced()
        self._delete_missing(seen)

    def _respell(self, seen: SeenIds, *, read_all: bool) -> bool:
        """A key that is spelled anew names the row that this run has just seen."""
        if not self._forms(list(next(seen.missing(1)))):
            return False
        for old, new in seen.respellings(self._forms, read_all=read_all):
            if self.destination.respell(old, new):
                seen.forget_respelled(old, new)
        return True

    def _delete_missing(self, seen: SeenIds) -> None:
        if self.postpone:
            for page in seen.missing():
                self.postpone(page)
        else:
            self.delete(seen.missing())

    def _forms(self, ids: list[str]) -> list[str]:
        forms = self.destination.id_forms(pl.Series(ids, dtype=pl.String))
        return [] if forms is None else forms.to_list()

    def delete(self, pages: Iterable[dict[str, bool]]) -> None:
        """Each page holds ids, with whether they may never have reached the destination."""
        for page in pages:
            for item_id in self.siblings.hand_over(list(page)):
                log.info("id %s stays, since another job has delivered it too.", item_id)
                del page[item_id]
            if not page:
                continue
            records = pl.DataFrame({ID: list(page), "in_doubt": list(map(bool, page.values()))})
            records = records.with_columns(**{DIGEST: DELETED, POSITION: 0, INPUT: 0})
            requests = list(records.iter_slices(self.destination.deletes_per_call))
            for request, batch in zip(requests, self.ledger.enter(requests), strict=True):
                self.pool.submit(partial(self._delete, request, batch))
        self.pool.drain()

    def _delete(self, request: pl.DataFrame, batch: int) -> None:
        outcome = self.destination.delete(request[ID].to_list())
        rejects = []
        for refusal in outcome.refused:
            item_id = request[ID][refusal.index]
            if request["in_doubt"][refusal.index]:
                log.warning("id %s: %s; it may never have arrived.", item_id, refusal.reason)
            else:
                place = f"id {item_id}"
                rejects.append(
                    Reject(place=place, reason=refusal.reason, id=item_id, action="delete")
                )
        provisional = self.destination.acknowledges_on_commit
        deleted = request.height - len(outcome.absent) - len(outcome.refused)
        with self.state.transaction(durable=False):
            self.counts.accept(request, provisional=provisional, deleted=deleted)
            self.counts.add(not_deleted=len(outcome.refused))
            self.counts.reject(rejects, rows=0)
            if not provisional:
                self.ledger.confirm(batch)
        if rejects:
            self.report.status = "rejected"
