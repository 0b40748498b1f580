"""Spells JSON arrays and objects as PostgreSQL's arrays, composite values and hstore."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import polars as pl

from dataloader import frames, values
from dataloader.formats.json.lists import entries_of, unquoted
from dataloader.formats.json.literals import respelled
from dataloader.frames.schema import NUMBERS, TEXT, ColumnType
from dataloader.frames.series import (
    map_texts,
    only,
    placed,
    regrouped,
    repeated,
    starts_with,
    where,
    without,
)

Fit = Callable[[pl.Series, ColumnType], pl.Series]

_LOWER_BOUND = r"^\[-?\d+:"
_STRING_OR_WORD = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_JSON_VALUE, _JSON_TEXT = msgspec.json.Decoder(), msgspec.json.Decoder(msgspec.Raw)
_MOST_DIMENSIONS = 6  # of a PostgreSQL array


def nested_texts(column: pl.Series, target: ColumnType, fit: Fit) -> pl.Series:
    """Text that is not JSON is left for the server to read. `fit` fits the members."""
    texts = frames.to_text(column).alias("")
    is_json = starts_with(texts, "[" if target.element else "{")
    places = where(is_json & ~texts.str.contains(_LOWER_BOUND))
    if places.is_empty():
        return texts
    spell = _array_texts if target.element else _record_texts
    return placed(texts, places, spell(map_texts(texts[places], _if_json), target, fit))


def _if_json(text: str) -> str | None:
    if "NaN" in text or "Infinity" in text:  # Python writes them bare
        text = _STRING_OR_WORD.sub(lambda found: found[1] or f'"{found[0]}"', text)
    try:  # `suppress` would take longer than the rest
        # Only decoding finds half a surrogate pair, which no column holds.
        (_JSON_VALUE if "\\u" in text else _JSON_TEXT).decode(text)
    except (ValueError, RecursionError):
        return None
    return text


def _array_texts(arrays: pl.Series, target: ColumnType, fit: Fit, depth: int = 1) -> pl.Series:
    assert target.element
    entries, sizes = entries_of(arrays)
    # In an array of JSON, an inner list is an element and not a dimension.
    most = 1 if target.element.kind in ("json", "array") else _MOST_DIMENSIONS
    is_inner = starts_with(entries, "[") & (depth < most)
    members = _members(without(entries, is_inner), target.element, fit, "NULL")
    if len(inner := where(is_inner)):
        members = placed(members, inner, _array_texts(entries[inner], target, fit, depth + 1))
    separator = ";" if target.element.native == "box" else ","
    return "{" + regrouped(members, sizes).list.join(separator, ignore_nulls=False) + "}"


def _record_texts(texts: pl.Series, target: ColumnType, fit: Fit) -> pl.Series:
    """Values of a composite type or, without fields, of hstore."""

    def members(given: Iterable[Any], type_: ColumnType, null: str) -> list[Any]:
        return _members(map_texts(given, values.to_json), type_, fit, null).to_list()

    records = list(map(values.from_json, texts.fill_null("{}")))
    spelled: list[str | None]
    if target.fields is None:
        given = (part for record in records for pair in record.items() for part in pair)
        parts = iter(members(given, TEXT, "NULL"))
        spelled = [",".join(f"{next(parts)}=>{next(parts)}" for _ in record) for record in records]
    else:
        fields = dict(target.fields)
        columns = [members((r.get(n) for r in records), each, "") for n, each in fields.items()]
        spelled = [
            None if None in row or record.keys() - fields.keys() else f"({','.join(row)})"
            for record, *row in zip(records, *columns, strict=True)
        ]
    return only(pl.Series(spelled, dtype=pl.String), texts.is_not_null())


def _members(literals: pl.Series, type_: ColumnType, fit: Fit, null: str) -> pl.Series:
    """From its JSON, the quoted text of each element or field. A misfit gives null."""
    if type_.kind == "json":
        texts = map_texts(literals, respelled)
    elif type_.kind == "bytes":  # our JSON has base64, and PostgreSQL's has its own notation
        texts = unquoted(literals)
        decoded = "\\x" + texts.str.decode("base64", strict=False).bin.encode("hex")
        texts = only(texts, texts.str.starts_with("\\x")).fill_null(decoded)
    else:
        texts = frames.to_text(fit(unquoted(literals), type_))
    if type_.kind == "instant":
        texts = texts.str.replace(r"^\d{4}-[\d-]+T[\d:.]+$", "${0}Z")
    if type_.kind not in NUMBERS:
        texts = '"' + texts.str.replace_many({"\\": "\\\\", '"': '\\"'}) + '"'
    return texts.zip_with(literals.is_not_null(), repeated(null, len(texts), pl.String))
