"""Reads small files as one, where it is proven that each gives just what it would alone."""

from __future__ import annotations

import io
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from dataloader.files import DataFile
from dataloader.files.gathering import Gathered
from dataloader.frames import Chunk

from ..table import Table, looks_like_totals
from .body import line_numbers, to_chunk
from .head import sure_layout
from .proof import proof_pattern, read_sound
from .text import DOS_END_OF_FILE, Text, is_utf8

_FIRST_LINE = 2


def read_together(files: Sequence[DataFile], args: Namespace) -> Gathered | None:
    first = files[0].content
    head = first[: first.find(b"\n") + 1]
    if args.csv_footer_lines or not all(file.content.startswith(head) for file in files):
        return None
    bodies = [file.content[len(head) :].rstrip(b"\r\n") for file in files]
    filled = list(filter(None, bodies))
    data = b"\n".join([*filled, b""])
    text = Text(replace(files[0], stream=io.BytesIO(head)), args.csv_encoding)
    if not (text.may_be_utf8 and _is_plain_text(head) and _is_plain_text(data)):
        return None
    layout = sure_layout(text, args)
    if layout is None or proof_pattern(layout) is None:
        return None
    # A quote left open in one file must not be closed in the next.
    quote = (layout.dialect.quote or "").encode()
    if quote and any(body.count(quote) % 2 for body in filled):
        return None
    if (sound := read_sound(data, layout)) is None:
        return None
    lines = [body.count(b"\n") + 1 for body in filled]
    numbers = line_numbers(sound.rows, b"\n", lines, [_FIRST_LINE] * len(lines))
    starts = [row for row, number in enumerate(numbers) if number == _FIRST_LINE] + [len(numbers)]
    table = Table(layout.header, text.label, "--csv-footer-lines")
    chunk = table.tidy(to_chunk(sound.rows, layout.dialect, numbers.copy), last=False)
    if chunk.rows.height < len(numbers) or _may_end_in_totals(chunk, starts):
        return None
    heights = (end - start for start, end in pairwise(starts))
    return Gathered(chunk, [next(heights) if body else 0 for body in bodies])


def _is_plain_text(data: bytes) -> bool:
    return b"\0" not in data and DOS_END_OF_FILE not in data and is_utf8(data)


def _may_end_in_totals(chunk: Chunk, starts: Sequence[int]) -> bool:
    last_rows = chunk.rows[[start - 1 for start in starts[1:]]]
    return any(map(looks_like_totals, last_rows.iter_rows()))
