"""JSON lists as polars lists, without a Python value for each entry."""

from __future__ import annotations

from contextlib import suppress

import msgspec
import polars as pl

from dataloader.formats.json.literals import column_of
from dataloader.frames import KIND, MIXED, TEXT
from dataloader.frames.series import flattened, placed, regrouped, starts_with, where

_LISTS = msgspec.json.Decoder(list[list[msgspec.Raw]])
_NEXT_ENTRY = "\x01"  # JSON has no bare control characters


def lists_of(column: pl.Series, *, wraps: bool = False) -> pl.Series | None:
    """The column with its entries in the type that holds them all, if it holds only lists.

    With `wraps`, any other JSON value counts as a list of one.
    """
    if column.dtype != MIXED:
        return column if isinstance(column.dtype, pl.List) else None
    cells = column.struct.unnest()
    texts = cells[TEXT]
    if not ((cells[KIND] == "json").all() and texts.count()):
        return None
    if not str(texts.min())[0] == str(texts.max())[0] == "[":
        if not wraps:
            return None
        texts = texts.zip_with(texts.str.starts_with("["), "[" + texts + "]")
    with suppress(ValueError, ArithmeticError, RecursionError, pl.exceptions.ComputeError):
        entries, sizes = entries_of(texts)
        return regrouped(_typed(entries), sizes).alias(column.name)
    return None


def entries_of(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The entries of these valid JSON lists as they were written, and each list's size."""
    literals = _split(texts)
    entries = flattened(literals)
    sizes = literals.list.len() - (literals.list.first() == "")
    return entries.filter(entries != "").replace("null", None), sizes


def unquoted(entries: pl.Series) -> pl.Series:
    """Each string as its text, and any other entry as it was written."""
    strings = where(starts_with(entries, '"'))
    return placed(entries, strings, entries[strings].str.json_decode(pl.String))


def _split(texts: pl.Series) -> pl.Series:
    """Each list's entries as they were written. An empty list has one that is empty."""
    if texts.str.contains(r"^\[[0-9,.e+-]*\]$").all():
        return texts.str.strip_chars("[]").str.split(",")
    lists = _LISTS.decode(f"[{texts.fill_null('[]').str.join(',').item()}]")
    joined = pl.Series(list(map(_NEXT_ENTRY.encode().join, lists))).cast(pl.String)
    return joined.zip_with(texts.is_not_null(), texts).str.split(_NEXT_ENTRY)


def _typed(entries: pl.Series) -> pl.Series:
    # `values.to_json` spells a float as polars does, which for 0.00001 is not as Python does.
    floats = entries.cast(pl.Float64, strict=False)
    if floats.count() and floats.cast(pl.String).equals(entries):
        return floats
    return column_of(unquoted(entries), entries.cast(pl.Binary).bin.get(0), 1)
