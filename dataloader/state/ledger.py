"""What the destination holds of a job: each delivered id, with a digest of what was sent.

An id is entered, under a batch that is in doubt, before it is sent. The acknowledgement only
lifts the doubt, so a kill at any moment can cause a second send but never a missed one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from dataloader.files.packing.names import without_packing
from dataloader.formats.sqlite import Parameters
from dataloader.mapping.records import DIGEST, ID, INPUT, ROW_ID
from dataloader.state.inputs import Inputs, input_number
from dataloader.state.job import JobState

if TYPE_CHECKING:
    import polars as pl

# In place of a digest. NULL means that the item may or may not be at the destination.
DELETED = 0
UNKNOWN = 1
MOVED = -1
"""In place of an input's number: it is gone, but its content has come under another name."""
_OWED = -1
"""In place of a batch: the id was deleted, and must be deleted again."""
_MOST_FORMER = 1_000_000
_MOST_RETURNS = 3
"""A row that comes back more often, with no other sign of a backup, is somebody else's now."""
_PAGE = 20_000
_GIVEN = "id IN (SELECT value FROM json_each(?))"

IN_INPUTS = "input IN (SELECT value FROM json_each(:inputs))"
_ENTER = """
INSERT INTO ledger (id, digest, batch, input)
SELECT given.key, given.value, ?, part.key
FROM json_each(?) AS part CROSS JOIN json_each(part.value) AS given WHERE true
ON CONFLICT (id) DO UPDATE SET digest = excluded.digest, batch = excluded.batch,
    input = excluded.input, row_id = NULL, repeated = repeated OR batch > ?
"""
_ANY_KNOWN = "SELECT 1 FROM json_each(?) AS given CROSS JOIN ledger ON ledger.id = value LIMIT 1"
_ENTER_ROW_IDS = """
UPDATE ledger SET row_id = nullif(given.value, given.key) FROM json_each(?) AS given
WHERE ledger.id = given.key AND coalesce(row_id, ledger.id) != given.value AND input = ?
"""


@dataclass
class Changes:
    changed: list[str] = field(default_factory=list)
    """The ids to send."""
    repeated: list[str] = field(default_factory=list)
    """Ids that came more than once in an earlier run, so that a later version may follow."""
    sent_before: int = 0
    """How many of the changed ids this run has sent already."""


