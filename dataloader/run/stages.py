"""Carries a stream's chunks through mapping to the destination, a thread for each stage."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from dataloader.destinations.base import Destination
from dataloader.errors import LoadError
from dataloader.frames import Chunk, Unreadable, chunk_from_rows, row_texts
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.records import (
    CELLS,
    DELETE,
    DIGEST,
    ID,
    INPUT,
    POSITION,
    ROW,
    ROW_ID,
    Draft,
    Facet,
    Mapped,
)
from dataloader.mapping.steps.chain import Steps
from dataloader.run.audit import Audit
from dataloader.run.changes import ChangeFilter, digests, with_renamed_deletes, without_idle_deletes
from dataloader.run.comparison import Comparison
from dataloader.run.counts import RowCounts
from dataloader.run.delivery import Delivery, MappedChunk, rejects_of
from dataloader.run.plan import RunPlan
from dataloader.run.report import Report
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.inputs import input_number
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger
from dataloader.state.rejects import Reject
from dataloader.state.seen_ids import SeenIds
from dataloader.threads import BoundedPool

_GRACE_SECONDS = 1.5
_AHEAD_BYTES = 16 << 20

Maker = Callable[[], Chunk]
"""Makes a chunk, so that turning dicts into a frame is off the source's thread."""


class _Moment(NamedTuple):
    """How things stood when a chunk was typed. By its packing, the mapper has moved on."""

    facets: list[Facet]
    readings: dict[str, str]
    read: int


