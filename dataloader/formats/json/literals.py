"""Valid JSON values, each as it was written, as the column that parsing them one by one gives.

Raises ValueError, ArithmeticError or RecursionError for a value that makes its record a reject.
"""

from __future__ import annotations

import math
import os
from functools import cache

import msgspec
import polars as pl

from dataloader.formats.json.records import MAX_DEPTH, check_depth
from dataloader.frames import KIND, TEXT
from dataloader.values import encode, exact_number, to_json

_UNHEARD_OF = f"E{int.from_bytes(os.urandom(16))}"
STAND_INS = {"NaN": f"0{_UNHEARD_OF}", "Infinity": f"1{_UNHEARD_OF}"}
"""Valid numbers that no input has, for what Python writes and JSON lacks."""
_NOT_FINITE = {number: float(name) for name, number in STAND_INS.items()}
_NOT_FINITE[f"-1{_UNHEARD_OF}"] = -math.inf

# By first character. A family's values sort next to each other.
_FAMILIES = {'"': "text", "[": "list", "f": "bool", "t": "bool", "{": "object"}
_FAMILIES |= dict.fromkeys("-0123456789", "number")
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


def column_of(literals: pl.Series, depth: int) -> pl.Series:
    """`literals` hold no `null`. They lie `depth` levels down."""
    if not literals.count():
        return pl.Series(dtype=pl.Null).clear(len(literals))
    first, last = (_FAMILIES[str(end)[0]] for end in (literals.min(), literals.max()))
    if first == last:
        return _narrowest(literals, first, depth)
    families = literals.str.head(1).replace_strict(_FAMILIES)
    kinds, texts = literals.clear(len(literals)), literals.clear(len(literals))
    for family in families.drop_nulls().unique():
        places = (families == family).arg_true()
        cells = _cells(literals.gather(places), family, depth)
        kinds, texts = kinds.scatter(places, cells[0]), texts.scatter(places, cells[1])
    return _mixed(kinds, texts)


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
    return _mixed(kinds, texts)


def _mixed(kinds: pl.Series, texts: pl.Series) -> pl.Series:
    pairs = kinds.alias(KIND).to_frame().hstack([texts.alias(TEXT)])
    if not texts.has_nulls():
        return pairs.to_struct()
    return pairs.select(pl.when(pl.col(TEXT).is_not_null()).then(pl.struct(KIND, TEXT))).to_series()


def _cells(literals: pl.Series, family: str, depth: int) -> tuple[pl.Series, pl.Series]:
    """The kind and the text of each value of one family."""
    if family == "number":
        return _numbers(literals)
    if family == "text":
        literals = literals.str.json_decode(pl.String)
    elif family != "bool":
        family, literals = "json", _compact(literals, depth)
    return _one(family).new_from_index(0, len(literals)), literals


@cache
def _one(kind: str) -> pl.Series:
    return pl.Series([kind])


def _numbers(literals: pl.Series) -> tuple[pl.Series, pl.Series]:
    floats = literals.cast(pl.Float64)
    sizes = floats.abs()
    # Outside these bounds Python writes an exponent, and not as polars does.
    is_plain = ((sizes >= 1e-4) & (sizes < 1e16)) | (sizes == 0)
    places = (~(is_plain & (floats.cast(pl.String) == literals))).arg_true()
    kinds = _one("float").new_from_index(0, len(literals))
    if places.is_empty():
        return kinds, literals
    others = literals.gather(places).to_frame().select_seq(_KIND_OF_OTHER_NUMBER).to_series()
    kinds, places = kinds.scatter(places, others), places.filter(others == "respelled")
    if places.is_empty():
        return kinds, literals
    cells = map(encode, map(_number, literals.gather(places).to_list()))
    new_kinds, texts = map(pl.Series, zip(*cells, strict=True))
    return kinds.scatter(places, new_kinds), literals.clone().scatter(places, texts)


def _number(literal: str) -> object:
    if literal.lstrip("-").isdigit():
        return int(literal)
    return _NOT_FINITE[literal] if literal in _NOT_FINITE else exact_number(literal)


def _fraction(literal: str) -> msgspec.Raw:
    is_plain = "e" not in literal and "E" not in literal and len(literal) <= _LONGEST_PLAIN
    return msgspec.Raw(literal if is_plain else to_json(_number(literal)))


def _compact(literals: pl.Series, depth: int) -> pl.Series:
    """Lists as `values.to_json` spells them."""
    without_spaces = _text.str.replace_many([" ", "\t", "\n"], [""])
    is_respelled, texts = literals.to_frame().select(a=_IS_RESPELLED_LIST, b=without_spaces)
    if not is_respelled.any():
        return texts
    places = is_respelled.arg_true()
    given = literals.gather(places).to_list()
    written = f"[{','.join(given)}]"
    lists = msgspec.json.Decoder(float_hook=_fraction).decode(written)
    for text, entries in zip(given, lists, strict=True):
        if len(text) > MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH - depth:
            check_depth(entries, depth + 1)
    compact = msgspec.json.Encoder().encode_lines(lists).decode()
    if "{" in written and compact.count('"') != written.count('"') + written.count(r"\u0022"):
        raise ValueError("a key is repeated")
    return texts.scatter(places, pl.Series(compact.split("\n")[:-1]))
