"""Reads many records at once, and makes no Python value of what they hold.

msgspec checks the text, `index` finds the values in it, and `literals` types them. None of them
rounds a number or drops a key on the way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from typing import NamedTuple

import msgspec
import polars as pl

from dataloader.formats.json.index import Index, Spans
from dataloader.formats.json.literals import STAND_INS, column_of
from dataloader.frames import distinct_names
from dataloader.frames.series import frame_of, nulls, row_numbers, where, without

_MOST_CELLS = 2_000_000
_MAX_DEPTH = 20
_SAMPLE_KEYS = 300
_QUOTE, _OPEN, _NULL = b'"{n'
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])
_LINES = msgspec.json.Decoder(msgspec.Raw)
_FAULTS = (ValueError, ArithmeticError, RecursionError, pl.exceptions.ComputeError)
_BETWEEN_OBJECTS = re.compile(rb"(?s:.*)\}(?=\s*,\s*\{)")
_BALANCED = r'[^"{}]|"(?:[^"\\]|\\.)*"'
for _ in range(_MAX_DEPTH):
    _BALANCED = rf'[^"{{}}]|"(?:[^"\\]|\\.)*"|\{{(?:{_BALANCED})*\}}'
_LEADING_OBJECTS = rf"^(?:[ \t\n]*,[ \t\n]*\{{(?:{_BALANCED})*\}})*"
_NOT_FINITE = re.compile(rb"(NaN(?<!-NaN)|Infinity)(?=\s*[,\]}])")


_Path = tuple[tuple[int, str], ...]
"""The keys that lead to a column, each with its place in the order of first use."""


class Block(NamedTuple):
    """The whole, valid values that a text begins with."""

    data: bytes = b""
    height: int = 0
    given: bytes = b""
    """As the text has them."""


class Parsed(NamedTuple):
    rows: pl.DataFrame
    lines: Sequence[int]
    """Each row's line, counted from 0."""
    line_ends: int


def leading_lines(data: bytes) -> Block:
    """`data` starts at a record."""
    return all_lines(data[: data.rfind(b"\n") + 1])


def all_lines(data: bytes) -> Block:
    return _checked(data, _LINES.decode_lines)


def leading_entries(data: bytes) -> Block:
    """`data` starts after an entry of an array."""
    # The last comma between objects may lie within an entry, and only then are brackets matched.
    for find_end in (_last_gap, _last_closed):
        given = data[: find_end(data)]
        if (block := _checked(b"".join([b"[0 ", given, b"]"]), _ENTRIES.decode)).height > 1:
            return Block(block.data[2:-1], block.height - 1, given)
    return Block()


def all_entries(array: bytes) -> Block:
    """Empty, unless the text is one array from its first byte to its last."""
    block = _checked(array, _ENTRIES.decode)
    return block._replace(data=block.data[1:-1])


def _checked(data: bytes, decode: Callable[[bytes], Sized]) -> Block:
    for spell in (bytes, _with_stand_ins):
        with suppress(*_FAULTS):
            spelled = spell(data)
            return Block(spelled, len(decode(spelled)), data)
    return Block()


def _last_gap(data: bytes) -> int:
    gap = _BETWEEN_OBJECTS.match(data)
    return gap.end() if gap else 0


def _last_closed(data: bytes) -> int:
    text = pl.Series([data.decode("latin-1")])  # a character for each byte
    with suppress(*_FAULTS):
        return int(text.str.extract(_LEADING_OBJECTS, 0).str.len_chars().item())
    return 0


def _with_stand_ins(data: bytes) -> bytes:
    """With a valid number in place of each NaN and Infinity."""
    pieces, quotes = _NOT_FINITE.split(data), 0
    for at in range(1, len(pieces), 2):
        quotes += pieces[at - 1].replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
        if quotes % 2 == 0:
            pieces[at] = STAND_INS[pieces[at].decode()].encode()
    return b"".join(pieces)


def parse(block: Block, *, flattens: bool = True) -> Parsed | None:
    """None if a record needs a message, or if the records share too few keys for one frame.

    Unless it `flattens`, an object within a record is one value.
    """
    with suppress(*_FAULTS, pl.exceptions.OutOfBoundsError):  # a string alone has no neighbours
        index = Index(block.data)
        records = index.containers(1)
        if not 0 < block.height == (index.codes[records.starts] == _OPEN).sum():
            return None
        columns = dict(sorted(_columns(index, block.height, flattens).items()))
        names = [".".join(key for _, key in path) for path in columns]
        if names and names == distinct_names(names):
            rows = frame_of(dict(zip(names, columns.values(), strict=True)))
            line_ends = index.line_ends()
            lines = line_ends.search_sorted(records.starts)
            is_steady = (lines - lines[0]).equals(row_numbers(len(lines)))
            numbers = range(lines[0], lines[0] + len(lines)) if is_steady else lines.to_list()
            return Parsed(rows, numbers, len(line_ends))
    return None


