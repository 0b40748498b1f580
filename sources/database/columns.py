"""The type of a result column, and its exact values from the text that a server prints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dataloader.frames import KIND, MIXED, TEXT, Chunk, Unreadable, to_rows, to_text, to_values

_DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "bool": pl.Boolean(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bytes": pl.Binary(),
    "date": pl.Date(),
    "time": pl.Time(),
    "datetime": pl.Datetime("us"),
}
UTC_DATETIME = pl.Datetime("us", "UTC")
_WIDEST_DECIMAL = 38
# Python has no year 0 and none after 9999.
_IN_RANGE = r"^(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-[^B]*$"


@dataclass(frozen=True)
class Column:
    name: str
    kind: str | None
    """A kind of `dataloader.values`, or None where the database does not say."""
    dtype: pl.DataType
    native_type: str = ""
    """The database's name of the type, where its reader must treat it apart."""

    @classmethod
    def of_kind(cls, name: str, kind: str | None, native_type: str = "") -> Column:
        return cls(name, kind, _DTYPES.get(kind, MIXED) if kind else pl.Null(), native_type)

    @classmethod
    def decimal(cls, name: str, precision: int | None, scale: int | None) -> Column:
        if precision and scale is not None and 0 <= scale <= precision <= _WIDEST_DECIMAL:
            return cls(name, "decimal", pl.Decimal(precision, scale))
        return cls(name, "decimal", MIXED)

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "datetime")


def from_text(column: Column, text: pl.Series) -> pl.Series:
    """Parse a column. If a value does not fit its type, all are MIXED and that one is text."""
    if column.dtype == MIXED:
        return _mixed(pl.lit(column.kind), text)
    values = _parse(column, text)
    if values.null_count() == text.null_count():
        return values
    kinds = pl.when(values.is_null()).then(pl.lit("text")).otherwise(pl.lit(column.kind))
    return _mixed(kinds, to_text(values).fill_null(text))


def without_misfits(chunk: Chunk, strict: Sequence[Column]) -> Chunk:
    """Reject the rows in which one of these time or text columns holds another kind of value."""
    loose = [column for column in strict if chunk.rows.schema[column.name] == MIXED]
    if not loose:
        return chunk
    rejected: dict[int, Unreadable] = {}
    for column in loose:
        kinds = chunk.rows[column.name].alias("").struct.field(KIND)
        indexes = (kinds != column.kind).arg_true().to_list()
        for index, row in zip(indexes, to_rows(chunk.rows.gather(indexes)), strict=True):
            expected = "a date of the years 1 to 9999" if column.is_time else "valid UTF-8"
            reason = f"{row[column.name][:40]!r} is not {expected}"
            rejected[index] = Unreadable(chunk.numbers[index], reason, "", column.name, row)
    kept = chunk.take([index for index in range(len(chunk)) if index not in rejected])
    kept.rows = kept.rows.with_columns(
        pl.Series(column.name, to_values(kept.rows[column.name]), column.dtype) for column in loose
    )
    kept.unreadable = [rejected[index] for index in sorted(rejected)]
    return kept


def _parse(column: Column, text: pl.Series) -> pl.Series:
    if column.kind == "bool":
        return text == "t"
    if column.kind == "time":
        return text.str.to_time("%H:%M:%S%.f", strict=False)
    if not column.is_time:
        return text.cast(column.dtype, strict=False)
    if not (in_range := text.str.contains(_IN_RANGE)).all():
        text = pl.select(pl.when(in_range).then(text)).to_series()
    if column.kind == "date":
        return text.str.to_date("%Y-%m-%d", strict=False, cache=False)
    return (
        text.str.strip_suffix("+00")
        .str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
        .cast(column.dtype)
    )


def _mixed(kinds: pl.Expr, text: pl.Series) -> pl.Series:
    pairs = pl.struct(kinds.alias(KIND), pl.col(TEXT))
    return text.to_frame(TEXT).select(pl.when(pl.col(TEXT).is_not_null()).then(pairs)).to_series()
