"""Sends deletes to the destination, with their entries in the ledger and their counts."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import polars as pl

from dataloader.destinations.base import Destination
from dataloader.mapping.records import DIGEST, ID, INPUT, POSITION
from dataloader.run.counts import RowCounts
from dataloader.run.report import Report
from dataloader.run.siblings import Siblings
from dataloader.state.job import JobState
from dataloader.state.ledger import DELETED, Ledger
from dataloader.state.rejects import Reject
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)


@dataclass
class Deletes:
    destination: Destination
    state: JobState
    ledger: Ledger
    counts: RowCounts
    report: Report
    pool: BoundedPool
    siblings: Siblings

    def send(self, pages: Iterable[dict[str, bool]]) -> None:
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
