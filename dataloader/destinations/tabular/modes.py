"""Decides how a run's rows enter a table, and refuses what would lose rows."""

from __future__ import annotations

import hashlib
from typing import Literal

from dataloader.destinations.base import Load
from dataloader.errors import ConfigError, LoadError

Mode = Literal["upsert", "append", "replace"]

_PARTIAL = {
    "incremental": "A read from a checkpoint or an --incremental-column brings only the new rows",
    "limited": "--limit brings only some rows",
}


def choose_mode(asked: str | None, load: Load, place: str, *, exists: bool, ours: bool) -> Mode:
    """`asked` is --mode, and `ours` says that this job created the table."""
    if asked == "append":
        if load.deletes:
            raise ConfigError(
                f"--mode append never removes a row from {place}, so it cannot go with "
                "--change-log, --delete-missing or --map-flag. Use --mode upsert with --key."
            )
        return "append"
    if asked == "upsert" and not load.key:
        raise ConfigError(f"--mode upsert needs the columns that identify a row of {place}: --key.")
    if load.key and (asked != "replace" or load.extent == "replay"):
        return "upsert"
    if asked is None and exists and not ours:
        raise ConfigError(
            f"This job did not create {place}. Say what to do with the rows there: "
            "--key COLUMN updates them, --mode append adds to them, --mode replace removes them."
        )
    if load.extent == "replay":
        return "append"  # the rows that the last replace lacked
    if load.extent == "incremental" or (load.extent == "limited" and exists):
        raise ConfigError(
            f"{_PARTIAL[load.extent]}, which must not replace {place}. "
            "Use --mode upsert with --key, or --mode append."
        )
    return "replace"


def is_mirror(asked: str | None, load: Load) -> bool:
    """Whether the table holds only what its source does, so that it may be made anew."""
    if load.extent in ("limited", "replay") or load.flags_deletes:  # the rows are not all there
        return False
    return load.deletes or asked == "replace" or not (asked or load.key)


def job_digest(job: str) -> str:
    """Stands for the job in the mark on a table that it made, where others can read it."""
    return hashlib.sha256(job.encode()).hexdigest()[:16]


def nothing_to_replace_with(place: str) -> LoadError:
    return LoadError(
        f"The input gave no rows to write, so {place} was left as it was. "
        "Use --allow-empty to empty it."
    )
