"""What a run takes over from the job's earlier runs, and what it leaves to the next."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataloader.destinations.base import Destination
from dataloader.errors import ConfigError
from dataloader.mapping.added_columns import names_file
from dataloader.mapping.ids import Digests
from dataloader.mapping.records import Shape
from dataloader.mapping.typing.readings import Readings
from dataloader.run.options import Options
from dataloader.run.plan import RunPlan
from dataloader.run.report import Report
from dataloader.state.inputs import Inputs
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger
from dataloader.state.plugin_values import PluginValues
from dataloader.state.reset import forget

log = logging.getLogger(__name__)


class RunState:
    """A new start is stored only by `begin`, so a run with a mistyped option costs no mark."""

    def __init__(self, state: JobState, options: Options) -> None:
        self._state = state
        self._options = options
        self._settings: str | None = None
        self.token = uuid.uuid4().hex
        self.starts_over = self.is_remapped = False
        self._brought: Sequence[str] = ()
        # A plugin's place in an incremental read says nothing about a plain one.
        self.store = PluginValues(state, "incremental" if options.incremental_column else "plain")
        self.cache = PluginValues(state, "cache")
        self.memory = PluginValues(state, "steps")
        self._has_place = True
        if options.delete_missing:  # a plugin may leave out the rows that it finds in its cache
            self.cache.clear()

    @property
    def mark(self) -> Any:
        """The value to read from."""
        goes_on = self._options.incremental_column and self._has_place
        return self._state.mark if goes_on else None

    def recall(self, readings: Readings, *, reads_on: bool, is_replay: bool) -> None:
        """A run that `reads_on` leaves older rows unread, so its amounts need their currency."""
        if not self._options.reset:
            readings.remembered.update(self._state.readings)
        if reads_on or is_replay:
            readings.currencies.update(self._state.currencies)
        readings.replayed = self._state.reject_readings if is_replay else None

    def adopt(self, settings: str, job_id: str) -> None:
        """After a change to the mapping or the way of reading, old rows must be read again."""
        self._settings = settings
        if not self._options.reset:
            self._refuse_changed_cursor(job_id)
        is_changed = self.is_remapped = self._state.settings not in (None, settings)
        if is_changed:
            log.info("The settings have changed, so the source is read from its start.")
        if is_changed or self._options.reset or self._options.verify:
            self.start_over()

    def start_over(self) -> None:
        self.starts_over = True
        self.memory.clear()
        self._drop_place()

    def read_again(self) -> Options:
        """Have the source give its earlier rows too. Return options by which none is doubled."""
        if self.store:
            self._options = replace(self._options, changed_only=True)
        self._drop_place()
        return self._options

    def _drop_place(self) -> None:
        self._has_place = False
        self.store.clear()
        self.cache.clear()

    def reconcile(self, destination: Destination, found: str | None) -> None:
        """Bring the ledger in line with what the destination's `check` has found."""
        state, ledger = self._state, Ledger(self._state)
        unfinished, known = state.unfinished_run, state.incarnation
        committed = unfinished is not None and destination.has_committed(unfinished)
        with state.transaction():
            ledger.settle_doubts(delivered=committed)
            if found is None or (found != known and not committed):
                # An empty table looks like a lost one, which must not restart a change log.
                has_lost = known and (ledger.live() or not state.epoch)
                ledger.clear(deletes_missing=self._options.delete_missing)
                if has_lost:
                    log.info("%s is gone or new, so the job starts over.", destination.identity)
                    state.rewind()
            state.incarnation, state.unfinished_run = found, self.token

    def choose_inputs(
        self, inputs: Inputs, plan: RunPlan, *, has_key: bool, is_whole: bool
    ) -> bool:
        """Settle which inputs may stay unread. Return whether there is anything to do.

        With `is_whole`, a step's result depends on all of them.
        """
        options, state = self._options, self._state
        self._is_first = Ledger(state).is_empty()
        skips = plan.skips_inputs and bool(inputs.read)
        self.must_trace = skips and plan.moves_on and len(inputs.read) > 1 and not self._is_first
        """Whether to look for the ids that have left their file. One file alone is spared that."""
        if not skips:
            return True
        owes_deletes = options.delete_missing and not state.deletes_done
        removals_matter = options.delete_missing or plan.replaces or is_whole
        has_work = inputs.compare(removals_matter=removals_matter, reads_on=options.partial_rows)
        # Identical rows are numbered across files, so a file that goes may renumber the others'.
        renumbers = inputs.has_renames or (plan.deletes_missing and not inputs.only_grew)
        if plan.replaces or owes_deletes or not state.traced or (renumbers and not has_key):
            inputs.skipped.clear()
        if owes_deletes:
            return True
        if has_work:
            is_copy = options.job_id and inputs.is_renamed_copy()
            return not is_copy or names_file(options.add_column)
        with state.transaction():
            if inputs.gone:
                state.deletes_done = False
            inputs.save()
        return False

    def begin(self) -> None:
        """Call before the first write. A replay, which adopts no settings, changes none."""
        settings, self._settings = self._settings, None
        if settings is None:
            return
        with self._state.transaction():
            if self._options.reset:
                forget(self._state)
            elif self.starts_over:
                self._state.rewind()
            if not self._options.wants_ledger:
                Ledger(self._state).void_digests()
            self._state.settings = settings

    def keep(self, mark: Any, readings: Readings) -> None:
        """Every row of a whole run is accounted for."""
        self._state.readings, self._state.currencies = readings.remembered, readings.currencies
        self.store.save()
        self.cache.save()
        self.memory.save()
        if self._options.incremental_column:
            self._state.mark, self._state.cursor = mark, self._options.incremental_column

    def keep_inputs(self, inputs: Inputs, *, names_inputs: bool, looked_for_missing: bool) -> None:
        """Record the inputs as loaded. With `names_inputs`, each row said which it came from."""
        inputs.save()
        is_exact = looked_for_missing or (self._is_first and not self._options.delete_missing)
        self._state.traced = names_inputs and is_exact
        self._state.deletes_done = self._options.delete_missing

    def note_columns(self, names: Sequence[str]) -> None:
        """Call before these columns are written."""
        known = self._state.written_columns
        self._state.written_columns = {**dict.fromkeys(names, False), **known}
        self._brought = names

    def keep_columns(self, report: Report, *, read_all: bool) -> None:
        """Name each column that has come or gone since the last run."""
        known = self._state.written_columns
        came = [name for name in self._brought if not known[name]]
        went = [name for name in known if known[name] and name not in self._brought and read_all]
        if came and any(known.values()):
            report.note(f"New in the source: {_columns(came)}.")
        if went:
            report.note(f"No longer in the source: {_columns(went)}.")
        self._state.written_columns = known | dict.fromkeys(came, True) | dict.fromkeys(went, False)

    def prepare_default_ids(self, ids: Digests, inputs: Inputs, shape: Shape) -> None:
        state = self._state
        if inputs.skipped:
            ids.taken = Ledger(state, inputs).held_elsewhere
        if shape == "rows":  # only the ledger sees these ids, so a new job may ignore all blanks
            if not state.last_batch:
                state.blank_columns = []
            ids.blank_columns = state.blank_columns

    def _refuse_changed_cursor(self, job_id: str) -> None:
        before, now = self._state.cursor, self._options.incremental_column
        if before and now and before.strip().casefold() != now.strip().casefold():
            raise ConfigError(
                f"The mark of this job is for the column '{before}', not '{now}'. To start again "
                f"with the new column, run once with --reset, or: dataloader reset {job_id}"
            )


def _columns(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"the column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:20]))}{more}"
