"""The costly step behind --extract-text."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol

import orjson
import polars as pl
from xxhash import xxh3_128_hexdigest

from dataloader.documents.document import Document, DocumentError
from dataloader.documents.parsing import DocumentParser
from dataloader.documents.processes import ParserProcesses
from dataloader.errors import ConfigError
from dataloader.frames import Chunk, match_column, to_column, to_values
from dataloader.frames.rows import rejecting
from dataloader.mapping.items.builder import file_bytes
from dataloader.mapping.steps.step import Chunks, Step
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)

MOST_FILE_MB = 500
_VERSION = 3
"""Raise it when files give other text than before: every job then reads its files again."""
_TYPES = {"body": pl.String, "title": pl.String, "author": pl.String, "pages": pl.Int64}

Outcome = Document | str
"""A text, or the reason why there is none."""


class Cache(Protocol):
    def get(self, checksum: str) -> bytes | None: ...
    def put(self, checksum: str, text: bytes) -> None: ...


class ExtractText(Step):
    """Adds a file's text to `body`, and fills an empty `title`, `author` and `pages`."""

    costly = True
    adds = tuple(_TYPES)

    def __init__(self, column: str, seconds: float, languages: str) -> None:
        self.column = column
        self._parser = DocumentParser(seconds, shutil.which("tesseract"), languages)
        has_affinity = hasattr(os, "sched_getaffinity")
        self.chunks_ahead = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1

    @property
    def definition(self) -> Any:
        return ["text", _VERSION, self.column]

    @property
    def scan_languages(self) -> str | None:
        """None where scans stay unread."""
        return self._parser.languages if self._parser.tesseract else None

    def check_languages(self) -> None:
        """tesseract goes on without a language that it lacks, or fails on every scan."""
        program = self._parser.tesseract
        if not program:
            raise ConfigError("--ocr-languages needs the program tesseract on the PATH.")
        listed = subprocess.run([program, "--list-langs"], capture_output=True, text=True)
        known = listed.stdout.splitlines()[1:]
        for name in set(self._parser.languages.split("+")).difference(known):
            raise ConfigError(
                f"tesseract lacks '{name}' of --ocr-languages. It has: {', '.join(known)}."
            )

    @contextmanager
    def running(self, cache: Cache | None) -> Iterator[Counter[str]]:
        """Yields the counts of documents: `without_text`, `scans` and `attachments` unread."""
        self._cache, self._counts = cache, Counter[str]()
        self._started: dict[int, tuple[pl.DataFrame, dict[int, Future[Outcome]]]] = {}
        self._processes = ParserProcesses(self._parser)
        self._pool = BoundedPool(self.chunks_ahead, "parse", backlog=sys.maxsize)
        with self._pool, closing(self._processes):
            yield self._counts

    def to_digest(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A hash stands for each file, whose text form would take several times its room."""
        name = match_column(self.column, rows.columns)
        if not name or rows[name].dtype not in (pl.Binary, pl.Object):
            return rows
        hashes = [None if one is None else xxh3_128_hexdigest(one) for one in rows[name]]
        return rows.with_columns(pl.Series(name, hashes, pl.String))

    def announce(self, chunk: Chunk, unwanted: Collection[int]) -> None:
        tasks = {}
        column = match_column(self.column, chunk.rows.columns)
        origins = chunk.row_origins()
        for row, file in enumerate(to_values(chunk.rows[column]) if column else ()):
            if file is not None and row not in unwanted:
                tasks[row] = self._pool.submit(partial(self._outcome, file, origins[row]))
        self._started[id(chunk.rows)] = (chunk.rows, tasks)

    def apply(self, chunks: Chunks) -> Chunks:
        for chunk in chunks:
            if id(chunk.rows) not in self._started:
                self.announce(chunk, ())
            outcomes = {
                row: one.result() for row, one in self._started.pop(id(chunk.rows))[1].items()
            }
            documents = {row: one for row, one in outcomes.items() if isinstance(one, Document)}
            for one in documents.values():
                self._counts["without_text"] += not one.body
                self._counts["scans"] += one.has_unread_scans
                self._counts["attachments"] += one.has_unread_attachments
            done = chunk.with_rows(self._filled(chunk.rows, documents))
            faults = [
                (row, one, self.column) for row, one in outcomes.items() if isinstance(one, str)
            ]
            if faults:
                yield rejecting(chunk, faults)
                good = [row for row in range(len(done)) if row in documents or row not in outcomes]
                done = done.take(good)
            yield done

    def _outcome(self, file: object, name: str) -> Outcome:
        try:
            content = file_bytes(file or b"")
        except ValueError as error:
            return str(error)
        if len(content) > MOST_FILE_MB * 10**6:
            return f"the file is over {MOST_FILE_MB} MB"
        checksum = hashlib.sha256(content).hexdigest() if self._cache else ""
        if self._cache and (known := self._cache.get(checksum)):
            return Document(**orjson.loads(known))
        log.debug("Parsing %s", name)
        try:
            document = self._processes.parse(content, name)
        except DocumentError as error:
            return str(error)
        if self._cache and document.body:
            self._cache.put(checksum, orjson.dumps(document))
        return document

    def _filled(self, rows: pl.DataFrame, documents: dict[int, Document]) -> pl.DataFrame:
        columns = []
        for field, dtype in _TYPES.items():
            name = match_column(field, rows.columns)
            if documents:
                holds_file = name == match_column(self.column, rows.columns)
                values = to_values(rows[name]) if name and not holds_file else [None] * rows.height
                for row, document in documents.items():
                    own, found = values[row], getattr(document, field) or None
                    if own in (None, ""):
                        values[row] = found
                    elif found and field == "body":
                        values[row] = f"{own}\n\n{found}"
                column = to_column(name or field, values)
                columns.append(column.cast(dtype) if column.dtype == pl.Null else column)
            elif not name:
                columns.append(pl.Series(field, dtype=dtype).extend_constant(None, rows.height))
        return rows.with_columns(columns)
