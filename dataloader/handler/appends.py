"""Which job has appended each dropped file, so that a retry goes on with that job's ledger."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from dataloader.files.places.local import sha256_of
from dataloader.formats.sqlite import Database
from dataloader.handler.collection import HandledFile

FORMAT = 1
_SCHEMA = """
CREATE TABLE appends (
    harvest TEXT, dest_path TEXT, checksum TEXT, job TEXT, is_published INTEGER NOT NULL,
    removals INTEGER NOT NULL, PRIMARY KEY (harvest, dest_path)
)
"""
_NAMED = "harvest = ? AND dest_path IN (SELECT value FROM json_each(?))"


class Appends(Database):
    def __init__(self, path: Path) -> None:
        remedy = "Remove it; a failed drop that is mended may then append its rows again."
        super().__init__(path, _SCHEMA, FORMAT, remedy)

    def assign(self, harvest: str, files: Sequence[HandledFile]) -> dict[str, list[HandledFile]]:
        """The files by job. A file keeps its job while it is unchanged, or its drop has failed."""
        rows = self.sql(
            f"SELECT dest_path, checksum, job, is_published, removals FROM appends WHERE {_NAMED}",
            [harvest, [file.dest_path for file in files]],
        )
        known = {path: rest for path, *rest in rows}
        digest, found = hashlib.sha256(), []
        for file in files:
            with open(file.local_path or "", "rb") as stream:
                checksum = sha256_of(stream)
            before, job, is_published, removals = known.get(file.dest_path, (None, None, 0, 0))
            if not job or (is_published and checksum != before):
                job = None
                digest.update(ascii((file.dest_path, checksum)).encode() + b"-" * removals)
            found.append((file, checksum, job, is_published and bool(job), removals))
        jobs: dict[str, list[HandledFile]] = {}
        with self.transaction():
            for file, checksum, job, *rest in found:
                job = job or digest.hexdigest()[:12]
                jobs.setdefault(job, []).append(file)
                row = [harvest, file.dest_path, checksum, job, *rest]
                self.sql("REPLACE INTO appends VALUES (?, ?, ?, ?, ?, ?)", row)
        return jobs

    def note_published(self, harvest: str, dest_paths: Iterable[str | None]) -> None:
        with self.transaction():
            self.sql(
                f"UPDATE appends SET is_published = 1 WHERE {_NAMED}", [harvest, [*dest_paths]]
            )

    def note_removed(self, harvest: str, dest_paths: Iterable[str | None]) -> None:
        """Their rows are gone, so the same bytes need a job that has not seen them."""
        with self.transaction():
            self.sql_for_each(
                "INSERT INTO appends VALUES (?, ?, NULL, NULL, 0, 1) "
                "ON CONFLICT DO UPDATE SET job = NULL, removals = removals + 1",
                [(harvest, path) for path in dest_paths],
            )
