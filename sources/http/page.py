"""One answer: its records, and what it says beside them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import requests

from dataloader.errors import LoadError, suggestion
from dataloader.files.http import charset_of
from dataloader.files.locations import public_name
from dataloader.formats.json.reader import RecordReader, faults_explained
from dataloader.formats.json.records import flat_fields
from dataloader.formats.json.scanner import JsonText
from dataloader.frames import Spool
from dataloader.options import secrets

ABSENT: Any = object()
_RUN_CHARS = 2_000_000
_SAMPLE_SIZE = 20
_LINES = ("ndjson", "jsonl", "lines", "seq")
# These match a field as `name=value`, in lower case and without the name's punctuation.
_FAILED = re.compile(
    r"(ok|success)=false|(status|result)=(error|fail|failed|failure)"
    r"|(status|(status|error|err)?code)=(401|403|429|5\d\d)"
    r"|(status|(error|err)?(message|msg)|detail|reason)=.*(too.many|(rate|query).?limit|throttl"
    r"|quota.*exceed|exceed.*quota|timed.out|unauthori[sz]ed|(access|request).denied|again later).*"
)
_SUCCEEDED = re.compile(r"(ok|success)=true|(status|(status)?code)=(ok|up|success|true|0|2\d\d)")
_MESSAGE = re.compile(r"((error|err)?(message|msg)|detail|reason)=.+", re.DOTALL)
_BESIDE_MESSAGE = re.compile(
    r"(ok|success|status|result|(status|error|err)?code|title|type|timestamp|(request|trace)id"
    r"|documentationurl|retryafter)=.*|.*=none"
)

Run = tuple[list[Any], int]
"""Records, and how many characters they took."""


class AnsweredError(LoadError):
    """An answer with status 200 reports a failure."""


class Page:
    """Read whole before it is used; all but the last records of a long answer wait on disk."""

    def __init__(
        self,
        reply: requests.Response,
        body: IO[bytes],
        record_path: str | None,
        columns: list[str] | None,
    ) -> None:
        self.url = reply.url
        self.name = secrets.redact(public_name(reply.url))
        self.headers = reply.headers
        self.count = 0
        self.fields: dict[str, Any] = {}
        """The values beside the records, by dotted name."""
        self.has_record_path = True
        self.is_blank = True
        """It has no body, or nothing at the record path, not even a null."""
        self.is_lone_object = False
        self._head: list[Any] = []
        self._earlier: Spool[Run] | None = None
        self._tail: list[Any] = []
        self._tail_start = 0
        if reply.status_code != 204:
            self._parse(body, record_path, columns, charset_of(reply))
        self._refuse_errors()

    def runs(self) -> Iterator[Run]:
        if self._earlier:
            yield from self._earlier
            self._earlier.close()
        if self._tail:
            yield self._tail, self._text.offset - self._tail_start

    def sample(self) -> list[str]:
        """What tells its first records from others. Ids, if it can: a signed link changes."""
        ids = [repr(one.get("id")) for one in self._head if isinstance(one, dict)]
        return ids if len(set(ids)) == len(self._head) > 1 else list(map(repr, self._head))

    def repeats(self, other: Page) -> bool:
        return self.count == other.count > 0 and self.sample() == other.sample()

    def overlaps(self, previous: Page) -> bool:
        """Whether it starts with the record that ended the other."""
        if not (self._head and previous._tail):
            return False
        ends = (self._head[0], previous._tail[-1])
        first, last = (one.get("id", one) if isinstance(one, dict) else one for one in ends)
        return bool(first == last)

    def repeated_from(self, previous: Page) -> int:
        """How many of its first records were among the other's last."""
        ending = previous._tail[-_SAMPLE_SIZE:]
        return sum(one in ending for one in self._head)

    def find(self, path: str) -> Any:
        """The value at a dotted path, `header:NAME` or `last:FIELD`, or else ABSENT."""
        place, _, name = path.partition(":")
        if place == "header":
            return self.headers.get(name.strip(), ABSENT)
        if place == "last":
            return flat_fields(self._tail[-1]).get(name, ABSENT) if self._tail else None
        # A null on the way stands for everything below it.
        parents = (path[:at] for at, char in enumerate(path) if char == ".")
        is_null = any(self.fields.get(parent, ABSENT) is None for parent in parents)
        return self.fields.get(path, None if is_null else ABSENT)

    def lacks(self, flag: str, path: str) -> str:
        """A message for a path that leads nowhere."""
        names = ", ".join(list(self.fields)[:30]) or "nothing else"
        hint = suggestion(path, self.fields)
        return f"{flag}: the answer of {self.name} has no '{path}'.{hint} It has: {names}."

    def _parse(
        self, body: IO[bytes], path: str | None, columns: list[str] | None, encoding: str | None
    ) -> None:
        kind = self.headers.get("Content-Type", "no content type")
        is_lines = kind.partition(";")[0].strip().lower().endswith(_LINES)
        advice = f"It was sent as {kind}. Check the address and the credentials"
        with faults_explained(f"The answer of {self.name}", advice):
            self._text = text = JsonText.of(body, encoding)
            if text.peek() not in ("[", "{") and not (is_lines and not text.peek()):
                raise text.fault("expected an object or a list")
            reader = RecordReader(
                text, self.name, path, is_lines=is_lines, columns=columns, beside=self.fields
            )
            reader.check_lone_object = self._note_lone_object
            for records, _ in reader.runs()[1]:
                self._add(list(records))
        self.is_blank = bool(path) and not (reader.path_found or self.count)
        if reader.lacks_path:  # the pager decides whether that is an empty page
            self.has_record_path, self.is_blank, self.count = False, True, 0
            self._head, self._earlier, self._tail = [], None, []

    def _add(self, records: list[Any]) -> None:
        if self._tail and (size := self._text.offset - self._tail_start) > _RUN_CHARS:
            self._earlier = self._earlier or Spool()
            self._earlier.append((self._tail, size))
            self._tail, self._tail_start = [], self._text.offset
        self._head += records[: _SAMPLE_SIZE - len(self._head)]
        self._tail += records
        self.count += len(records)

    def _note_lone_object(self, fields: dict[str, Any]) -> None:
        self.is_lone_object = True
        self._refuse_errors(fields)

    def _refuse_errors(self, lone_object: dict[str, Any] | None = None) -> None:
        """Some APIs, GraphQL among them, report a failure under status 200."""
        for name, value in (lone_object or self.fields).items():
            is_error = name.partition(".")[0].lower() in ("error", "errors") and value
            if is_error and (not self.count or (name == "errors" and isinstance(value, list))):
                raise AnsweredError(
                    f"{self.name} answered with an error: {name} is {_quoted(value)}."
                )
        if not self.count and any(map(_FAILED.fullmatch, _pairs(self.fields))):
            raise AnsweredError(f"{self.name} answered with an error: {_quoted(self.fields)}.")
        if lone_object and _is_only_a_message(lone_object):
            raise AnsweredError(
                f"{self.name} answered with an error: {_quoted(lone_object)}. If that is a "
                "record, give --json-record-path ."
            )


def _is_only_a_message(fields: dict[str, Any]) -> bool:
    """A record may well have a status and a message, but it has more than those."""
    pairs = _pairs(fields)
    others = [one for one in pairs if not _MESSAGE.fullmatch(one)]
    is_bad = len(others) < len(pairs) or any(map(_FAILED.fullmatch, others))
    is_bare = all(map(_BESIDE_MESSAGE.fullmatch, others))
    return is_bad and is_bare and not any(map(_SUCCEEDED.fullmatch, others))


def _pairs(fields: dict[str, Any]) -> list[str]:
    return [f"{letters(name)}={value!s:.100}".lower() for name, value in fields.items()]


def letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _quoted(value: Any) -> str:
    return secrets.redact(json.dumps(value, default=str))[:300]
