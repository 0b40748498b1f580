"""Decides which records to send: the last version of each id, unless it is there already."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from dataloader.frames import Spool, row_texts
from dataloader.mapping.records import CELLS, DELETE, DIGEST, ID, INPUT, JSON, ROW, ROW_ID, VERSION
from dataloader.run.counts import RowCounts
from dataloader.run.delivery import WEIGHT, Delivery, MappedChunk
from dataloader.state.job import JobState
from dataloader.state.ledger import DELETED, UNKNOWN, Ledger


def digests(texts: pl.Series) -> pl.Series:
    # polars' own hash changes between versions, which would send everything again.
    from xxhash import xxh3_64_intdigest

    contents = texts.fill_null("").cast(pl.Binary).to_list()
    digest = pl.Series(DIGEST, list(map(xxh3_64_intdigest, contents)), pl.UInt64)
    return digest.reinterpret(signed=True)


def with_renamed_deletes(records: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A flagged row passes no pipelet, so its items are sought under the ids that they got."""
    flagged, schema = records.filter(DELETE), dict.fromkeys([ROW_ID, ID], pl.String)
    known = pl.DataFrame(ledger.items_of(flagged[ID].to_list()), schema, orient="row")
    items = pl.concat([known, records.select(ROW_ID, ID)]).filter(pl.col(ID) != pl.col(ROW_ID))
    deletes = flagged.drop(ID).join(items.unique(), on=ROW_ID).select(records.columns)
    # A row is counted by its first record, and its own id may never have been sent.
    return pl.concat([deletes, records]).sort(ROW, maintain_order=True)


def without_idle_deletes(
    records: pl.DataFrame, filtered: Sequence[int], ledger: Ledger | None
) -> pl.DataFrame:
    """A filtered row deletes only what this job delivered: the id may be another job's."""
    is_filtered = records[ROW].is_in(filtered)
    ids = records[ID].filter(is_filtered).to_list()
    unknown = set(ledger.lacking(ids) if ledger else ids) - set(records[ID].filter(~is_filtered))
    return records.filter(~(is_filtered & records[ID].is_in(unknown)))