class Ledger:
    def __init__(self, state: JobState, inputs: Inputs | None = None) -> None:
        """A run gives its `inputs`, as a skipped one may hold a later version of an id."""
        self._state = state
        self._inputs = inputs or Inputs(state, (), anew=True)
        self._last_batch = self._earlier_batches = state.last_batch
        self._met_known = False
        """Whether the last comparison did, as the next then will."""

    def is_empty(self) -> bool:
        return not self._state.sql("SELECT 1 FROM ledger LIMIT 1")

    def size(self) -> int:
        return self._state.count("ledger")

    def live(self) -> int:
        """How many ids the destination holds, or may hold."""
        return self._state.count("ledger WHERE digest IS NOT ?", [DELETED])

    def is_within(self, size: int) -> bool:
        return not self._state.sql("SELECT 1 FROM ledger LIMIT 1 OFFSET ?", [size])

    def held_elsewhere(self, ids: list[str]) -> list[str]:
        """Of these default ids, those that belong to a row of an input that is not being read."""
        rows = self._state.sql(
            # An appended row is entered as its id, a space and its digest.
            "SELECT value, input FROM json_each(?) CROSS JOIN ledger "
            "ON ledger.id >= value AND ledger.id < value || '!' WHERE digest IS NOT ?",
            [ids, DELETED],
        )
        return [item_id for item_id, owner in rows if owner not in self._being_read]

    @cached_property
    def _being_read(self) -> set[int]:
        """A file that has been compressed since still has its rows."""
        names = (name for one in self._inputs.read for name in (one, without_packing(one)))
        return {0, *map(input_number, names)}

    def leave_out(self, ids: list[str]) -> None:
        """Note rows that were read and gave no record of their id, so that none is sought."""
        self._state.sql("INSERT OR IGNORE INTO left_out SELECT value FROM json_each(?)", [ids])

    def never_read(self, ids: list[str], *, appended: bool) -> list[str]:
        rows = self._state.sql(
            "SELECT value FROM json_each(?) WHERE value NOT IN left_out AND NOT EXISTS "
            "(SELECT 1 FROM ledger WHERE ledger.id BETWEEN value AND value || ?) "
            "AND NOT EXISTS (SELECT 1 FROM rejects WHERE rejects.id = value)",
            [ids, " :" if appended else ""],
        )
        return [item_id for (item_id,) in rows]

    def forget_delivered_left_outs(self) -> None:
        self._state.sql("DELETE FROM left_out WHERE id IN (SELECT id FROM ledger)")

    def lacking(self, ids: list[str]) -> list[str]:
        """Those that the destination does not hold."""
        rows = self._state.sql(
            "SELECT value FROM json_each(?) WHERE NOT EXISTS "
            f"(SELECT 1 FROM ledger WHERE ledger.id = value AND digest IS NOT {DELETED})",
            [ids],
        )
        return [item_id for (item_id,) in rows]

    def note_moved(self, inputs: list[int]) -> None:
        """Kept in the ledger, since a run that fails forgets the inputs' checksums."""
        if inputs:
            numbers = {"inputs": inputs}
            self._state.sql(f"UPDATE ledger SET input = {MOVED} WHERE {IN_INPUTS}", numbers)

    def inputs_of(self, ids: list[str]) -> dict[str | None, int]:
        query = "SELECT ledger.id, input FROM json_each(?) CROSS JOIN ledger ON ledger.id = value"
        return dict(self._state.sql(query, [ids]))

    def settled(self, versions: pl.DataFrame) -> list[str]:
        """Of these distinct ids, those whose version is delivered and that nothing may outdo."""
        if self._has_renamed_ids:
            return []
        return [
            item_id
            for source, digests in _by_input(versions, DIGEST)
            for (item_id,) in self._state.sql(
                "SELECT ledger.id FROM json_each(?) AS given CROSS JOIN ledger "
                "ON ledger.id = given.key "
                "WHERE digest = given.value AND batch <= ? AND input = ? AND NOT repeated",
                [digests, self._earlier_batches, source],
            )
        ]

    @cached_property
    def _has_renamed_ids(self) -> bool:
        """Whether a pipelet gave rows other ids, so that a row's entry is not all of its items."""
        return bool(self._state.sql("SELECT 1 FROM ledger WHERE row_id NOT NULL LIMIT 1"))

    def items_of(self, row_ids: list[str]) -> list[tuple[str, str]]:
        """Each of these rows with each other id that a pipelet gave its items."""
        query = "SELECT row_id, id FROM ledger WHERE row_id IN (SELECT value FROM json_each(?))"
        return self._state.sql(f"{query} AND digest IS NOT {DELETED}", [row_ids])

    def compare(self, records: pl.DataFrame, *, hold_repeated: bool) -> Changes:
        """Sort distinct ids by what must be done with them."""
        if not self._met_known:
            ids = records[ID].to_list()
            if not self._state.sql(_ANY_KNOWN, [ids]):
                return Changes(changed=ids)
        result = Changes()
        with self._state.transaction(durable=False):
            for source, digests in _by_input(records, DIGEST):
                self._compare(source, digests, hold_repeated, result)
            self._enter_row_ids(records)  # an unchanged item may come from another row now
        self._met_known = len(result.changed) < records.height
        return result

    def _compare(
        self, source: int, digests: dict[str, int], hold_repeated: bool, result: Changes
    ) -> None:
        rows = self._state.sql(
            "SELECT given.key, digest IS given.value, batch > :earlier, input, repeated "
            "FROM json_each(:digests) AS given LEFT JOIN ledger ON ledger.id = given.key "
            "WHERE digest IS NOT given.value OR batch > :earlier OR input != :source OR repeated",
            {"digests": digests, "earlier": self._earlier_batches, "source": source},
        )
        moved = []
        owners = {row[3] for row in rows} - {None, source}
        outranking = {owner for owner in owners if self._inputs.outranks(owner, source)}
        for item_id, is_same, sent_in_this_run, owner, repeated in rows:
            if owner in outranking:
                continue
            if repeated and hold_repeated and not sent_in_this_run:
                result.repeated.append(item_id)
            elif sent_in_this_run or not is_same:
                result.changed.append(item_id)
                result.sent_before += bool(sent_in_this_run)
            elif owner != source:
                moved.append(item_id)
        if owners:
            self._inputs.note_overlap(source, owners)
            self._update(moved, f"input = {source}")

    def enter(self, requests: Sequence[pl.DataFrame]) -> list[int]:
        """Put the ids of each request in doubt. Return a batch number for each."""
        batches = list(range(self._last_batch + 1, self._last_batch + 1 + len(requests)))
        with self._state.transaction():
            for batch, records in zip(batches, requests, strict=True):
                self._state.sql("INSERT INTO doubts VALUES (?)", [batch])
                parts: dict[str, dict[str, int]] = {}
                for source, digests in _by_input(records, DIGEST):
                    parts.setdefault(str(source), {}).update(digests)
                self._state.sql(_ENTER, [batch, parts, self._earlier_batches])
                self._enter_row_ids(records)
            self._last_batch += len(requests)
            self._state.last_batch = self._last_batch
        return batches

    def _enter_row_ids(self, records: pl.DataFrame) -> None:
        for source, row_ids in _by_input(records, ROW_ID) if ROW_ID in records else ():
            self._state.sql(_ENTER_ROW_IDS, [row_ids, source])

    def confirm(self, batch: int) -> None:
        self._state.sql("DELETE FROM doubts WHERE batch = ?", [batch])

    def distrust(self, ids: list[str]) -> None:
        """The destination may hold any version of these, or none."""
        self._update(ids, "digest = NULL")

    def settle_doubts(self, *, delivered: bool) -> None:
        """End the doubt over every batch that is not confirmed yet."""
        if self._state.count("doubts"):
            with self._state.transaction():
                if not delivered:
                    self._state.sql("UPDATE ledger SET digest = NULL WHERE batch IN doubts")
                self._state.sql("DELETE FROM doubts")

    def void_digests(self) -> None:
        """Have every row sent again. The ids stay known, so that deletes still work."""
        with self._state.transaction():
            self._state.distrust_inputs()
            self.forget_deleted()
            self._state.sql("UPDATE ledger SET digest = ?1 WHERE digest != ?1", [UNKNOWN])

    def forget_deleted(self, among: list[str] | None = None) -> None:
        """Without `among`, that is a scan of the ledger."""
        if among is None:
            self._retire(f"digest = {DELETED}")
        else:
            self._retire(f"{_GIVEN} AND digest = {DELETED}", [among])

    def clear(self, *, deletes_missing: bool) -> None:
        """A job that `deletes_missing` must know its ids if a backup brings them back."""
        self._retire("true" if deletes_missing else f"digest = {DELETED}")
        self._state.sql("DELETE FROM ledger")
        self._state.sql("DELETE FROM excused")

    def forget(self, ids: list[str]) -> None:
        """These are another job's now."""
        for table in ("ledger", "former") if ids else ():
            self._state.sql(f"DELETE FROM {table} WHERE {_GIVEN}", [ids])

    def adopt(self, ids: list[str]) -> None:
        """The destination holds these for the job, and the source does not."""
        live = f"SELECT 1 FROM ledger WHERE ledger.id = value AND digest IS NOT {DELETED}"
        self._revive(f"SELECT value AS id FROM json_each(?) WHERE NOT EXISTS ({live})", 0, [ids])

    def revive_failed_deletes(self) -> bool:
        """Have the deletes that were refused tried again. Return whether there are any."""
        live = f"SELECT 1 FROM ledger WHERE id = rejects.id AND digest IS NOT {DELETED}"
        failed = "rejects WHERE action = 'delete'"
        if not self._state.count(failed):
            return False
        self._revive(f"SELECT id FROM {failed} AND NOT EXISTS ({live})", _OWED)
        return True

    def owed_deletes(self) -> Iterator[dict[str, bool]]:
        """Pages of the ids that were deleted in vain, in the form of `SeenIds.missing`."""
        ids = "SELECT id FROM former UNION SELECT id FROM rejects WHERE action = 'delete'"
        for page in self._pages(f"ledger WHERE id IN ({ids}) AND batch = {_OWED}"):
            yield {item_id: False for item_id, _ in page}

    def digests(self, ids: list[str]) -> dict[str, int | None]:
        """Of those of these ids that the destination holds, or may hold."""
        query = f"SELECT id, digest FROM ledger WHERE {_GIVEN} AND digest IS NOT {DELETED}"
        return dict(self._state.sql(f"{query} AND batch != {_OWED}", [ids]))

    def unchanged_since(self, sample: Mapping[str, tuple[int, int]]) -> dict[str, int]:
        """The digests of a sample, for the ids that the job has not touched since."""
        query = f"SELECT id, batch FROM ledger WHERE {_GIVEN} AND digest != {DELETED} AND batch > 0"
        rows = self._state.sql(query, [list(sample)])
        return {one: sample[one][1] for one, batch in rows if batch <= sample[one][0]}

    def pages(self) -> Iterator[list[tuple[str, int]]]:
        """The live ids, each with its batch; that is 0 where it may never have arrived."""
        return self._pages(f"ledger WHERE digest IS NOT {DELETED}", "batch * (digest NOT NULL)")

    def former_pages(self) -> Iterator[list[tuple[str, int]]]:
        yield from self._pages(f"ledger WHERE digest = {DELETED}")
        yield from self._pages("former WHERE id NOT IN (SELECT id FROM ledger)")

    def _pages(self, rows: str, batch: str = "batch") -> Iterator[list[tuple[str, int]]]:
        query = f"SELECT id, {batch} FROM {rows} AND id >= ? ORDER BY id LIMIT {_PAGE}"
        start = ""
        while page := self._state.sql(query, [start]):
            yield page
            start = page[-1][0] + "\1"  # the next text, as no id has a NUL

    def _revive(self, ids: str, batch: int, parameters: Parameters = ()) -> None:
        self._state.sql(
            f"REPLACE INTO ledger (id, digest, batch, input) "
            f"SELECT id, {UNKNOWN}, {batch}, 0 FROM ({ids})",
            parameters,
        )

    def _retire(self, condition: str, parameters: Parameters = ()) -> None:
        state = self._state
        with state.transaction():
            state.sql(
                f"INSERT INTO former (id, batch) SELECT id, batch FROM ledger WHERE {condition} "
                "ON CONFLICT (id) DO UPDATE SET batch = excluded.batch",
                parameters,
            )
            if state.sql("SELECT changes()")[0][0]:
                state.sql(f"DELETE FROM ledger WHERE {condition}", parameters)
                oldest = f"(SELECT max(rowid) FROM former) - {_MOST_FORMER}"
                state.sql(f"DELETE FROM former WHERE rowid <= {oldest}")

    def enter_rejects(self) -> None:
        """Know the ids of the open rejects, or a listing would ask for their rows again."""
        if self._last_batch:
            self._state.sql(
                "INSERT OR IGNORE INTO ledger (id, batch, input) "
                "SELECT id, 0, input FROM rejects WHERE id NOT NULL AND action = 'load'"
            )

    def _update(self, ids: list[str], change: str) -> None:
        self._state.sql(f"UPDATE ledger SET {change} WHERE {_GIVEN}", [ids])


