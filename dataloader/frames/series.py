"""Steps on single columns that polars lacks, or takes far longer over.

Most methods of a Series plan a query, which costs as much as working on 50,000 numbers. Casts,
comparisons, arithmetic, `filter`, `zip_with` and `values[positions]` do not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import polars as pl
from polars.datatypes import DataTypeClass

_BYTES = pl.List(pl.UInt8)
_KEPT_BITS = 20
_STACKED_CELLS = 1 << 17


def nulls(length: int, dtype: pl.DataType | DataTypeClass = pl.String) -> pl.Series:
    return _null(dtype).new_from_index(0, length)


@lru_cache(maxsize=256)
def _null(dtype: pl.DataType | DataTypeClass) -> pl.Series:
    return pl.Series(dtype=dtype).clear(1)


def repeated(value: object, length: int, dtype: pl.DataType | DataTypeClass) -> pl.Series:
    return _one(value, dtype).new_from_index(0, length)


@lru_cache(maxsize=256)
def _one(value: object, dtype: pl.DataType | DataTypeClass) -> pl.Series:
    return pl.Series([value], dtype=dtype)


def row_numbers(length: int) -> pl.Series:
    bits = max(length - 1, 1 << 15).bit_length()
    return _kept_numbers(bits).slice(0, length) if bits <= _KEPT_BITS else _numbers(length)


@cache
def _kept_numbers(bits: int) -> pl.Series:
    return _numbers(1 << bits)


def _numbers(length: int) -> pl.Series:
    return pl.int_range(length, dtype=pl.UInt32, eager=True).alias("")


def where(mask: pl.Series) -> pl.Series:
    """The positions at which the mask is true."""
    step = 1 << _KEPT_BITS
    parts = [mask.slice(start, step) for start in range(0, len(mask) or 1, step)]
    found = [row_numbers(len(part)).filter(part) for part in parts]
    return joined(found[0], *(one + number * step for number, one in enumerate(found) if number))


def starts_with(texts: pl.Series, prefix: str) -> pl.Series:
    return (texts >= prefix) & (texts < prefix[:-1] + chr(ord(prefix[-1]) + 1))


def joined(first: pl.Series, *others: pl.Series) -> pl.Series:
    whole = first.clone()
    for other in others:
        whole.append(other)
    return whole.rechunk()


def stacks(
    columns: Sequence[pl.Series], *arguments: Iterable[Hashable]
) -> Iterator[tuple[pl.Series, dict[int, slice], list[Any]]]:
    """Columns of one length, type and arguments as one without a name, and where each lies in it.

    A wide table has many short columns in a chunk. With a call to polars for each, its time would
    grow with the square of its width.
    """
    alike = defaultdict(list)
    for place, (column, *given) in enumerate(zip(columns, *arguments, strict=True)):
        alike[len(column), column.dtype, *given].append(place)
    for (height, _, *given), places in alike.items():
        most = _STACKED_CELLS // (height + 1) or 1
        for part in (places[start : start + most] for start in range(0, len(places), most)):
            rows = {at: slice(n * height, (n + 1) * height) for n, at in enumerate(part)}
            yield reduce(pl.Series.append, (columns[at].alias("") for at in part)), rows, given


def map_stacked(
    step: Callable[..., pl.Series], columns: Iterable[pl.Series], *arguments: Iterable[Hashable]
) -> list[pl.Series]:
    """As `map`, but by `stacks`, for a step that gives a value for each value."""
    results = list(columns)
    for stack, parts, given in stacks(results, *arguments):
        values = step(stack, *given)
        for place, rows in parts.items():
            results[place] = values[rows].alias(results[place].name)
    return results


def map_texts(values: Iterable[Any], convert: Callable[[Any], str | None]) -> pl.Series:
    return pl.Series([None if one is None else convert(one) for one in values], dtype=pl.String)


def concatenated(pieces: Sequence[pl.Series], separator: str = "") -> pl.Series:
    """Each row's texts as one. A null counts as nothing."""
    frame = frame_of({str(number): piece for number, piece in enumerate(pieces)})
    return frame.select_seq(_concatenation(separator)).to_series()


@cache
def _concatenation(separator: str) -> pl.Expr:
    return pl.concat_str(pl.all(), separator=separator, ignore_nulls=True).alias("")


def codes_of(data: bytes | pl.Series) -> pl.Series:
    """Each byte as a number. Searching these is quick, and other threads can run meanwhile."""
    codes: pl.Series = (pl.Series([data]) if isinstance(data, bytes) else data).cast(_BYTES)[0]
    return codes


def all_codes(values: pl.Series) -> pl.Series:
    """As `codes_of`, of all the texts or bytes of a column."""
    given = values.drop_nulls() if values.has_nulls() else values
    return given.cast(pl.Binary).cast(_BYTES).explode(empty_as_null=False)


def from_codes(codes: pl.Series, size: int) -> pl.Series:
    """Bytes of this size each."""
    return codes.reshape((-1, size)).cast(_BYTES).cast(pl.Binary)


def frame_of(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """As `pl.DataFrame(columns)`, without the checks that take longer than a small column does."""
    first, *others = (values.alias(name) for name, values in columns.items())
    return first.to_frame().hstack(others)


def is_empty(values: pl.Series) -> bool:
    return values.null_count() == len(values)


def without(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Null where the mask is true."""
    if not mask.any():
        return values
    return _null(values.dtype).zip_with(mask, values).alias(values.name)


def only(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Null where the mask is false or null."""
    return values if mask.all(ignore_nulls=False) else values.zip_with(mask, _null(values.dtype))


def flattened(lists: pl.Series) -> pl.Series:
    return lists.alias("").explode(empty_as_null=False, keep_nulls=False)


def regrouped(entries: pl.Series, sizes: pl.Series) -> pl.Series:
    """The entries in lists of these sizes. A size of null gives null."""
    ends = sizes.cum_sum()
    places = pl.int_ranges(ends - sizes, ends, dtype=pl.UInt32)
    return pl.select(pl.lit(entries.alias("").implode()).list.gather(places)).to_series()


def placed(values: pl.Series, positions: pl.Series, new: pl.Series) -> pl.Series:
    """`values` with `new` at these positions. Unlike `scatter`, it takes every type."""
    if len(positions) == len(values):
        return new
    order = row_numbers(len(values) + len(new))
    picks = order[: len(values)].scatter(positions, order[len(values) :])
    return values.clone().append(new)[picks]
