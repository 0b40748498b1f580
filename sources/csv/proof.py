"""Proves text well-formed, as polars misreads any other silently.

`read_sound` is the cheap proof, and says only yes or no. The regex also says where damage begins.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import polars as pl

from ..table import MAX_COLUMNS
from .head import Layout
from .records import Dialect

MAX_PROVEN_COLUMNS = 1500
"""Beyond this the regex outgrows its engine's cache, and is slower than the `csv` module."""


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
    data, pieces = _split_at_quotes(data, dialect)
    if (
        not data
        or data.count(dialect.delimiter.encode(), 0, data.find(dialect.line_end)) > MAX_COLUMNS
    ):
        return None
    quotes_fit, doubled_quotes, inner_lines = pieces.to_frame().select(_quote_facts(dialect)).row(0)
    returns = _paired_returns(data, pieces, dialect) if quotes_fit else None
    if returns is None:
        return None
    try:
        rows = parse(data, dialect)
    except (pl.exceptions.PolarsError, OSError):  # OSError: text that begins as zlib data does
        return None
    cells = rows.select(pl.all().str.len_bytes().sum()).row(0)
    marks = rows.height * rows.width + returns + len(pieces) - 1 - doubled_quotes
    if rows.width != len(layout.header) or sum(cells) + marks != len(data):
        return None
    return Sound(rows, len(data), rows.height + inner_lines)


def _split_at_quotes(data: bytes, dialect: Dialect) -> tuple[bytes, pl.Series]:
    """The text up to its last line end outside quotes, and its pieces: out and in by turns."""
    whole = pl.Series([data]).cast(pl.String)
    if not dialect.quote or dialect.quote.encode() not in data:
        return data, whole
    pieces: pl.Series = whole.str.split(dialect.quote)[0]
    quote, quotes, end = dialect.quote.encode(), len(pieces) - 1, len(data)
    if quotes % 2 == 0:
        return data, pieces
    while quotes % 2:
        start = data.rfind(dialect.line_end, 0, end - 1) + 1
        quotes, end = quotes - data.count(quote, start, end), start
    last = data[data.rfind(quote, 0, end) + 1 : end].decode()
    return data[:end], pieces.head(quotes).append(pl.Series([last]))


@cache
def _quote_facts(dialect: Dialect) -> list[pl.Expr]:
    """Whether each quote begins or ends a cell or is doubled; how many are; the lines inside."""
    piece, ends = pl.first(), (dialect.delimiter, dialect.line_end.decode())
    closed = pl.any_horizontal(piece == "", *map(piece.str.starts_with, {*ends, "\r"}))
    opened = pl.any_horizontal(piece == "", *map(piece.str.ends_with, ends))
    # The pieces outside quotes are picked from the answers, as picking text would copy it.
    # The first of them follows no quote.
    return [
        (closed.gather_every(2, 2).all() & opened.gather_every(2).all()).alias("fit"),
        (piece == "").gather_every(2, 2).sum().alias("doubled"),
        piece.gather_every(2, 1).str.count_matches(f"[{ends[1]}]").sum().alias("lines"),
    ]


def _paired_returns(data: bytes, pieces: pl.Series, dialect: Dialect) -> int | None:
    """How many records end in CRLF, or None if some end in another way than the dialect's."""

    def count(pattern: str) -> int:
        return int(pieces.str.count_matches(pattern).gather_every(2).sum())

    other = b"\n" if dialect.line_end == b"\r" else b"\r"
    strays = count(f"[{other.decode()}]") if other in data else 0
    return strays if not strays or (other == b"\r" and strays == count("\r\n")) else None


def proof_pattern(layout: Layout) -> str | None:
    """A regex for the longest run of records that polars reads just as the `csv` module does."""
    dialect = layout.dialect
    marks = dialect.delimiter + (dialect.quote or "")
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
    record = f"{cell}(?:{delimiter}{cell}){{{len(layout.header) - 1}}}{delimiter * layout.spare}"
    ending = r"\r?\n" if dialect.line_end == b"\n" else r"\r"
    return rf"\A(?:(?:{record})?{ending})*"


def proven_length(pattern: str, data: bytes) -> int:
    """How many bytes at the start of `data` are whole, well-formed records."""
    rest = pl.first().cast(pl.String).str.replace(pattern, "").str.len_bytes()
    return len(data) - int(pl.Series([data]).to_frame().select(rest).item())
