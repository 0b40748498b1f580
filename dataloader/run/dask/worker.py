"""What a Dask worker does: read and map a partition, and keep the result until it is fetched."""

from __future__ import annotations

import io
import pickle
import tempfile
import threading
import traceback
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, LoadError, UnforeseenError, describe
from dataloader.frames import Chunk, Spool
from dataloader.frames.spool import dump
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Mapped, Shape
from dataloader.options import secrets
from dataloader.plugins.discovery import blamed_on, script_class
from dataloader.plugins.session import SourceSession
from dataloader.plugins.source import DataSource
from dataloader.run.dask.bundle import Bundle
from dataloader.run.dask.visit import Visit, visits
from dataloader.run.reading import ChunkReader
from dataloader.run.report import message_of
from dataloader.run.stages import Maker
from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState
from dataloader.state.plugin_values import PluginValues
from dataloader.threads import BoundedPool

Piece = tuple[Chunk, Mapped | None, set[object]]
"""A chunk, its records unless the coordinator must map it, and how its columns were read."""
_importing = threading.Lock()
"""Each partition imports the script anew, and unpickling looks for its classes in the latest."""


@dataclass(frozen=True, repr=False)
class Order:
    """What all partitions of a run share."""

    run: str
    source_class: bytes | None
    """Pickled, like all that may need the user's modules. None for a --source-script."""
    args: dict[str, Any]
    secrets: secrets.Registry
    memory: bytes
    """The mark, and the entries of the key_value_store."""
    mapping: MappingOptions
    shape: Shape
    keeps_facets_for_good: bool
    binding: dict[str, Any]
    bundle: Bundle


@dataclass
class Result:
    address: str
    pieces: int = 0
    failure: LoadError | None = None
    """What ended the read after those pieces."""
    trace: str = field(default="", repr=False)


@secrets.scope()
def read_partition(order: Order, name: str, partition: bytes) -> Result:
    from distributed import get_worker

    worker = get_worker()
    result = Result(worker.address)
    secrets.registry().update(order.secrets)
    pieces = None
    try:
        with Visit.of(order.run, order.bundle, worker) as visit:
            visit.secrets.append(secrets.registry())
            pieces = visit.results[name] = Spool[bytes]()
            _read(order, partition, visit, pieces)
    except Exception as error:  # not raised: Dask would log its causes, which may quote a secret
        kinds = (ConfigError, UnforeseenError, LoadError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), UnforeseenError)
        result.failure = kind(message_of(error))
        result.trace = secrets.redact(traceback.format_exc())
    result.pieces = len(pieces or ())
    return result


def fetch(run: str, name: str, index: int) -> bytes:
    """A pickled `Piece`. The result is dropped with its last one."""
    results = visits[run].results
    piece = results[name][index]
    if index == len(results[name]) - 1:
        results.pop(name).close()
    return piece


def _read(order: Order, partition: bytes, visit: Visit, pieces: Spool[bytes]) -> None:
    own_paths = {name: path for name, path in visit.paths.items() if hasattr(order.mapping, name)}
    with ExitStack() as stack:
        mapper = stack.enter_context(
            closing(Mapper(replace(order.mapping, **own_paths), order.shape))
        )
        mapper.stop, mapper.keeps_facets_for_good = visit.stop, order.keeps_facets_for_good
        mapper.bind(**order.binding)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=visit.folder)))
        state = stack.enter_context(
            closing(JobState(StateFolder(scratch), Job("worker", "worker")))
        )
        args = Namespace(**{**order.args, **visit.paths, "meta_db_dir": str(scratch)})
        with _importing:
            kind: type[DataSource] = (
                _unpickled(order.source_class)
                if order.source_class
                else script_class(args.source_script)
            )
            mark, stored = _unpickled(order.memory)
            with blamed_on(kind):
                source = kind()
                source.args = args
                source.partition = _unpickled(partition)
        store = PluginValues(state, "plain")
        store.update(stored)
        session = SourceSession(source, args.source_batch_size)
        with session.connected(args.incremental_column, mark, store, PluginValues(state, "cache")):
            session.columns()
            receiver = stack.enter_context(closing(_Receiver(mapper, order.binding, pieces)))
            try:
                ChunkReader(session, None, receiver, keeps_dicts=bool(mapper.template_files)).read()
            finally:
                receiver.pool.drain()


def _unpickled(value: bytes) -> Any:
    try:
        return pickle.loads(value)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"A Dask worker lacks code that the source needs ({describe(error)}). "
            "Install it on the workers, or put it beside the --source-script."
        ) from error


class _Receiver:
    def __init__(self, mapper: Mapper, binding: dict[str, Any], pieces: Spool[bytes]) -> None:
        self._mapper = mapper
        self._columns = set(binding["columns"])
        self._pieces = pieces
        self._has_failed = False
        self.pool = BoundedPool(1, "map")
        self.pool.submit(mapper.start)

    def put(self, make: Maker) -> None:
        self.pool.submit(partial(self._map, make))

    def drain(self) -> None:
        self.pool.drain()

    def look_ahead(self, chunk: Chunk) -> bool:
        return False

    def close(self) -> None:
        self.pool.abort(LoadError("The partition has ended."))

    def _map(self, make: Maker) -> None:
        """What depends on other partitions is left to the coordinator."""
        if self._mapper.stop.is_set():
            raise LoadError("The run has ended.")
        chunk = make()
        done = None
        if self._can_map(chunk):
            try:
                for part, draft in self._mapper.feed(chunk):
                    self._keep((part, draft(), self._mapper.settled(part)))
                    done = (done or 0) + part.rows.height
                if not self._mapper.is_waiting:
                    return
            except LoadError:  # the coordinator will fail likewise, and knows the row's place
                self._has_failed = True
        if done is not None:
            rest = chunk.take(range(done, chunk.rows.height))
            chunk = replace(rest, unreadable=chunk.unreadable)
        self._keep((chunk, None, set()))

    def _can_map(self, chunk: Chunk) -> bool:
        mapper = self._mapper
        if self._has_failed or mapper.is_waiting or not self._columns >= set(chunk.rows.columns):
            return False
        # A default id counts the identical rows before it, in every partition.
        if mapper.default_ids:
            return bool(mapper.id_columns) and not mapper.ids(chunk).has_nulls()
        return True

    def _keep(self, piece: Piece) -> None:
        dump(piece, pickled := io.BytesIO())
        self._pieces.append(pickled.getvalue())
