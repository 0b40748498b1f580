"""What a job leaves in the database to know its own table, and its last append, again."""

from __future__ import annotations

import secrets

import polars as pl

from dataloader.destinations.sql.session import VALUE
from dataloader.destinations.sql.table import Description, Table
from dataloader.destinations.tabular.modes import job_digest
from dataloader.destinations.tabular.types import TEXT

_PREFIX = "dataloader_v1_"
APPENDS_TABLE = f"{_PREFIX}appends"


def new_marker(job: str) -> str:
    """A name for a constraint. It goes with the table: into a dump, and away with a drop."""
    return f"{_PREFIX}{job_digest(job)}_{secrets.token_hex(8)}"


def marker_of(description: Description) -> str | None:
    # Some databases give names back in capitals.
    names = (name.lower() for name in description.checks)
    return next((name for name in names if name.startswith(_PREFIX)), None)


def incarnation_of(description: Description) -> str:
    return marker_of(description) or description.serial or "present"


def is_made_by(job: str, description: Description) -> bool:
    return (marker_of(description) or "").startswith(f"{_PREFIX}{job_digest(job)}_")


class Appends:
    """A row per job, which names its last run that committed an append."""

    def __init__(self, beside: Table, job: str) -> None:
        self._table = type(beside)(beside.session, APPENDS_TABLE, beside.schema)
        self._job = job_digest(job)

    def prepare(self) -> None:
        self._table.start()
        if self._table.describe() is None:
            text = self._table.type_name(TEXT, keys=2)
            self._table.create({"job": text, "run": text}, ["job"], None)

    def record(self, run: str) -> None:
        self._table.upsert(pl.DataFrame({"job": [self._job], "run": [run]}), [TEXT, TEXT], ["job"])

    def last_run(self) -> str | None:
        if self._table.describe() is None:
            return None
        session = self._table.session
        run, job = session.quote("run"), session.quote("job")
        found = session.run(
            f"SELECT {run} FROM {self._table.sql} WHERE {job} = {VALUE}", [self._job]
        )
        return found.scalar()
