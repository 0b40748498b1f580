"""Valid JSON values, each as it was written, as the column that parsing them one by one gives.

Raises ValueError, ArithmeticError or RecursionError for a value that makes its record a reject.
"""

from __future__ import annotations

import math
import os
from typing import cast

import msgspec
import polars as pl

from dataloader.formats.json.records import MAX_DEPTH, check_depth
from dataloader.frames.columns import mixed
from dataloader.frames.series import is_empty, nulls, repeated, where
from dataloader.values import encode, exact_number, to_json

_UNHEARD_OF = f"E{int.from_bytes(os.urandom(16))}"
STAND_INS = {"NaN": f"0{_UNHEARD_OF}", "Infinity": f"1{_UNHEARD_OF}"}
"""Valid numbers that no input has, for what Python writes and JSON lacks."""
_NOT_FINITE = {number: float(name) for name, number in STAND_INS.items()}
_NOT_FINITE[f"-1{_UNHEARD_OF}"] = -math.inf

# By first byte. Those of a family lie next to each other.
_FAMILIES = dict(zip(b'"[ft{', ("text", "list", "bool", "bool", "object"), strict=True))
_FAMILIES |= dict.fromkeys(b"-0123456789", "number")
_STRINGS_ONLY = r'^\[(?:"(?:[^"\\]|\\.)*",?)*\]$'
_LONGEST_PLAIN = 1000
"""`values.encode` may spell a longer number with an exponent."""

_text = pl.first()
_KIND_OF_OTHER_NUMBER = (
    pl.when(_text.str.contains("[eE]") | (_text == "-0") | (_text.str.len_bytes() > _LONGEST_PLAIN))
    .then(pl.lit("respelled"))
    .when(_text.str.contains(".", literal=True))
    .then(pl.lit("decimal"))
    .otherwise(pl.lit("int"))
)
# In a flat list of plain numbers and truths, only the spaces differ from `values.to_json`.
_IS_RESPELLED_LIST = _text.str.contains(r'["{]|[0-9][eE]|-0[^.]|(?s:.)\[|[0-9]{40}')


def column_of(literals: pl.Series, openers: pl.Series, depth: int) -> pl.Series:
    """`literals` lie `depth` levels down, and hold no `null`. Their strings are decoded already.

    `openers` are their first bytes as they were written.
    """
    if is_empty(literals):
        return nulls(len(literals), pl.Null)
    first, last = (_FAMILIES[cast(int, end)] for end in (openers.min(), openers.max()))
    if first == last:
        return _narrowest(literals, first, depth)
    families = openers.replace_strict(_FAMILIES)
    kinds, texts = nulls(len(literals)), nulls(len(literals))
    for family in families.drop_nulls().unique():
        places = where(families == family)
        cells = _cells(literals[places], family, depth)
        kinds, texts = kinds.scatter(places, cells[0]), texts.scatter(places, cells[1])
    return mixed(kinds, texts)


def _narrowest(literals: pl.Series, family: str, depth: int) -> pl.Series:
    """As `frames.to_column` chooses."""
    if family == "number":
        integers = literals.cast(pl.Int64, strict=False)
        if integers.null_count() == literals.null_count():
            return integers
    kinds, texts = _cells(literals, family, depth)
    if family == "text":
        return texts
    if family == "bool":
        return texts == "true"
    if family == "number" and (kinds == "float").all():
        return texts.cast(pl.Float64)
    is_of_texts = family == "list" and str(texts.min())[1] in '"]'
    if is_of_texts and texts.str.contains(_STRINGS_ONLY).all():
        return texts.str.json_decode(pl.List(pl.String))
    return mixed(kinds, texts)


def _cells(literals: pl.Series, family: str, depth: int) -> tuple[pl.Series, pl.Series]:
    """The kind and the text of each value of one family."""
    if family == "number":
        return _numbers(literals)
    if family not in ("text", "bool"):
        family, literals = "json", _compact(literals, depth)
    return repeated(family, len(literals), pl.String), literals


def _numbers(literals: pl.Series) -> tuple[pl.Series, pl.Series]:
    floats = literals.cast(pl.Float64)
    # Outside these bounds Python writes an exponent, and not as polars does.
    is_plain = ((floats >= 1e-4) | (floats <= -1e-4) | (floats == 0)) & (floats < 1e16)
    is_plain &= floats > -1e16
    places = where(~(is_plain & (floats.cast(pl.String) == literals)))
    kinds = repeated("float", len(literals), pl.String)
    if places.is_empty():
        return kinds, literals
    others = literals[places].to_frame().select_seq(_KIND_OF_OTHER_NUMBER).to_series()
    kinds, places = kinds.scatter(places, others), places.filter(others == "respelled")
    if places.is_empty():
        return kinds, literals
    cells = map(encode, map(_number, literals[places].to_list()))
    new_kinds, texts = map(pl.Series, zip(*cells, strict=True))
    return kinds.scatter(places, new_kinds), literals.clone().scatter(places, texts)


def _number(literal: str) -> object:
    if literal.lstrip("-").isdigit():
        return int(literal)
    return _NOT_FINITE[literal] if literal in _NOT_FINITE else exact_number(literal)


def _fraction(literal: str) -> msgspec.Raw:
    is_plain = "e" not in literal and "E" not in literal and len(literal) <= _LONGEST_PLAIN
    return msgspec.Raw(literal if is_plain else to_json(_number(literal)))


_EXACT, _COMPACT = msgspec.json.Decoder(float_hook=_fraction), msgspec.json.Encoder()


def respelled(text: str) -> str:
    """Any JSON, as `values.to_json` spells it."""
    return _COMPACT.encode(_EXACT.decode(text)).decode()


def _compact(literals: pl.Series, depth: int) -> pl.Series:
    """Lists as `values.to_json` spells them."""
    without_spaces = _text.str.replace_many([" ", "\t", "\n"], [""])
    is_respelled, texts = literals.to_frame().select(a=_IS_RESPELLED_LIST, b=without_spaces)
    if not is_respelled.any():
        return texts
    places = where(is_respelled)
    given = literals[places].to_list()
    written = f"[{','.join(given)}]"
    lists = _EXACT.decode(written)
    for text, entries in zip(given, lists, strict=True):
        if len(text) > MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH - depth:
            check_depth(entries, depth + 1)
    compact = _COMPACT.encode_lines(lists).decode()
    if "{" in written and compact.count('"') != written.count('"') + written.count(r"\u0022"):
        raise ValueError("a key is repeated")
    return texts.scatter(places, pl.Series(compact.split("\n")[:-1]))
