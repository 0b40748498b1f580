"""Proves text well-formed, as polars misreads any other silently."""

from __future__ import annotations

import polars as pl

from dataloader_sources.csv.head import Layout

MAX_PROVEN_COLUMNS = 1500
"""Beyond this the regex outgrows its engine's cache, and is slower than the `csv` module."""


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
