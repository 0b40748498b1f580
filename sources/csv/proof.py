"""Proves text well-formed, as polars misreads any other silently.

`read_sound` is the cheap proof, and says only yes or no. The regex also says where damage begins.
"""

from __future__ import annotations

import codecs
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from dataloader.frames.series import codes_of

from ..table import MAX_COLUMNS
from .head import Layout
from .records import Dialect

MAX_PROVEN_COLUMNS = 1500
"""Beyond this the regex outgrows its engine's cache, and is slower than the `csv` module."""
_NEVER_IN_UTF_8 = b"\xff"


class Sound(NamedTuple):
    rows: pl.DataFrame
    length: int
    lines: int


def parse(
    data: bytes, dialect: Dialect, header: bool = False, ragged: bool = False
) -> pl.DataFrame:
    return pl.read_csv(
        data,
        has_header=header,
        separator=dialect.delimiter,
        quote_char=dialect.quote,
        eol_char=dialect.line_end.decode(),
        infer_schema=False,
        empty_string_is_null=False,
        truncate_ragged_lines=ragged,
    )


def read_sound(data: bytes, layout: Layout) -> Sound | None:
    """The whole records of `data`, which ends with a line, if every one is well-formed.

    With every quote in its place polars cuts the cells rightly, and it refuses a row that has too
    many. What it pads, skips or drops then shows as a difference in length.
    """
    dialect = layout.dialect
    if dialect.spaced or layout.spare or (dialect.escape and dialect.escape.encode() in data):
        return None
    if data.startswith(codecs.BOM_UTF8):  # polars drops it, which would hide three padded cells
        return None
    codes = codes_of(data)
    is_quote = _is_any(codes, dialect.quote or _NEVER_IN_UTF_8)
    if dialect.quote and is_quote.sum() % 2:
        data = data[: _end_outside_quotes(data, dialect.quote.encode(), dialect.line_end)]
        codes, is_quote = codes.head(len(data)), is_quote.head(len(data))
    if (
        not data
        or data.count(dialect.delimiter.encode(), 0, data.find(dialect.line_end)) > MAX_COLUMNS
    ):
        return None
    other = b"\n" if dialect.line_end == b"\r" else b"\r"
    quotes = _quote_bytes(codes, is_quote, dialect)
    returns = _paired_returns(codes, is_quote, other) if other in data else 0
    if quotes is None or returns is None:
        return None
    lines = int(_is_any(codes, dialect.line_end).sum())
    del codes
    try:
        rows = parse(data, dialect)
    except (pl.exceptions.PolarsError, OSError):  # OSError: text that begins as zlib data does
        return None
    content = pl.concat(rows.get_columns(), rechunk=False).str.len_bytes().sum()
    marks = rows.height * rows.width + quotes + returns
    if rows.width != len(layout.header) or content + marks != len(data):
        return None
    return Sound(rows, len(data), lines)


def _end_outside_quotes(data: bytes, quote: bytes, line_end: bytes) -> int:
    """For a text with an odd number of quotes: where its last whole record ends."""
    end, is_inside = len(data), True
    while is_inside:
        start = data.rfind(line_end, 0, end - 1) + 1
        end, is_inside = start, data.count(quote, start, end) % 2 == 0
    return end


def _quote_bytes(codes: pl.Series, is_quote: pl.Series, dialect: Dialect) -> int | None:
    """How many quotes are not content, or None if one is neither doubled nor at a cell's edge."""
    if not dialect.quote or not is_quote.any():
        return 0
    before = codes.head(-1).filter(is_quote.slice(1))
    # Quotes open and close by turns. One that is the first byte has none before it.
    before_opening = before.gather_every(2, int(is_quote[0]))
    after_closing = codes.slice(1).filter(is_quote.head(-1)).gather_every(2, 1)
    edges = (dialect.delimiter, dialect.line_end, dialect.quote)
    if not (_is_any(before_opening, *edges).all() and _is_any(after_closing, *edges, "\r").all()):
        return None
    return int(is_quote.sum()) - int(_is_any(before_opening, dialect.quote).sum())


def _paired_returns(codes: pl.Series, is_quote: pl.Series, other: bytes) -> int | None:
    """How many records end in CRLF, or None if the `other` line end is used in another way."""
    is_mark = is_quote | _is_any(codes, other)
    quotes = is_quote.filter(is_mark)
    is_outside = ~quotes & (quotes.cum_sum() % 2 == 0)
    following = codes.slice(1).filter(is_mark.head(-1)).filter(is_outside)
    are_paired = following.is_empty() or (other == b"\r" and _is_any(following, "\n").all())
    return len(following) if are_paired else None


def _is_any(codes: pl.Series, *characters: str | bytes) -> pl.Series:
    return reduce(or_, (codes == ord(character) for character in characters))


def proof_pattern(layout: Layout) -> str | None:
    """A regex for the longest run of records that polars reads just as the `csv` module does."""
    dialect = layout.dialect
    marks = dialect.delimiter + (dialect.quote or "")
    is_aligned = dialect.spaced and dialect.delimiter == " "
    if len(dialect.delimiter) > 1 or is_aligned:
        return None
    if not marks.isascii() or len(layout.header) > MAX_PROVEN_COLUMNS:
        return None
    delimiter, quote, escape = (
        f"\\x{{{ord(mark):x}}}" if mark else ""
        for mark in (dialect.delimiter, dialect.quote, dialect.escape)
    )
    special = rf"{delimiter}{quote}{escape}\r\n"
    cell = f"(?:[^ {special}][^{special}]*)?" if dialect.spaced else f"[^{special}]*"
    if quote:
        cell = f"(?:{quote}(?:[^{quote}{escape}]|{quote}{quote})*{quote}|{cell})"
    most = len(layout.header) - 1
    fewest = most if layout.spare else layout.needed - 1
    record = f"{cell}(?:{delimiter}{cell}){{{fewest},{most}}}{delimiter * layout.spare}"
    ending = r"\r?\n" if dialect.line_end == b"\n" else r"\r"
    return rf"\A(?:(?:{record})?{ending})*"


def proven_length(pattern: str, data: bytes) -> int:
    """How many bytes at the start of `data` are whole, well-formed records."""
    rest = pl.first().cast(pl.String).str.replace(pattern, "").str.len_bytes()
    return len(data) - int(pl.Series([data]).to_frame().select(rest).item())
