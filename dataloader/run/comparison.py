"""Compares a source's records with those that the destination holds, in flat memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from enum import IntEnum

import msgspec
import orjson
import polars as pl

from dataloader.destinations.base import Destination, Scope
from dataloader.frames import Spool, to_text
from dataloader.frames.partitions import Partitions, bucket_of
from dataloader.mapping.records import CELLS, DELETE, ID, JSON
from dataloader.run.delivery import HELD, MappedChunk
from dataloader.run.report import Differences
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger

SIDE, CONTENT, NUMBER, NAME = "side", "content", "number", "name"
_PARTS = "parts"
"""For partial rows, a number for each cell: that of its column, and then 48 bits of its hash."""
_COLUMNS = {ID: pl.String, CONTENT: pl.UInt64, NUMBER: pl.Int64, NAME: pl.String}
_WITHIN = "SELECT json_group_array(number) FROM temp.differing WHERE number >= ? AND number < ?"
_ITEM = msgspec.json.Decoder(dict, float_hook=Decimal)
_SORTED = msgspec.json.Encoder(order="sorted", decimal_format="number")
_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 100


class Side(IntEnum):
    SOURCE = 0
    FLAGGED = 1
    """Deleted by a row of the source."""
    REJECTED = 2
    DESTINATION = 3
    LEDGER = 4
    FORMER = 5
    """Deleted by this job."""


class Buckets:
    """Rows on disk, in parts that each fit into memory and have all the rows of their ids."""

    def __init__(self) -> None:
        self._parts = Partitions(bucket_of(ID))

    def add(self, rows: pl.DataFrame, side: Side | pl.Expr) -> None:
        refuse_to_go_on()
        rows = rows.with_columns(
            (pl.lit(int(side)) if isinstance(side, Side) else side).cast(pl.UInt8).alias(SIDE),
            *(
                (pl.col(n) if n in rows else pl.lit(None)).cast(t).alias(n)
                for n, t in _COLUMNS.items()
            ),
        ).select(SIDE, *_COLUMNS, pl.selectors.by_name(_PARTS, require_all=False))
        self._parts.add(rows)

    def add_ledger(self, ledger: Ledger, destination: Destination, scope: Scope) -> None:
        """Each id as the destination spells it, with the ledger's spelling and its batch."""
        for side, pages in ((Side.LEDGER, ledger.pages()), (Side.FORMER, ledger.former_pages())):
            for page in pages:
                names, batches = zip(*page, strict=True)
                ids = destination.as_held(pl.DataFrame({ID: names}), scope)[ID]
                self.add(pl.DataFrame({ID: ids, NAME: names, NUMBER: batches}), side)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for part in self._parts:
            refuse_to_go_on()
            yield part

    def close(self) -> None:
        self._parts.close()


def of_side(bucket: pl.DataFrame, *sides: Side) -> pl.DataFrame:
    """The sides must be neighbours."""
    return bucket.filter(bucket[SIDE].is_between(int(min(sides)), int(max(sides))))


def contents(records: pl.DataFrame) -> pl.DataFrame:
    """The columns that are compared."""
    if CELLS in records:
        return records[CELLS].struct.unnest()
    return records.select(JSON) if JSON in records else pl.DataFrame(height=records.height)


