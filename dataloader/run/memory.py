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

log = logging.getLogger(__name__)


def digest_of(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def refuse_changed_cursor(state: JobState, options: Options, job_id: str) -> None:
    before, now = state.fact("cursor"), options.incremental_column
    if before and now and before.strip().casefold() != now.strip().casefold():
        raise ConfigError(
            f"The mark of this job is for the column '{before}', not '{now}'. To start again "
            f"with the new column, run once with --reset, or: dataloader reset {job_id}"
        )


def adopt_settings(state: JobState, settings: str) -> None:
    """After a change to the mapping or the way of reading, old rows must be read again."""
    before = state.fact("settings")
    if before != settings:
        if before:
            log.info("The settings have changed, so the source is read from its start.")
        with state.transaction():
            state.rewind()
            state.record(settings=settings)


def new_run_token() -> str:
    return uuid.uuid4().hex


def reconcile(state: JobState, destination: Destination, found: str | None, token: str) -> None:
    """Bring the ledger in line with what the destination's `check` has found."""
    unfinished = state.fact("unfinished_run")
    committed = bool(unfinished) and destination.has_committed(unfinished)
    with state.transaction():
        settle_doubts(state, delivered=committed)
        if found is None or (found != state.fact("incarnation") and not committed):
            if state.fact("incarnation"):
                log.info("%s is gone or new, so the job starts from nothing.", destination.identity)
            state.rewind()
            state.sql("DELETE FROM ledger")
        state.record(incarnation=found, unfinished_run=token)