def _columns(index: Index, height: int, flattens: bool) -> dict[_Path, pl.Series]:
    """Works on all the objects of one depth at once, however many columns they fill."""
    columns: dict[_Path, pl.Series] = {}
    parents: list[_Path] = [()]
    # For each container of this depth, its cell among the parents' columns, if it is flattened.
    homes = row_numbers(height)
    for depth in range(1, _MAX_DEPTH + 1):
        members = index.members(depth)
        if homes.has_nulls():
            members = members.filter(homes.is_not_null()[members.owners])
        paths, cells = _cells(index.texts(members.keys), homes[members.owners], parents, height)
        starts = members.values.starts
        openers = index.codes[starts]
        inner = where(openers == _OPEN) if flattens else row_numbers(0)
        inner = inner.filter(index.are_filled(starts[inner]))
        table = nulls(len(paths) * height, pl.UInt32).scatter(cells, row_numbers(len(cells)))
        if table.count() < len(cells):
            raise ValueError("a key is repeated")
        table.scatter(cells[inner], None)
        literals, openers = _literals(index, members.values, openers, table)
        for number, path in enumerate(paths):
            part = (number * height, height)
            if table.slice(*part).count():
                columns[path] = column_of(literals.slice(*part), openers.slice(*part), depth)
        if inner.is_empty():
            return columns
        containers = index.containers(depth + 1).starts
        homes = nulls(len(containers), pl.UInt32)
        homes, parents = homes.scatter(containers.search_sorted(starts[inner]), cells[inner]), paths
    raise RecursionError


def _cells(
    keys: pl.Series, homes: pl.Series, parents: list[_Path], height: int
) -> tuple[list[_Path], pl.Series]:
    """The columns that the members fill, and each one's cell, counted column after column."""
    names, numbers = _numbered(keys)
    pairs = list(range(len(names)))
    if len(parents) * len(names) > _MOST_CELLS:
        raise ValueError("most cells would be empty")
    if len(parents) > 1:
        numbers += homes // height * len(names)
        used = numbers.unique(maintain_order=True)
        places = nulls(len(parents) * len(names), pl.UInt32).scatter(used, row_numbers(len(used)))
        pairs, numbers, homes = used.to_list(), places[numbers], homes % height
    if len(pairs) * height > _MOST_CELLS:
        raise ValueError("most cells would be empty")
    paths = [
        (*parents[pair // len(names)], (number, names[pair % len(names)]))
        for number, pair in enumerate(pairs)
    ]
    return paths, numbers * height + homes


def _literals(
    index: Index, values: Spans, openers: pl.Series, table: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """What `column_of` takes, for each cell. `table` has the number of its value."""
    is_text = openers == _QUOTE
    is_escaped = is_text & index.have_escapes(values)
    quotes = (is_text & ~is_escaped).cast(pl.UInt32)
    table = without(table, (openers == _NULL)[table])
    given = table.drop_nulls()
    literals = index.texts(Spans(values.starts + quotes, values.ends - quotes).take(given))
    if is_escaped.any():
        places = where(is_escaped[given])
        literals.scatter(places, literals[places].str.json_decode(pl.String))
    if table.has_nulls():  # gathering an empty cell costs far less than cutting one out
        ranks = nulls(len(openers), pl.UInt32).scatter(given, row_numbers(len(given)))
        literals = literals[ranks[table]]
    return literals, openers[table]


def _numbered(keys: pl.Series) -> tuple[list[str], pl.Series]:
    """The names in the order of their first use, and each key's place among them."""
    for sample in (keys[:_SAMPLE_KEYS].to_list, lambda: keys.unique(maintain_order=True).to_list()):
        spellings = list(dict.fromkeys(sample()))
        numbers = keys.cast(pl.Enum(spellings), strict=False)
        if not numbers.has_nulls():
            break
    names = [msgspec.json.decode(f'"{one}"') if "\\" in one else one for one in spellings]
    if len(set(names)) < len(names):
        raise ValueError("a key has two spellings")
    return names, numbers.to_physical().cast(pl.UInt32)
