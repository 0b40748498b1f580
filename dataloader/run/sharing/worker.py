"""What a Dask worker does: read and map a partition, and keep the result until it is fetched."""

from __future__ import annotations

import pickle
import tempfile
import threading
import uuid
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dataloader import secrets
from dataloader.errors import ConfigError, LoadError
from dataloader.frames import Chunk, Spool
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Mapped, Shape
from dataloader.plugins.discovery import blamed_on, script_class
from dataloader.plugins.source import DataSource
from dataloader.run.batches import Batches
from dataloader.run.conveyor import Maker
from dataloader.run.lanes import Lanes
from dataloader.run.reading import Reader
from dataloader.run.report import message_of
from dataloader.run.sharing.bundle import Bundle
from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState
from dataloader.state.plugin_values import PluginValues

Piece = tuple[Chunk, Mapped | None, dict[str, str]]
"""A chunk, its records unless the coordinator must map it, and the readings settled so far."""


@dataclass(frozen=True)
class Order:
    """What all partitions of a run share."""

    run: str
    source_class: type[DataSource] | None
    """None for a --source-script."""
    args: dict[str, Any]
    secrets: list[str]
    stored: list[tuple[Any, Any]]
    mark: Any
    mapping: MappingOptions
    shape: Shape
    keeps_facets_for_good: bool
    binding: dict[str, Any]
    bundle: Bundle


class _Visit:
    """What one run keeps on this worker."""

    def __init__(self, order: Order) -> None:
        self.stop = threading.Event()
        self.results: dict[str, Spool[bytes]] = {}
        self.cleanup = ExitStack()
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.cleanup.callback(order.bundle.forget_modules, self.folder)
        self.paths = order.bundle.unpack(self.folder)
        for secret in order.secrets:
            secrets.remember(secret)


_visits: dict[str, _Visit] = {}
_lock = threading.Lock()


def read_partition(order: Order, partition: Any) -> tuple[str, str, int]:
    """Return this worker's address, the name of the result, and its number of pieces."""
    from distributed import get_worker

    with _lock:
        if order.run not in _visits:
            _visits[order.run] = _Visit(order)
        visit = _visits[order.run]
    name = uuid.uuid4().hex
    pieces = visit.results[name] = visit.cleanup.enter_context(closing(Spool[bytes]()))
    try:
        _read(order, partition, visit, pieces)
    except Exception as error:
        # Dask logs the exception, and its causes may quote a secret.
        failure = ConfigError if isinstance(error, ConfigError) else LoadError
        raise failure(message_of(error)) from None
    return get_worker().address, name, len(pieces)


def fetch(run: str, name: str, index: int) -> bytes:
    """A pickled `Piece`. The result is dropped with its last one."""
    pieces = _visits[run].results[name]
    piece = pieces[index]
    if index == len(pieces) - 1:
        pieces.close()
    return piece


def end_run(run: str) -> None:
    if visit := _visits.pop(run, None):
        visit.stop.set()
        visit.cleanup.close()


def _read(order: Order, partition: Any, visit: _Visit, pieces: Spool[bytes]) -> None:
    own_paths = {name: path for name, path in visit.paths.items() if hasattr(order.mapping, name)}
    with ExitStack() as stack:
        mapper = stack.enter_context(
            closing(Mapper(replace(order.mapping, **own_paths), order.shape))
        )
        mapper.stop, mapper.keeps_facets_for_good = visit.stop, order.keeps_facets_for_good
        mapper.bind(**order.binding)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        state = stack.enter_context(
            closing(JobState(StateFolder(scratch), Job("worker", "worker")))
        )
        kind = order.source_class or script_class(visit.paths["source_script"])
        with blamed_on(kind):
            source = kind()
            source.args = Namespace(**{**order.args, **visit.paths, "meta_db_dir": str(scratch)})
            source.key_value_store = PluginValues(state, "plain")
            source.key_value_store.update(order.stored)
            source.key_value_cache = PluginValues(state, "cache")
            source.partition = partition
            stack.callback(_disconnect, source)
            source.connect(order.args["incremental_column"], order.mark)
            source.getSchema()
        receiver = stack.enter_context(closing(_Receiver(mapper, order.binding, pieces)))
        Reader(Batches(source, order.args["source_batch_size"]), None, receiver).read()
        receiver.lanes.drain()


def _disconnect(source: DataSource) -> None:
    with suppress(Exception):  # the rows are read, or another failure is the one to tell
        source.disconnect()


class _Receiver:
    def __init__(self, mapper: Mapper, binding: dict[str, Any], pieces: Spool[bytes]) -> None:
        self._mapper = mapper
        self._columns = set(binding["columns"])
        self._pieces = pieces
        # A default id counts the identical rows before it, in every partition.
        self._needs_all_rows = not mapper.id_columns and (
            mapper.shape == "items" or binding["needs_ids"]
        )
        self.lanes = Lanes(1, "map")
        self.lanes.submit(mapper.start)

    def put(self, make: Maker) -> None:
        self.lanes.submit(partial(self._map, make))

    def look_ahead(self, chunk: Chunk) -> bool:
        return False

    def close(self) -> None:
        self.lanes.abort(LoadError("The partition has ended."))

    def _map(self, make: Maker) -> None:
        """What depends on other partitions is left to the coordinator."""
        if self._mapper.stop.is_set():
            raise LoadError("The run has ended.")
        chunk = make()
        has_new_columns = not self._columns.issuperset(chunk.rows.columns)
        if self._needs_all_rows or has_new_columns or self._mapper.is_waiting:
            self._keep(chunk, None)
            return
        done = 0
        for part, mapped in self._mapper.feed(chunk):
            self._keep(part, mapped)
            done += part.rows.height
        if self._mapper.is_waiting:
            self._keep(chunk.take(range(done, chunk.rows.height)) if done else chunk, None)

    def _keep(self, chunk: Chunk, mapped: Mapped | None) -> None:
        piece: Piece = (chunk, mapped, self._mapper.readings)
        self._pieces.append(pickle.dumps(piece, pickle.HIGHEST_PROTOCOL))
