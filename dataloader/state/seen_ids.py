"""The ids that a run has seen, and so which of the ledger's have left the source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from dataloader.state.inputs import input_number
from dataloader.state.job import JobState
from dataloader.state.ledger import DELETED, IN_INPUTS, MOVED, Ledger

_Sighting = Literal["produced", "rejected", "listed", "reread"]
"""produced: ids of items. The others are ids of source rows: those rejected, those in a source's
listing, and those that this run read and that gave other items than their own id, or none."""
_UNSEEN = "id NOT IN temp.produced AND coalesce(row_id, id) NOT IN temp.rejected"


class SeenIds:
    may_be_renamed = False
    """A pipelet may have given a row's items other ids."""

    def __init__(self, state: JobState, *, counts: bool = True) -> None:
        self._state = state
        self.unidentified: str | None = None
        """The place of a reject without an id: it could be any item."""
        self.owes_rows = False
        """A respelled row is yet to be sent, so the next run must read its input."""
        self._earlier_batches = state.last_batch
        self.known_before = Ledger(state).live() if counts else 0
        for table in ("produced", "rejected", "listed", "reread"):
            state.sql(f"CREATE TEMP TABLE {table} (id TEXT NOT NULL)")

    def note(self, sighting: _Sighting, ids: list[str]) -> None:
        self._state.sql(
            f"INSERT INTO temp.{sighting} SELECT value FROM json_each(?) WHERE value IS NOT NULL",
            [ids],
        )

    def find_missing(self, skipped_inputs: Iterable[str]) -> int:
        """Work out the missing ids and return how many there are."""
        self._skipped = {"inputs": _numbers(skipped_inputs)}
        self._state.sql(
            f"INSERT INTO temp.rejected SELECT id FROM rejects WHERE id NOT NULL AND {IN_INPUTS}",
            self._skipped,
        )
        self._state.sql("DROP TABLE IF EXISTS temp.missing")
        self._state.sql(
            f"""CREATE TEMP TABLE missing AS SELECT id, digest IS NULL AS in_doubt FROM ledger
            WHERE digest IS NOT {DELETED} AND NOT {IN_INPUTS} AND {_UNSEEN}
                AND (coalesce(row_id, id) NOT IN temp.listed OR coalesce(row_id, id) IN temp.reread)
            """,
            self._skipped,
        )
        return self._state.count("temp.missing")

    def find_unproduced(self) -> int:
        """Like `find_missing`, but only among the rows that were read again."""
        row = "coalesce(row_id, id)" if self.may_be_renamed else "id"
        self._state.sql("DROP TABLE IF EXISTS temp.missing")
        self._state.sql(
            "CREATE TEMP TABLE missing AS SELECT id, digest IS NULL AS in_doubt FROM ledger "
            f"WHERE {row} IN temp.reread AND digest IS NOT {DELETED} AND {_UNSEEN}"
        )
        return self._state.count("temp.missing")

    def lost_inputs(self) -> set[int]:
        """The numbers of the inputs whose every id is missing."""
        rows = self._state.sql(
            "WITH losing AS (SELECT DISTINCT input FROM temp.missing CROSS JOIN ledger USING (id)) "
            "SELECT input FROM losing WHERE input NOT IN (SELECT input FROM ledger WHERE input IN "
            f"losing AND digest IS NOT {DELETED} AND id NOT IN (SELECT id FROM temp.missing))"
        )
        return {number for (number,) in rows}

    def moved(self) -> int:
        """How many of the missing ids are those of renamed files."""
        return self._state.count(f"temp.missing CROSS JOIN ledger USING (id) WHERE input = {MOVED}")

    def respellings(
        self, forms: Callable[[list[str]], list[str]], *, read_all: bool
    ) -> Iterator[tuple[str, str]]:
        """Each missing id with each present one of the same form. Call after `find_missing`."""
        state = self._state
        state.sql("CREATE TEMP TABLE forms (form TEXT, id TEXT, PRIMARY KEY (form, id))")
        for page in self.missing():
            pairs = dict(zip(page, forms(list(page)), strict=True))
            state.sql("INSERT INTO temp.forms SELECT value, key FROM json_each(?)", [pairs])
        state.sql("CREATE INDEX temp.missing_by_id ON missing (id)")
        state.sql("CREATE INDEX temp.rejected_by_id ON rejected (id)")
        present = f"digest IS NOT {DELETED} AND id NOT IN (SELECT id FROM temp.missing)"
        if not read_all:
            state.sql("CREATE INDEX temp.produced_by_id ON produced (id)")
        rows = f"ledger WHERE {present}" if read_all else "temp.produced WHERE true"
        page_after = (
            f"SELECT id FROM {rows} AND id > ?1 "
            "UNION SELECT id FROM temp.rejected WHERE id > ?1 ORDER BY id LIMIT 50000"
        )
        ids = [""]
        while ids := [item_id for (item_id,) in state.sql(page_after, [ids[-1]])]:
            yield from state.sql(
                "SELECT forms.id, key FROM json_each(?) CROSS JOIN temp.forms ON form = value",
                [dict(zip(ids, forms(ids), strict=True))],
            )

    def forget_respelled(self, old: str, new: str) -> None:
        """The row stays as `new`. Unless this run delivered that, it may hold the old values."""
        self._state.sql("UPDATE OR IGNORE ledger SET id = ? WHERE id = ?", [new, old])
        self._state.sql("DELETE FROM ledger WHERE id = ?", [old])
        unsent = (
            "UPDATE ledger SET digest = NULL WHERE id = ?1 "
            "AND (batch <= ?2 OR EXISTS (SELECT 1 FROM rejects WHERE id = ?1)) RETURNING 1"
        )
        if self._state.sql(unsent, [new, self._earlier_batches]):
            self._state.distrust_inputs()
            self.owes_rows = True

    def disown_unseen(self, read_inputs: Iterable[str]) -> None:
        """Note that no input holds these ids now, or a skipped one would outrank a new holder."""
        self._state.sql(
            f"UPDATE ledger SET input = 0 WHERE {IN_INPUTS} AND {_UNSEEN}",
            {"inputs": _numbers(read_inputs)},
        )

    def retire_gone_rejects(self, run: int, *, read_all: bool) -> None:
        """Close the rejects whose rows have left the source. Call after `find_missing`."""
        self._state.sql(
            f"DELETE FROM rejects WHERE run != :run AND action = 'load' AND NOT {IN_INPUTS} "
            "AND (:read_all OR (id NOT NULL AND id NOT IN temp.listed))",
            {"run": run, "read_all": read_all, **self._skipped},
        )

    def retire_reread_rejects(self, run: int) -> None:
        self._state.sql(
            "DELETE FROM rejects WHERE run != ? AND action = 'load' AND id IN temp.reread", [run]
        )

    def missing(self, page_size: int = 5000) -> Iterator[dict[str, bool]]:
        """Pages of missing ids, each with whether it may never have reached the destination."""
        for start in range(0, self._state.count("temp.missing"), page_size):
            page = "SELECT id, in_doubt FROM temp.missing WHERE rowid > ? LIMIT ?"
            yield dict(self._state.sql(page, [start, page_size]))


def _numbers(inputs: Iterable[str]) -> list[int]:
    return list(map(input_number, inputs))
