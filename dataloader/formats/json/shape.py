"""Reads many records at once, and makes no Python value of what they hold.

msgspec checks each record and cuts it into its values as they were written. polars splits these
into columns, which `literals` types. Neither rounds a number or drops a key on the way.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import polars as pl

from dataloader.formats.json.literals import STAND_INS, column_of
from dataloader.frames import distinct_names

Record = Any
"""The UTF-8 of one JSON value, in bytes or a `msgspec.Raw`."""

_MOST_CELLS = 2_000_000
_MAX_DEPTH = 20
_SAMPLE = 100
_NEXT_CELL, _NEXT_ROW = "\x01", "\x02"  # JSON has no bare control characters
_ABSENT = msgspec.Raw(b"")
_NULL, _NO_MEMBERS = pl.Series([None], dtype=pl.String), pl.Series(["{}"])
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_FAULTS = (ValueError, ArithmeticError, RecursionError, pl.exceptions.ComputeError)
_BETWEEN_OBJECTS = re.compile(r"(?s:.*)\}(?=\s*,\s*\{)")
_BALANCED = r'[^"{}]|"(?:[^"\\]|\\.)*"'
for _ in range(_MAX_DEPTH):
    _BALANCED = rf'[^"{{}}]|"(?:[^"\\]|\\.)*"|\{{(?:{_BALANCED})*\}}'
_LEADING_OBJECTS = rf"^(?:[ \t\n]*,[ \t\n]*\{{(?:{_BALANCED})*\}})*"
_NOT_FINITE = re.compile(rb"(NaN(?<!-NaN)|Infinity)(?=\s*[,\]}])")


class Block(NamedTuple):
    """The whole records that a text begins with."""

    records: Sequence[Record] = ()
    length: int = 0
    """The characters that they take."""
    lines: Sequence[int] = ()
    """Each one's line, counted from 0."""
    line_ends: int | None = None


def leading_lines(text: str) -> Block:
    """`text` starts at a record."""
    with suppress(*_FAULTS):
        lines = io.BytesIO(text.encode()).readlines()
        if not text.endswith("\n"):
            del lines[-1:]
        filled: Sequence[int] = range(count := len(lines))
        if any(map(bytes.isspace, lines)):
            filled = [number for number, line in enumerate(lines) if line.strip(b" \t\n")]
            lines = [lines[number] for number in filled]
        return Block(lines, text.rfind("\n") + 1, filled, count)
    return Block()


def leading_entries(text: str) -> Block:
    """`text` starts after an entry of an array."""
    # The last comma between objects may lie within an entry, and only then are brackets matched.
    for find_end in (_last_gap, _last_closed):
        length = find_end(text)
        if records := all_entries(f"[0 {text[:length]}]").records[1:]:
            return Block(records, length)
    return Block()


def all_entries(array: str) -> Block:
    """No records, unless the text is one array."""
    for spell in (bytes, _with_stand_ins):
        with suppress(*_FAULTS):
            return Block(_ENTRIES.decode(spell(array.encode())), len(array))
    return Block()


def _last_gap(text: str) -> int:
    gap = _BETWEEN_OBJECTS.match(text)
    return gap.end() if gap else 0


def _last_closed(text: str) -> int:
    with suppress(*_FAULTS):
        return int(pl.Series([text]).str.extract(_LEADING_OBJECTS, 0).str.len_chars().item())
    return 0


def _with_stand_ins(record: Record) -> bytes:
    """With a valid number in place of each NaN and Infinity."""
    pieces, quotes = _NOT_FINITE.split(record), 0
    for at in range(1, len(pieces), 2):
        quotes += pieces[at - 1].replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
        if quotes % 2 == 0:
            pieces[at] = STAND_INS[pieces[at].decode()].encode()
    return b"".join(pieces)


