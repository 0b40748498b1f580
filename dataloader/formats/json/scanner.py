"""A cursor that hands JSON text of any size to the standard parser, one value at a time."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, repeat
from typing import Any

from dataloader.formats.json.records import MAX_DEPTH, TOO_DEEP
from dataloader.formats.text import UTF_8, encoding_of
from dataloader.frames import Unreadable
from dataloader.values import exact_number

MAX_RECORD_CHARS = 32_000_000
# Parsed, a value as short as `{}` takes some 80 bytes, so length alone does not bound memory.
MAX_RECORD_VALUES = 2_000_000
_BLOCK_CHARS = 1 << 19
_LARGEST_BLOCK_CHARS = 1 << 22
_LONGEST_RUN = 5_000
# A token this near the end of the buffer may be cut short, as in `-Infinit` or `1e+`.
_MARGIN = 12
_KEEP_BYTES = "surrogateescape"
# A byte order mark is left where files were joined, and RS starts each record of RFC 7464.
_SPACE = re.compile(r"[ \t\n\r\ufeff\x1e]*")
_NEXT_IN_ARRAY = re.compile(r"[ \t\n]*,[ \t\n]*(?=\{)")
_NEXT_AT_TOP = re.compile(r"[ \t\n]*(?=\{)")
_PART_OF_TOKEN = re.compile(rf"[\w.+\\-]{{0,{_MARGIN - 1}}}")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_UNREADABLE = (StopIteration, ValueError, ArithmeticError, RecursionError)


class JsonError(Exception):
    def __init__(self, reason: str, line: int, column: int, *, cut_short: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.line, self.column, self.cut_short = reason, line, column, cut_short


class TooLongError(Exception):
    def __init__(self, line: int, excess: str) -> None:
        super().__init__(excess)
        self.line, self.excess = line, excess


class _Borrowed(io.BufferedReader):
    def close(self) -> None:
        """Python calls this when the reader is freed, but the stream is its owner's to close."""


