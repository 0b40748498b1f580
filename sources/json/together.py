"""Reads small JSON files as one chunk. Each is parsed by itself, so none can affect another."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple

from dataloader.errors import LoadError
from dataloader.files import DataFile
from dataloader.files.gathering import Gathered
from dataloader.formats.json.blocks import Block, all_entries, all_lines, parse
from dataloader.formats.json.reader import RecordReader, is_lines_name
from dataloader.formats.json.records import chunks_from_records
from dataloader.formats.json.scanner import JsonError, JsonText, TooLongError, with_plain_line_ends
from dataloader.formats.text import UTF_8, decode
from dataloader.frames import Chunk

_SAMPLE_FILES = 4
_SPACE = b" \t\n"


class _Records(NamedTuple):
    unit: str
    values: list[dict[str, Any]]
    numbers: Sequence[int]


def read_together(
    files: Sequence[DataFile], path: str | None, encoding: str | None
) -> Gathered | None:
    try:
        texts = [_text(file, encoding) for file in files]
    except (LoadError, UnicodeError):
        return None
    parsed: list[_Records] = []
    for file, text in zip(files, texts, strict=True):
        records = _records(text, path, file.name)
        if records is None or (parsed and records.unit != parsed[0].unit):
            return None
        parsed.append(records)
        if len(parsed) == _SAMPLE_FILES and not path and (alike := _like_sample(texts, parsed)):
            return alike
    values = [value for one in parsed for value in one.values]
    numbers = [number for one in parsed for number in one.numbers]
    try:
        chunk, *more = chunks_from_records(values, numbers, parsed[0].unit)
    except LoadError:
        return None
    chunk.originals = None
    return None if more else Gathered(chunk, [len(one.values) for one in parsed])


def _records(text: bytes, path: str | None, file_name: str) -> _Records | None:
    """The records of a file, or None if it has none or anything about it needs a message."""
    reader = RecordReader(
        JsonText(io.BytesIO(text).read), "", path, is_lines=is_lines_name(file_name)
    )
    values: list[Any] = []
    lines: list[int] = []
    try:
        unit, runs = reader.runs()
        for found, numbers in runs:
            values += found
            lines += numbers
    except (JsonError, TooLongError, LoadError):
        return None
    if set(map(type, values)) != {dict}:
        return None
    return _Records(unit, values, lines or range(1, len(values) + 1))


def _text(file: DataFile, encoding: str | None) -> bytes:
    text = decode(file.content, file.label, encoding or UTF_8).encode()
    return with_plain_line_ends(text)


def _like_sample(texts: list[bytes], sample: list[_Records]) -> Gathered | None:
    """All the records, if every file is laid out as the first ones."""
    unit = sample[0].unit
    is_one_each = unit == "line" and all(len(one.values) == 1 for one in sample)
    texts = [text.rstrip(_SPACE) for text in texts]
    if not all(text[:1] + text[-1:] == (b"{}" if unit == "line" else b"[]") for text in texts):
        return None
    if unit == "line" and not is_one_each:
        blocks = [all_lines(text + b"\n") for text in texts]
    else:
        blocks = [all_entries(b"[%b]" % text if is_one_each else text) for text in texts]
    heights = [block.height for block in blocks]
    if not all(heights) or (is_one_each and max(heights) > 1):
        return None
    # A file of one object with more inside may be the envelope of records.
    for text, height in zip(texts, heights, strict=True):
        if unit == "line" and height == 1 and (text.rfind(b"{") > 0 or b"[" in text):
            alone = _records(text, None, "")
            if alone is None or alone.unit != unit:
                return None
    parsed = parse(Block(b"".join(block.data for block in blocks), sum(heights)))
    if parsed is None:
        return None
    if unit == "line" and not is_one_each:
        starts = accumulate((block.data.count(b"\n") for block in blocks[:-1]), initial=0)
        lines = zip(parsed.lines, chain(*map(repeat, starts, heights)), strict=True)
        numbers = [line - start + 1 for line, start in lines]
    else:
        numbers = [number for height in heights for number in range(1, height + 1)]
    return Gathered(Chunk(parsed.rows, unit=unit, numbering=numbers.copy), heights)
