"""What a run takes over from the job's earlier runs, and what it leaves to the next."""

from __future__ import annotations

import hashlib
import json
import logging
import uuid
from typing import Any

from dataloader.destinations.base import Destination
from dataloader.errors import ConfigError
from dataloader.run.options import Options
from dataloader.state.job import JobState
from dataloader.state.ledger import settle_doubts
from dataloader.state.plugin_values import PluginValues

log = logging.getLogger(__name__)


def digest_of(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Memory:
    """A new start is stored only by `begin`, so a run with a mistyped option costs no mark."""

    def __init__(self, state: JobState, options: Options) -> None:
        self._state = state
        self._options = options
        self._settings: str | None = None
        self.token = uuid.uuid4().hex
        self.starts_over = False
        # A plugin's place in an incremental read says nothing about a plain one.
        self.store = PluginValues(state, "incremental" if options.incremental_column else "plain")
        self.cache = PluginValues(state, "cache")

    @property
    def mark(self) -> Any:
        """The value to read from."""
        goes_on = self._options.incremental_column and not self.starts_over
        return self._state.mark if goes_on else None

    @property
    def readings(self) -> dict[str, str]:
        return {} if self._options.reset else dict(self._state.fact("readings", {}))

    def adopt(self, settings: str, job_id: str) -> None:
        """After a change to the mapping or the way of reading, old rows must be read again."""
        self._settings = settings
        if not self._options.reset:
            self._refuse_changed_cursor(job_id)
        is_changed = self._state.fact("settings", settings) != settings
        if is_changed:
            log.info("The settings have changed, so the source is read from its start.")
        if is_changed or self._options.reset:
            self.starts_over = True
            self.store.clear()
            self.cache.clear()

    def reconcile(self, destination: Destination, found: str | None) -> None:
        """Bring the ledger in line with what the destination's `check` has found."""
        state = self._state
        unfinished, known = state.fact("unfinished_run"), state.fact("incarnation")
        committed = bool(unfinished) and destination.has_committed(unfinished)
        with state.transaction():
            settle_doubts(state, delivered=committed)
            if found is None or (found != known and not committed):
                state.sql("DELETE FROM ledger")
                if known:
                    log.info("%s is gone or new, so the job starts over.", destination.identity)
                    state.rewind()
            state.record(incarnation=found, unfinished_run=self.token)

    def begin(self) -> None:
        """Call once, before the first write. A replay, which adopts no settings, changes none."""
        if self._settings is None:
            return
        with self._state.transaction():
            if self._options.reset:
                self._state.reset()
            elif self.starts_over:
                self._state.rewind()
            if not self._options.wants_ledger:
                self._state.void_digests()
            self._state.record(settings=self._settings)

    def keep(self, mark: Any, readings: dict[str, str]) -> None:
        """Every row of a whole run is accounted for."""
        self._state.record(readings=readings)
        self.store.save()
        self.cache.save()
        if self._options.incremental_column:
            self._state.mark = mark
            self._state.record(cursor=self._options.incremental_column)

    def _refuse_changed_cursor(self, job_id: str) -> None:
        before, now = self._state.fact("cursor"), self._options.incremental_column
        if before and now and before.strip().casefold() != now.strip().casefold():
            raise ConfigError(
                f"The mark of this job is for the column '{before}', not '{now}'. To start again "
                f"with the new column, run once with --reset, or: dataloader reset {job_id}"
            )
