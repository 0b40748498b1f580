"""Cuts records into requests, and finds the records that made a server refuse one."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import polars as pl

from dataloader.destinations.base import Refusal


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


def bisect_refused(
    send: Callable[[int, int], str | None], start: int, stop: int
) -> Iterator[Refusal]:
    """Send records `start` to `stop`, halving each refused range down to single records.

    `send` returns None once a range is accepted, else the server's reason.
    """
    reason = send(start, stop)
    if reason is None:
        return
    if stop - start == 1:
        yield Refusal(start, reason)
        return
    middle = (start + stop) // 2
    yield from bisect_refused(send, start, middle)
    yield from bisect_refused(send, middle, stop)
