"""One run of a tap: its messages, as chunks and the states that they lead to."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec

from dataloader.errors import LoadError
from dataloader.frames import Chunk, Unreadable
from dataloader.values import to_json

from .catalog import Catalog, Entry
from .records import CHUNK_BYTES, Records, parsed
from .tap import Tap, shown

# Some taps write their state after every record, and a chunk for each would be slow.
_STATE_SECONDS = 0.5


class _Message(msgspec.Struct, gc=False):
    """A record and a state stay as they were written, so that no digit is lost."""

    type: str
    stream: str = ""
    record: msgspec.Raw = msgspec.Raw()
    version: int | str | None = None
    value: msgspec.Raw = msgspec.Raw()
    key_properties: list[str] | str | None = None
    encoding: dict[str, Any] = {}
    manifest: list[str] | None = None


_DECODER = msgspec.json.Decoder(_Message)


class Sync:
    def __init__(self, tap: Tap, catalog: Catalog, entries: Sequence[Entry]) -> None:
        self._tap, self._catalog, self._entries = tap, catalog, entries
        self._by_name = catalog.by_name(entries)
        self._records = {entry.name: Records(entry.stream) for entry in entries}
        self._lines = 0
        self.state: str | None = None
        """The JSON of the last STATE."""
        self.announced: set[str] = set()
        """The selected streams that the tap has said anything of."""
        self.keys: dict[str, list[str]] = {}
        self.versions: dict[str, int | str] = {}
        self.activated: dict[str, int | str | None] = {}

    def read(self, state: str | None = None) -> Generator[Chunk | str, None, None]:
        """Each state comes after the records before it. If this ends, the tap has succeeded."""
        files = {self._tap.catalog_flag: self._catalog.text(set(self._entries))}
        files |= {"state": state} if state else {}
        waiting, yielded, yielded_at = 0, state, time.monotonic()
        with closing(self._tap.output(**files)) as output:
            for lines in output:
                yield from self._take(self._decoded(lines))
                waiting += len(lines)
                is_due = self.state not in (None, yielded)
                is_due &= time.monotonic() - yielded_at > _STATE_SECONDS
                if is_due or waiting > CHUNK_BYTES:
                    yield from self._chunks()
                    waiting = 0
                if is_due and self.state:
                    yield self.state
                    yielded, yielded_at = self.state, time.monotonic()
        yield from self._chunks()

    def silence(self, entries: Sequence[Entry]) -> LoadError:
        names = ", ".join(repr(entry.name) for entry in entries[:10])
        return self._tap.failure(
            f"sent nothing of {names}, not even a schema",
            "Check its config and its rights, or choose others with --tap-streams. "
            "An older tap may need --tap-properties.",
        )

    def _chunks(self) -> Iterator[Chunk]:
        for records in self._records.values():
            yield from records.chunks()

    def _decoded(self, lines: bytes) -> list[_Message]:
        first, self._lines = self._lines + 1, self._lines + lines.count(b"\n")
        try:
            return _DECODER.decode_lines(lines)
        except (ValueError, RecursionError):
            numbered = enumerate(lines.split(b"\n"), first)
            return [self._decoded_alone(line, number) for number, line in numbered if line.strip()]

    def _decoded_alone(self, line: bytes, number: int) -> _Message:
        """Python's `json` writes NaN and lone surrogates, which msgspec refuses."""
        try:
            return _DECODER.decode(line)
        except (ValueError, RecursionError):
            fields = parsed(line)
        try:
            if isinstance(fields, Unreadable):
                raise ValueError(fields.reason)
            record = fields.pop("record", None)
            fields.pop("schema", None)
            message = _DECODER.decode(to_json(fields))
        except (ValueError, TypeError, RecursionError):
            raise self._tap.failure(
                f"printed something that is no Singer message, on line {number}: {shown(line)!r}",
                "Only messages may go to its standard output.",
            ) from None
        if isinstance(record, dict):
            message.record = record  # type: ignore[assignment]
        return message

    def _take(self, messages: Sequence[_Message]) -> Iterator[Chunk]:
        last: object = None
        waiting: list[Any] = []
        for message in messages:
            if message.type == "RECORD" and (message.stream, message.version) == last:
                waiting.append(message.record)
                continue
            last, kind = None, message.type.upper()
            if kind == "STATE":
                if (value := bytes(message.value)) not in (b"", b"null"):
                    self.state = value.decode(errors="replace")
                continue
            if kind not in ("RECORD", "SCHEMA", "BATCH", "ACTIVATE_VERSION"):
                raise self._tap.failure(
                    f"sent a message of the unknown type {message.type!r}, which may hold rows"
                )
            if (name := self._name(message)) not in self._records:
                continue  # some taps send a parent stream though it is not selected
            self.announced.add(name)
            if message.version is not None:
                self.versions[name] = message.version
            if kind == "RECORD":
                last, waiting = (message.stream, message.version), self._records[name].waiting
                waiting.append(message.record)
            elif kind == "SCHEMA":
                key = message.key_properties or []
                self.keys[name] = [key] if isinstance(key, str) else key
            elif kind == "ACTIVATE_VERSION":
                self.activated[name] = message.version
            elif message.manifest is None:
                raise self._tap.failure("sent a BATCH without a manifest")
            else:
                for url in message.manifest:
                    yield from self._records[name].of_file(url, message.encoding)

    def _name(self, message: _Message) -> str:
        if message.stream not in self._by_name:
            raise self._tap.failure(
                f"sent a {message.type} of the stream {message.stream!r}, which its catalog lacks",
                "If its config renames streams, rename them with --table instead.",
            )
        return self._by_name[message.stream].name
