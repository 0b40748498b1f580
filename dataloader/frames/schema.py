"""The one model of column types, from source to destination, and the type that values need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import cast

import polars as pl

from dataloader import frames


def signed(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


@dataclass(frozen=True)
class UserType:
    """A type that a database has only once somebody makes it, such as an enum."""

    name: str
    schema: str | None
    """Quoted, where the name has one."""
    statement: str | None
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Definition:
    """Says that another table of the same `system` can have a column's `native` type."""

    system: str
    user_types: tuple[UserType, ...] = ()
    """Those that it needs, each after its parts."""


@dataclass(frozen=True)
class ColumnType:
    """A kind of value and its limits; None is no limit. Types are equal if they hold the same."""

    kind: str
    """A kind of `values.encode`, "instant" (a datetime with a zone), "array", "record" or "any"."""
    size: int | None = None
    """Characters of a text, digits before a decimal's point, or bits of a float."""
    scale: int | None = None
    """Digits after the point, of a decimal or of seconds."""
    bounds: tuple[float, float] | None = None
    choices: tuple[str, ...] | None = None
    """The only texts allowed. On an integer, it says that false and true may stand for 0 and 1."""
    unlike: str | None = None
    """A pattern of texts that the column would change."""
    literals: str | None = None
    """A pattern of texts that the column takes though they are not of its kind: `infinity`."""
    element: ColumnType | None = None
    """Of an array."""
    fields: tuple[tuple[str, ColumnType], ...] | None = None
    """Of a record. Without them it holds any names, each with a text."""
    nullable: bool = field(default=True, compare=False)
    native: str = field(default="", compare=False)
    """The name of the type in the system that it was read from, such as `numeric(10,2)`."""
    dialect: str = field(default="", compare=False)
    """That system, such as "postgresql"."""
    definition: Definition | None = field(default=None, compare=False)
    """Set where a table's definition gives the type, and not a query's result or the values."""

    def is_decimal_within(self, digits: int) -> bool:
        if self.kind != "decimal" or self.size is None or self.scale is None:
            return False
        return self.size + self.scale <= digits

    @property
    def dtype(self) -> pl.DataType | None:
        """The polars type that holds every such value, if there is one."""
        if self.is_decimal_within(DECIMAL_DIGITS) and min(self.size or 0, self.scale or 0) >= 0:
            return pl.Decimal((self.size or 0) + (self.scale or 0), self.scale or 0)
        if self.kind == "int" and self.bounds and self.bounds[1] > signed(64)[1]:
            return pl.UInt64()
        return _DTYPES.get(self.kind)


Schema = Mapping[str, ColumnType]
"""The columns of a stream or a table, in order."""

TEXT = ColumnType("text")
INT = ColumnType("int", bounds=signed(64))
FLOAT = ColumnType("float")
DECIMAL = ColumnType("decimal")
NUMBERS = ("int", "float", "decimal")
FLOAT_DIGITS = 15
"""A float gives back every number of up to this many digits."""
DECIMAL_DIGITS = 38

_DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "instant": pl.Datetime("us", "UTC"),
    "bytes": pl.Binary(),
    "time": pl.Time(),
    "duration": pl.Duration("us"),
}
_DECLARED = {"int": INT, "datetime": ColumnType("instant")} | {
    kind: ColumnType(kind) for kind in ("float", "decimal", "bool", "date")
}
_KINDS = {dtype.base_type(): kind for kind, dtype in _DTYPES.items()}
_text = pl.col("text")
_length = _text.str.len_bytes().cast(pl.Int64)
_point = _text.str.find(".", literal=True).fill_null(_length)
_DIGITS = (
    _text.str.contains(r"^-?[0-9]+\.?[0-9]*$").all(),  # no exponent, and finite
    (_point - (_text < "0").cast(pl.Int64)).max().alias("size"),
    (_length - _point - 1).max().alias("scale"),
)
_ZONE = r"[+-]\d\d:\d\d(:\d\d)?$"


def unnamed(column: pl.Series) -> pl.Series:
    """Most methods of a Series read a name such as `^x$` as a pattern."""
    return column.alias("cell")


def declared_type(data_type: str | None) -> ColumnType:
    """The type of a column without values, by its `data_type` in the facets file."""
    return _DECLARED.get(data_type or "", TEXT)


