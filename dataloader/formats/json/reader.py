"""Finds the records in JSON: an array, JSON Lines, or a path inside a document."""

from __future__ import annotations

import math
import re
import shlex
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import polars as pl

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.formats.json.layouts import (
    HEADER_KEY,
    header_in,
    holds_records,
    is_keyed,
    named_rows,
    record_paths,
    with_key,
)
from dataloader.formats.json.records import chunks_from_records, flat_fields
from dataloader.formats.json.scanner import JsonError, JsonText, TooLongError
from dataloader.frames import Chunk, Unreadable
from dataloader.threads import BoundedPool

WHOLE_DOCUMENT = "."
_CHUNK_CHARS = 1_750_000
_BLOCK_VALUES, _BLOCK_CELLS = 200_000, 800_000
_SAMPLE_BYTES = 1 << 15
_CHUNK_RECORDS = 10_000
_PARSERS = 2
_KEYS_KEPT = 1000
_GEOJSON = re.compile(r'\{\s*"type"\s*:\s*"FeatureCollection"')
_ROW_OF_CELLS = re.compile(r"\[\s*[^\s\[\]{]")
_ONE_LINE_OBJECT = re.compile(r"\{.*\},?\s*")

Run = tuple[Sequence[Any] | pl.DataFrame, Sequence[int]]
"""Records and their lines; no lines for records that are counted."""


def read_json(
    stream: BinaryIO,
    label: str,
    record_path: str | None = None,
    encoding: str | None = None,
    file_name: str = "",
    columns: Sequence[str] | None = None,
) -> Iterator[Chunk]:
    """Yield at least one chunk. `label` names the input in messages."""
    with faults_explained(label):
        text = JsonText.of(stream, encoding)
        if file_name.lower().endswith(".json") and not text.peek():
            raise LoadError(f"{label} is empty, as after a failed export. For no rows, write [].")
        reader = RecordReader(
            text, label, record_path, is_lines=is_lines_name(file_name), columns=columns
        )
        for chunk in reader.chunks():
            yield replace(chunk, originals=None)


def is_lines_name(file_name: str) -> bool:
    return file_name.lower().endswith((".jsonl", ".ndjson"))


@contextmanager
def faults_explained(label: str, advice: str = "") -> Iterator[None]:
    """Turn the scanner's errors into messages. `advice` replaces the one that suits a file."""
    try:
        yield
    except JsonError as fault:
        if fault.cut_short:
            raise LoadError(
                f"{label} is truncated: it ends inside a value, on line {fault.line}. "
                f"{advice or 'Get a complete copy'}, then run again."
            ) from None
        raise LoadError(
            f"{label}, line {fault.line}, column {fault.column}: not valid JSON: {fault.reason}. "
            f"{advice or 'Mend the file'}, then run again."
        ) from None
    except TooLongError as error:
        raise LoadError(
            f"{label}, line {error.line}: a record has {error.excess}. "
            "If it holds the records, say where with --json-record-path."
        ) from None
    except UnicodeError as error:
        raise LoadError(f"{label} is truncated or in another encoding: {error}.") from None


