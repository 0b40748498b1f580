"""What pandas keeps only in a file's metadata: an index that counts, and the unit of a period."""

from __future__ import annotations

import json
import re
from contextlib import suppress

import polars as pl

_PERIOD = re.compile(r"period\[([AYQMD])(-[A-Z]{3})?\]")
_NO_PERIOD = -(2**63)


class PandasNotes:
    def __init__(self, text: bytes) -> None:
        self._ranges: dict[str, tuple[int, int]] = {}
        self._periods: dict[str, str] = {}
        with suppress(ValueError, KeyError, TypeError):  # absent, or another program's
            notes = json.loads(text)
            for one in notes["index_columns"]:
                if isinstance(one, dict) and one["kind"] == "range" and one["name"] is not None:
                    self._ranges[str(one["name"])] = int(one["start"]), int(one["step"])
            for one in notes["columns"]:
                if period := _PERIOD.fullmatch(one["numpy_type"]):
                    self._periods[one["field_name"]] = period[1]

    def restored(self, columns: list[pl.Series], offset: int) -> list[pl.Series]:
        """`offset` counts the file's rows before these."""
        columns = [
            _period_texts(one, unit) if (unit := self._periods.get(one.name)) else one
            for one in columns
        ]
        for name, (start, step) in self._ranges.items():
            if columns and all(one.name != name for one in columns):
                numbers = pl.int_range(offset, offset + len(columns[0]), eager=True)
                columns.append((numbers * step + start).alias(name))
        return columns


def _period_texts(column: pl.Series, unit: str) -> pl.Series:
    """As pandas prints them. Each is stored as a count from 1970."""
    if column.dtype != pl.Int64:
        return column
    count = pl.first().replace(_NO_PERIOD, None)
    texts = {
        "D": count.cast(pl.Date),
        "M": pl.format("{}-{}", count // 12 + 1970, (count % 12 + 1).cast(pl.String).str.zfill(2)),
        "Q": pl.format("{}Q{}", count // 4 + 1970, count % 4 + 1),
    }
    text = texts.get(unit, count + 1970).cast(pl.String)
    return column.to_frame().select(text).to_series().alias(column.name)
