"""A job of several streams: one lock and one report, and a `StreamRun` for each."""

from __future__ import annotations

import gc
import itertools
import sys
import time
import uuid
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from dataloader.destinations.choice import named_class
from dataloader.errors import ConfigError, LoadError
from dataloader.frames import find_column
from dataloader.mapping.typing.readings import Readings
from dataloader.options.streams import STREAM, named
from dataloader.plugins.session import SourceSession
from dataloader.plugins.source import DataSource
from dataloader.plugins.streams import Checkpoint, Index, Stream
from dataloader.run.backlog import Backlog
from dataloader.run.change_log import FollowedLog, note_unused_log
from dataloader.run.child_routes import route_of, top_streams
from dataloader.run.indexes import TableIndexes
from dataloader.run.postponed import PostponedDeletes
from dataloader.run.replay import BlockedRows
from dataloader.run.report import Report
from dataloader.run.route import Route
from dataloader.run.run_state import RunState
from dataloader.run.setup import Setup
from dataloader.run.stopping import refuse_to_go_on
from dataloader.run.stream_run import StreamRun, cluster_for
from dataloader.run.stream_setup import refuse_collisions, refuse_unused_entries
from dataloader.run.stream_sizes import StreamSizes
from dataloader.state.catalog import Catalog
from dataloader.state.job import JobState
from dataloader.state.plugin_values import PluginValues
from dataloader.state.rejects import Rejects
from dataloader.threads import BoundedPool

# Each checkpoint costs a commit per stream, so one that comes sooner waits for a later one.
_CHECKPOINT_SECONDS = 1.0
_SECONDS_PER_STREAM = 0.1
_GRACE_SECONDS = 5
_COLLECT_AFTER_STREAMS = 50


def with_table_names(setup: Setup, session: SourceSession) -> Setup:
    """A table is named after its stream, unless --table says otherwise."""
    options, name = setup.options, session.source.stream_name
    if session.source.has_change_log:
        options = replace(options, changed_only=True, delete_missing=True)
    if not (session.has_streams or isinstance(name, str)):
        return setup
    kind = named_class(options) if "://" in (options.destination or "") else None
    if not options.table and kind and kind.takes == "rows":
        options = replace(options, table=STREAM)
    if name and not session.has_streams:
        filled = ("table", "source_name", "destination")
        options = replace(options, **{key: named(key, vars(options)[key], name) for key in filled})
    return replace(setup, options=options)