class Shape:
    """The keys that records have had so far, and the shapes of the objects within."""

    def __init__(self, depth: int = 1, *, flattens: bool = True) -> None:
        """Unless it `flattens`, an object within a record is one value."""
        self._depth, self._flattens = depth, flattens
        self._inner: dict[str, Shape] = {}
        self._expect([])

    def parse(self, records: Sequence[Record]) -> pl.DataFrame | None:
        """None if a record needs a message, or if the records share too few keys for one frame."""
        with suppress(*_FAULTS):
            try:
                columns = list(self._columns(records))
            except msgspec.DecodeError:
                columns = list(self._columns(list(map(_with_stand_ins, records))))
            names = [name for name, _ in columns]
            if names and names == distinct_names(names):
                return pl.DataFrame([column.alias(name) for name, column in columns])
        return None

    def _columns(self, records: Sequence[Record]) -> Iterator[tuple[str, pl.Series]]:
        if self._depth > _MAX_DEPTH:
            raise RecursionError
        for key, literals in self._literals(records).items():
            has_objects = self._flattens and str(literals.max()).startswith("{")  # they sort last
            if has_objects and (is_filled := literals.str.contains(r'^\{\s*"')).any():
                objects = literals.zip_with(is_filled, _NO_MEMBERS).cast(pl.Binary)
                if key not in self._inner:
                    self._inner[key] = Shape(self._depth + 1)
                for name, column in self._inner[key]._columns(objects.to_list()):
                    yield f"{key}.{name}", column
                if is_filled.all():
                    continue
                literals = _without(literals, is_filled)
            yield key, column_of(literals, self._depth)

    def _literals(self, records: Sequence[Record]) -> dict[str, pl.Series]:
        """By key, each record's value as it was written, or null."""
        if not self._keys:
            self._learn(records[:_SAMPLE])
        try:
            rows = self._rows(records)
        except msgspec.ValidationError:
            self._learn(records)
            rows = self._rows(records)
        if not self._keys:
            return {}
        cells = pl.read_csv(
            rows,
            has_header=False,
            separator=_NEXT_CELL,
            eol_char=_NEXT_ROW,
            quote_char=None,
            schema=self._schema,
        )
        given = {key: one for key, one in zip(self._keys, cells, strict=False) if one.count()}
        # msgspec keeps the last value of a repeated key, so the other's quotes would be missing.
        members = sum(one.count() for one in given.values())
        if _quotes(b"".join(records)) != _quotes(rows) + 2 * members:
            raise ValueError("a key is repeated")
        return {key: _without(one, one == "null") for key, one in given.items()}

    def _rows(self, records: Sequence[Record]) -> bytes:
        if len(self._keys) * len(records) > _MOST_CELLS:
            raise ValueError("most cells would be empty")
        cells = map(msgspec.structs.astuple, map(self._decoder.decode, records))
        # One more cell keeps a record without values from being a blank line.
        end = (_NEXT_CELL + _NEXT_ROW).encode()
        return end.join(chain(map(_NEXT_CELL.encode().join, cells), [b""]))

    def _learn(self, records: Sequence[Record]) -> None:
        self._expect(list(dict.fromkeys(chain(self._keys, *map(_MEMBERS.decode, records)))))

    def _expect(self, keys: list[str]) -> None:
        """Raises ValueError for a key with a quote or a backslash, which msgspec cannot match."""
        names = {f"key{number}": key for number, key in enumerate(keys)}
        fields: list[Any] = [(name, msgspec.Raw, _ABSENT) for name in names]
        record = msgspec.defstruct(
            "Record", fields, rename=names, forbid_unknown_fields=True, gc=False
        )
        self._keys, self._decoder = keys, msgspec.json.Decoder(record)
        self._schema = pl.Schema(dict.fromkeys([*names, "end"], pl.String))


def _quotes(text: bytes) -> int:
    """Six times as quick as `bytes.count`, and other threads can run meanwhile."""
    return int((pl.Series([text]).cast(pl.List(pl.UInt8))[0] == ord('"')).sum())


def _without(literals: pl.Series, mask: pl.Series) -> pl.Series:
    return _NULL.zip_with(mask, literals) if mask.any() else literals
