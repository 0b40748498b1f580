"""SQL on one row's values, for --filter and --add-column."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice, product
from typing import cast

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import KIND, MIXED, to_text
from dataloader.frames.columns import mixed
from dataloader.frames.schema import DECIMAL_DIGITS, digits_of, without_end_zeros
from dataloader.frames.series import is_empty, nulls
from dataloader.mapping.series import texts_of
from dataloader.mapping.typing.times import TIME, read_times

# polars runs a subquery's table function, and so opens its file, while it is still parsing.
_FILE_READERS = re.compile(r"read_(csv|parquet|ipc|json|ndjson)", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_DAY = re.compile(r"\b\d{4}-\d\d-\d\d\b")
_CLOCK = re.compile(
    rf"{_QUOTED.pattern}|\b(?P<now>now\s*\(\s*\)|current_(timestamp|date)\b(\s*\(\s*\))?)",
    re.IGNORECASE,
)
# These would see one chunk at a time, and so give results that depend on its size.
_OTHER_ROWS = re.compile(
    r"\b(select\b|over\s*\(|(min|max|avg|sum|count|median|first|last|lag|lead|corr|covar\w*|stddev\w*"
    r"|stdev\w*|var\w*(?<!varchar)|quantile\w*|\w+_agg|\w+_value|\w*rank|row_number)\s*\()",
    re.IGNORECASE,
)


def reads_clock(sql: str) -> bool:
    return "_loaded_at" in sql or any(found["now"] for found in _CLOCK.finditer(sql))


def _with_clock_in_utc(sql: str) -> str:
    """polars would take the machine's local time, though the rows' times are in UTC."""
    now = datetime.now(UTC)

    def literal(found: re.Match[str]) -> str:
        if "date" in (found["now"] or "").lower():
            return f"DATE '{now:%F}'"
        return f"TIMESTAMP '{now:%F %T.%f}'" if found["now"] else found[0]

    return _CLOCK.sub(literal, sql)


class RowExpression:
    _form = """expression: {}. Write it like: price * "Unit Count", or 'north' for text"""

    def __init__(self, sql: str, flag: str) -> None:
        self.flag = flag
        if _FILE_READERS.search(sql) or _OTHER_ROWS.search(_QUOTED.sub("''", sql)):
            raise ConfigError(
                f"{flag} sees one row at a time, so it takes no subquery, file or aggregate."
            )
        bare = _QUOTED.sub("''", sql)
        if day := _DAY.search(bare):
            raise ConfigError(f"{flag} would subtract the parts of {day[0]}. Write '{day[0]}'.")
        # A quotient of decimals has as many places as its chunk's longest value.
        self._is_exact = "/" not in bare
        try:
            parsed = pl.sql_expr(f"({sql}\n)")
        except pl.exceptions.PolarsError as error:
            form = self._form.format(_first_line(error))
            raise ConfigError(f"{flag} is not a SQL {form}") from None
        self.names = list(dict.fromkeys(parsed.meta.root_names()))
        # Only a whole query knows the columns' types, and so reads '2024-03-05' as a date.
        self._query = f"SELECT ({_with_clock_in_utc(sql)}\n) FROM self"

    def values(self, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
        """One for each row. `columns` has those of `names`."""
        operands = {name: _operand(one, self._is_exact) for name, one in columns.items()}
        frame = pl.DataFrame(operands or {"": nulls(1)})
        try:
            result = self._evaluate(frame).alias("")
        except pl.exceptions.PolarsError as error:
            raise ConfigError(
                f"{self.flag} cannot be worked out: {_first_line(error)}. Columns are text unless "
                "the facets file gives a data_type; TRY_CAST(column AS DOUBLE) also makes a number."
            ) from None
        if result.dtype.is_integer():  # a small constant must not make a column too narrow
            narrow = result.cast(pl.Int64, strict=False)
            result = narrow if narrow.null_count() == result.null_count() else result
        elif result.dtype.is_decimal() and any(one.dtype == MIXED for one in columns.values()):
            digits = without_end_zeros(to_text(result))
            result = mixed("decimal", digits)  # else its zeros would depend on the chunk
        return result if len(result) == height else result.new_from_index(0, height)

    def _evaluate(self, frame: pl.DataFrame) -> pl.Series:
        """A column with no value in this chunk has no telling type, so it takes one that fits."""
        empty = [one.name for one in frame if is_empty(one) and one.dtype in (pl.Null, pl.String)]
        errors = []
        # Typed times are in UTC without saying so, and polars compares only like with like.
        zoned = [one.name for one in frame if getattr(one.dtype, "time_zone", None)]
        forms = [frame, frame.cast(dict.fromkeys(zoned, TIME))] if zoned else [frame]
        for form, dtypes in product(
            forms, islice(product((pl.String, pl.Null), repeat=len(empty)), 256)
        ):
            blanks = [
                nulls(frame.height, t).alias(name) for name, t in zip(empty, dtypes, strict=True)
            ]
            try:
                return form.with_columns(blanks).sql(self._query).to_series()
            except pl.exceptions.PolarsError as error:
                errors.append(error)
        raise errors[0]


class RowFilter(RowExpression):
    _form = """condition: {}. Write it like: status = 'open' AND "Unit Price" > 10"""

    def keeps(self, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
        """Which rows pass. As in SQL, a comparison with an empty cell does not."""
        result = self.values(columns, height)
        if result.dtype not in (pl.Boolean, pl.Null):
            raise ConfigError(f"{self.flag} must be true or false for a row, like: amount > 10")
        return result.cast(pl.Boolean).fill_null(False)


def _operand(values: pl.Series, is_exact: bool) -> pl.Series:
    """In a type that all its values share, and in which their products do not wrap around."""
    if values.dtype.is_integer():
        ends = cast("list[int]", [values.min() or 0, values.max() or 0])
        return values.cast(pl.Int64 if max(map(abs, ends)) < 2**31 else pl.Int128)
    if getattr(values.dtype, "time_zone", None):
        return values.dt.convert_time_zone("UTC")
    if values.dtype != MIXED:
        return values
    texts = texts_of(values)
    kinds = set(values.struct.field(KIND).filter(texts.is_not_null()).unique())
    if kinds == {"int"}:
        return texts.cast(pl.Int128, strict=False)
    if not kinds <= {"int", "float", "decimal"}:
        return read_times(texts, None) if kinds <= {"date", "datetime"} else texts
    digits = digits_of(texts)
    if is_exact and "float" not in kinds and digits.is_decimal_within(DECIMAL_DIGITS):
        return texts.cast(pl.Decimal(DECIMAL_DIGITS, digits.scale or 0))
    return texts.cast(pl.Float64, strict=False)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
