"""The checks that every source must pass."""

from __future__ import annotations

import io
import pickle
import socket
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from dataloader.errors import LoadError, counted
from dataloader.frames import Chunk, chunk_from_rows, find_column, row_texts, to_column
from dataloader.mapping.mapper import Mapper
from dataloader.options import secrets
from dataloader.plugins.session import SourceSession
from dataloader.plugins.streams import Checkpoint, Complete, Stream, Truncate
from dataloader.state.cursor import Cursor
from dataloader.testing.trial import Sample, Trial

Status = Literal["passed", "warning", "skipped", "failed"]
_Result = tuple[Status, str]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str


@secrets.scope()
def check_source(**options: Any) -> list[Finding]:
    """Check the source that these options of `dataloader.load` name. Nothing is delivered.

    Raises ConfigError if the source cannot be imported, or the options do not fit it.
    """
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(options, Path(folder))
        contract = _Contract(trial)
        if trial.new_session().has_streams:
            streams = StreamsContract(trial)
            checks = {
                "job id": contract.job_id,
                "streams": streams.streams,
                "checkpoints": streams.checkpoints,
                "disconnect": contract.disconnect,
                "load": lambda: contract.load(whole=streams.first.is_whole),
            }
            return [_finding(name, check) for name, check in checks.items()]
        findings = [_finding("job id", contract.job_id), _finding("batches", contract.batches)]
        later = {
            "schema": contract.schema,
            "incremental": contract.incremental,
            "disconnect": contract.disconnect,
            "load": lambda: contract.load(whole=contract.first.is_whole),
        }
        if not contract.has_rows:
            return findings + [Finding(name, "skipped", "It needs rows.") for name in later]
        return findings + [_finding(name, check) for name, check in later.items()]


def assert_source(**options: Any) -> None:
    """For a test: raise AssertionError, with each failure, unless `check_source` finds none."""
    __tracebackhide__ = True
    failures = [one for one in check_source(**options) if one.status == "failed"]
    if failures:
        raise AssertionError("\n".join(f"{one.check}: {one.detail}" for one in failures))


def _finding(name: str, check: Callable[[], _Result]) -> Finding:
    try:
        status, detail = check()
    except LoadError as error:
        status, detail = "failed", str(error)
    return Finding(name, status, secrets.redact(detail))


class _Contract:
    def __init__(self, trial: Trial) -> None:
        self.has_rows = False
        self._trial = trial
        self._options = trial.options
        self._batch_size = trial.options.source_batch_size

    @cached_property
    def first(self) -> Sample:
        return self._trial.read(self._batch_size, self._options.incremental_column)

    def job_id(self) -> _Result:
        job_id = self._trial.new_session().job_id()
        if not isinstance(job_id, str) or not job_id.strip():
            return "failed", f"getJobId() must return text, not {job_id!r}."
        if secrets.without_credentials(job_id, secrets.registry()) != job_id:
            return "failed", f"'{job_id}' holds a secret. Build it from the other options."
        # The date in these two zones is never the same.
        for hash_seed, zone in ((1, "WEST+12"), (2, "EAST-14")):
            other = self._trial.job_id_elsewhere(hash_seed=hash_seed, zone=zone)
            if other != job_id:
                return "failed", (
                    f"It is '{job_id}' here and '{other}' in another process, so each run would "
                    "start afresh. Use hashlib, not hash(), a set's order or the clock."
                )
        return "passed", f"'{job_id}', in other processes too."

    def batches(self) -> _Result:
        count = len(self.first.rows)
        self.has_rows = count > 0
        # About three batches, the last of them short.
        size = count // 3 + 1
        small = self._trial.read(size, self._options.incremental_column)
        if count != len(small.rows) and (self.first.is_whole or small.is_whole):
            return "failed", (
                f"Batches of {self._batch_size} give {count} rows, but batches of {size} give "
                f"{len(small.rows)}. Is a last, short batch yielded?"
            )
        if not count:
            return "failed", "The source gave no rows. Check it with options that give some."
        if small.largest_batch > size:
            return "warning", f"Asked for {size} rows, it gave {small.largest_batch} at once."
        return "passed", f"{counted(count, 'row')}{'' if self.first.is_whole else ' and more'}."

    def schema(self) -> _Result:
        schema = self.first.schema
        keys = dict.fromkeys(key for row in self.first.rows for key in row)
        if odd := [name for name in (*schema, *keys) if not isinstance(name, str)]:
            return "failed", f"Column names must be text, unlike {_listed(odd)}."
        if repeated := [name for name, times in Counter(schema).items() if times > 1]:
            return "failed", f"getSchema() lists {_listed(repeated)} more than once."
        if unlisted := [key for key in keys if key not in schema]:
            return "failed", f"Rows have {_listed(unlisted)}, which getSchema() does not list."
        if absent := [name for name in schema if name not in keys]:
            return "warning", f"No row has {_listed(absent)}, which getSchema() lists."
        return "passed", f"{counted(len(schema), 'column')}."

    def incremental(self) -> _Result:
        named = self._options.incremental_column or next(iter(self.first.cursors), None)
        if named is None:
            return "skipped", "Name the cursor with --incremental-column."
        column = find_column(named, self.first.schema, "--incremental-column")
        ranked = self._ranked(self.first, column)
        if not ranked:
            return (
                "failed",
                f"No value of '{column}' can be a mark: each is empty or in the future.",
            )
        rank, mark = ranked[len(ranked) // 2 if self.first.is_whole else -1]
        second = self._trial.read(self._batch_size, column, mark)
        ranks = [rank for rank, _ in ranked]
        lost = Counter(ranks[ranks.index(rank) :])
        lost -= Counter(rank for rank, _ in self._ranked(second, column))
        if lost and not second.is_whole:
            return "skipped", "The rows at the mark lie past the limit. Raise --limit."
        if list(lost) == [rank]:
            return "failed", (
                f"Given the mark {mark!r}, it leaves out rows with just that '{column}', so a row "
                "that is added later with the same value is lost. Filter with >=, not >."
            )
        if lost:
            return "failed", f"Given the mark {mark!r}, it leaves out {lost.total()} later rows."
        return (
            "passed",
            f"{counted(len(second.rows), 'row')} given the mark {mark!r}, with its ties.",
        )

    def disconnect(self) -> _Result:
        session = self._trial.new_session(1)
        with self._trial.connected(session, self._options.incremental_column):
            (session.streams if session.has_streams else session.columns)()
            if self.has_rows:
                next(session.messages(), None)
        if left := [name for name, value in vars(session.source).items() if _is_open(value)]:
            return "failed", f"After a load that broke off, {_listed(left)} is still open."
        try:
            self._trial.new_session().disconnect()
        except LoadError as error:
            return "warning", f"After a connect() that failed, it would fail too. {error}"
        return "passed", "After a load that broke off, and after a failed connect()."

    def load(self, *, whole: bool) -> _Result:
        first, second = (self._trial.load(whole=whole) for _ in range(2))
        detail = (
            f"{counted(first.delivered, 'row')} delivered, and {second.delivered} in a second run."
        )
        if first.rejected:
            return (
                "warning" if first.delivered else "failed",
                f"{first.rejected} rejected, {detail}",
            )
        return "passed", detail

    def _ranked(self, sample: Sample, column: str) -> list[tuple[object, Any]]:
        """The rank and value of each cell that can be a mark, lowest first."""
        values = [row.get(column) for row in sample.rows]
        cursor = Cursor(column, None, Mapper(self._options, "items"), filters=True)
        ranks = cursor.ranks(to_column("", values)).sort("time", "number", "text")
        return [(time or number or text, values[row]) for row, time, number, text in ranks.rows()]


def _is_open(value: object) -> bool:
    if isinstance(value, socket.socket):
        return value.fileno() != -1
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO)
    return is_file and not getattr(value, "closed", True)


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, list(names)[:10]))


