"""The steps of one run, under the job's lock."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from dataloader.destinations.base import Destination, Extent, Load
from dataloader.errors import ConfigError, LoadError, MissingColumnError, needs_extra
from dataloader.frames import Chunk, find_column
from dataloader.mapping.mapper import Mapper
from dataloader.plugins.discovery import blamed_on
from dataloader.retry import Retry
from dataloader.run import cursor, memory
from dataloader.run.batches import Batches
from dataloader.run.conveyor import Conveyor
from dataloader.run.deletes import Remover, refuse_excess
from dataloader.run.progress import progress
from dataloader.run.reading import Reader
from dataloader.run.replay import ReplaySource
from dataloader.run.report import Report
from dataloader.run.setup import Setup
from dataloader.run.tally import Tally
from dataloader.state.catalog import Job
from dataloader.state.inputs import Inputs
from dataloader.state.job import DELETED, JobState
from dataloader.state.ledger import Ledger, settle_doubts
from dataloader.state.mark import Mark, parse_mark
from dataloader.state.plugin_values import PluginValues
from dataloader.state.presence import Presence
from dataloader.state.rejects import Rejects

if TYPE_CHECKING:
    from dataloader.run.sharing.cluster import Cluster

log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self,
        setup: Setup,
        job: Job,
        number: int,
        state: JobState,
        mapper: Mapper,
        destination: Destination,
        report: Report,
    ) -> None:
        self._setup = setup
        self._options = setup.options
        self._source = setup.source
        self._job = job
        self._number = number
        self._state = state
        self._mapper = mapper
        self._destination = destination
        self._report = report
        self._replay = setup.source if isinstance(setup.source, ReplaySource) else None
        self._tally = Tally(report, state, number, setup.options.max_rejects)
        self._stop = mapper.stop = threading.Event()
        self._in_source = partial(blamed_on, type(setup.source))
        # A plugin's place in an incremental read says nothing about a plain one.
        space = "incremental" if setup.options.incremental_column else "plain"
        self._store = self._source.key_value_store = PluginValues(state, space)
        self._cache = self._source.key_value_cache = PluginValues(state, "cache")
        self._reads_every_row = True
        self._mark: Mark | None = None

    def run(self) -> None:
        try:
            with closing(self._destination):
                self._prepare()
                self._load()
        finally:
            with suppress(LoadError):
                self._report.open_rejects = len(Rejects(self._state))
                self._report.mark = self._state.mark

    def _prepare(self) -> None:
        """Settle what this run starts from, and let the destination refuse it."""
        options, state = self._options, self._state
        if self._replay:
            self._replay.open(state)
        else:
            if options.reset:
                state.reset()
            memory.refuse_changed_cursor(state, options, self._job.job_id)
            settings = memory.digest_of(self._mapper.fingerprint, self._setup.plugin_options())
            memory.adopt_settings(state, settings)
        with self._in_source():
            self._primary_key = list(self._source.getPrimaryKey())
        token = memory.new_run_token()
        load = Load(
            job=self._job.key,
            run=token,
            source_name=self._job.name,
            extent=self._extent(),
            key=self._mapper.key(self._primary_key),
            deletes=bool(options.map_flag or options.delete_missing),
            timezone=options.timezone,
            unfinished_run=state.fact("unfinished_run"),
            delivered_before=bool(state.fact("incarnation")),
            retry=Retry(options.retry_seconds, self._stop),
        )
        memory.reconcile(state, self._destination, self._destination.check(load), token)

    def _extent(self) -> Extent:
        if self._replay:
            return "replay"
        if self._options.limit is not None:
            return "limited"
        if self._options.incremental_column or len(self._store):
            return "incremental"
        return "changes" if self._options.wants_ledger else "complete"

    def _load(self) -> None:
        with ExitStack() as running:
            with self._connected():
                inputs = self._choose_inputs()
                if inputs is None:
                    self._report.status = "unchanged"
                    self._state.record(unfinished_run=None)
                    return
                self._bind()
                self._transfer(inputs, running)
            self._tally.check_budget()
            with self._report.timing("commit"):
                self._destination.commit()
            self._remember(inputs)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        column = self._options.incremental_column
        mark = self._state.mark if column else None
        filtered = self._source.filters_by_mark and (mark is not None or len(self._store) > 0)
        self._reads_every_row = not (filtered or self._replay or self._options.limit is not None)
        try:
            with self._in_source(), self._report.timing("connect"):
                self._source.connect(column, mark)
            self._batches = Batches(self._source, self._options.source_batch_size)
            with closing(self._batches):
                yield
        except BaseException:
            with suppress(Exception):  # the first failure is the one to tell
                self._source.disconnect()
            raise
        with self._in_source():
            self._source.disconnect()

    def _choose_inputs(self) -> Inputs | None:
        """Tell the source which files to skip. None means that all are loaded already."""
        options = self._options
        with self._in_source():
            inputs = Inputs(self._state, self._source.getInputs())
            if self._destination.identity in inputs.read:
                raise ConfigError(f"{self._destination.identity} is both input and destination.")
            if inputs.read and (options.changed_only or options.incremental_column):
                owes_deletes = options.delete_missing and not self._state.fact("deletes_done")
                has_work = inputs.compare(
                    every_row_needed=self._destination.replaces or owes_deletes,
                    removals_matter=options.delete_missing,
                )
                self._report.checksum = inputs.checksum
                if not (owes_deletes or (has_work and not inputs.is_renamed_copy())):
                    if not has_work:
                        with self._state.transaction():
                            inputs.save()
                    return None
                self._source.skipInputs(inputs.skipped)
        return inputs

    def _bind(self) -> None:
        with self._in_source():
            self._columns = [str(name) for name in self._source.getSchema() or ()]
        while True:
            try:
                return self._bind_columns()
            except MissingColumnError as error:  # a JSON field may first occur late
                found = self._batches.find_columns(error.column, self._state.fact("columns", ()))
                if len(found) <= len(self._columns):
                    raise
                self._columns = found

    def _bind_columns(self) -> None:
        options = self._options
        with self._in_source():
            cursors = self._source.getIncrementalColumns() if options.incremental_column else None
            declared = self._source.getFacets()
        self._keeps_ledger = options.wants_ledger or bool(self._state.fact("last_batch"))
        self._binding: dict[str, Any] = {
            "columns": self._columns,
            "source_name": self._job.name,
            "primary_key": self._primary_key,
            "needs_ids": self._keeps_ledger,
            "declared": declared,
        }
        self._mapper.bind(**self._binding)
        self._mapper.readings.update(self._state.fact("readings", {}))
        if options.incremental_column:
            allowed = list(cursors or self._columns) or [options.incremental_column]
            self._cursor = find_column(options.incremental_column, allowed, "--incremental-column")
            time_format = self._mapper.time_format(self._cursor)
            self._mark = Mark(self._state.mark, ZoneInfo(options.timezone), time_format)

    def _transfer(self, inputs: Inputs, running: ExitStack) -> None:
        options, state = self._options, self._state
        with state.transaction():
            state.record(columns=self._columns, primary_key=self._primary_key)
            if options.wants_ledger:
                inputs.begin()
            elif not self._replay:
                state.void_digests()
        ledger = Ledger(state, inputs) if self._keeps_ledger else None
        presence = Presence(state) if options.delete_missing and options.limit is None else None
        cluster = self._cluster(running)
        advance = running.enter_context(progress(self._job.name))
        observers: list[Callable[[Chunk], object]] = [lambda chunk: advance(len(chunk))]
        if self._mark:
            observers.append(partial(cursor.advance, self._mark, column=self._cursor))
        conveyor = Conveyor(
            self._mapper,
            self._destination,
            state,
            self._tally,
            self._report,
            ledger=ledger,
            skips_unchanged=options.wants_ledger and not self._destination.replaces,
            presence=presence,
            observers=observers,
        )
        try:
            self._read(conveyor, cluster)
            conveyor.finish()
            remover = ledger and Remover(
                self._destination, state, ledger, self._tally, self._report
            )
            if remover and presence and self._finds_missing(presence, conveyor, inputs):
                remover.remove(presence.missing(), conveyor.lanes)
                Rejects(state).retire(presence.gone_rejects())
            elif remover and self._replay:
                remover.remove([self._replay.failed_deletes], conveyor.lanes)
        except BaseException:
            conveyor.close(self._stop)
            raise
        running.callback(conveyor.close, self._stop)

    def _cluster(self, running: ExitStack) -> Cluster | None:
        options = self._options
        if not (options.workers or options.dask_scheduler) or options.limit is not None:
            return None
        with needs_extra("dask", "Sharing a load out"):
            from dataloader.run.sharing.cluster import Cluster
        mark = self._state.mark if options.incremental_column else None
        cluster = running.enter_context(closing(Cluster(self._setup)))
        cluster.start(self._mapper, self._binding, mark)
        if self._destination.takes_more_lanes:
            self._destination.lanes *= cluster.workers
        return cluster

    def _read(self, conveyor: Conveyor, cluster: Cluster | None) -> None:
        options = self._options
        try:
            with self._report.timing("read"):
                if cluster:
                    cluster.read(conveyor)
                else:
                    Reader(self._batches, options.limit, conveyor).read()
        except LoadError:
            with suppress(LoadError):  # what was read need not be sent again next time
                conveyor.drain()
            raise

    def _finds_missing(self, presence: Presence, conveyor: Conveyor, inputs: Inputs) -> bool:
        """Work out what is missing, unless the source's listing cannot be trusted to be whole."""
        if self._destination.replaces:
            return False
        columns = self._mapper.id_columns
        with self._in_source():
            listing = (
                self._source.getIds(columns) if columns and not self._reads_every_row else None
            )
            for frame in listing or ():
                presence.note("listed", self._mapper.ids(frame).to_list())
        if listing is None and not self._reads_every_row:
            self._note("Nothing was deleted: the source gave only its newer rows, not every id.")
            return False
        if listing is None and conveyor.unidentified:
            self._note(
                f"Nothing was deleted: the rejected row at {conveyor.unidentified.place} has no "
                "id, so it could be any item."
            )
            return False
        missing = presence.find_missing(inputs.skipped, self._number)
        refuse_excess(missing, presence.known_before, self._options.max_deletes)
        return True

    def _remember(self, inputs: Inputs) -> None:
        """The destination has everything, so the job may move on."""
        options, state = self._options, self._state
        with state.transaction():
            settle_doubts(state, delivered=True)
            self._tally.confirm()
            if self._keeps_ledger and not options.map_flag:
                state.sql("DELETE FROM ledger WHERE digest = ?", [DELETED])
            state.record(incarnation=self._destination.incarnation(), unfinished_run=None)
            if self._replay:
                self._replay.retire()
            if self._replay or options.limit is not None:
                return
            state.record(readings=self._mapper.readings, deletes_done=options.delete_missing)
            inputs.save()
            self._store.save()
            self._cache.save()
            if self._mark:
                mark = self._mark.value
                # A source that filters gets back what it yielded; a file's cells are all text.
                is_cell = isinstance(mark, str) and not self._source.filters_by_mark
                state.mark = parse_mark(mark) if is_cell else mark
                state.record(cursor=options.incremental_column)
            if self._reads_every_row and not self._source.reads_standard_input:
                Rejects(state).retire_read_again([*inputs.read, ""], self._number)
        if self._mark and self._mark.unordered and self._source.filters_by_mark:
            self._note(
                f"The mark cannot follow dates such as '{self._mark.unordered}'. Give the column "
                f"'{self._cursor}' an input_format_string in the facets file."
            )

    def _note(self, text: str) -> None:
        log.warning("%s", text)
        self._report.notes.append(text)