class Comparison:
    """Takes every record, and gives them back with a mark on those that need not be sent."""

    def __init__(
        self, destination: Destination, state: JobState, *, keeps_records: bool, is_empty: bool
    ) -> None:
        self._destination, self._state, self._is_empty = destination, state, is_empty
        self._buckets, self._unwanted = Buckets(), Buckets()
        self._records: Spool[MappedChunk] | None = Spool() if keeps_records else None
        self._count = 0
        self._has_unwanted = False
        self.ignored: Sequence[str] = ()
        """The columns, or the facets and fields of items, that hold the load's time."""
        self.has_partial_rows = False
        self._column_numbers: dict[str, int] = {}
        self.read = self.held = 0
        """The destination's records: all, and those that no later one takes the place of."""
        self.found = Differences()
        state.sql("CREATE TEMP TABLE differing (number INTEGER PRIMARY KEY)")

    def put(self, mapped: MappedChunk, scope: Scope) -> None:
        records = mapped.records
        spelled = self._destination.as_held(
            records.select(ID, CELLS if CELLS in records else JSON), scope
        )
        entries = self._entries(spelled, scope).with_row_index(NUMBER)
        entries = entries.with_columns(pl.col(NUMBER).cast(pl.Int64) + self._count)
        self._buckets.add(entries, pl.lit(records[DELETE]) if DELETE in records else Side.SOURCE)
        self._count += records.height
        if self._records is not None:
            self._records.append(mapped)

    def excuse(self, ids: list[str], scope: Scope) -> None:
        """These rows are in the source, but were rejected."""
        if ids and self._has_ids(scope):
            self._buckets.add(
                self._destination.as_held(pl.DataFrame({ID: ids}), scope), Side.REJECTED
            )

    def read_destination(self, scope: Scope) -> None:
        scope = replace(scope, content=self._destination.reads_back == "records")
        for records in () if self._is_empty else self._destination.held(scope):
            self._buckets.add(self._entries(records, scope), Side.DESTINATION)
            self.read += records.height

    def finish(self, *, allows_copies: bool) -> None:
        """With `allows_copies`, an append may hold a row more often than the source does."""
        for bucket in self._buckets:
            self._compare(bucket, allows_copies)

    def unwanted(
        self, scope: Scope, claimed: Callable[[list[str]], set[str]]
    ) -> Iterator[tuple[list[str], list[str]]]:
        """Pages of the ids that only the destination has: the job's own, and unknown ones."""
        if not self._has_unwanted:
            return
        self._unwanted.add_ledger(Ledger(self._state), self._destination, scope)
        for bucket in self._unwanted:
            known = of_side(bucket, Side.LEDGER, Side.FORMER).select(ID, NAME).unique(ID)
            held = of_side(bucket, Side.DESTINATION).select(ID).join(known, on=ID, how="left")
            held = held.select(pl.coalesce(NAME, ID).alias(ID), own=pl.col(NAME).is_not_null())
            for page in held.sort(ID).iter_slices(10_000):
                of_others = claimed(page[ID].to_list())
                self.found.others += len(of_others)
                page = page.filter(~pl.col(ID).is_in(list(of_others)))
                yield page.filter("own")[ID].to_list(), page.filter(~pl.col("own"))[ID].to_list()

    def records(self, *, marked: bool) -> Iterator[MappedChunk]:
        first = 0
        for mapped in self._records or ():
            end = first + mapped.records.height
            differing = orjson.loads(self._state.sql(_WITHIN, [first, end])[0][0])
            is_held = ~pl.int_range(first, end, eager=True).is_in(differing).alias(HELD)
            yield MappedChunk(mapped.chunk, mapped.records.hstack([is_held])) if marked else mapped
            first = end

    def count(self, kind: str, ids: Sequence[str] | pl.Series) -> None:
        setattr(self.found, kind, getattr(self.found, kind) + len(ids))
        if len(ids):
            examples = self.found.examples.setdefault(kind, [])
            examples += [
                (one or "").partition("\0")[0][:_EXAMPLE_CHARACTERS]
                for one in ids[: _EXAMPLES - len(examples)]
            ]

    def close(self) -> None:
        with closing(self._buckets), closing(self._unwanted):
            if self._records is not None:
                self._records.close()

    def _has_ids(self, scope: Scope) -> bool:
        return self._destination.takes == "items" or bool(scope.key)

    def _entries(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        """A row without a key goes by its digest, after the start of its text for an example."""
        columns = contents(records) if self._destination.reads_back == "records" else pl.DataFrame()
        if JSON in records and columns.width:
            columns = pl.DataFrame({JSON: list(map(self._comparable, columns[JSON]))})
        names = sorted(set(columns.columns).difference(self.ignored))
        texts = pl.DataFrame({str(at): to_text(columns[name]) for at, name in enumerate(names)})
        # A sum, so that neither the order of the columns nor an empty one matters.
        hashes = [
            pl.when(pl.nth(at).is_not_null()).then(pl.nth(at).hash(hash(name) % 2**63) // 2**16)
            for at, name in enumerate(names)
        ]
        content = pl.repeat(0, records.height, eager=True)
        if names:
            content = texts.select(pl.sum_horizontal(hashes)).to_series()
        ids = records[ID] if self._has_ids(scope) else content.cast(pl.String)
        if names and not self._has_ids(scope):
            starts = pl.concat_str(pl.all().str.head(24), separator=",", ignore_nulls=True)
            ids = texts.select(starts.str.head(_EXAMPLE_CHARACTERS)).to_series() + "\0" + ids
        entries = pl.DataFrame({ID: ids, CONTENT: content})
        if self.has_partial_rows and names:
            numbers = self._column_numbers
            parts = [
                one.fill_null(0) + (numbers.setdefault(name, len(numbers)) << 48)
                for name, one in zip(names, hashes, strict=True)
            ]
            return entries.hstack(texts.select(pl.concat_list(parts).alias(_PARTS)))
        return entries

    def _comparable(self, text: str | None) -> str:
        """An item's facets come in an order that depends on the other items of its chunk."""
        try:
            item = _ITEM.decode(text or "{}")
        except (ValueError, RecursionError):  # damaged, so it equals no record
            return text or ""
        for name in self.ignored:
            item.pop(name, None)
            item.get("keywords", {}).pop(name, None)
        return _SORTED.encode(item).decode()

    def _compare(self, bucket: pl.DataFrame, allows_copies: bool) -> None:
        destination = self._destination
        versions = wanted = of_side(bucket, Side.SOURCE, Side.FLAGGED)
        held = of_side(bucket, Side.DESTINATION)
        if destination.upserts:
            wanted, held = (one.filter(pl.col(ID).is_last_distinct()) for one in (wanted, held))
        self.held += held.height
        if _PARTS in bucket:
            wanted, held = _by_given_cells(versions, wanted, held)
        if _total(wanted) == _total(held) and not wanted[SIDE].max():
            return
        on = [ID, CONTENT]
        if not destination.upserts:  # the second copy of a row needs a second copy there
            copy = pl.int_range(pl.len()).over(CONTENT).alias("copy")
            wanted, held, on = wanted.with_columns(copy), held.with_columns(copy), [*on, "copy"]
        flagged, wanted = of_side(wanted, Side.FLAGGED), of_side(wanted, Side.SOURCE)
        lacking = wanted.join(held, on=on, how="anti", maintain_order="left")
        surplus = held.join(wanted, on=on, how="anti", maintain_order="left")

        def among(rows: pl.DataFrame) -> pl.Expr:
            return pl.col(ID).is_in(rows[ID].implode())

        to_send = lacking
        if destination.upserts:
            to_send = versions.filter(among(lacking) | among(flagged))
        if self._records is not None and to_send.height:
            self._state.sql(
                "INSERT INTO temp.differing SELECT value FROM json_each(?)",
                [to_send[NUMBER].to_list()],
            )
        if not (destination.upserts or destination.replaces):
            # An append keeps what has left the source, so only a copy too many is wrong.
            copies = surplus.join(wanted, on=[ID, CONTENT], how="semi")
            copies = copies.clear() if allows_copies else copies
            self.count("missing", lacking[ID])
            self.count("extra", copies[ID])
            self.found.others += surplus.height - copies.height
            return
        self.count("different", lacking.filter(among(surplus))[ID])
        self.count("missing", lacking.filter(~among(surplus))[ID])
        surplus = surplus.filter(~among(lacking) & ~among(of_side(bucket, Side.REJECTED)))
        is_sure = among(flagged) | destination.replaces
        self.count("extra", surplus.filter(is_sure)[ID])
        if (surplus := surplus.filter(~is_sure)).height:
            self._has_unwanted = True
            self._unwanted.add(surplus, Side.DESTINATION)


def _by_given_cells(
    versions: pl.DataFrame, wanted: pl.DataFrame, held: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Each side with only those cells as content that some partial row of the id has set."""

    def cells(entries: pl.DataFrame) -> pl.DataFrame:
        each = entries.select(ID, _PARTS).explode(_PARTS).drop_nulls()
        return each.with_columns(column=pl.col(_PARTS) // 2**48)

    given = cells(of_side(versions, Side.SOURCE)).unique([ID, "column"], keep="last")
    found = cells(held).join(given, on=[ID, "column"], how="semi")
    for side, parts in ((wanted, given), (held, found)):
        sums = parts.group_by(ID).agg(pl.col(_PARTS).sum().alias(CONTENT))
        yield side.update(sums, on=ID)


def _total(entries: pl.DataFrame) -> tuple[int, int]:
    """The same for the same entries in any order."""
    return entries.height, int(entries.select(ID, CONTENT).hash_rows().cast(pl.Int128).sum())
