"""Steps on single columns that every part of mapping shares.

Columns have no name in here, because polars reads a Series named `^a$` as a pattern.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from functools import reduce
from operator import or_

import polars as pl

from dataloader.frames import KIND, MIXED, to_text
from dataloader.frames.series import is_empty, nulls, placed, where, without

_NO_POSITIONS = pl.Series(dtype=pl.UInt32)


def column_of(frame: pl.DataFrame, name: str) -> pl.Series:
    """The column, or nulls where this frame lacks it."""
    found = frame.get_column(name, default=None)
    return nulls(frame.height, pl.Null) if found is None else found.alias("")


def unread(values: pl.Series, texts: pl.Series) -> pl.Series:
    """The positions that have a text but no value."""
    if values.null_count() == texts.null_count():
        return _NO_POSITIONS
    return where(values.is_null() & texts.is_not_null())


def fill_from(
    values: pl.Series, texts: pl.Series, read: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Give `read` only the texts that have no value yet."""
    if values.null_count() == texts.null_count():
        return values
    if is_empty(values) and not texts.has_nulls():
        return read(texts)
    positions = unread(values, texts)
    return placed(values, positions, read(texts[positions]))


def of_kind(column: pl.Series, *kinds: str) -> pl.Series:
    """Which values of a MIXED column are of these kinds."""
    held = column.struct.unnest()[KIND].alias("")
    found = reduce(or_, (held == kind for kind in kinds))
    return found.fill_null(False) if found.has_nulls() else found


def texts_of(column: pl.Series) -> pl.Series:
    """Each value's exact text; null for the empty text and for a float that is not a number."""
    texts = to_text(column)
    if column.dtype.is_float():
        return without(texts, column.is_nan())
    if column.dtype == MIXED and (is_nan := texts == "NaN").any():
        texts = without(texts, of_kind(column, "float", "decimal") & is_nan)
    return without(texts, texts == "")


def tidied(texts: pl.Series) -> pl.Series:
    """The result of `texts_of`, trimmed and in NFC; null where nothing is left."""
    given = texts.drop_nulls() if texts.has_nulls() else texts
    if not len(given):
        return texts
    tidy = given.str.strip_chars()
    # Normalising costs twenty times as much as finding out that it would change nothing.
    joined = tidy.str.join("\n").item()
    is_latin = joined.isascii() or len(joined.encode("latin-1", "ignore")) == len(joined)
    if not is_latin and not unicodedata.is_normalized("NFC", joined):
        tidy = tidy.str.normalize("NFC")
    if tidy.equals(given):
        return texts
    return placed(texts, where(texts.is_not_null()), without(tidy, tidy == ""))