@dataclass(kw_only=True)
class Stages:
    plan: RunPlan
    steps: Steps
    mapper: Mapper
    destination: Destination
    state: JobState
    counts: RowCounts
    report: Report
    ledger: Ledger | None
    seen: SeenIds | None
    audit: Audit
    settings: str
    """A digest of what decides a row's result, for the costly steps."""
    observe: Callable[[Chunk], object]
    """Sees each chunk that is read, in order."""
    on_mapped: Callable[[Chunk, Mapped, int], None]
    """Sees what has come of each chunk, unchanged rows included, and its first row's position."""
    before_opening: Callable[[Sequence[Facet]], None]
    before_writing: Callable[[], None]
    note_columns: Callable[[Sequence[str]], None]
    chunks: int
    """How many the run has taken, before its earlier checkpoints too."""
    waits_for_rows: bool
    """A new stream without columns, such as a blank sheet, gets no table of guessed types."""

    def __post_init__(self) -> None:
        destination, skips = self.destination, self.plan.skips_unchanged
        self.delivery = Delivery(
            destination, self.state, self.ledger, self.counts, self.report, self.audit.written
        )
        self.delivery.retries_deletes = (
            skips and destination.upserts and not self.plan.reads_changes
        )
        self._comparison = self.audit.begin()
        self._may_rename = False
        """Whether a pipelet runs, which may give an item another id than its row's."""
        # What a replay or a plain run appends must not be appended again by the next run.
        appends = not (destination.upserts or destination.replaces)
        self._digested = self.ledger is not None and (skips or appends)
        self._changes = ChangeFilter(
            self.delivery,
            self.counts,
            self.state,
            self.ledger if skips else None,
            upserts=destination.upserts,
            digested=self._digested,
            partial_rows=self.audit.has_partial_rows,
        )
        self._typist = BoundedPool(1, "map")
        self._typist.submit(self.mapper.start)
        self._packer = BoundedPool(1, "pack")
        self._pools = (self._typist, self._packer, self.delivery.pool)
        self._ahead = deque[Chunk]()
        """The chunks that a costly step has been told of, and has yet to get."""
        self._declared: list[Facet] | None = None
        self._written: list[Facet] = []
        """The columns that the destination sets now: with partial rows, only some are."""
        self.names_inputs = True
        """Whether every row so far said which input it came from."""

    @property
    def has_opened(self) -> bool:
        return self._declared is not None

    def put(self, make: Maker) -> None:
        self._typist.submit(partial(self._map, make))

    def put_chunk(self, chunk: Chunk) -> None:
        self.put(lambda: chunk)

    def put_mapped(self, chunk: Chunk, mapped: Mapped, settled: set[object]) -> None:
        """Take a chunk that a Dask worker has mapped, with the readings that it has settled."""
        self._typist.submit(partial(self._take_mapped, chunk, mapped, settled))

    def drain(self) -> None:
        self._typist.submit(self._apply_costly_steps)
        for pool in self._pools:
            pool.drain()

    def look_ahead(self, chunk: Chunk) -> bool:
        """Show rows past --limit to the mapper. Return whether it needs to see more."""
        self._typist.submit(self._apply_costly_steps)
        self._typist.drain()
        if self.mapper.is_waiting:
            self.mapper.look_ahead(chunk)
        return self.mapper.is_waiting

    def wind_down(self) -> None:
        """After a failure, let each stage finish what it has, so that the counts are true."""
        with suppress(LoadError):
            self._typist.submit(self._apply_costly_steps)
        for pool in self._pools:
            refuse_to_go_on()
            with suppress(LoadError):
                pool.drain()

    def finish(self) -> None:
        """Deliver what was held back, and wait for every answer."""
        self._typist.submit(self._finish)
        self.drain()

    def close(self, stop: threading.Event) -> None:
        stop.set()
        for pool in self._pools:
            pool.abort(LoadError("The run has ended."))
        for pool in self._pools:
            pool.settle(_GRACE_SECONDS)
        self._changes.close()
        if self._comparison:
            self._comparison.close()

    def _map(self, make: Maker) -> None:
        with self.report.timing("map"):
            chunk = make()
            self.observe(chunk)
        if self.steps.costly:
            self._ahead.append(self._without_unchanged(chunk))
            self.steps.announce(self._ahead[-1], self.mapper.filtered_out)
            self._apply_costly_steps(self.steps.costly[0].chunks_ahead)
        else:
            self._feed(chunk)

    def _feed(self, chunk: Chunk) -> None:
        chunk = self.mapper.without_filtered(chunk)
        self.counts.add(read=len(chunk), dropped=chunk.dropped)
        self._pass_on(self.mapper.feed(chunk))

    def _apply_costly_steps(self, keep: int = 0) -> None:
        """Leave `keep` chunks waiting, or more if they are small."""
        ahead = self._ahead
        while len(ahead) > keep:
            size = sum(chunk.size() for chunk in ahead)
            if len(ahead) <= 8 * keep and size < _AHEAD_BYTES:
                return
            chunk = ahead.popleft()
            for part in self.steps.through_costly(chunk) if chunk.rows.height else [chunk]:
                self._feed(part)

    def _take_mapped(self, chunk: Chunk, mapped: Mapped, settled: set[object]) -> None:
        if self.steps.costly or not self.mapper.agrees(chunk, settled):
            self._map(lambda: chunk)
            return
        self.observe(chunk)
        chunk = self.mapper.without_filtered(chunk)
        self.counts.add(read=len(chunk), dropped=chunk.dropped)
        self._pass_on([(chunk, lambda: mapped)])

    def _without_unchanged(self, chunk: Chunk) -> Chunk:
        """The ledger digests what enters the costly steps, so an unchanged row need not enter."""
        if not (chunk.rows.height and (self.ledger or self.mapper.default_ids)):
            return chunk
        texts = self.settings + row_texts(self.steps.costly[0].to_digest(chunk.rows))
        versions = pl.DataFrame([self.mapper.ids_ahead(chunk), digests(texts)])
        chunk = replace(chunk, versions=versions)
        self._packer.drain()  # the ledger must know of the earlier versions of these ids
        if not (self.mapper.is_waiting or chunk.deletes or self._comparison):
            self.chunks += 1
            entries = self._placed(versions.with_row_index(ROW), chunk)
            is_settled = self._changes.settled(entries)
            for earlier in (one.versions for one in self._ahead if one.versions is not None):
                is_settled &= ~entries[ID].is_in(earlier[ID].implode()).fill_null(False)
            unchanged = entries.filter(is_settled)
            self.counts.accept(unchanged, read=unchanged.height, unchanged=unchanged.height)
            self._note_origins(chunk)
            if self.seen:
                self.seen.note("produced", unchanged[ID].to_list())
            changed = chunk.take((~is_settled).arg_true().to_list())
            chunk = replace(changed, unreadable=chunk.unreadable, dropped=chunk.dropped)
        return chunk

    def _finish(self) -> None:
        self._apply_costly_steps()
        self._pass_on(self.mapper.finish())
        self._packer.drain()
        self.audit.expect(self.mapper.key_names, self.mapper.facets)
        if self._comparison:
            reject, seen = self.counts.last_reject, self.seen
            if reject and seen and self._may_rename and self.plan.borrows_ledger:
                seen.unidentified = reject.place  # nothing tells which items it once gave
            is_complete = self.plan.deletes_missing and self.plan.reads_every_row
            for mapped in self.audit.conclude(seen if is_complete else None):
                self._send(mapped)
        self._changes.finish()
        if self.has_opened or not self.waits_for_rows:
            self._open(list(self.mapper.facets))
        else:
            self.before_writing()

    def _pass_on(self, results: Iterable[tuple[Chunk, Draft]]) -> None:
        remaining = iter(results)
        while True:
            with self.report.timing("map"):
                result = next(remaining, None)
            if result is None:
                return
            then = _Moment(list(self.mapper.facets), dict(self.mapper.readings), self.report.read)
            chunk, draft = result
            if self._digested and self.mapper.shape == "rows" and chunk.versions is None:
                draft = self._digested_now(draft)
            self._packer.submit(partial(self._account, chunk, draft, then))

    def _digested_now(self, draft: Draft) -> Draft:
        """Rows take little typing, so this thread has time while the next asks the ledger."""
        with self.report.timing("map"):
            mapped = draft()
            mapped = replace(mapped, records=self._changes.with_digests(mapped.records))
        return lambda: mapped

    def _account(self, chunk: Chunk, draft: Draft, then: _Moment) -> None:
        with self.report.timing("map"):
            mapped = draft()
        self.chunks += 1
        self.on_mapped(chunk, mapped, self._position(0))
        faults = [(fault, self._position(fault.row)) for fault in mapped.faults]
        rejects = [self._unreadable(chunk, row, then) for row in chunk.unreadable]
        rejects += rejects_of(chunk, faults)
        if chunk.has_nulls and not self.state.has_nulls:
            with self.state.transaction(durable=False):  # as the rejects that it describes
                self.state.has_nulls = True
        self.counts.reject(rejects, len(rejects))
        records = mapped.records
        self._note_origins(chunk)
        if chunk.versions is not None and self._digested:
            records = records.hstack([chunk.versions[DIGEST].gather(records[ROW])])
        if not self.plan.may_delete and DELETE in records and records[DELETE].any():
            self.report.note("A run with --limit deletes nothing, so flagged rows were dropped.")
            records = records.filter(~pl.col(DELETE))
        if self.ledger and ROW_ID in records and DELETE in records and records[DELETE].any():
            records = with_renamed_deletes(records, self.ledger)
        if mapped.filtered:
            records = without_idle_deletes(records, mapped.filtered, self.ledger)
        with_records = records[ROW].n_unique() if ROW_ID in records else records.height
        dropped = chunk.rows.height - len(faults) - with_records
        self.counts.add(dropped=dropped)
        if self.ledger and self.plan.seeks_late_rows and (dropped or ROW_ID in records):
            ids = self.mapper.ids(chunk, then.readings).drop_nulls()
            self.ledger.leave_out(ids.filter(~ids.is_in(records[ID].implode())).to_list())
        if self.seen:
            self._note_seen(self.seen, chunk, records, rejects, dropped, then)
        self.counts.check_budget(then.read)
        self.audit.expect(self.mapper.key_names, then.facets)
        if self._comparison:
            self._excuse(self._comparison, records, [one.id for one in rejects if one.id])
        if records.height:
            self._open(then.facets)
            if self.audit.has_partial_rows:
                records = self.mapper.without_lacking(chunk, records)
            placed = MappedChunk(chunk, self._placed(records, chunk))
            if self._comparison:
                self._comparison.put(placed, self.audit.scope)
            else:
                self._send(placed)

    def _excuse(self, comparison: Comparison, records: pl.DataFrame, rejected: list[str]) -> None:
        """What an earlier version of a rejected row gave is not extra."""
        if ROW_ID in records:
            self._may_rename = True
            if rejected and self.ledger:
                rejected += [item_id for _, item_id in self.ledger.items_of(rejected)]
        comparison.excuse(rejected, self.audit.scope)

    def _send(self, mapped: MappedChunk) -> None:
        """Each partial row of an id adds to the earlier ones, so none may be held and replaced."""
        if is_partial := self.audit.has_partial_rows:
            brought = set(mapped.records[CELLS].struct.fields)
            facets = [one for one in self._declared or () if one.name in brought]
            if facets != self._written:
                self.delivery.pool.drain()
                self.destination.open(facets, self.mapper.key_names)
                self._written = facets
        self._changes.put(mapped, may_hold=not is_partial)

    def _position(self, row: int) -> int:
        return (self.chunks << 32) + row

    def _placed(self, records: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
        """Add each record's position, and the number of its input."""
        inputs = pl.Series([input_number(chunk.origin)]).new_from_index(0, records.height)
        if chunk.origins is not None:
            origins = chunk.row_origins()
            numbers = {origin: input_number(origin) for origin in set(origins)}
            inputs = pl.Series([numbers[origin] for origin in origins]).gather(records[ROW])
        positions = records[ROW].cast(pl.Int64) + self._position(0)
        return records.hstack([positions.alias(POSITION), inputs.alias(INPUT)])

    def _note_origins(self, chunk: Chunk) -> None:
        if len(chunk) and not (chunk.origin or (chunk.origins and all(chunk.origins))):
            self.names_inputs = False

    def _unreadable(self, chunk: Chunk, row: Unreadable, then: _Moment) -> Reject:
        item_id = None
        columns = self.mapper.id_columns
        # A later step might have changed the id, so no delete may rest on it.
        is_sure = not (self.plan.deletes_missing and self.steps.is_halfway(chunk))
        if is_sure and row.row and columns and all(name in row.row for name in columns):
            ids = chunk_from_rows([{name: row.row[name] for name in columns}]).rows
            if ids.height:
                item_id = self.mapper.ids(Chunk(ids, has_nulls=chunk.has_nulls), then.readings)[0]
        return Reject.of(chunk, row, item_id, self._position(chunk.rows.height))

    def _note_seen(
        self,
        seen: SeenIds,
        chunk: Chunk,
        records: pl.DataFrame,
        rejects: list[Reject],
        dropped: int,
        then: _Moment,
    ) -> None:
        seen.note("produced", records[ID].to_list())
        seen.note("rejected", [reject.id for reject in rejects if reject.id])
        if (dropped or ROW_ID in records) and self.mapper.id_columns:
            seen.note("reread", self.mapper.ids(chunk, then.readings).to_list())
        if seen.unidentified is None:
            seen.unidentified = next((one.place for one in rejects if not one.id), None)

    def _open(self, facets: list[Facet]) -> None:
        """Not before the first record is ready, so that a wrong mapping leaves nothing behind."""
        if self._declared != facets:
            self.delivery.pool.drain()
            is_first, self._declared = self._declared is None, facets
            self.before_opening(facets)
            self.destination.open(facets, self.mapper.key_names)
            self._written = facets
            with self.state.transaction():
                if is_first:
                    self.before_writing()
                if self.destination.takes == "rows":
                    self.note_columns([facet.name for facet in facets])
                self.state.incarnation = self.destination.incarnation()