def type_of(column: pl.Series) -> ColumnType | None:
    """The narrowest type that holds the column, or None if nothing tells."""
    column, dtype = unnamed(column), column.dtype
    if dtype == pl.Null or (dtype == frames.MIXED and column.null_count() == len(column)):
        return None
    if dtype == frames.MIXED:
        kinds, texts = (pairs := column.struct.unnest()).get_columns()
        if (kinds == (kind := str(kinds.max()))).all():
            return _of_texts(kind, texts)
        by_kind = pairs.drop_nulls().partition_by(frames.KIND)
        return reduce(join, (_of_texts(part.item(0, 0), part[frames.TEXT]) for part in by_kind))
    if dtype.is_integer():
        return _of_integers(column)
    if dtype.is_float():
        return FLOAT
    if isinstance(dtype, pl.Decimal):
        return ColumnType("decimal", (dtype.precision or 38) - dtype.scale, dtype.scale)
    in_nanoseconds = dtype == pl.Time or getattr(dtype, "time_unit", None) == "ns"
    if in_nanoseconds and dtype != pl.Duration and (column.to_physical() % 1000).max():
        return TEXT
    if isinstance(dtype, pl.Datetime):
        return ColumnType("instant" if dtype.time_zone else "datetime")
    return ColumnType("json" if dtype.is_nested() else _KINDS.get(dtype.base_type(), "text"))


def kinds_in(column: pl.Series) -> set[str]:
    """The kinds of `values.encode` that its values have."""
    if column.null_count() == len(column):
        return set()
    if column.dtype == frames.MIXED:
        return set(column.struct.unnest()[frames.KIND].unique().drop_nulls())
    return {(type_of(column) or TEXT).kind.replace("instant", "datetime")}


def digits_of(numbers: pl.Series) -> ColumnType:
    """The narrowest decimal type that holds these numbers."""
    texts = frames.to_text(numbers).to_frame("text")
    are_plain, size, scale = texts.select_seq(_DIGITS).row(0)
    return ColumnType("decimal", size or 0, max(scale or 0, 0)) if are_plain else DECIMAL


def without_end_zeros(numbers: pl.Series) -> pl.Series:
    """1.50 as 1.5, and 2.00 as 2."""
    return numbers.str.replace(r"(\.\d*[1-9])0+$|\.0*$", "${1}")


def join(one: ColumnType, other: ColumnType) -> ColumnType:
    """The narrowest type that holds the values of both."""
    kinds = {one.kind, other.kind}
    if kinds == {"int"} and one.bounds and other.bounds:
        return replace(one, bounds=(min(one.bounds + other.bounds), max(one.bounds + other.bounds)))
    if kinds <= set(NUMBERS):
        return _join_numbers([_as_decimal(each) for each in (one, other)], "float" in kinds)
    if len(kinds) == 1:
        return ColumnType(one.kind)
    if kinds <= {"date", "datetime", "instant"}:
        return ColumnType("instant" if "instant" in kinds else "datetime")
    return TEXT


def _as_decimal(number: ColumnType) -> ColumnType:
    if number.kind == "float":
        return ColumnType("float", 0, 0)
    if number.bounds:
        return ColumnType("decimal", len(str(max(map(abs, number.bounds)))), 0)
    return number


def _join_numbers(both: list[ColumnType], has_float: bool) -> ColumnType:
    if any(each.size is None or each.scale is None for each in both):
        return DECIMAL
    size, scale = max(each.size or 0 for each in both), max(each.scale or 0 for each in both)
    if has_float:
        return FLOAT if size + scale <= FLOAT_DIGITS else DECIMAL
    return ColumnType("decimal", size, scale)


def _of_integers(column: pl.Series) -> ColumnType:
    low, high = cast("list[int]", [column.min() or 0, column.max() or 0])
    if signed(64)[0] <= low and high <= signed(64)[1]:
        return ColumnType("int", bounds=(low, high))
    return digits_of(column)


def _of_texts(kind: str, texts: pl.Series) -> ColumnType:
    if kind == "int":
        integers = texts.cast(pl.Int64, strict=False)
        return _of_integers(integers) if integers.count() == texts.count() else digits_of(texts)
    if kind == "decimal":
        return digits_of(texts)
    if kind in ("datetime", "time") and texts.str.contains(_ZONE).any():
        return ColumnType("instant") if kind == "datetime" else TEXT
    return ColumnType(kind)