class RecordReader:
    """With `beside`, it notes there the values beside the records, and yields no frames."""

    def __init__(
        self,
        text: JsonText,
        label: str,
        path: str | None,
        *,
        is_lines: bool = False,
        columns: Sequence[str] | None = None,
        beside: dict[str, Any] | None = None,
    ) -> None:
        self._text, self._label, self._path = text, label, path
        self._is_lines, self._beside = is_lines, beside
        self.check_lone_object: Callable[[dict[str, Any]], None] = lambda fields: None
        """Sees the fields of a text that is one object, before that is taken for a record."""
        self._keys_seen: dict[str, None] = {}
        self._columns = columns
        self._header: list[str] | None = None
        self.path_found = self._path_missed = self._numbers_are_keys = False
        self._next_try = _CHUNK_CHARS // 8 if beside is None else math.inf
        self._most_bytes = sys.maxsize
        """Of a block. Records that share few keys make a frame of mostly empty cells."""

    @property
    def lacks_path(self) -> bool:
        """Whether no part of what has been read has the path, though some part should."""
        return self._path_missed and not self.path_found

    def runs(self) -> tuple[str, Iterator[Run]]:
        """What the records' numbers count, and the records."""
        text = self._text
        if not self._path and text.peek() and _GEOJSON.match(text.ahead(100)):
            self._path = "features"
        if self._path and self._path != WHOLE_DOCUMENT:
            return "record", self._documents(self._path)
        return ("record", self._arrays()) if text.peek() == "[" else ("line", self._lines())

    def chunks(self) -> Iterator[Chunk]:
        text = self._text
        unit, runs = self.runs()
        records: list[Any] = []
        lines: list[int] = []
        first, start, end = 1, 0, 0
        characters, cells = 0, 1  # of the records that were read one by one
        for found, numbers in runs:
            is_full = len(records) >= _CHUNK_RECORDS or text.offset - start > _CHUNK_CHARS
            if records and (is_full or isinstance(found, pl.DataFrame)):
                characters += end - start
                for chunk in chunks_from_records(records, lines or first, unit):
                    cells += chunk.rows.height * chunk.rows.width
                    yield chunk
                self._most_bytes = _BLOCK_CELLS * characters // cells
                first, start, records, lines = first + len(records), end, [], []
            if not isinstance(found, pl.DataFrame):
                records += found
                lines += numbers
            elif found.height:
                yield Chunk(
                    found, unit=unit, numbering=partial(list, numbers) if numbers else first
                )
                first, start = first + found.height, text.offset
            end = text.offset
        if self.lacks_path:
            path, keys = self._path or "", list(self._keys_seen)
            raise ConfigError(
                f"--json-record-path: {self._label} has no '{path}'.{suggestion(path, keys)} "
                f"It has: {', '.join(map(repr, keys[:30])) or 'no keys'}."
            )
        if records or first == 1:
            yield from chunks_from_records(records, lines or first, unit)

    def _in_blocks(self, *, in_array: bool) -> Iterator[Run]:
        """The records from here on as frames, until one needs to be read alone."""
        text = self._text
        if text.offset < self._next_try:
            return
        from dataloader.formats.json import blocks

        yield pl.DataFrame(), ()  # the records so far become a chunk, which tells `_most_bytes`
        cut = blocks.leading_entries if in_array else blocks.leading_lines
        parsing: deque[tuple[Future[blocks.Parsed | None], bytes]] = deque()
        has_more = self._most_bytes > _SAMPLE_BYTES
        size = self._block_size(text.ahead(_SAMPLE_BYTES).encode(errors="replace"))
        with BoundedPool(_PARSERS, "parse") as pool:
            while True:
                while has_more and len(parsing) < _PARSERS:
                    block = cut(data := text.take_bytes(size))
                    if has_more := len(block.given) >= size // 8:
                        parsing.append((pool.submit(partial(blocks.parse, block)), block.given))
                    text.put_back(data[len(block.given) if has_more else 0 :])
                    size = self._block_size(data[:_SAMPLE_BYTES])
                if not parsing or (parsed := parsing[0][0].result()) is None:
                    break
                lines = () if in_array else _shifted(parsed.lines, text.line)
                text.passed(parsing.popleft()[1], parsed.line_ends)
                yield parsed.rows, lines
        text.put_back(b"".join(given for _, given in parsing))
        self._next_try = text.offset + _CHUNK_CHARS

    def _block_size(self, sample: bytes) -> int:
        """A short value takes far more room once it is parsed, and an object that of several."""
        values = sample.count(b",") + 4 * sample.count(b"}") + 1
        size = _BLOCK_VALUES * (len(sample) + 1) // values
        return min(size, _CHUNK_CHARS * 7 // 4, self._most_bytes)

    def _arrays(self) -> Iterator[Run]:
        text = self._text
        if self._is_lines and _ROW_OF_CELLS.match(text.ahead(100)):
            yield from self._rows(text.value() for _ in iter(text.peek, ""))
        while following := text.peek():
            if following not in "[{":
                raise text.fault("there is more after the end of the array")
            yield from self._records_here("")

    def _records_here(self, prefix: str, *, is_alone: bool = False) -> Iterator[Run]:
        text = self._text
        if text.peek() != "[":
            value = text.value()
            if prefix and is_keyed(value, surely=not is_alone):
                raise self._choice([f"{self._path}.*"], f"{self._path}.")
            if value not in (None, {}):
                yield [value], ()
            return
        entries, count = text.entries("]"), 0
        for _ in entries:
            if not count and text.peek() == "[":
                if holds_records(first := text.value()):
                    raise self._choice([f"{prefix}*"])
                yield from self._rows(chain([first], (text.value() for _ in entries)))
                return
            found = text.objects(in_array=True)[0]
            yield found, ()
            last, count = text.value(), count + len(found) + 1
            # As in [metadata, [records]].
            if count <= 3 and (last == [] or holds_records(last)) and text.peek() == "]":
                raise self._choice([f"{prefix}{count - 1}"])
            yield [last], ()
            yield from self._in_blocks(in_array=True)

    def _rows(self, cells: Iterator[Any]) -> Iterator[Run]:
        for record in named_rows(cells, self._columns or self._header, self._label):
            yield [record], ()

    def _lines(self) -> Iterator[Run]:
        text = self._text
        is_first = True
        while text.peek():
            found, numbers = text.objects(in_array=False)
            yield found, numbers
            line = text.line
            self._is_lines |= bool(found) and line == numbers[-1] + 1
            try:
                record = self._top_record()
            except JsonError as fault:
                yield [self._bad_line(fault)], [line]
            else:
                is_one_line = text.line == line
                text.take(",")
                if is_first and not (found or self._is_lines or self._path or text.peek()):
                    self._refuse_wrapper(record)
                self._is_lines |= is_one_line
                yield [record], [line]
                if is_one_line:
                    yield from self._in_blocks(in_array=False)
            is_first = False

    def _top_record(self) -> Any:
        if self._text.peek() != "{":
            raise self._text.fault(f"expected an object, found {self._text.preview()!r}")
        return self._text.value()

    def _bad_line(self, fault: JsonError) -> Unreadable:
        """Skip a damaged line of JSON Lines. In any other layout the next record is not known."""
        text = self._text
        number, line = text.line, text.take_line()
        text.peek()
        self._is_lines = self._is_lines or bool(_ONE_LINE_OBJECT.fullmatch(text.peek_line()))
        if not self._is_lines or (fault.cut_short and not text.peek()):
            raise fault
        at = f"{fault.reason} at column {fault.column}" if fault.line == number else "it ends early"
        return Unreadable(number, f"not valid JSON: {at}", line.rstrip("\n"))

    def _refuse_wrapper(self, record: Any) -> None:
        """A lone object that holds records is either one row or their envelope."""
        self.check_lone_object(flat_fields(record))
        if paths := sorted(record_paths(record), key=lambda found: -found[0]):
            raise self._choice([path for _, path in paths[:3]], WHOLE_DOCUMENT)

    def _choice(self, paths: list[str], as_one: str | None = None) -> ConfigError:
        choices = " or ".join(f"--json-record-path {shlex.quote(path)}" for path in paths)
        message = f"{self._label} has records inside. Give {choices} to load those"
        if as_one:
            message += f", or --json-record-path {shlex.quote(as_one)} to load it as one row"
        return ConfigError(f"{message}.")

    def _documents(self, path: str) -> Iterator[Run]:
        while self._text.peek():
            yield from self._follow(path, "", is_alone=not self._is_lines)

    def _follow(self, path: str, prefix: str, *, is_alone: bool = False) -> Iterator[Run]:
        """Look for `path` in the value here, which lies at the dotted name `prefix`."""
        text = self._text
        opener, line = text.peek(), text.line
        if opener == "[":
            leads_on = yield from self._follow_array(path, prefix)
        elif opener == "{":
            leads_on = yield from self._follow_object(path, prefix, is_alone)
        else:
            leads_on = text.value() is None
        if not leads_on:
            self._path_missed = True
            yield [Unreadable(None, f"the value on line {line} has no '{self._path}'")], ()

    def _follow_array(self, path: str, prefix: str) -> Generator[Run, None, bool]:
        """A number picks one entry. Any other step is looked for in each."""
        text, step = self._text, path.partition(".")[0]
        index, is_picked = -1, False
        for index, _ in enumerate(text.entries("]")):
            if step == "*" or (step == str(index) and not self._numbers_are_keys):
                is_picked = True
                yield from self._take_step(path, step, prefix + step)
            elif not step.isdecimal() or self._numbers_are_keys:
                yield from self._follow(path, prefix)
            elif text.peek() == "{":
                self._numbers_are_keys = yield from self._follow_object(path, f"{prefix}{index}.")
            else:
                self._pass_over(f"{prefix}{index}")
        return is_picked or index < 0 or not step.isdecimal() or self._numbers_are_keys

    def _follow_object(
        self, path: str, prefix: str, is_alone: bool = False
    ) -> Generator[Run, None, bool]:
        takes_all = leads_on = path.partition(".")[0] == "*"
        for key in self._text.keys():  # noqa: SIM118
            if len(self._keys_seen) < _KEYS_KEPT:
                self._keys_seen[prefix + key] = None
            if takes_all:
                self._next_try = math.inf
                for records, _ in self._take_step(path if path != "*" else "*.", "*", prefix + "*"):
                    yield [with_key(record, key) for record in records], ()
            elif path == key or path.startswith(key + "."):
                leads_on = True
                yield from self._take_step(path, key, prefix + key, is_alone)
            else:
                self._pass_over(prefix + key)
        return leads_on

    def _take_step(self, path: str, step: str, name: str, is_alone: bool = False) -> Iterator[Run]:
        if rest := path[len(step) + 1 :]:
            return self._follow(rest, f"{name}.", is_alone=is_alone)
        self.path_found = True
        if path != step and self._text.peek() != "[":  # a dot at the end takes the value as it is
            return iter([([self._text.value()], ())])
        return self._records_here(f"{name}.", is_alone=is_alone)

    def _pass_over(self, name: str) -> None:
        """A value beside the path may name the columns, or say where the next page is."""
        is_header = HEADER_KEY.fullmatch(name.rpartition(".")[2])
        if self._beside is None and not is_header:
            self._text.skip()
            return
        value = self._text.value()
        if is_header:
            self._header = header_in(value)
        if self._beside is not None:
            self._beside |= flat_fields({name: value})


def _shifted(numbers: Sequence[int], by: int) -> Sequence[int]:
    if isinstance(numbers, range):
        return range(numbers.start + by, numbers.stop + by)
    return [number + by for number in numbers]
