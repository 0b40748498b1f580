"""What the destination holds of a job: each delivered id, with a digest of what was sent.

An id is entered, under a batch that is in doubt, before it is sent. The acknowledgement only
lifts the doubt, so a kill at any moment can cause a second send but never a missed one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import orjson
import polars as pl

from dataloader.frames import row_texts
from dataloader.mapping.records import CELLS, DELETE, ID, JSON, ROW_ID
from dataloader.state.inputs import Inputs
from dataloader.state.job import DELETED, JobState

DIGEST = "digest"
INPUT = "input"

_ENTER = """
INSERT INTO ledger (id, digest, batch, input)
SELECT given.key, given.value, ?, part.key
FROM json_each(?) AS part CROSS JOIN json_each(part.value) AS given WHERE true
ON CONFLICT (id) DO UPDATE SET digest = excluded.digest, batch = excluded.batch,
    input = excluded.input, row_id = NULL, repeated = repeated OR batch > ?
"""
_ANY_KNOWN = "SELECT 1 FROM json_each(?) AS given CROSS JOIN ledger ON ledger.id = value LIMIT 1"
_ENTER_ROW_IDS = """
UPDATE ledger SET row_id = given.value FROM json_each(?) AS given
WHERE ledger.id = given.key AND given.key != given.value
"""


def digests(records: pl.DataFrame) -> pl.Series:
    # polars' own hash changes between versions, which would send everything again.
    from xxhash import xxh3_64_intdigest

    texts = records[JSON] if JSON in records else row_texts(records[CELLS].struct.unnest())
    contents = texts.fill_null("").cast(pl.Binary).to_list()
    digest = pl.Series(DIGEST, list(map(xxh3_64_intdigest, contents)), pl.UInt64)
    digest = digest.reinterpret(signed=True)
    return digest.set(records[DELETE], DELETED) if DELETE in records else digest


@dataclass
class Comparison:
    changed: list[str] = field(default_factory=list)
    """The ids to send."""
    repeated: list[str] = field(default_factory=list)
    """Ids that came more than once in an earlier run, so that a later version may follow."""
    sent_before: int = 0
    """How many of the changed ids this run has sent already."""


class Ledger:
    def __init__(self, state: JobState, inputs: Inputs) -> None:
        self._state = state
        self._inputs = inputs
        self._last_batch = self._earlier_batches = state.fact("last_batch", 0)

    def compare(self, records: pl.DataFrame, *, hold_repeated: bool) -> Comparison:
        """Sort distinct ids by what must be done with them."""
        ids = records[ID].to_list()
        if not self._state.sql(_ANY_KNOWN, [orjson.dumps(ids).decode()]):
            return Comparison(changed=ids)
        result = Comparison()
        with self._state.transaction(durable=False):
            for source, digests in _by_input(records, DIGEST):
                self._compare(source, digests, hold_repeated, result)
        return result

    def _compare(self, source: int, digests: str, hold_repeated: bool, result: Comparison) -> None:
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
                parts = ",".join(f'"{one}":{pairs}' for one, pairs in _by_input(records, DIGEST))
                self._state.sql(_ENTER, [batch, f"{{{parts}}}", self._earlier_batches])
                for _, row_ids in _by_input(records, ROW_ID) if ROW_ID in records else ():
                    self._state.sql(_ENTER_ROW_IDS, [row_ids])
            self._last_batch += len(requests)
            self._state.record(last_batch=self._last_batch)
        return batches

    def confirm(self, batch: int) -> None:
        self._state.sql("DELETE FROM doubts WHERE batch = ?", [batch])

    def distrust(self, ids: Sequence[str]) -> None:
        """The destination may hold any version of these, or none."""
        self._update(ids, "digest = NULL")

    def _update(self, ids: Sequence[str], change: str) -> None:
        self._state.sql(
            f"UPDATE ledger SET {change} WHERE id IN (SELECT value FROM json_each(?))",
            [orjson.dumps(ids).decode()],
        )


def settle_doubts(state: JobState, *, delivered: bool) -> None:
    """End the doubt over every batch that is not confirmed yet."""
    if state.count("doubts"):
        with state.transaction():
            if not delivered:
                state.sql("UPDATE ledger SET digest = NULL WHERE batch IN doubts")
            state.sql("DELETE FROM doubts")


def _by_input(records: pl.DataFrame, column: str) -> Iterator[tuple[int, str]]:
    """For each input, a JSON object from id to the column's value: one statement takes it all."""
    pairs = zip(records[ID].to_list(), records[column].to_list(), strict=True)
    for length, source in records[INPUT].rle().struct.unnest().iter_rows():
        yield source, orjson.dumps(dict(islice(pairs, length))).decode()
