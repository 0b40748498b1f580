"""Finds the mark in the chunks of an incremental run."""

from __future__ import annotations

import polars as pl

from dataloader.frames import Chunk, match_column, to_values
from dataloader.state.mark import Mark

_LIKELY = 16


def advance(mark: Mark, chunk: Chunk, column: str) -> None:
    rows = chunk.rows if chunk.cursors is None else chunk.cursors
    name = match_column(column, rows.columns)
    if name is None:
        return
    values = rows[name].alias("").drop_nulls()
    # Where the column sorts as its values do, the few largest spare us ranking them all.
    if not (_sorts_in_order(values) and mark.advance(to_values(values.top_k(_LIKELY)))):
        mark.advance(to_values(values if values.dtype == pl.Object else values.unique()))


def _sorts_in_order(values: pl.Series) -> bool:
    if values.dtype != pl.String:
        return values.dtype.is_numeric() or values.dtype.is_temporal()
    lengths = values.str.len_bytes()
    shape = r"^(\d+|\d{4}-\d\d-\d\d([T ][\d:.]+(Z|\+00:00)?)?)$"
    return lengths.min() == lengths.max() and values.str.contains(shape).all()
