"""Between lists of dicts and frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, cast

import polars as pl

from dataloader.frames.chunk import Chunk, Unreadable
from dataloader.frames.columns import to_column, to_text, to_values
from dataloader.frames.names import distinct_names
from dataloader.frames.series import concatenated, map_stacked, repeated, row_numbers
from dataloader.values import to_json

_LENGTHS = pl.all().str.len_bytes()
_UNENCODABLE = (UnicodeEncodeError, TypeError, ValueError, RecursionError)


def chunk_from_rows(rows: list[dict[Any, Any]], first_number: int = 1) -> Chunk:
    """Put loose rows into a frame. A row that no frame can hold is listed as unreadable."""
    try:
        return Chunk(_to_frame(rows), numbering=first_number, originals=rows)
    except _UNENCODABLE:
        numbered = dict(enumerate(rows, first_number))
    unreadable = [bad for number, row in numbered.items() if (bad := _unreadable(number, row))]
    for bad in unreadable:
        del numbered[bad.number or 0]
    rows = list(numbered.values())
    return Chunk(
        _to_frame(rows), numbering=partial(list, numbered), unreadable=unreadable, originals=rows
    )


def _to_frame(rows: Sequence[dict[Any, Any]]) -> pl.DataFrame:
    keys = dict.fromkeys(rows[0] if rows else ())
    if len(set[Any]().union(*rows)) > len(keys):  # a set is quick, but has no order
        keys = dict.fromkeys(chain.from_iterable(rows))
    columns = [
        to_column(name, list(map(dict.get, rows, repeat(key))))
        for key, name in zip(keys, distinct_names(map(str, keys)), strict=True)
    ]
    return pl.DataFrame(columns or None, height=len(rows))


def _unreadable(number: int, row: dict[Any, Any]) -> Unreadable | None:
    for key, value in row.items():
        try:
            to_json({key: value})
        except _UNENCODABLE as error:
            too_deep = isinstance(error, RecursionError)
            reason = "the value is nested too deeply" if too_deep else f"not valid text ({error})"
            column = ascii(key).strip("'")
            return Unreadable(number, reason, "" if too_deep else ascii(row), column)
    return None


def to_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    if not frame.width:
        return [{} for _ in range(frame.height)]
    names = frame.columns
    cells = zip(*map(to_values, frame), strict=True)
    return [dict(zip(names, row, strict=True)) for row in cells]


def rejecting(chunk: Chunk, faults: Sequence[tuple[int, str, str | None]]) -> Chunk:
    """A chunk that holds just these rows, as rejects: each an index, a reason and a column."""
    failed = chunk.take([index for index, _, _ in faults])
    rows = zip(faults, failed.numbers, to_rows(failed.rows), strict=True)
    nothing = chunk.with_rows(pl.DataFrame(), [])
    nothing.unreadable = [
        Unreadable(number, reason, column=column, row=row)
        for (_, reason, column), number, row in rows
    ]
    return nothing


def row_texts(frame: pl.DataFrame) -> pl.Series:
    """One text per row for digests, whatever the column order and types. Nulls leave no trace.

    Default ids are made from it, so a change here duplicates what users have loaded.
    """
    if not frame.width:
        return pl.repeat("", frame.height, eager=True)
    texts = pl.DataFrame(map_stacked(to_text, map(frame.get_column, sorted(frame.columns))))
    pieces = []
    # Each length is spelled out, so that no cell can imitate a boundary.
    for cells, lengths in zip(texts, texts.select_seq(_LENGTHS), strict=True):
        pieces += [_labels(f"{len(cells.name)}:{cells.name}:", lengths), cells]
    return concatenated(pieces)


def _labels(start: str, lengths: pl.Series) -> pl.Series:
    """Where there are fewer lengths than rows, each is spelled once."""
    count = cast(int, lengths.max() or 0) + 1
    numbers = row_numbers(count) if count < len(lengths) else lengths
    labels = repeated(start, 1, pl.String) + numbers.cast(pl.String) + repeated(":", 1, pl.String)
    return labels if numbers is lengths else labels[lengths]


def cut_by_size(
    records: pl.DataFrame, sizes: pl.Series, most_bytes: int, most_records: int | None
) -> Iterator[pl.DataFrame]:
    """Slices within both limits. A record larger than `most_bytes` goes alone."""
    if (
        0 < records.height <= (most_records or records.height)
        and sizes.cast(pl.Int64).sum() <= most_bytes
    ):
        yield records
        return
    ends = sizes.cast(pl.Int64).cum_sum()
    start = 0
    while start < records.height:
        taken = ends[start - 1] if start else 0
        fitting = int(ends.search_sorted(taken + most_bytes, side="right")) - start
        count = max(1, min(fitting, most_records or fitting))
        yield records.slice(start, count)
        start += count
