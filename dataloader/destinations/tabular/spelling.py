"""Spells rows in one way, whether they come from a load or back from a table."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

import orjson
import polars as pl

from dataloader import frames
from dataloader.destinations.base import Scope
from dataloader.destinations.tabular.fitting import fit
from dataloader.destinations.tabular.matching import key_columns, stored_name
from dataloader.frames.schema import TEXT, ColumnType, unnamed, without_end_zeros
from dataloader.mapping.ids import joined_ids
from dataloader.mapping.records import CELLS, ID

Store = Callable[[str, pl.Series], pl.Series]
"""Gives values as the column of that name keeps them, with null for a misfit."""


class Spelling:
    """Gives what `Destination.held` and `as_held` return, for a table with these `types`."""

    def __init__(
        self, types: Mapping[str, ColumnType], scope: Scope, zone: str, store: Store | None = None
    ) -> None:
        self._types, self._scope = types, scope
        self._store = store or (lambda name, column: fit(column, types[name], zone))
        self._names = {
            name: stored_name(name, scope.columns, types) for name in (*scope.key, *scope.columns)
        }
        self.key = [self._names[name] for name in scope.key]
        wanted = self._names.values() if scope.content else self.key
        self.wanted = [name for name in wanted if name in types] or list(types)[:1]
        """The table's names of the columns to read."""

    def keys(self, ids: Sequence[str]) -> list[pl.Series]:
        """The key columns of these ids, not yet fitted."""
        return key_columns(ids, [self._types.get(name, TEXT) for name in self.key])

    def of_records(self, records: pl.DataFrame) -> pl.DataFrame:
        if CELLS not in records:
            columns = dict(zip(self._scope.key, self.keys(records[ID].to_list()), strict=True))
        else:
            cells = records[CELLS].struct.unnest()
            columns = dict(zip(cells.columns, cells, strict=True))
        return self._records(columns, records.height, is_stored=False)

    def of_table(self, columns: Sequence[pl.Series], *, is_stored: bool = False) -> pl.DataFrame:
        """`columns` are the `wanted` ones. With `is_stored`, they need no fitting."""
        read = dict(zip(self.wanted, columns, strict=True))
        brought = {name: read[stored] for name, stored in self._names.items() if stored in read}
        return self._records(brought, len(columns[0]), is_stored=is_stored)

    def _records(
        self, columns: Mapping[str, pl.Series], height: int, *, is_stored: bool
    ) -> pl.DataFrame:
        texts = {name: self._text(name, unnamed(one), is_stored) for name, one in columns.items()}
        nothing = pl.Series(dtype=pl.String).clear(height)
        ids = joined_ids([texts.get(name, nothing) for name in self._scope.key] or [nothing])
        cells = pl.DataFrame(texts or None, height=height).to_struct()
        return pl.DataFrame({ID: ids.fill_null(""), CELLS: cells})

    def _text(self, name: str, column: pl.Series, is_stored: bool) -> pl.Series:
        stored = self._names.get(name, name)
        if stored not in self._types:
            return frames.to_text(column)
        fitted = column if is_stored else self._store(stored, column)
        text = comparable(frames.to_text(unnamed(fitted)), self._types[stored])
        if text.null_count() == column.null_count():
            return text
        # A misfit must not pass for a NULL, though an empty text may have become one.
        return text.fill_null(frames.to_text(column).replace("", None))


def key_forms(
    ids: pl.Series, types: Sequence[ColumnType], zone: str, folds_text: bool
) -> pl.Series:
    """A text that is equal for ids that may name one row. With `folds_text`, `É` may be `e`."""
    parts = []
    for column, type_ in zip(key_columns(ids.to_list(), types), types, strict=True):
        text = comparable(frames.to_text(fit(column, type_, zone)), type_)
        if folds_text and type_.kind == "text":
            plain = text.str.normalize("NFKD").str.replace_all(r"\p{M}", "")
            text = plain.str.to_uppercase().str.strip_chars()
        parts.append(text)
    return joined_ids(parts).fill_null(ids)


def comparable(text: pl.Series, type_: ColumnType) -> pl.Series:
    """The part of a fitted value's text that a database gives back as it is."""
    if type_.kind == "decimal":
        plain = without_end_zeros(text).str.strip_prefix("+")
        return plain.str.replace(r"^(-?)(\.|$)", "${1}0${2}").replace("-0", "0")
    if type_.kind == "float":
        return text.replace("-0.0", "0.0")
    if type_.kind in ("time", "duration"):
        whole = text.str.replace(r"^(-?\d+:\d\d)$", "${1}:00").str.replace(r"^(-?)0+(\d)", "$1$2")
        return whole.str.replace(r"(\.\d*[1-9])0+$|\.0+$", "${1}")
    if type_.kind == "uuid":
        digits = text.str.to_lowercase().str.replace_all("-", "")
        return digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if type_.kind == "json":
        return pl.Series(text.name, [one and _sorted_json(one) for one in text], pl.String)
    if type_.kind == "text" and type_.native.lower().partition("(")[0] in ("char", "character"):
        return text.str.strip_chars_end(" ")
    return text


def _sorted_json(text: str) -> str:
    with suppress(ValueError, RecursionError, orjson.JSONEncodeError):
        parsed = json.loads(text, parse_int=_number, parse_float=_number)
        return orjson.dumps(parsed, option=orjson.OPT_SORT_KEYS).decode()
    return text


def _number(text: str) -> orjson.Fragment:
    sign, digits, exponent = Decimal(text).as_tuple()
    whole = "".join(map(str, digits))
    kept = whole.rstrip("0")
    power = int(exponent) + len(whole) - len(kept)
    return orjson.Fragment(f"{'-' * sign}{kept}e{power}" if kept else "0")