class JsonText:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        """`read` gives UTF-8."""
        self._read = read
        self._undecoded = b""
        self._has_return = False
        self._text = ""
        self._at = 0
        self._ended = False
        self._depth = 0
        self._dropped = 0
        self._counted = 0
        self._line = 1
        self._line_start = 0
        self._repeated_keys: list[str] = []
        # A bound method would make a cycle, and each text would stay until a collection.
        hook = partial(_object, self._repeated_keys)
        decoder = json.JSONDecoder(parse_float=exact_number, object_pairs_hook=hook)
        self._scan: Callable[[str, int], tuple[Any, int]] = vars(decoder)["scan_once"]

    @classmethod
    def of(cls, stream: Any, encoding: str | None) -> JsonText:
        """Bytes that do not fit the encoding arrive as surrogates, and reject only their record."""
        buffered = stream if hasattr(stream, "peek") else _Borrowed(stream)
        encoding = encoding_of(buffered.peek(4)[:4], encoding or UTF_8)
        if encoding == UTF_8:
            return cls(buffered.read)
        text = io.TextIOWrapper(_Borrowed(buffered), encoding, _KEEP_BYTES)
        return cls(lambda count: text.read(count).encode(errors=_KEEP_BYTES))

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """Move to the next character that is not white space and return it, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        """The next value, or an `Unreadable` for one that gives a key two values."""
        self.peek()
        while True:
            self._repeated_keys.clear()
            try:
                value, end = self._scan(self._text, self._at)
            except _UNREADABLE as error:
                reason, position = self._diagnosis(error)
                if position + _MARGIN > len(self._text) and self._read_more():
                    continue
                raise self.fault(reason, position) from None
            if end + _MARGIN > len(self._text) and self._read_more():
                continue
            start, self._at = self._at, end
            if self._repeated_keys:
                reason = f"the key {self._repeated_keys[0]!r} has two different values"
                return Unreadable(None, reason, _storable(self._text[start:end]))
            return value

    def objects(self, *, in_array: bool) -> tuple[list[Any], list[int]]:
        """The objects here that the buffer shows to have another after them, and their lines.

        It stops before anything else, which `value` then reads or explains.
        """
        text, at, scan, repeated = self._text, self._at, self._scan, self._repeated_keys
        separator = (_NEXT_IN_ARRAY if in_array else _NEXT_AT_TOP).match
        found, starts = [], []
        repeated.clear()
        with suppress(*_UNREADABLE):
            for _ in range(_LONGEST_RUN if text.startswith("{", at) else 0):
                value, end = scan(text, at)
                gap = separator(text, end)
                if gap is None or repeated:
                    break
                found.append(value)
                starts.append(at)
                at = gap.end()
        line_ends = () if in_array else map(text.count, repeat("\n"), starts, starts[1:])
        lines = list(accumulate(line_ends, initial=self.line)) if found and not in_array else []
        self._at = at
        return found, lines

    def ahead(self, count: int) -> str:
        """`count` characters from the cursor on, or as many as are left."""
        while len(self._text) - self._at < count and self._read_more(count):
            pass
        return self._text[self._at : self._at + count]

    def take_bytes(self, count: int) -> bytes:
        """About `count` bytes from the cursor on. Each must be `passed` or `put_back`."""
        self._drop_read()
        data = self._text.encode(errors=_KEEP_BYTES) + self._undecoded
        self._text, self._ended = "", False
        data += self._more(count - len(data)) if len(data) < count else b""
        self._undecoded = data[count:]
        return data[:count]

    def put_back(self, data: bytes) -> None:
        self._undecoded = data + self._undecoded

    def passed(self, data: bytes, line_ends: int) -> None:
        """Count what has been taken. It is UTF-8, and has so many line ends."""
        self._line += line_ends
        last_line = data[data.rfind(b"\n") + 1 :]
        self._dropped += len(data) - len(last_line)
        self._line_start = self._dropped if line_ends else self._line_start
        self._dropped += len(last_line if last_line.isascii() else last_line.decode())

    def entries(self, closer: str) -> Iterator[None]:
        """Enter the array or object here, and pause before each entry for the caller to read it."""
        self._at += 1
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.fault(TOO_DEEP)
        while not self.take(closer):
            yield
            if not self.take(",") and self.peek() != closer:
                raise self.fault(f"expected ',' or '{closer}'")
        self._depth -= 1

    def keys(self) -> Iterator[str]:
        """Enter the object here, and pause before each value for the caller to read it."""
        for _ in self.entries("}"):
            if self.peek() != '"':
                raise self.fault("expected a key in double quotes")
            key = self.value()
            if not self.take(":"):
                raise self.fault("expected ':'")
            yield key

    def skip(self) -> None:
        """Pass over the value here, holding no more than one entry of an array at a time."""
        opener = self.peek()
        if opener == "{":
            for _ in self.keys():
                self.skip()
        elif opener == "[":
            for _ in self.entries("]"):
                self.value()
        else:
            self.value()

    def preview(self) -> str:
        return _storable(self._text[self._at : self._at + 20].partition("\n")[0])

    def peek_line(self) -> str:
        """The rest of the line, with its line end if it has one."""
        while (end := self._text.find("\n", self._at) + 1) == 0 and self._read_more():
            pass
        return self._text[self._at : end or None]

    def take_line(self) -> str:
        line = self.peek_line()
        self._at += len(line)
        return _storable(line)

    def fault(self, reason: str, position: int | None = None) -> JsonError:
        position = self._at if position is None else position
        line = self.line + self._text.count("\n", self._at, position)
        line_start = self._text.rfind("\n", 0, position) + 1 or self._line_start - self._dropped
        cut_short = self._ended and bool(_PART_OF_TOKEN.fullmatch(self._text, position))
        return JsonError(reason, line, position - line_start + 1, cut_short=cut_short)

    def _diagnosis(self, error: BaseException) -> tuple[str, int]:
        if isinstance(error, StopIteration):
            return "expected a value", error.value
        if isinstance(error, RecursionError):
            return TOO_DEEP, self._at
        if not isinstance(error, json.JSONDecodeError):
            return "a number is too long", self._at
        reason = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        return reason, len(self._text) if reason == "unterminated string" else error.pos

    def _read_more(self, wanted: int = 0) -> bool:
        if self._ended:
            return False
        held = len(self._text) - self._at
        # What is held for `ahead` is many records, not one.
        if not wanted and held > MAX_RECORD_CHARS:
            raise TooLongError(self.line, f"over {MAX_RECORD_CHARS:,} characters")
        if not wanted and held > MAX_RECORD_VALUES and _has_too_many_values(self._text[self._at :]):
            raise TooLongError(self.line, f"over {MAX_RECORD_VALUES:,} values")
        growth = 0 if wanted else min(held, _LARGEST_BLOCK_CHARS, MAX_RECORD_CHARS - held)
        data = self._undecoded + (more := self._more(max(_BLOCK_CHARS, wanted - held, growth)))
        self._ended = not more
        block, used = codecs.utf_8_decode(data, _KEEP_BYTES, self._ended)
        self._undecoded = data[used:]
        self._drop_read()
        self._text += block
        return True

    def _more(self, count: int) -> bytes:
        data = self._read(count)
        if self._has_return and data.startswith(b"\n"):
            data = data[1:] + self._read(1)
        self._has_return = data.endswith(b"\r")
        return with_plain_line_ends(data)

    def _drop_read(self) -> None:
        if line_end := self._text.rfind("\n", 0, self._at) + 1:
            self._line_start = self._dropped + line_end
        self._line, self._counted = self.line, 0
        self._dropped += self._at
        self._text, self._at = self._text[self._at :], 0


def _object(repeated_keys: list[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated_keys += [key for key, value in pairs if fields[key] != value]
    return fields


def with_plain_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _has_too_many_values(text: str) -> bool:
    def is_over(text: str) -> bool:
        return sum(map(text.count, ",[{")) > MAX_RECORD_VALUES

    return is_over(text) and is_over(_STRING.sub("", text))


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
