"""Which ids a run has seen, and so which of the ledger's are missing from the source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

import orjson

from dataloader.state.inputs import input_number
from dataloader.state.job import DELETED, JobState

_Sighting = Literal["produced", "rejected", "listed", "reread"]
"""produced: ids of items. The others are ids of source rows: those rejected, those in a source's
listing, and those that this run read and that gave other items than their own id, or none."""


class Presence:
    def __init__(self, state: JobState) -> None:
        self._state = state
        self.known_before = state.count("ledger WHERE digest IS NOT ?", [DELETED])
        for table in ("produced", "rejected", "listed", "reread"):
            state.sql(f"CREATE TEMP TABLE {table} (id TEXT NOT NULL)")

    def note(self, sighting: _Sighting, ids: list[str]) -> None:
        self._state.sql(
            f"INSERT INTO temp.{sighting} SELECT value FROM json_each(?) WHERE value IS NOT NULL",
            [orjson.dumps(ids).decode()],
        )

    def find_missing(self, skipped_inputs: Iterable[str], run: int) -> int:
        """Work out the missing ids and return how many there are."""
        skipped = list(skipped_inputs)
        parameters = {
            "numbers": orjson.dumps(list(map(input_number, skipped))).decode(),
            "names": orjson.dumps([name for name in skipped if name.isprintable()]).decode(),
        }
        self._state.sql(
            "INSERT INTO temp.rejected SELECT id FROM rejects "
            "WHERE id IS NOT NULL AND origin IN (SELECT value FROM json_each(:names))",
            parameters,
        )
        self._state.sql(
            f"""CREATE TEMP TABLE missing AS SELECT id, digest IS NULL AS in_doubt FROM ledger
            WHERE digest IS NOT {DELETED} AND id NOT IN temp.produced
                AND input NOT IN (SELECT value FROM json_each(:numbers))
                AND coalesce(row_id, id) NOT IN temp.rejected
                AND (coalesce(row_id, id) NOT IN temp.listed OR coalesce(row_id, id) IN temp.reread)
            """,
            parameters,
        )
        self._gone_rejects = self._state.sql(
            "SELECT number FROM rejects WHERE run != :run AND action = 'load' AND id IS NOT NULL "
            "AND id NOT IN temp.rejected AND id NOT IN temp.listed",
            {"run": run},
        )
        return self._state.count("temp.missing")

    def gone_rejects(self) -> list[int]:
        """The numbers of the open rejects whose rows have left the source."""
        return [number for (number,) in self._gone_rejects]

    def missing(self, page_size: int = 5000) -> Iterator[dict[str, bool]]:
        """Pages of missing ids, each with whether it may never have reached the destination."""
        for start in range(0, self._state.count("temp.missing"), page_size):
            page = "SELECT id, in_doubt FROM temp.missing WHERE rowid > ? LIMIT ?"
            yield dict(self._state.sql(page, [start, page_size]))
