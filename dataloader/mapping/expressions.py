"""SQL on one row's values, for --filter and --add-column."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice, product

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import KIND, MIXED
from dataloader.frames.series import is_empty, nulls
from dataloader.mapping.series import texts_of
from dataloader.mapping.typing.times import read_times

# polars runs a subquery's table function, and so opens its file, while it is still parsing.
_FILE_READERS = re.compile(r"read_(csv|parquet|ipc|json|ndjson)", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
# These would see one chunk at a time, and so give results that depend on its size.
_OTHER_ROWS = re.compile(
    r"\b(select\b|over\s*\(|(min|max|avg|sum|count|median|first|last|lag|lead|corr|covar\w*|stddev\w*"
    r"|stdev\w*|var\w*(?<!varchar)|quantile\w*|\w+_agg|\w+_value|\w*rank|row_number)\s*\()",
    re.IGNORECASE,
)


class RowExpression:
    _form = """expression: {}. Write it like: price * "Unit Count", or 'north' for text"""

    def __init__(self, sql: str, flag: str) -> None:
        self.flag = flag
        if _FILE_READERS.search(sql) or _OTHER_ROWS.search(_QUOTED.sub("''", sql)):
            raise ConfigError(
                f"{flag} sees one row at a time, so it takes no subquery, file or aggregate."
            )
        try:
            parsed = pl.sql_expr(f"({sql}\n)")
        except pl.exceptions.PolarsError as error:
            form = self._form.format(_first_line(error))
            raise ConfigError(f"{flag} is not a SQL {form}") from None
        self.names = list(dict.fromkeys(parsed.meta.root_names()))
        # Only a whole query knows the columns' types, and so reads '2024-03-05' as a date.
        self._query = f"SELECT ({sql}\n) FROM self"

    def values(self, columns: Mapping[str, pl.Series], height: int) -> pl.Series:
        """One for each row. `columns` has those of `names`."""
        frame = pl.DataFrame(
            {name: _comparable(one) for name, one in columns.items()} or {"": nulls(1)}
        )
        try:
            result = self._evaluate(frame).alias("")
        except pl.exceptions.PolarsError as error:
            raise ConfigError(
                f"{self.flag} cannot be worked out: {_first_line(error)}. Columns are text unless "
                "the facets file gives a data_type; TRY_CAST(column AS DOUBLE) also makes a number."
            ) from None
        return result if len(result) == height else result.new_from_index(0, height)

    def _evaluate(self, frame: pl.DataFrame) -> pl.Series:
        """A column with no value in this chunk has no telling type, so it takes one that fits."""
        empty = [one.name for one in frame if is_empty(one) and one.dtype in (pl.Null, pl.String)]
        errors = []
        for dtypes in islice(product((pl.String, pl.Null), repeat=len(empty)), 256):
            blanks = [
                nulls(frame.height, t).alias(name) for name, t in zip(empty, dtypes, strict=True)
            ]
            try:
                return frame.with_columns(blanks).sql(self._query).to_series()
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


def _comparable(values: pl.Series) -> pl.Series:
    """A column of several Python types, as the one type that they share."""
    if values.dtype != MIXED:
        return values
    texts = texts_of(values)
    kinds = set(values.struct.field(KIND).filter(texts.is_not_null()).unique())
    if kinds <= {"int", "float", "decimal"}:
        return texts.cast(pl.Int128 if kinds == {"int"} else pl.Float64, strict=False)
    return read_times(texts, None) if kinds <= {"date", "datetime"} else texts


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