class HeldIds:
    """Where a listing of the destination's ids and the ledger disagree."""

    def __init__(self, state: JobState) -> None:
        self._state = state
        self._held = 0
        for table in ("absent", "present"):
            state.sql(f"DROP TABLE IF EXISTS temp.{table}")
            state.sql(f"CREATE TEMP TABLE {table} (id TEXT PRIMARY KEY, batch INTEGER)")

    def add(self, held: int, absent: list[tuple[str, int]], present: list[tuple[str, int]]) -> None:
        """`absent` ids were delivered, and `present` ones deleted, each in the batch beside it."""
        self._held += held
        for table, rows in (("absent", absent), ("present", present)):
            self._state.sql(
                f"REPLACE INTO temp.{table} SELECT key, value FROM json_each(?) WHERE value > 0",
                [dict(rows)],
            )

    def forget_lost(
        self, settled: int, *, is_delayed: bool, deletes_missing: bool
    ) -> tuple[int, str]:
        """Have the absent ids of batches up to `settled` sent again. Return how many, and one.

        A destination that `is_delayed` cannot be asked just after that, so each gets one try.
        """
        state, sql = self._state, self._state.sql
        looked_for = state.listed_batch
        due = f"temp.absent WHERE batch <= {max(settled, looked_for)}"
        if not self._held and state.count(due) > 1:
            sql("DELETE FROM excused")
        if is_delayed and state.count(f"{due} AND id IN excused"):
            # The server is known to drop items, so one that never showed is not lost.
            sql(f"INSERT OR IGNORE INTO excused SELECT id FROM {due} AND batch > {looked_for}")
        waiting = f"SELECT min(batch) - 1 FROM temp.absent WHERE batch > {max(settled, looked_for)}"
        [(before_waiting,)] = sql(waiting)
        state.listed_batch = state.last_batch if before_waiting is None else before_waiting
        lost = f"{due} AND id NOT IN excused"
        [(count, example)] = sql(f"SELECT count(*), min(id) FROM {lost}")
        if deletes_missing:  # one that has left the source too may be in another backup
            Ledger(state)._retire(f"id IN (SELECT id FROM {lost})")
        sql(f"DELETE FROM ledger WHERE id IN (SELECT id FROM {lost})")
        if is_delayed:
            sql(f"INSERT INTO excused SELECT id FROM {lost}")
        # Items that the server merges would otherwise take turns at being lost.
        if not (is_delayed and count):
            sql("DELETE FROM excused WHERE id NOT IN (SELECT id FROM temp.absent)")
        return count, example

    def excuse_all(self) -> None:
        self._state.sql("INSERT OR IGNORE INTO excused SELECT id FROM temp.absent")

    def returned(self, settled: int) -> Iterator[list[str]]:
        for page in Ledger(self._state)._pages(f"temp.present WHERE batch <= {settled}"):
            yield [item_id for item_id, _ in page]

    def revive_returned(self, settled: int, *, is_restored: bool) -> tuple[int, int]:
        """Have the deleted ids that are back deleted again. Count them, and those that stay."""
        state, sql, ledger = self._state, self._state.sql, Ledger(self._state)
        delivered = f"ledger WHERE id = former.id AND batch > 0 AND digest != {DELETED}"
        sql(f"DELETE FROM former WHERE EXISTS (SELECT 1 FROM {delivered})")
        back = f"id IN (SELECT id FROM temp.present WHERE batch <= {settled})"
        if not state.count("temp.present"):
            return 0, 0
        ledger._retire(back)
        if not is_restored:
            sql(f"UPDATE former SET returns = returns + 1 WHERE {back}")
        left = sql(f"DELETE FROM former WHERE returns > {_MOST_RETURNS} AND {back} RETURNING 1")
        ledger._revive(f"SELECT id FROM former WHERE {back}", _OWED)
        return state.count(f"former WHERE {back}"), len(left)


def _by_input(records: pl.DataFrame, column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """For each input, the column's value by id: one statement takes it all."""
    pairs = zip(records[ID].to_list(), records[column].to_list(), strict=True)
    for length, source in records[INPUT].rle().struct.unnest().iter_rows():
        yield source, dict(islice(pairs, length))
