"""What a job leaves in the database to know its own table, and its last append, again."""

from __future__ import annotations

import secrets
from typing import NamedTuple

import polars as pl

from dataloader.destinations.tabular.modes import job_digest
from dataloader.frames.schema import TEXT
from dataloader.sql import VALUE, databases
from dataloader.sql.catalog import OUR_PREFIX
from dataloader.sql.table import SqlTable, TableInfo

APPENDS_TABLE = f"{OUR_PREFIX}appends"
COPY = "_copy"
"""Ends the marker of a table that was made from another's definition, not from values."""


def new_marker(job: str) -> str:
    """The name of a constraint that marks a job's table. A dump keeps it, and a drop removes it."""
    return f"{OUR_PREFIX}{job_digest(job)}_{secrets.token_hex(8)}"


def marker_of(description: TableInfo) -> str | None:
    # Some databases give names back in capitals.
    names = (name.lower() for name in description.checks)
    return next((name for name in names if name.startswith(OUR_PREFIX)), None)


def incarnation_of(description: TableInfo) -> str:
    return marker_of(description) or description.serial or "present"


def is_made_by(job: str, description: TableInfo) -> bool:
    return (marker_of(description) or "").startswith(f"{OUR_PREFIX}{job_digest(job)}_")


def is_copy(description: TableInfo) -> bool:
    return (marker_of(description) or "").endswith(COPY)


class AppendRecord(NamedTuple):
    run: str
    fingerprint: str
    """Of the rows that it brought."""
    last_attempt: str
    """The latest run that tried these rows: `run`, or an unfinished one after it."""


class AppendLog:
    """A row per job about its last committed append, written in that append's transaction."""

    def __init__(self, beside: SqlTable, job: str) -> None:
        self._table = type(beside)(beside.connection, APPENDS_TABLE, beside.schema)
        self._job = job_digest(job)

    def prepare(self) -> None:
        self._table.start()
        if self._table.describe() is None:
            text = self._table.type_name(TEXT, keys=4)
            columns = dict.fromkeys(("job", *AppendRecord._fields), text)
            doing = f"An append records itself in {APPENDS_TABLE}, which could not be created"
            listed = ", ".join(f"{name} {text}" for name in columns)
            fix = (
                f"Have it made: CREATE TABLE {self._table.sql} ({listed}, PRIMARY KEY (job)), "
                "and GRANT the account SELECT, INSERT and UPDATE on it."
            )
            engine, dialect = self._table.connection.engine, self._table.connection.dialect
            with databases.translated_errors(engine, doing, {dialect.wrong_request: fix}):
                self._table.create(columns, ["job"], None)

    def record(self, append: AppendRecord) -> None:
        row = pl.DataFrame([{"job": self._job, **append._asdict()}])
        # In plain statements: PostgreSQL's own upsert needs a right that an append does not.
        SqlTable.update_or_insert(self._table, self._table.encode(row, [TEXT] * row.width), ["job"])

    def last(self) -> AppendRecord | None:
        if self._table.describe() is None:
            return None
        table = self._table
        query = f"SELECT {table.listed(AppendRecord._fields)} FROM {table.sql}"
        found = table.run(f"{query} WHERE {table.quote('job')} = {VALUE}", [self._job]).first()
        return AppendRecord(*found) if found else None
