"""Checks the destination against the ledger before a run skips anything, and has it mended.

The cheap signs are a stamp, a count, and a sample: the rows written last, as they were read back
then. A backup from before any of those writes gives one of them back otherwise.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import polars as pl

from dataloader.destinations.base import Destination, Scope
from dataloader.errors import ConfigError, LoadError, MissingColumnError, counted
from dataloader.frames import match_column, row_texts
from dataloader.mapping.records import CELLS, ID, Facet
from dataloader.run.changes import digests
from dataloader.run.comparison import NAME, NUMBER, Buckets, Comparison, Side, contents, of_side
from dataloader.run.delivery import HELD, MappedChunk
from dataloader.run.options import Options
from dataloader.run.route import Route
from dataloader.run.siblings import Siblings
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.job import JobState
from dataloader.state.ledger import HeldIds, Ledger
from dataloader.state.seen_ids import SeenIds

_FEW_ROWS = 10_000
"""So many are read back in every run."""
_LISTING_SECONDS = 7 * 24 * 3600
_SAMPLE = 200
_DAY_SECONDS = 24 * 3600
_ALWAYS_COUNTED = 100_000


class Audit:
    def __init__(
        self, route: Route, options: Options, destination: Destination, state: JobState
    ) -> None:
        self._route, self._options, self._report = route, options, route.report
        self._destination, self._state, self._ledger = destination, state, Ledger(state)
        self._unfinished, self._known = state.unfinished_run, state.incarnation
        self._last_run_at = state.last_run_at
        self._is_new = not (self._known or state.last_batch)
        self._earlier_columns = list(state.written_columns)
        self._written: list[str] = []
        self._lock = threading.Lock()
        self._compares = False
        self._found: str | None = None
        self.siblings = Siblings(
            route.setup.folder,
            partial(route.siblings, destination),
            state,
            self._spelled,
            dry_run=options.dry_run,
        )
        self.comparison: Comparison | None = None
        self.has_failed_deletes = False
        self.scope = Scope(*state.scope)

    @property
    def _appends(self) -> bool:
        """Whether a record that is sent again is added again."""
        destination = self._destination
        keeps_versions = destination.acknowledges_on_commit and not destination.can_delete
        return not destination.replaces and (keeps_versions or not destination.upserts)

    @property
    def _goes_by_id(self) -> bool:
        destination = self._destination
        has_ids = destination.takes == "items" or bool(self.scope.key)
        return (
            has_ids and bool(destination.reads_back) and not (destination.replaces or self._appends)
        )

    @property
    def _was_loaded(self) -> bool:
        marked = self._destination.loaded_before
        return not self.siblings.exist if marked is None else marked

    @property
    def has_partial_rows(self) -> bool:
        """Whether a record sets only some columns of its row."""
        is_upsert = self._destination.upserts and not self._destination.replaces
        return self._options.partial_rows and is_upsert and self._destination.takes == "rows"

    @property
    def may_delete(self) -> bool:
        destination = self._destination
        return destination.can_delete and not (destination.replaces or self._appends)

    def check(self, found: str | None, *, is_whole: bool, deletes: bool) -> None:
        """`found` is from the destination's `check`. Only a run that `is_whole` can mend."""
        state, options, destination = self._state, self._options, self._destination
        if options.verify and not destination.reads_back:
            raise ConfigError(f"{destination.identity} cannot be read back, so not be verified.")
        self._deletes = deletes
        if not self._route.is_audited:
            with state.transaction(durable=False):
                state.last_run_at = time.time()
                if self._is_new:
                    state.first_run_at = state.last_run_at
                if found is None or found != self._known:
                    state.stamp, state.sample, state.surplus = None, {}, 0
                    if found is None:
                        state.doubt = None
        if not is_whole and options.wants_ledger and found is not None:
            with self._or_note():  # the next whole run will not look new
                if self._is_new:
                    self._suspect_lost_state()
                self._suspect_unrecorded_rows()
        if not (is_whole and (options.wants_ledger or options.verify)):
            return
        if not self._route.is_audited:
            self._route.is_audited = True
            if deletes and self._ledger.revive_failed_deletes():
                state.deletes_done, self.has_failed_deletes = False, True
            if found is not None and options.verify != "compare":
                with self._or_note():
                    self._look(is_replaced=found != self._known)
            if state.doubt == "changed":
                self._start_over(forgets=destination.reads_back == "records")
        self._found = found
        self._compares = bool(options.verify) or (found is not None and self._has_doubt())
        self._route.compares_appends = self._compares and self._appends

    def begin(self) -> Comparison | None:
        """Call before the first record."""
        if self._compares:
            keeps = self._options.verify != "compare"
            self.comparison = Comparison(
                self._destination, self._state, keeps_records=keeps, is_empty=self._found is None
            )
            self.comparison.ignored = self._route.mapper.clock_fields
            self.comparison.has_partial_rows = self.has_partial_rows
        return self.comparison

    def refuse_unknown(self, columns: Sequence[str]) -> None:
        """Nothing tells a column that the source has lost from one that a user has added."""
        mapper, identity = self._route.mapper, self._destination.identity
        brought = [one.name for one in mapper.facets]
        for name in columns if brought else ():
            if match_column(name, brought):
                continue
            pages = self._destination.held(Scope(mapper.key_names, [name]))
            if any(page[CELLS].struct[name].count() for page in pages):
                error = MissingColumnError(
                    f"{identity} has values in the column '{name}', which the source lacks and "
                    "this job has no record of, as its state was lost. Restore --meta-db-dir, or "
                    "run once with --unknown-rows keep or, to empty it, --unknown-rows delete."
                )
                error.column = name
                raise error

    def expect(self, key: Sequence[str], facets: Sequence[Facet]) -> None:
        """A column that the job wrote before, and that the rows now lack, should be empty."""
        if self._destination.takes == "rows":
            is_whole = self._options.partial_rows or self._destination.replaces
            known = () if is_whole else self._earlier_columns
            self.scope = Scope(key, list(dict.fromkeys([*known, *(one.name for one in facets)])))

    def conclude(self, seen: SeenIds | None) -> Iterator[MappedChunk]:
        """Every record has been put into the comparison. Give them back to be sent."""
        comparison, options, destination = self.comparison, self._options, self._destination
        assert comparison
        is_shared = self.siblings.exist or not options.wants_ledger
        # A replace needs nothing of the old content, so it also repairs a file that is unreadable.
        is_moot = options.verify == "repair" and destination.replaces
        with self._or_note() if is_moot else nullcontext():
            comparison.read_destination(self.scope)
        # While it has no more rows than the job appended, a repeated one is from an earlier input.
        comparison.finish(allows_copies=is_shared or comparison.read <= self._ledger.size())
        found = comparison.found
        if self._route.setup.source.shows_only_latest and not options.delete_missing:
            unwanted = comparison.unwanted(self.scope, lambda ids: set())
            found.others += sum(len(own) + len(others) for own, others in unwanted)
        elif options.verify or (seen and (self._state.doubt == "lost" or options.unknown_rows)):
            self._sort_unwanted(comparison, seen)
        if options.verify == "repair" and not (seen or destination.replaces):
            found.left = found.extra
        if options.verify:
            self._report.differences = found
        elif self._state.doubt == "changed" and (found.missing or found.different):
            self._report.note(
                f"{destination.identity} is not as this job left it. Compared with the source, "
                f"it lacks {counted(found.missing, 'row')} and differs in {found.different:,}. "
                "They are sent."
            )
        # That an id is there says nothing of its version, unless the ledger is silent too.
        is_exact = destination.reads_back == "records" or not options.wants_ledger
        if options.verify == "repair" and destination.reads_back == "records":
            self._ledger.void_digests()
        elif options.verify == "repair":
            for mapped in comparison.records(marked=True):
                self._ledger.distrust(mapped.records.filter(~pl.col(HELD))[ID].to_list())
        return comparison.records(marked=is_exact and not destination.replaces)

    def unknown_ids(self) -> Iterator[list[str]]:
        """Pages of the ids that the job's own place holds, and that no job has a record of."""
        if not (self._goes_by_id and self._was_loaded and self._found is not None):
            return
        with self._or_note():
            for bucket in self._ids_by_side():
                known = of_side(bucket, Side.LEDGER)[ID].implode()
                unknown = of_side(bucket, Side.DESTINATION).filter(~pl.col(ID).is_in(known))
                for page in unknown.iter_slices(10_000):
                    claimed = self.siblings.claimed(page[ID].to_list())
                    yield [one for one in page[ID] if one not in claimed]

    def written(self, ids: pl.Series) -> None:
        """The destination has taken these. The first are read back at once, in case of a kill."""
        if not (self._goes_by_id and self._destination.reads_back == "records" and len(ids)):
            return
        with self._lock:
            is_first = not self._written
            self._written += ids.sample(min(len(ids), _SAMPLE // 2)).to_list()
            self._written = random.sample(self._written, min(len(self._written), _SAMPLE // 2))
            if is_first and not self._destination.acknowledges_on_commit:
                self._take_sample(self._written)

    def remember(self, *, is_replay: bool) -> None:
        """The destination has committed."""
        state, destination = self._state, self._destination
        if not state.last_batch or self._report.dry_run:
            state.doubt = None
            return
        state.scope = (list(self.scope.key), list(self.scope.columns))
        if destination.delay_seconds:
            self._settled_batch()
        if self._written or (state.doubt and self._goes_by_id and state.sample):
            self._take_sample([*self._written, *(state.sample if self._route.is_audited else ())])
        with self._or_note():
            state.stamp = None if is_replay else self._stamp()
            has_mended = self._route.is_audited and state.doubt == "changed"
            if has_mended and self._goes_by_id and not destination.delay_seconds:
                self._list().excuse_all()  # what is missing even now, the server drops
        if self._route.is_audited:
            state.doubt = None

    def _has_doubt(self) -> bool:
        doubt = "reset" if self._options.reset and not self._state.doubt else self._state.doubt
        destination = self._destination
        if destination.replaces or not destination.reads_back:
            return False
        if doubt == "lost":
            return self._appends or self._options.delete_missing
        return destination.reads_back == "records" and (
            doubt == "changed" or (doubt == "reset" and self._appends)
        )

    def _suspect_lost_state(self) -> None:
        may_copy = self._appends and self._was_loaded
        if may_copy or (self._options.delete_missing and self._destination.count() != 0):
            self._state.doubt = self._state.doubt or "lost"
            if not self._is_new:
                self._start_over(forgets=False)

    def _suspect_unrecorded_rows(self) -> None:
        """The job's earlier runs may have appended without a ledger."""
        if self._appends and self._was_loaded and not self._state.last_batch:
            self._state.doubt = self._state.doubt or "lost"

    def _look(self, *, is_replaced: bool) -> None:
        state, destination = self._state, self._destination
        if self._is_new or self._options.unknown_rows == "delete":
            self._suspect_lost_state()
        elif is_replaced and self._appends and (self._known or self._was_loaded):
            state.doubt = "changed"
        else:
            self._suspect_unrecorded_rows()
        if self._is_new:
            return
        if self._goes_by_id:
            self._look_by_id()
        elif (stamp := state.stamp) and not self._still_holds(stamp):
            if self._unfinished and destination.has_committed(self._unfinished):
                state.stamp = self._stamp()
            elif self._appends and not destination.reads_back:
                self._report.note(f"{destination.identity} is not as this job left it.")
            else:
                state.doubt = "changed"
                if destination.replaces and not self._unfinished:
                    self._report.note(
                        f"{destination.identity} is not as this job left it, so it is replaced."
                    )
        elif not stamp and state.last_batch:
            state.stamp = self._stamp()

    def _look_by_id(self) -> None:
        state, destination, now = self._state, self._destination, time.time()
        sample = self._ledger.unchanged_since(state.sample)
        read = self._read_back(list(sample))
        stale = [item_id for item_id, digest in sample.items() if read.get(item_id) != digest]
        is_stale = len(stale) > len(self.siblings.claimed(stale))
        if not (is_stale or self._is_count_due(now)):
            return
        count, live = destination.count(), self._live()
        waited = now - state.listed_at
        is_off = count is not None and count - live != state.surplus
        if not (
            is_stale
            or (live if count is None else count) <= _FEW_ROWS
            or (is_off and waited >= destination.delay_seconds)
            or (state.listed_at and waited >= _LISTING_SECONDS)
        ):
            state.listed_at = state.listed_at or now
            return
        listing, settled = self._list(), self._settled_batch()
        with state.transaction():
            for ids in listing.returned(settled):
                self._ledger.forget(list(self.siblings.claimed(ids)))
            lost, example = listing.forget_lost(
                settled,
                is_delayed=bool(destination.delay_seconds),
                deletes_missing=self._options.delete_missing,
            )
            returned = left = 0
            if self._deletes:
                returned, left = listing.revive_returned(
                    settled, is_restored=bool(is_stale or lost)
                )
            if is_stale or lost or returned:
                state.note_change()
            state.listed_at, state.surplus = now, (count or 0) - self._live()
        if lost and destination.reads_back == "ids":
            self._report.note(
                f"{destination.identity} lacks {counted(lost, 'item')} that this job delivered, "
                f"such as {example}. They are sent once more. If its pipeline drops or merges "
                "them, they stay missing, and `dataloader verify` lists them."
            )
        if left:
            self._report.note(
                f"{counted(left, 'row')} that this job deleted kept coming back into "
                f"{destination.identity}. They are left to whoever writes them."
            )
        if returned:
            self._report.note(
                f"{destination.identity} holds {counted(returned, 'row')} that this job had "
                "deleted. They are deleted again, unless the source has them."
            )

    def _is_count_due(self, now: float) -> bool:
        """A run from a change log costs what changed, so it counts a large table once a day."""
        return (
            not self._route.setup.source.has_change_log
            or now // _DAY_SECONDS != self._last_run_at // _DAY_SECONDS
            or self._ledger.is_within(_ALWAYS_COUNTED)
        )

    def _live(self) -> int:
        """Only flagged deletes stay in the ledger, and counting all of it is far quicker."""
        has_flags = self._options.map_flag or self._route.stream.deletes
        return self._ledger.live() if has_flags else self._ledger.size()

    def _start_over(self, *, forgets: bool) -> None:
        with self._state.transaction():
            self._state.rewind()
            if forgets:
                self._ledger.void_digests()
        self._route.starts_over = True

    def _ids_by_side(self) -> Iterator[pl.DataFrame]:
        """Buckets of the destination's ids and the ledger's."""
        destination, scope = self._destination, replace(self.scope, content=False)
        with closing(Buckets()) as buckets:
            for ids in destination.held(scope):
                buckets.add(ids.select(ID), Side.DESTINATION)
            buckets.add_ledger(self._ledger, destination, scope)
            yield from buckets

    def _list(self) -> HeldIds:
        """Compare every id of the ledger with the destination's."""
        listing = HeldIds(self._state)
        for bucket in self._ids_by_side():
            held = of_side(bucket, Side.DESTINATION)[ID]
            is_held = pl.col(ID).is_in(held.implode()).fill_null(False)
            absent = of_side(bucket, Side.LEDGER).filter(~is_held)
            # Two spellings of one key are two entries, of which one may be deleted.
            is_live = pl.col(ID).is_in(of_side(bucket, Side.LEDGER)[ID].implode())
            present = of_side(bucket, Side.FORMER).filter(is_held & ~is_live)
            listing.add(len(held), *(one.select(NAME, NUMBER).rows() for one in (absent, present)))
        return listing

    def _settled_batch(self) -> int:
        """The last batch that has had the time to show at the destination."""
        state, now = self._state, time.time()
        if not (delay := self._destination.delay_seconds):
            return state.last_batch
        times = state.sent_at
        if not times or times[-1][1] < state.last_batch:
            times.append((now, state.last_batch))
        old = [one for one in times if one[0] <= now - delay][-1:]
        state.sent_at = old + [one for one in times if one[0] > now - delay]
        return old[0][1] if old else 0

    def _sort_unwanted(self, comparison: Comparison, seen: SeenIds | None) -> None:
        """Count what only the destination has, and enter into the ledger what is to be deleted."""
        options, is_alone = self._options, self._was_loaded and not self.siblings.exist
        # Without a ledger, a place that is the job's alone holds only its rows.
        adopts = options.unknown_rows == "delete" or (is_alone and not options.wants_ledger)
        unknown, example = 0, ""
        claimed = partial(self.siblings.claimed, by_forerunners=True)
        for own, others in comparison.unwanted(self.scope, claimed):
            extra = own + others if adopts or (is_alone and options.unknown_rows != "keep") else own
            comparison.count("extra", extra)
            comparison.found.others += len(own) + len(others) - len(extra)
            if seen:
                self._ledger.adopt(own + others if adopts else own)
            unknown, example = unknown + len(others), example or "".join(others[:1])
        if seen:
            seen.known_before = max(seen.known_before, comparison.held - comparison.found.others)
        if not unknown or adopts or options.unknown_rows or (options.verify and not is_alone):
            return
        message = (
            f"{self._destination.identity} holds {counted(unknown, 'row')} that the source lacks "
            f"and that this job has no record of, such as {example}."
        )
        if is_alone and not options.verify:
            raise ConfigError(
                f"{message} Its state was lost, or they came another way. Restore --meta-db-dir, "
                "or run once with --unknown-rows delete or --unknown-rows keep."
            )
        comparison.found.left += unknown
        self._report.note(f"{message} They stay, unless you give --unknown-rows delete.")

    def _stamp(self) -> str | None:
        destination = self._destination
        if (stamp := destination.stamp()) or not destination.replaces:
            return stamp
        count = destination.count()
        if count is None or count > _FEW_ROWS or destination.reads_back != "records":
            return None if count is None else f"{count} rows"
        each = (digests(row_texts(contents(one))) for one in destination.held(self.scope))
        return f"{count} rows {sum(sum(some) for some in each)}"

    def _still_holds(self, stamp: str) -> bool:
        if self._destination.replaces:
            return self._stamp() == stamp
        return self._destination.still_holds(stamp)

    def _read_back(self, ids: Sequence[str]) -> dict[str, int]:
        """A digest of each of these that the destination holds."""
        if not ids:
            return {}
        scope, found = replace(self.scope, ids=ids), dict[str, int]()
        for records in self._destination.held(scope):
            found.update(zip(records[ID], digests(row_texts(contents(records))), strict=True))
        spelled = self._spelled(ids)
        return {one: found[held] for one, held in zip(ids, spelled, strict=True) if held in found}

    def _spelled(self, ids: Sequence[str]) -> list[str]:
        if not self._goes_by_id:
            return list(ids)
        return self._destination.as_held(pl.DataFrame({ID: ids}), self.scope)[ID].to_list()

    def _take_sample(self, ids: Sequence[str]) -> None:
        state = self._state
        with suppress(LoadError):  # the next check meets the fault again, and tells
            read = self._read_back(list(dict.fromkeys(ids))[:_SAMPLE])
            newest = {one: (state.last_batch, digest) for one, digest in read.items()}
            older = [pair for pair in state.sample.items() if pair[0] not in ids]
            with state.transaction(durable=False):
                state.sample = dict([*newest.items(), *older][:_SAMPLE])
                state.scope = (list(self.scope.key), list(self.scope.columns))

    @contextmanager
    def _or_note(self) -> Iterator[None]:
        try:
            yield
        except LoadError as error:
            refuse_to_go_on()
            self._report.note(f"What the destination holds could not be checked. {error}")
