"""Which job has appended each dropped file, so that it can tell when the file comes again."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from dataloader.files.places.local import sha256_of
from dataloader.formats.sqlite import Database
from dataloader.handler.collection import HandledFile

FORMAT = 1
_SCHEMA = """
CREATE TABLE appended (harvest TEXT, file BLOB, job TEXT NOT NULL, PRIMARY KEY (harvest, file));
CREATE TABLE removed (harvest TEXT, path TEXT, times INTEGER NOT NULL, PRIMARY KEY (harvest, path))
"""


class Appends(Database):
    def __init__(self, path: Path) -> None:
        remedy = "Remove it; a file that is dropped again may then be appended again."
        super().__init__(path, _SCHEMA, FORMAT, remedy)

    def by_job(
        self, harvest: str, files: Sequence[HandledFile]
    ) -> Iterator[tuple[str, list[HandledFile]]]:
        """The new files get a job of their own. Ask for the next once a job has loaded."""
        jobs: dict[str | None, dict[bytes, HandledFile]] = {}
        for file in files:
            version = self._version(harvest, file)
            query = "SELECT job FROM appended WHERE harvest = ? AND file = ?"
            [(job,)] = self.sql(query, [harvest, version]) or [(None,)]
            jobs.setdefault(job, {})[version] = file
        for known, part in jobs.items():
            job = known or hashlib.sha256(b"".join(part)).hexdigest()[:12]
            yield job, list(part.values())
            with self.transaction():
                rows = [(harvest, version, job) for version in part]
                self.sql_for_each("REPLACE INTO appended VALUES (?, ?, ?)", rows)

    def note_removed(self, harvest: str, files: Sequence[HandledFile]) -> None:
        """Their rows are gone, so the same bytes are a new file from now on."""
        with self.transaction():
            self.sql_for_each(
                "INSERT INTO removed VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1",
                [(harvest, file.dest_path) for file in files],
            )

    def _version(self, harvest: str, file: HandledFile) -> bytes:
        query = "SELECT times FROM removed WHERE harvest = ? AND path = ?"
        removals = next(iter(self.sql(query, [harvest, file.dest_path])), ())
        with open(file.local_path or "", "rb") as stream:
            return ascii((file.dest_path, sha256_of(stream), *removals)).encode()
