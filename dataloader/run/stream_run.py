"""One stream's rows, from the source's session to the destination's commit."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dataloader.destinations.base import Load
from dataloader.errors import ConfigError, LoadError, MissingColumnError, needs_extra
from dataloader.frames import Chunk, find_column
from dataloader.mapping.records import Mapped
from dataloader.plugins.session import SourceSession
from dataloader.retry import Retry
from dataloader.run.audit import Audit
from dataloader.run.children import IN_STEP, ChildSource, ParentRows
from dataloader.run.counts import RowCounts
from dataloader.run.deletes import Deletes
from dataloader.run.indexes import TableIndexes
from dataloader.run.missing_rows import MissingRows, refuse_excess
from dataloader.run.options import Options
from dataloader.run.plan import RunPlan, extent_of
from dataloader.run.postponed import PostponedDeletes
from dataloader.run.progress import progress
from dataloader.run.reading import ChunkReader
from dataloader.run.replay import ReplaySource
from dataloader.run.route import Route
from dataloader.run.run_state import RunState
from dataloader.run.schema_changes import SchemaChanges, has_new_key, is_halfway
from dataloader.run.setup import Setup
from dataloader.run.source_ids import IdListing
from dataloader.run.stages import Stages
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.cursor import Cursor
from dataloader.state.inputs import Inputs
from dataloader.state.ledger import Ledger
from dataloader.state.rejects import Rejects
from dataloader.state.seen_ids import SeenIds

if TYPE_CHECKING:
    from dataloader.run.dask.cluster import Cluster


def cluster_for(setup: Setup, stack: ExitStack) -> Cluster | None:
    options = setup.options
    if not (options.workers or options.dask_scheduler) or options.limit is not None:
        return None
    with needs_extra("dask", "Sharing a load out"):
        from dataloader.run.dask.cluster import Cluster
    return stack.enter_context(closing(Cluster(setup)))


class _OutdatedError(Exception):
    """The source's columns, which are known only once it is connected, need a new table."""