class Streams:
    def __init__(self, job: Route, session: SourceSession, catalog: Catalog) -> None:
        self._job = job
        self._session = session
        self._catalog = catalog
        self._options = job.setup.options
        self._running: dict[Route, ExitStack] = {}
        self._failures: dict[str, LoadError] = {}
        self._postponed: dict[str, PostponedDeletes] = {}
        self._unfinished: dict[str, Route] = {}
        """The streams that may have more to do once all others have their rows."""
        self._indexes: dict[str, TableIndexes] = {}
        self._epoch: str | None = None
        """Set where this run reads the source from its start."""

    def run(self) -> None:
        """A stream that fails does not stop the others, and then the run fails."""
        job, report = self._job, self._job.report
        with job.open_state() as state, ExitStack() as stack:
            stack.callback(lambda: report.add_up(list(report.streams.values())))
            kept = self._kept = RunState(state, replace(self._options, incremental_column=None))
            kept.adopt(job.settings, job.job.job_id)
            report.reached_source = True
            with self._session.connected(None, None, kept.store, kept.cache):
                stack.enter_context(job.destination.sharing())
                self._streams = self._session.streams()
                streams = top_streams(self._streams)
                tables = self._check(streams)
                self._sizes = StreamSizes(state)
                for name in self._sizes.note_changes([stream.name for stream in streams], report):
                    self._release_parents(name)
                if cluster := cluster_for(job.setup, stack):
                    cluster.connect()
                self._cluster = cluster
                if not self._session.source.has_change_log:
                    note_unused_log(job, state)
                if self._session.source.has_change_log and self._options.limit is None:
                    self._follow(streams, tables, stack, state)
                elif together := self._load_apart(streams, tables, stack):
                    self._read_together(together, state)
                self._sizes.save()
                self._keep(state)
            for name, indexes in self._indexes.items():
                try:
                    indexes.add_foreign_keys(self._indexes)
                except LoadError as error:
                    self._failures[name] = error
        if self._failures:
            raise self._failure()

    def _route(self, stream: Stream) -> Route:
        return route_of(stream, self._job, self._session, self._streams)

    def _check(self, streams: Sequence[Stream]) -> dict[str, str]:
        """Refuse wrong options before any write. Return each stream's table, if it has one."""
        if not streams:
            raise LoadError("The source lists no streams, so there is nothing to load.")
        if (cursor := self._options.incremental_column) and all(one.is_table for one in streams):
            columns = dict.fromkeys(name for stream in streams for name in stream.schema)
            if cursor.casefold() not in map(str.casefold, columns):
                find_column(cursor, columns, "--incremental-column")
        # A route is made again for its run: a thousand of them would fill the memory.
        tables = refuse_collisions(one for stream in streams for one in self._route(stream).family)
        refuse_unused_entries(self._job, tables, self._catalog)
        return tables

    def _release_parents(self, name: str) -> None:
        """A table that the source has lost keeps its rows, which must not block others' deletes."""
        options = self._options
        if options.copy_indexes and not (options.dry_run or options.verify):
            route = self._route(Stream(name))
            with closing(JobState(self._catalog.folder, route.job)) as state:
                own = [Index(**one) for one in state.copied_indexes if not one["refers_to"]]
                indexes = TableIndexes(route.setup, route.job.key, self._job.report, own, {}, ())
                indexes.drop_lost(state)

    def _follow(
        self,
        streams: Sequence[Stream],
        tables: Mapping[str, str],
        stack: ExitStack,
        state: JobState,
    ) -> None:
        """Load the streams once for each stretch of the source's change log."""
        log, report = FollowedLog(self._job, self._session, state), self._job.report
        with log.watched(), closing(log.positions()) as positions:
            for position in positions:
                earlier = report.streams
                try:
                    self._load_apart(streams, tables, stack)
                finally:
                    for name in earlier if earlier is not report.streams else ():
                        report.streams[name].include(earlier[name])
                if self._failures:
                    return
                log.confirm(position)

    def _load_apart(
        self, streams: Sequence[Stream], tables: Mapping[str, str], stack: ExitStack
    ) -> list[Route]:
        """Load each stream that the source can read by itself, and return the others' routes.

        A table that others refer to gets its rows before them, and loses rows after them.
        """
        by_table = {tables[stream.name]: stream.name for stream in streams}
        found = {} if self._options.dry_run else self._job.destination.references(by_table)
        parents = {by_table[child]: {by_table[one] for one in found[child]} for child in found}
        referred = set[str]().union(*parents.values())
        order = _parents_first(streams, parents)
        together: list[Route] = []
        done = itertools.count(1)

        def load(stream: Stream, after: Sequence[Future[None]] = ()) -> None:
            wait(after)
            route = self._route(stream)
            self._job.report.streams.update({one.stream.name: one.report for one in route.family})
            if not self._ran_alone(route, stack, is_referred=stream.name in referred):
                together.append(route)
            # A finished run's stages refer to each other, and the command seldom collects.
            if not next(done) % _COLLECT_AFTER_STREAMS:
                gc.collect()

        self._job.report.streams = {name: Report() for name in tables}
        if (count := self._streams_at_once()) == 1:
            for stream in order:
                load(stream)
        else:
            with self._pool(count) as pool:
                started: dict[str, Future[None]] = {}
                for stream in order:
                    after = [started[one] for one in parents.get(stream.name, ()) if one in started]
                    started[stream.name] = pool.submit(partial(load, stream, after))
        for stream in reversed(order):
            if deletes := self._postponed.pop(stream.name, None):
                with self._apart(deletes.route):
                    deletes.carry_out()
        for stream in order:
            if (route := self._unfinished.pop(stream.name, None)) and route in self._running:
                with self._apart(route):
                    if self._retries_rejects(route):
                        self._send_blocked_rows(route)
                    self._running.pop(route).close()
        return together

    def _retries_rejects(self, route: Route) -> bool:
        """A log tells of a row once, so no later read brings the one that a table refused."""
        is_load = (
            not (self._options.verify or self._options.dry_run) and self._options.limit is None
        )
        is_table = route.destination.takes == "rows" and _can_lose_rows(route)
        return self._session.source.has_change_log and is_load and is_table

    def _send_blocked_rows(self, route: Route) -> None:
        with route.open_state() as state:
            by_run = Counter(one.run for one in Rejects(state).blocked())
        if by_run:
            route.report.read -= by_run[route.number]  # each counts once, by its last try
            route.report.rejected -= by_run[route.number]
            # They have passed the limit once, and a failure would hold the source's log back.
            options = replace(route.setup.options, reset=False, max_rejects=sys.maxsize)
            StreamRun(route, self._session_of(BlockedRows(route.job)), options).run()

    def _streams_at_once(self) -> int:
        job = self._job
        can_overlap = self._session.source.reads_streams_at_once and not job.steps.digest
        if not (can_overlap and job.destination.takes_streams_at_once):
            return 1
        return max(self._options.parallel_streams, self._cluster.workers if self._cluster else 1)

    @contextmanager
    def _pool(self, count: int) -> Iterator[BoundedPool]:
        pool = BoundedPool(count, "stream")
        try:
            yield pool
            pool.drain()
        except BaseException:
            pool.abort(LoadError("The run has ended."))
            self._session.disconnect()  # which ends the reads that wait for their server
            pool.settle(_GRACE_SECONDS)
            raise
        pool.abort(GeneratorExit())

    def _ran_alone(self, route: Route, stack: ExitStack, *, is_referred: bool) -> bool:
        """Load the stream now, if the source can read it by itself."""
        name, options = route.stream.name, route.setup.options
        self._running[route] = stack.enter_context(ExitStack())
        self._running[route].enter_context(route.recorded(self._catalog))
        with self._apart(route):
            if (source := self._session.open_stream(route.stream)) is None:
                if self._cluster:
                    raise ConfigError("Its rows come among others', so workers cannot share them.")
                return False
            args = getattr(source, "args", self._session.source.args)
            own = {one: getattr(options, one) for one in ("incremental_column", "key", "map_id")}
            source.args = Namespace(**{**vars(args), **own, **route.setup.source_values})
            if source.deletes_missing and _can_lose_rows(route):
                options = replace(options, delete_missing=True)
            run = StreamRun(route, self._session_of(source), options)
            run.cluster = self._cluster
            run.postpones_deletes = is_referred and not route.children  # theirs follow its ledger
            if route.stream.is_table:
                run.may_lose = partial(self._sizes.may_lose, name)
            run.run()
            if options.limit is None:
                self._sizes.update(name, route.report.read, is_whole=run.read_every_row)
            if run.indexes:
                self._indexes[name] = run.indexes
            if run.postponed:
                self._postponed[name] = run.postponed
            if run.postponed or (route.report.open_rejects and self._retries_rejects(route)):
                self._unfinished[name] = route
            else:
                self._running.pop(route).close()
        return True

    def _read_together(self, routes: list[Route], state: JobState) -> None:
        """Hold the rows on disk, and at each checkpoint deliver them a stream at a time.

        So a run has one destination open at once, however many streams the source mixes.
        """
        session, limit = self._session, self._options.limit
        self._position = PluginValues(state, "position")
        self._is_part = session.has_checkpoints or bool(self._kept.store)
        self._is_new = True
        if session.has_checkpoints:
            epoch = None if self._kept.starts_over else state.epoch
            follow = [self._stream_run(route, DataSource()).follows(epoch) for route in routes]
            self._is_new = not all(follow)
            saved = self._position.get("position")
            session.source.abandoned_position = saved if self._is_new else None
            session.resume_from(None if self._is_new else saved)
        elif self._is_part:  # the source's stored values say where it goes on
            for route in routes:
                self._stream_run(route, DataSource()).follows(None)
            if any(route.starts_over for route in routes):
                self._kept.store.clear()
        # A comparison is made once, with what the first delivery brings.
        at_once = self._options.verify or any(route.compares_appends for route in routes)
        checkpoint, delivered_at = None, float("inf") if at_once else -float("inf")
        streams = [route.stream for route in routes]
        with closing(Backlog(streams)) as backlog, closing(session.messages()) as messages:
            session.on_reject(backlog.add)
            for message in messages:
                refuse_to_go_on()
                if not isinstance(message, Checkpoint):
                    with session.blamed():  # a lazy value runs the source's code
                        backlog.add(message)
                    if limit is not None and backlog.rows >= limit:
                        break
                elif not session.has_checkpoints:
                    raise LoadError("A source that yields a Checkpoint must define resumeFrom().")
                elif limit is None:
                    checkpoint = message
                    backlog.note_checkpoint()
                    pause = _CHECKPOINT_SECONDS + _SECONDS_PER_STREAM * len(backlog.streams)
                    if time.monotonic() - delivered_at > pause:
                        self._deliver(routes, backlog, checkpoint, state)
                        checkpoint, delivered_at = None, time.monotonic()
            refuse_to_go_on()
            self._deliver(routes, backlog, checkpoint, state)

    def _deliver(
        self, routes: list[Route], backlog: Backlog, checkpoint: Checkpoint | None, state: JobState
    ) -> None:
        is_new, self._is_new = self._is_new, False
        if is_new:
            self._epoch = uuid.uuid4().hex
            self._position.clear()
        for route in routes:
            name = route.stream.name
            if name in self._failures or not (is_new or name in backlog.streams):
                continue
            with self._apart(route):
                is_whole = name in backlog.truncated
                self._stream_run(route, backlog.source(name), is_new, is_whole).run()
                if is_new and self._options.limit is None:
                    with route.open_state() as of_stream:
                        of_stream.epoch = self._epoch
        backlog.clear()
        if not (checkpoint and self._moves_on):
            return
        with state.transaction():
            self._keep(state)
            self._position["position"] = checkpoint.position
            self._position.save()
            state.epoch = self._epoch or state.epoch
        if not self._options.dry_run:
            self._session.acknowledge(checkpoint.position)

    def _stream_run(
        self, route: Route, source: DataSource, is_new: bool = True, is_whole: bool = False
    ) -> StreamRun:
        given = route.setup.options
        options = replace(
            given,
            # After a kill, rows come again from the last checkpoint. The ledger knows them.
            changed_only=given.wants_ledger or self._session.has_checkpoints,
            delete_missing=given.delete_missing or (is_whole and _can_lose_rows(route)),
            reset=given.reset and is_new,
            incremental_column=None,
        )
        is_part = self._is_part and not is_whole
        return StreamRun(route, self._session_of(source), options, is_part=is_part)

    def _session_of(self, source: DataSource) -> SourceSession:
        return SourceSession(source, self._options.source_batch_size)

    @property
    def _moves_on(self) -> bool:
        return not self._failures and self._options.limit is None

    def _keep(self, state: JobState) -> None:
        if self._moves_on:
            with state.transaction():
                self._kept.begin()
                self._kept.keep(None, Readings())

    @contextmanager
    def _apart(self, route: Route) -> Iterator[None]:
        """A failure in the block ends this stream's run alone."""
        try:
            with ExitStack() as ending:
                ending.push(self._running[route])
                yield
                ending.pop_all()
        except LoadError as error:
            refuse_to_go_on()
            self._running.pop(route, None)
            # Its traceback would hold on to the stream's rows.
            self._failures[route.stream.name] = error.with_traceback(None)

    def _failure(self) -> LoadError:
        name, *others = (name for name in self._job.report.streams if name in self._failures)
        first = self._failures[name]
        codes = {error.exit_code for error in self._failures.values()}
        is_harmless = codes == {ConfigError.exit_code} and not self._job.report.delivered
        more = f" {len(others)} more failed too; see `dataloader status`." if others else ""
        kind = ConfigError if is_harmless else LoadError
        return kind(f"The stream '{name}' failed: {first}{more}")


def _can_lose_rows(route: Route) -> bool:
    """Else the rows are appended, or replace all others anyway."""
    mode = route.setup.options.destination_args.get("mode")
    return route.destination.can_delete and mode != "append"


def _parents_first(streams: Sequence[Stream], parents: dict[str, set[str]]) -> Sequence[Stream]:
    """Tables that refer to each other have no right order, so a circle is cut anywhere."""
    by_name = {stream.name: stream for stream in streams}
    while parents:
        try:
            graph = {name: sorted(parents.get(name, ())) for name in by_name}
            return [by_name[name] for name in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            parent, child, *_ = error.args[1]
            parents[child].remove(parent)
    return streams