class ChangeFilter:
    def __init__(
        self,
        delivery: Delivery,
        counts: RowCounts,
        state: JobState,
        ledger: Ledger | None,
        *,
        upserts: bool,
        digested: bool,
        partial_rows: bool,
    ) -> None:
        """With a `ledger`, unchanged records are left out. That needs them `digested`."""
        self._delivery = delivery
        self._counts = counts
        self._state = state
        self._ledger = ledger
        self._upserts = upserts
        self._digested = digested
        self._partial_rows = partial_rows
        self._held: Spool[MappedChunk] | None = None

    def put(self, mapped: MappedChunk, *, may_hold: bool = True) -> None:
        records = mapped.records
        if not records.height:
            return
        records = self.with_digests(records)
        records = records.drop(VERSION) if VERSION in records else records
        if DELETE in records and self._digested:
            records = records.with_columns(records[DIGEST].set(records[DELETE], DELETED))
        records = self._as_entered(records)
        repeats = 0
        if self._upserts:
            ids = records[ID].drop_nulls()
            repeats = len(ids) - ids.n_unique()
        if repeats and self._partial_rows and DELETE in records:
            # A row that comes again after its delete must not keep its other values.
            goes = records.select(pl.col(DELETE).cum_max(reverse=True).over(ID)).to_series()
            if goes.any() and not goes.all():
                for part in (mapped.records.filter(goes), mapped.records.filter(~goes)):
                    self.put(MappedChunk(mapped.chunk, part), may_hold=may_hold)
                return
        sent_before = 0
        if self._ledger:
            if repeats and records[INPUT].n_unique() > 1:  # the ledger must see the overlap
                for part in mapped.records.partition_by(INPUT, maintain_order=True):
                    self.put(MappedChunk(mapped.chunk, part), may_hold=may_hold)
                return
            records, sent_before = self._changed(self._ledger, mapped, records, may_hold)
        clashes = 0
        if records.height:
            records = records.hstack([records[ROW].is_first_distinct().alias(WEIGHT)])
            latest = records
            if repeats:
                weight = pl.col(WEIGHT).sum().over(ID)
                latest = records.with_columns(weight).filter(pl.col(ID).is_last_distinct())
            clashes = self._delivery.send(MappedChunk(mapped.chunk, records), latest)
        self._counts.add(repeated=repeats + max(sent_before, clashes))

    def with_digests(self, records: pl.DataFrame) -> pl.DataFrame:
        """Held records have theirs already, as have those of a costly step."""
        return records if DIGEST in records else records.hstack([self._digests(records)])

    def settled(self, versions: pl.DataFrame) -> pl.Series:
        """Which rows need no costly step, since the destination has what came of them."""
        entered = self._as_entered(versions)
        once = entered.filter(pl.col(ID).is_not_null() & pl.col(ID).is_unique())
        known = self._ledger.settled(once) if self._ledger else []
        return entered[ID].is_in(known).fill_null(False)

    def finish(self) -> None:
        """Now that the last version of each held id is known, pass it on."""
        for number, mapped in enumerate(self._held or ()):
            rows = self._state.sql("SELECT id FROM temp.held WHERE part = ?", [number])
            is_last = pl.col(ID).is_in([item_id for (item_id,) in rows])
            outdated = mapped.records.filter(~is_last).height
            self._counts.add(unchanged=outdated, repeated=outdated)
            self.put(MappedChunk(mapped.chunk, mapped.records.filter(is_last)), may_hold=False)

    def close(self) -> None:
        if self._held is not None:
            self._held.close()

    def _digests(self, records: pl.DataFrame) -> pl.Series:
        if not self._digested:
            return pl.Series(DIGEST, [UNKNOWN]).new_from_index(0, records.height)
        if VERSION in records:
            return digests(records[VERSION])
        if JSON in records:
            return digests(records[JSON])
        cells = records[CELLS].struct.unnest()
        if self._partial_rows:  # an empty cell differs from a column that the row lacks
            return digests(row_texts(cells) + "\0".join(sorted(cells.columns)))
        return digests(row_texts(cells))

    def _as_entered(self, records: pl.DataFrame) -> pl.DataFrame:
        """Where records are appended, each version of an id is an entry of its own."""
        appends = self._digested and not self._upserts
        return (
            records.with_columns(pl.concat_str(ID, DIGEST, separator=" ")) if appends else records
        )

    def _changed(
        self, ledger: Ledger, mapped: MappedChunk, records: pl.DataFrame, may_hold: bool
    ) -> tuple[pl.DataFrame, int]:
        # A row that became several items cannot be held back in part.
        may_hold = may_hold and self._upserts and ROW_ID not in records
        comparison = ledger.compare(records, hold_repeated=may_hold)
        if comparison.repeated:
            is_held = records[ID].is_in(comparison.repeated)
            self._hold(mapped.part(records.filter(is_held)), comparison.repeated)
            records = records.filter(~is_held)
        if len(comparison.changed) == records.height:
            return records, comparison.sent_before
        is_changed = records[ID].is_in(comparison.changed)
        changed = records.filter(is_changed)
        unchanged_rows = records[ROW].n_unique() - changed[ROW].n_unique()
        self._counts.accept(records.filter(~is_changed), unchanged=unchanged_rows)
        return changed, comparison.sent_before

    def _hold(self, mapped: MappedChunk, ids: list[str]) -> None:
        """Sending an id's earlier version, then its later one, on every run would never end."""
        if self._held is None:
            self._held = Spool()
            self._state.sql("CREATE TEMP TABLE held (id TEXT PRIMARY KEY, part INTEGER)")
            self._state.sql("CREATE INDEX temp.held_by_part ON held (part)")
        self._state.sql(
            "REPLACE INTO temp.held SELECT value, ? FROM json_each(?)",
            [len(self._held), ids],
        )
        self._held.append(mapped)