@dataclass
class _Read:
    streams: list[Stream]
    chunks: list[Chunk] = field(default_factory=list)
    positions: list[tuple[Any, int]] = field(default_factory=list)
    """Each checkpoint's, with the number of chunks before it."""
    is_whole: bool = True

    def rows(self, start: int = 0) -> Counter[tuple[str, str]]:
        chunks = self.chunks[start:]
        return Counter((one.stream, text) for one in chunks for text in row_texts(one.rows))


class StreamsContract:
    """Never calls `acknowledge`, which would let the source discard its log."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    @cached_property
    def first(self) -> _Read:
        return self._read(None)

    def streams(self) -> _Result:
        streams = {stream.name: stream for stream in self.first.streams}
        if len(streams) < len(self.first.streams) or not all(streams):
            return "failed", "Each stream needs a name of its own."
        for chunk in self.first.chunks:
            if (stream := streams.get(chunk.stream)) is None:
                return "failed", f"getStreams() does not list '{chunk.stream}'."
            if missing := chunk.rows.height and set(stream.key) - set(chunk.rows.columns):
                return "failed", f"Rows of '{stream.name}' lack their key {sorted(missing)}."
            if unlisted := stream.schema and set(chunk.rows.columns) - set(stream.schema):
                return "failed", f"The schema of '{stream.name}' lacks {sorted(unlisted)}."
        if not (rows := self.first.rows().total()):
            return "failed", "The source gave no rows. Check it with options that give some."
        return "passed", f"{counted(len(streams), 'stream')}, {counted(rows, 'row')}."

    def checkpoints(self) -> _Result:
        positions, resumes = self.first.positions, self._trial.new_session().has_checkpoints
        if not positions:
            return "warning" if resumes else "skipped", "The source yielded no Checkpoint."
        if not resumes:
            return "failed", "A source that yields a Checkpoint must define resumeFrom()."
        position, before = positions[(len(positions) - 1) // 2]
        try:
            stored = pickle.loads(pickle.dumps(position))
        except Exception as error:
            raise LoadError(f"The position {position!r} does not pickle: {error}") from error
        second = self._read(stored)
        if lost := (self.first.rows(before) - second.rows()).total():
            return "failed", f"Resumed from {position!r}, it leaves out {lost} later rows."
        return (
            "passed",
            f"{counted(second.rows().total(), 'row')} from the position {position!r} on.",
        )

    def _read(self, position: Any) -> _Read:
        session = self._trial.new_session()
        with self._trial.connected(session, None):
            read, together = _Read(session.streams()), []
            for stream in read.streams:
                if (source := session.open_stream(stream)) is None:
                    together.append(stream.name)
                    continue
                source.args = getattr(source, "args", session.source.args)
                alone = SourceSession(source, self._trial.options.source_batch_size)
                with self._trial.connected(alone, stream.cursor):
                    alone.columns()
                    self._take(alone, read, stream.name)
            if together:
                session.resume_from(position)
                self._take(session, read, "" if together[1:] else together[0])
        return read

    def _take(self, session: SourceSession, read: _Read, stream: str) -> None:
        room = self._trial.limit
        for message in session.messages():
            if isinstance(message, Checkpoint):
                read.positions.append((message.position, len(read.chunks)))
            elif not isinstance(message, Complete | Truncate):
                chunk = (
                    chunk_from_rows(session.detached(message))
                    if isinstance(message, list)
                    else message
                )
                chunk.stream = chunk.stream or stream
                read.chunks.append(chunk)
                if (room := room - len(chunk)) < 0:
                    read.is_whole = False
                    return