class StreamRun:
    _plan: RunPlan
    # What a job of several streams may set before `run`, and find after it.
    cluster: Cluster | None = None
    may_lose: Callable[[int | None], bool] | None = None
    """See `StreamSizes.may_lose`."""
    postpones_deletes = False
    postponed: PostponedDeletes | None = None
    indexes: TableIndexes | None = None

    def __init__(
        self,
        route: Route,
        session: SourceSession,
        options: Options | None = None,
        *,
        is_part: bool = False,
    ) -> None:
        """With `is_part`, the session has only the rows since a position that the job keeps."""
        self._route = route
        self._session = session
        self._options = options or route.setup.options
        self._is_part = is_part
        self._mapper, self._report = route.mapper, route.report
        self._replay = session.source if isinstance(session.source, ReplaySource) else None
        self._child = session.source if isinstance(session.source, ChildSource) else None
        self._parents: ParentRows | None = None
        self._stop = self._mapper.stop = threading.Event()
        self._cursor: Cursor | None = None
        self._looked_for_missing = False
        self._late_row: str | None = None
        self._outdated_rows: int | None = None
        """How many rows the table has that this run makes anew."""

    @property
    def read_every_row(self) -> bool:
        return not (self._options.incremental_column or self._plan.reads_changes)

    def run(self) -> None:
        try:
            self._run()
        except _OutdatedError:
            self._run()
            self._outdated_rows = None
        if self._late_row:
            self._report.note(
                f"The source has rows behind the mark that were never read, such as id "
                f"{self._late_row}, so this run reads every row."
            )
            self._cursor, self._looked_for_missing, self._late_row = None, False, None
            self._stop = self._mapper.stop = threading.Event()
            self.postponed = None
            self.run()
        elif self.indexes:
            self.indexes.add_own()

    def _run(self) -> None:
        column = self._options.incremental_column
        with self._prepared(), ExitStack() as running:
            self._report.reached_source = True
            with self._session.connected(
                column, self._kept.mark, self._kept.store, self._kept.cache
            ):
                if not self._choose_inputs():
                    for route in self._route.family:
                        route.report.status = "unchanged"
                    self._state.unfinished_run = None
                    return
                self._bind()
                known = self._outdated_rows or self._rows_to_replace()
                stages = self._transfer(running)
            self._counts.check_budget()
            self._check_losses(known)
            with self._report.timing("commit"):
                if stages.has_opened:
                    self._destination.commit()
            try:
                self._run_children()
            except LoadError:
                self._remember(stages, moves_on=False)
                raise
            self._remember(stages, moves_on=self._plan.moves_on)

    def _rows_to_replace(self) -> int | None:
        is_guarded = self._plan.replaces and self._plan.deletes_missing and self._options.table
        return self._destination.count() if is_guarded and self._found else None

    def _check_losses(self, known: int | None) -> None:
        """A table that is made anew had `known` rows."""
        report, place = self._report, self._destination
        is_emptied = self._plan.replaces and self._found and not report.read
        if is_emptied and self.may_lose and self.may_lose(None):
            self._route.destination.options.allow_empty = True
        is_allowed = is_emptied and self._route.destination.options.allow_empty
        most = self._options.max_deletes
        if known and self._plan.deletes_missing and not (is_allowed and most is None):
            lost = known - report.read + report.dropped + report.repeated * place.upserts
            refuse_excess(lost, known, most, self.may_lose)
        if self._plan.replaces and self._found:
            self._counts.check_replace(place)

    def _child_runs(self) -> Iterator[StreamRun]:
        for source in self._parents.sources() if self._parents else ():
            session = SourceSession(source, self._options.source_batch_size)
            yield StreamRun(source.route, session, source.options(), is_part=source.is_part)

    def _run_children(self) -> None:
        if parents := self._parents:
            parents.settle(self._inputs.skipped, reads_every_row=self._plan.reads_every_row)
            for child in self._child_runs():
                try:
                    child.run()
                except LoadError as error:
                    error.args = (f"In '{child._route.stream.name}': {error}",)
                    raise

    def _on_mapped(self, chunk: Chunk, mapped: Mapped, position: int) -> None:
        if self._child:
            self._child.note(chunk, mapped)
        if self._parents:
            self._parents.add(chunk, mapped, position)

    def follows(self, epoch: str | None) -> bool:
        """Whether the destination still holds what the stream brought in this epoch."""
        with self._prepared():
            self._state.unfinished_run = None
            return epoch is not None and self._state.epoch == epoch and not self._kept.starts_over

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        with self._route.open_state() as self._state:
            try:
                with closing(self._route.open_destination()) as self._destination:
                    self._prepare()
                    yield
            except ConfigError as error:
                if self._report.delivered:  # exit 2 would say that nothing was written
                    error.exit_code = LoadError.exit_code
                raise
            finally:
                if self._parents:
                    self._parents.close()
                with suppress(LoadError):
                    self._report.open_rejects = len(Rejects(self._state))
                    self._report.mark = self._state.mark
                    if not self._replay:
                        Rejects(self._state).keep_readings(self._mapper.shown.by_input())

    def _choose_start(self) -> bool:
        """Return whether the source has stored a place, which the steps may have it pass over."""
        options, state, route = self._options, self._state, self._route
        kept = self._kept = RunState(state, options)
        steps = route.steps.given
        steps.use_memory(kept.memory)
        if self._replay:
            self._replay.open(state, route.steps)
            return bool(kept.store)
        if not (self._child and self._child.parents.extent == "replay"):
            kept.adopt(route.settings, route.job.job_id)
        if is_halfway(state):
            Ledger(state).void_digests()
            kept.start_over()
        has_stored = bool(kept.store)
        # A step may change the ids, so only its rows can tell which are missing.
        seeks_ids = steps.plain and options.incremental_column and options.delete_missing
        if steps.need_every_input or seeks_ids:
            self._options = kept.read_again()
        return has_stored

    def _prepare(self) -> None:
        """Settle what this run starts from, let the destination refuse it, and make the plan."""
        has_stored = self._choose_start()
        options, state, route, kept = self._options, self._state, self._route, self._kept
        self._primary_key = list(route.stream.key) or self._session.primary_key()
        key = self._mapper.key(self._primary_key)
        if route.stream.deletes and not key:
            raise ConfigError(f"The stream '{route.stream.name}' has deletes, so it needs a --key.")
        is_logged = self._session.source.has_change_log
        goes_on = self._is_part or (has_stored and not is_logged)
        extent = extent_of(options, is_replay=bool(self._replay), goes_on=goes_on)
        extent = self._child.parents.extent if self._child else extent
        drops_children = bool(self._child and self._child.drops_old_rows)
        self._flags_deletes = bool(options.map_flag) or route.stream.deletes
        load = self._load = Load(
            job=route.job.key,
            run=kept.token,
            source_name=route.job.name,
            extent=extent,
            key=key,
            deletes=self._flags_deletes or options.delete_missing or drops_children,
            is_redefined=self._outdated_rows is not None
            or (not self._replay and has_new_key(state, options, self._primary_key, self._report)),
            flags_deletes=self._flags_deletes,
            stream=route.job.stream,
            timezone=options.timezone,
            unfinished_run=state.unfinished_run,
            delivered_before=bool(state.incarnation),
            earlier_columns=() if options.partial_rows else list(state.written_columns),
            retry=Retry(options.retry_seconds, self._stop),
            note=self._report.note,
        )
        found = self._found = self._destination.check(load)
        is_lost = not (state.settings or state.written_columns or options.partial_rows)
        self._unknown_columns = self._destination.own_columns if is_lost else ()
        if self._unknown_columns and options.unknown_rows == "delete":
            state.written_columns = dict.fromkeys(self._unknown_columns, False)
            self._load = replace(load, earlier_columns=self._unknown_columns)
            self._destination.check(self._load)
        audit = self._audit = Audit(route, options, self._destination, state)
        with state.transaction():  # or a kill would leave a ledger that seems to fit
            kept.reconcile(self._destination, found)
            audit.check(found, is_whole=extent not in ("replay", "limited"), deletes=load.deletes)
        if self._child:
            self._child.open(state)
        if route.children:
            upserts = self._destination.upserts and not self._destination.replaces
            deletes = upserts and (options.delete_missing or drops_children)
            self._parents = ParentRows(route, state, key, options, extent, upserts, deletes)
            are_in_step = True
            for child in self._child_runs():
                are_in_step &= child.follows(IN_STEP)
                audit.has_failed_deletes |= child._audit.has_failed_deletes
            if not are_in_step:
                kept.start_over()
                route.starts_over = True
        has_place = kept.mark is not None or bool(kept.store)
        if is_logged:
            may_resume = has_place and extent != "limited" and not self._destination.replaces
            has_place = may_resume and self._session.reads_changes(kept.store)
        self._plan = RunPlan.decide(
            options,
            extent,
            source=self._session.source,
            has_ledger=bool(state.last_batch),
            resumes=not options.verify
            and (self._is_part or (has_place and self._session.source.filters_by_mark)),
            reads_changes=is_logged and has_place,
            replaces=self._destination.replaces,
            deletes_by_id=audit.may_delete,
        )

    def _choose_inputs(self) -> bool:
        """Tell the source which files to skip. Return whether there is anything to do."""
        identity = self._destination.identity
        inputs = Inputs(self._state, self._session.inputs(), anew=self._kept.starts_over)
        if identity.partition(" at http")[0] in inputs.read:  # an S3 file's has its endpoint
            raise ConfigError(
                f"{identity} is both input and destination. Give --destination another file."
            )
        with self._session.blamed():  # an input's checksum is the source's code
            has_work = self._kept.choose_inputs(
                inputs,
                self._plan,
                has_key=bool(self._mapper.key(self._primary_key)),
                is_whole=self._route.steps.need_every_input,
            )
        has_work |= self._audit.has_failed_deletes
        self._inputs, self._report.checksum = inputs, inputs.checksum
        if self._session.source.reads_documents and self._plan.moves_on:
            Ledger(self._state).note_moved(inputs.renamed())
        if has_work and inputs.skipped:
            self._session.skip(inputs.skipped)
        return has_work

    def _bind(self) -> None:
        """Fit the mapping and the cursor to the source's columns, some of which may come late."""
        options, state, session = self._options, self._state, self._session
        columns = declared = list(map(str, session.columns()))
        cursor = None
        while True:
            added = self._route.steps.added_columns if columns else ()
            self._binding: dict[str, Any] = {
                "columns": list(dict.fromkeys([*columns, *added])) if added else columns,
                "source_name": self._route.job.name,
                "primary_key": self._primary_key,
                "needs_ids": self._plan.keeps_ledger,
                "upserts": self._destination.upserts,
                "declared": session.facets(),
                "facts": self._route.facts,
                "types": {} if self._route.steps.digest else session.defined_types,
                "has_deletes": self._route.stream.deletes,
            }
            try:
                self._mapper.bind(**self._binding)
                if not (options.unknown_rows or options.verify):
                    self._audit.refuse_unknown(self._unknown_columns)
                if self._parents:
                    self._parents.check_fields(columns)
                if columns and self._route.extraction:
                    find_column(self._route.extraction.step.column, columns, "--extract-text")
                if wanted := options.incremental_column:
                    allowed = session.cursor_columns() or columns or [wanted]
                    cursor = find_column(wanted, allowed, "--incremental-column")
                break
            except MissingColumnError as error:
                found = session.find_columns(error.column, state.undeclared_columns)
                if len(found) <= len(columns):
                    raise
                columns = found
        reads_on = self._plan.moves_on and (self._inputs.skipped or not self._plan.reads_every_row)
        self._kept.recall(self._mapper.shown, reads_on=bool(reads_on), is_replay=bool(self._replay))
        is_remapped = self._kept.is_remapped or bool(self._replay)
        self._schema = SchemaChanges(state, options, self._mapper.facets, is_remapped=is_remapped)
        if self._destination.is_outdated_by(self._schema.retyped, self._schema.dropped):
            self._outdated_rows = self._destination.count() or 0
            raise _OutdatedError
        self._destination.follow(self._schema.changed, self._schema.dropped)
        if self._load.deletes and not self._destination.acknowledges_on_commit:
            self._schema.begin()
        if options.copy_indexes and not options.dry_run:
            route, mapper = self._route, self._mapper
            key = mapper.key_names if self._destination.upserts and not self._plan.replaces else ()
            self.indexes = TableIndexes(
                route.setup, route.job.key, self._report, session.indexes(), mapper.names, key
            )
            if not (options.verify or self._replay):
                self.indexes.drop_lost(state)
        if self._mapper.default_ids:
            self._kept.prepare_default_ids(
                self._mapper.default_ids, self._inputs, self._mapper.shape
            )
        if cursor:
            filters = session.source.filters_by_mark
            self._cursor = Cursor(cursor, self._kept.mark, self._mapper, filters=filters)
        if not self._replay:
            with state.transaction(durable=False):  # a durable one precedes the first write
                state.columns, state.primary_key = self._binding["columns"], self._primary_key
                state.undeclared_columns = sorted(set(columns).difference(declared))
                state.facets = self._binding["declared"] or {}
                self._inputs.begin()

    def _transfer(self, running: ExitStack) -> Stages:
        state, plan, route = self._state, self._plan, self._route
        rejects = Rejects(state, self._inputs)
        concealed = self._mapper.concealed
        rejects.conceal(self._options.hash_columns, concealed)
        most = self._options.max_rejects
        if most is None and plan.reads_changes and self._destination.takes == "rows":
            most = sys.maxsize  # all of them may be waiting for deletes, which a stop would prevent
        self._counts = RowCounts(self._report, rejects, route.number, most, concealed)
        ledger = Ledger(state, self._inputs) if plan.keeps_ledger else None
        needs_ids = plan.deletes_missing or self._kept.must_trace
        seen = SeenIds(state, counts=not plan.reads_changes) if needs_ids else None
        appends = not self._destination.upserts
        listing = IdListing(self._session, self._mapper, state, self._cursor, appends)
        self._listing = running.enter_context(closing(listing))
        cluster = self._cluster(running)
        if route.extraction:
            running.enter_context(route.extraction.running(state.path, self._report, plan))
        advance = running.enter_context(progress(route.job.name))

        def observe(chunk: Chunk) -> None:
            advance(len(chunk))
            refuse_to_go_on()
            if self._cursor:
                self._cursor.observe(chunk)

        stages = Stages(
            plan=plan,
            steps=route.steps,
            mapper=self._mapper,
            destination=self._destination,
            state=state,
            counts=self._counts,
            report=self._report,
            ledger=ledger,
            seen=seen,
            audit=self._audit,
            settings=route.settings,
            observe=observe,
            on_mapped=self._on_mapped,
            before_opening=self._schema.add,
            before_writing=self._kept.begin,
            note_columns=self._kept.note_columns,
            chunks=route.chunks,
            waits_for_rows=bool(route.job.parent and not (self._found or self._binding["columns"])),
        )
        stages.delivery.deletes_follow = (
            plan.deletes_missing
            and self._destination.takes == "rows"
            and not (self._destination.acknowledges_on_commit or self._options.partial_rows)
        )
        try:
            try:
                self._deliver(stages, cluster)
                if ledger:
                    self._delete(stages, ledger, seen)
            except LoadError:
                with suppress(LoadError):  # so that those rows are counted too
                    stages.delivery.send_waiting()
                raise
            stages.delivery.send_waiting()
        except BaseException:
            stages.close(self._stop)  # before the source disconnects, which may take long
            raise
        running.callback(stages.close, self._stop)
        route.chunks = stages.chunks
        return stages

    def _cluster(self, running: ExitStack) -> Cluster | None:
        setup = self._route.setup
        cluster = self.cluster.for_stream(setup) if self.cluster else cluster_for(setup, running)
        if not (
            cluster and cluster.start(self._session, self._mapper, self._binding, self._kept.mark)
        ):
            return None
        if self._destination.takes_more_lanes:
            self._destination.lanes *= cluster.workers
        return cluster

    def _deliver(self, stages: Stages, cluster: Cluster | None) -> None:
        try:
            with self._report.timing("read"):
                if cluster:
                    for chunk in self._session.rejected_before_reading:
                        stages.put_chunk(chunk)
                    cluster.read(stages)
                else:
                    templated = bool(self._mapper.template_files)
                    limit = self._options.limit
                    ChunkReader(self._session, limit, stages, keeps_dicts=templated).read()
            refuse_to_go_on()
            stages.finish()
        except LoadError:
            stages.wind_down()  # what was read need not be sent again next time
            raise

    def _delete(self, stages: Stages, ledger: Ledger, seen: SeenIds | None) -> None:
        plan, pool, siblings = self._plan, stages.delivery.pool, self._audit.siblings
        deletes = Deletes(
            self._destination, self._state, ledger, self._counts, self._report, pool, siblings
        )
        # A listing has the ids of flagged rows too, so only a read shows that they are missing.
        is_listed = self._flags_deletes and not (plan.reads_every_row or plan.reads_changes)
        finds_owed = plan.deletes_missing and not is_listed
        if self._replay:
            deletes.send([self._replay.failed_deletes])
        elif (self._flags_deletes or self._child) and plan.moves_on and not finds_owed:
            deletes.send(ledger.owed_deletes())
        if self._child:
            unknown = self._audit.unknown_ids()
            deletes.send(self._child.former_children(unknown, siblings, self._parents))
        if not (plan.reads_every_row or plan.reads_changes) and (
            plan.deletes_missing or (plan.seeks_late_rows and self._listing.is_due())
        ):
            self._listing.take(seen)
        if seen is None or plan.replaces:
            return
        postpone = self._postpone if self.postpones_deletes else None
        missing = MissingRows(
            self._route, self._session, self._options, seen, deletes, self.may_lose, postpone
        )
        if plan.reads_changes:
            missing.delete_logged()
            return
        if not plan.deletes_missing:
            if self._destination.upserts:  # an appended row stays, whatever its file holds now
                seen.disown_unseen(self._inputs.read)
        elif doubt := missing.delete_unseen(
            self._inputs, self._listing, read_all=plan.reads_every_row
        ):
            self._report.note(f"Nothing was deleted: {doubt}.")
            if self._session.source.has_change_log:  # the log will not tell of these rows again
                self._kept.store.clear()
            if found := self._report.differences:
                found.left = found.extra
            return
        self._looked_for_missing = True

    def _postpone(self, page: dict[str, bool]) -> None:
        if not self.postponed:
            self.postponed = PostponedDeletes(self._route, self._load, self._schema.changed)
        self.postponed.pages.append(page)

    def _remember(self, stages: Stages, *, moves_on: bool) -> None:
        """The destination has everything, so the job may move on."""
        state, kept, plan, run = self._state, self._kept, self._plan, self._route.number
        names_inputs = stages.names_inputs
        with state.transaction():
            ledger = Ledger(state)
            ledger.settle_doubts(delivered=True)
            self._counts.confirm()
            if plan.reads_changes:
                for page in stages.seen.missing() if stages.seen else ():
                    ledger.forget_deleted(among=list(page))
            elif plan.keeps_ledger and not self._flags_deletes:
                ledger.forget_deleted()
            state.unfinished_run = None
            if plan.borrows_ledger:
                ledger.clear(deletes_missing=False)
                state.last_batch = 0
            if stages.has_opened:
                state.incarnation = self._destination.incarnation()
                self._audit.remember(is_replay=bool(self._replay))
            if self._replay:
                self._replay.retire(run)
            if self._child:
                self._child.remember(moves_on=moves_on)
            if not moves_on:
                return
            looked = self._looked_for_missing
            kept.keep_inputs(self._inputs, names_inputs=names_inputs, looked_for_missing=looked)
            if stages.seen and stages.seen.owes_rows:
                state.distrust_inputs()
            if self._session.source.has_change_log and self.postponed:
                self.postponed.stored = dict(kept.store)
                kept.store.discard_changes()
            kept.keep(self._cursor.mark() if self._cursor else None, self._mapper.shown)
            read_all = plan.reads_every_row and not self._inputs.skipped
            kept.keep_columns(self._report, read_all=read_all and self._report.read > 0)
            self._schema.keep(self._report, self._primary_key)
            if read_all and state.blank_columns is None and self._mapper.default_ids:
                state.blank_columns = list(self._mapper.default_ids.columns)
            if plan.seeks_late_rows:
                self._late_row = self._listing.settle(read_all=plan.reads_every_row)
            if plan.reads_every_row and not self._session.source.reads_standard_input:
                read = self._inputs.read
                Rejects(state).retire_read_again(
                    read if read and names_inputs else [*read, ""], run
                )
        if self._cursor and (note := self._cursor.note()):
            self._report.note(note)
