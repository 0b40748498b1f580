"""Hands records to the destination, and accounts for each answer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from dataloader.destinations.base import Deleted, Destination, Refusal
from dataloader.frames import Chunk, Spool, to_rows
from dataloader.mapping.records import DELETE, ID, POSITION, ROW, ROW_ID, Fault
from dataloader.run.counts import RowCounts
from dataloader.run.report import Report
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger
from dataloader.state.rejects import Reject
from dataloader.threads import BoundedPool

WEIGHT = "weight"
"""How many source rows count as delivered once the record is."""
HELD = "held"
"""Boolean: a comparison has found the record at the destination. The column is mostly absent."""
_MOST_WAITING = 10_000


@dataclass
class MappedChunk:
    chunk: Chunk
    records: pl.DataFrame
    """Also the versions of an id that a later row replaces."""
    rejected_rows: set[int] = field(default_factory=set)

    def part(self, records: pl.DataFrame) -> MappedChunk:
        """These records, with only their rows. Each row must have one record."""
        chunk = self.chunk.take(records[ROW].to_list())
        return MappedChunk(chunk, records.drop(ROW).with_row_index(ROW))


def rejects_of(chunk: Chunk, faults: Iterable[tuple[Fault, int]]) -> list[Reject]:
    """Join each fault, given with its position, to its source row."""
    pairs = list(faults)
    if not pairs:
        return []
    failed = chunk.take([fault.row for fault, _ in pairs])
    sources = zip(failed.numbers, failed.row_origins(), to_rows(failed.rows), strict=True)
    return [
        Reject(
            place=chunk.place(number) + (f" (id {fault.id})" if fault.id and not origin else ""),
            reason=fault.reason,
            column=fault.column,
            id=fault.id,
            row=row,
            origin=origin,
            passed=chunk.passed,
            position=at,
        )
        for (fault, at), (number, origin, row) in zip(pairs, sources, strict=True)
    ]


class Delivery:
    def __init__(
        self,
        destination: Destination,
        state: JobState,
        ledger: Ledger | None,
        counts: RowCounts,
        report: Report,
        written: Callable[[pl.Series], None],
    ) -> None:
        """`written` hears of the ids of each write, before the ledger does."""
        self._written = written
        self.pool = BoundedPool(destination.lanes, "send")
        self._destination = destination
        self._state = state
        self._ledger = ledger
        self._counts = counts
        self._report = report
        self._in_flight: dict[int, pl.Series] = {}
        self._requests = 0
        self._lock = threading.Lock()
        self.deletes_follow = False
        """Then a row that a table refuses waits for them, since one may make room for it."""
        self.retries_deletes = False
        """Whether the next run repeats a refused delete, though it may not read the row again."""
        self._waiting: Spool[MappedChunk] | None = None
        self._waiting_ids: list[str] = []

    def send(self, mapped: MappedChunk, records: pl.DataFrame) -> int:
        """Queue the records, whose ids differ. Return how many were in flight already."""
        clashes = self._wait_for_earlier_versions(records[ID])
        if self._waiting_ids and records[ID].is_in(self._waiting_ids.copy()).any():
            self.send_waiting()
        requests = self._cut(records)
        batches: Sequence[int] = [0] * len(requests)
        if self._ledger:
            batches = self._ledger.enter(requests)
        for request, batch in zip(requests, batches, strict=True):
            self._requests += 1
            if self._requests == 2 and self._destination.takes == "rows":
                self.pool.drain()  # the first rows choose a new table's types, so none may overtake
            with self._lock:
                self._in_flight[id(request)] = request[ID]
            self.pool.submit(partial(self._deliver, mapped, request, batch))
        return clashes

    def send_waiting(self) -> None:
        """The second and last try."""
        self.pool.drain()
        if self._waiting is None:
            return
        waiting, self._waiting, self._waiting_ids = self._waiting, None, []
        self.deletes_follow = False
        with closing(waiting):
            for mapped in waiting:
                self.send(mapped, mapped.records)
        self.pool.drain()
        self.deletes_follow = True

    def _set_aside(
        self, mapped: MappedChunk, request: pl.DataFrame, refusals: Sequence[Refusal]
    ) -> tuple[pl.DataFrame, Sequence[Refusal]]:
        """Keep the refused records for which no column is to blame. Return what is left."""
        indexes = [one.index for one in refusals if not one.column]
        indexes = [index for index in indexes if request[WEIGHT][index] == 1]
        if not (indexes and self._ledger and len(self._waiting_ids) < _MOST_WAITING):
            return request, refusals
        ids = request[ID].gather(indexes).to_list()
        self._ledger.distrust(ids)
        with self._lock:
            self._waiting = self._waiting or Spool()
            self._waiting.append(mapped.part(request[indexes]))
            self._waiting_ids += ids
        kept = sorted(set(range(request.height)).difference(indexes))
        places = {index: place for place, index in enumerate(kept)}
        left = [replace(one, index=places[one.index]) for one in refusals if one.index in places]
        return request[kept] if kept else request.clear(), left

    def _wait_for_earlier_versions(self, ids: pl.Series) -> int:
        with self._lock:
            in_flight = list(self._in_flight.values())
        if not in_flight or not self._destination.upserts:
            return 0
        together = pl.concat([ids, *in_flight]).drop_nulls()
        clashes = len(together) - together.n_unique()
        if clashes:
            self.pool.drain()
        return clashes

    def _cut(self, records: pl.DataFrame) -> list[pl.DataFrame]:
        deletes: list[pl.DataFrame] = []
        if DELETE in records:
            deletes += records.filter(DELETE).iter_slices(self._destination.deletes_per_call)
            records = records.filter(~pl.col(DELETE))
        held: list[pl.DataFrame] = []
        if HELD in records and records[HELD].any():
            held, records = [records.filter(HELD)], records.filter(~pl.col(HELD))
        return [*held, *(self._destination.cut(records) if records.height else ()), *deletes]

    def _deliver(self, mapped: MappedChunk, request: pl.DataFrame, batch: int) -> None:
        number, is_delete = id(request), DELETE in request and request[DELETE][0]
        is_held = not is_delete and HELD in request and request[HELD][0]
        with self._report.timing("send"):
            if is_delete:
                outcome = self._destination.delete(request[ID].to_list())
            elif is_held:
                outcome = Deleted()
            else:
                outcome = Deleted(refused=self._destination.write(request))
                if self._ledger:
                    self._written(request[ID])
                if outcome.refused and self.deletes_follow:
                    request, left = self._set_aside(mapped, request, outcome.refused)
                    outcome = Deleted(refused=left)

        added = {"delivered": int(request[WEIGHT].sum()), "unchanged": 0}
        if is_held:
            added["unchanged"] = added["delivered"]
        if is_delete:
            self._counts.add(not_deleted=len(outcome.refused))
            outcome = _excusing_unsent(outcome, mapped, request)
            added["unchanged"] = sum(request[WEIGHT][index] for index in outcome.absent)
            added["deleted"] = request.height - len(outcome.absent) - len(outcome.refused)
        provisional = self._destination.acknowledges_on_commit
        with self._state.transaction(durable=False):
            is_owed = is_delete and self.retries_deletes
            refused_rows = self._reject(mapped, request, outcome.refused, is_owed=is_owed)
            added["delivered"] -= added["unchanged"] + refused_rows
            accepted = request
            if outcome.refused:
                refused = [refusal.index for refusal in outcome.refused]
                accepted = request.filter(~pl.int_range(pl.len()).is_in(refused))
            self._counts.accept(accepted, provisional=provisional, **added)
            if self._ledger and not provisional:
                self._ledger.confirm(batch)
        with self._lock:
            del self._in_flight[number]
        self._counts.check_budget()

    def _reject(
        self,
        mapped: MappedChunk,
        request: pl.DataFrame,
        refusals: Sequence[Refusal],
        *,
        is_owed: bool,
    ) -> int:
        """Save the rows behind refused records. Return how many were not rejected before."""
        if not refusals:
            return 0
        named_by = ROW_ID if ROW_ID in request and not is_owed else ID
        refused = request.select(ROW, ID, POSITION, name=named_by)[[one.index for one in refusals]]
        faults = []
        for refusal, (row, item_id, at, name) in zip(refusals, refused.iter_rows(), strict=True):
            reason = refusal.reason if name == item_id else f"item {item_id}: {refusal.reason}"
            faults.append((Fault(row, reason, refusal.column, name), at))
        rows = set(refused[ROW])
        if self._destination.upserts:  # earlier versions stood behind these records, unsent
            rows.update(mapped.records.filter(pl.col(ID).is_in(refused[ID].implode()))[ROW])
        rows -= mapped.rejected_rows
        mapped.rejected_rows |= rows
        rejects = rejects_of(mapped.chunk, faults)
        if is_owed:
            rejects = [
                replace(one, action="delete", row=None, place=f"id {one.id}") for one in rejects
            ]
        elif self._ledger:
            self._ledger.distrust(refused[ID].to_list())
        self._counts.reject(rejects, len(rows))
        return len(rows)


def _excusing_unsent(outcome: Deleted, mapped: MappedChunk, request: pl.DataFrame) -> Deleted:
    """An id that was added and deleted within one chunk was never sent, so cannot be found."""
    if not outcome.refused:
        return outcome
    added = set(mapped.records.filter(~pl.col(DELETE))[ID])
    unsent = {refusal.index for refusal in outcome.refused if request[ID][refusal.index] in added}
    refused = [refusal for refusal in outcome.refused if refusal.index not in unsent]
    return Deleted([*outcome.absent, *unsent], refused)
