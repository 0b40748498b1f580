"""What the change logs of all databases share.

A log gives only keys. The rows are selected again, so their values have one reader, and reading
a stretch of the log twice does no harm.
"""

from __future__ import annotations

import logging
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import polars as pl

from dataloader.errors import ConfigError, LoadError
from dataloader.frames import Chunk
from dataloader.plugins.change_log import ChangeLog
from dataloader.sql import databases
from dataloader.sql.catalog import ListedTable
from dataloader.sql.reader import QueryReader, ResultColumn, Selection, from_texts
from dataloader.sql.snapshots import Readers, snapshot

from .background import in_background
from .changed_keys import ChangedKeys, Key

log = logging.getLogger(__name__)

CHANGES_PER_CHECKPOINT = 1_000_000
WAIT_SECONDS = 600
_FORMAT = 1


class Position(NamedTuple):
    epoch: str
    """Names an unbroken read of the log. Only within one do the numbers compare."""
    server: str
    """Differs once the numbers mean other changes."""
    number: int
    detail: Any = None
    format: int = _FORMAT


class DatabaseLog(ChangeLog):
    keys_per_query: int
    readers: Readers | None = None
    """After `start`: they see every change that `read` gives."""
    keys: ChangedKeys

    def __init__(self, url: str, name: str, tables: Mapping[str, ListedTable]) -> None:
        self._name, self._tables = name, tables
        self._engine = databases.create_engine(url)
        self._definitions: dict[str, str] = {}
        """For each table that the log covers, what must not change without a new read of it."""
        self._connection = in_background(databases.Connection, self._engine)
        self._connection.alchemy.execution_options(isolation_level="AUTOCOMMIT")
        self._is_busy = False

    @abstractmethod
    def _open(self, saved: Position | None) -> Position:
        """Check and set up the log, note its end, and say where to read on."""

    @abstractmethod
    def _read(self) -> tuple[Position, bool]:
        """Fill `keys` from `_start` on. Say how far that got, and whether more is to come."""

    @abstractmethod
    def selection(
        self, table: str, reader: QueryReader, key: Sequence[ResultColumn], page: list[Key]
    ) -> Selection:
        """The rows with these keys, of the table that the reader has described."""

    def start(self, position: Any, *, dry_run: bool) -> Position:
        self._dry_run = dry_run
        if position and position[-1] != _FORMAT:
            raise LoadError(
                f"The job's place in the change log has format {position[-1]}, from a newer "
                "dataloader. Upgrade."
            )
        with self._working():
            self._start: Position = in_background(self._open, position and Position(*position))
            self.readers = in_background(snapshot, self._engine)
        if not position or self._start.epoch != position[0]:
            for label, table in self._tables.items():
                if table.exists and label not in self._definitions:
                    log.warning("The change log does not cover %s, so each run reads it.", label)
        return self._start

    def read(self) -> Iterator[Position]:
        has_more = True
        while has_more:
            with closing(ChangedKeys()) as self.keys:
                with self._working():
                    self._reached, has_more = self._read()
                yield self._reached
            self._start = self._reached

    def close(self) -> None:
        if self.readers:
            self.readers.close()
        if not self._is_busy:  # a driver may crash if its connection is closed under a call
            self._connection.close()

    def place(self, table: str, columns: str) -> tuple[str, str, str, int] | None:
        """What a table's stream stores once it is delivered."""
        if table not in self._definitions:
            return None
        return self._reached.epoch, self._definitions[table], columns, self._reached.number

    def covers(self, table: str, columns: str, stored: Any) -> bool:
        """Whether `keys` has all that happened to the table since it had the `stored` place."""
        place = self.place(table, columns)
        is_same = place and stored and stored[:-1] == place[:-1]
        return bool(is_same and stored[-1] >= self._start.number) and (
            table not in self.keys.outdated
        )

    def lost_keys(self, table: str, key: Sequence[ResultColumn]) -> Iterator[Chunk]:
        for page in self.keys.pages(table, 20_000, only_lost=True):
            texts = [pl.Series(cells, dtype=pl.String) for cells in zip(*page, strict=True)]
            cells = zip((column.name for column in key), from_texts(key, texts), strict=True)
            yield Chunk(pl.DataFrame(dict(cells)), has_nulls=True)

    def _rows(self, sql: str, *values: Any) -> Sequence[Any]:
        result = self._connection.run(sql, values)
        return result.all() if result.returns_rows else []

    @contextmanager
    def _working(self, doing: str = "Cannot read the change log") -> Iterator[None]:
        if self._is_busy:
            raise LoadError(f"{doing}: the run was stopped.")
        try:
            with databases.translated_errors(self._engine, doing):
                yield
        except KeyboardInterrupt:
            self._is_busy = True
            raise


def new_position(server: str, number: int, detail: Any = None) -> Position:
    return Position(uuid.uuid4().hex, server, number, detail)


def refuse_without(statements: Sequence[str]) -> None:
    if statements:
        listed = "".join(f"\n  {statement}" for statement in statements)
        raise ConfigError(f"--change-log needs an administrator to run this first:{listed}")


def wait_until(is_over: Callable[[], object], what: str) -> None:
    began, pause = time.monotonic(), 0.002
    while not is_over():
        if time.monotonic() - began > WAIT_SECONDS:
            raise LoadError(f"Waited {WAIT_SECONDS} s in vain for {what}. Running again is safe.")
        if pause == 0.002:
            log.info("Waiting for %s.", what)
        time.sleep(pause := min(2 * pause, 0.05))
