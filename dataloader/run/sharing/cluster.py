"""The coordinator's side: shares the partitions out, and takes their results in order."""

from __future__ import annotations

import logging
import pickle
import time
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import fields
from functools import partial
from itertools import islice
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster

from dataloader import __version__, secrets
from dataloader.errors import ConfigError, LoadError, describe
from dataloader.frames import Chunk, Spool
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.options import MappingOptions
from dataloader.plugins.discovery import blamed_on
from dataloader.run.conveyor import Conveyor
from dataloader.run.setup import Setup
from dataloader.run.sharing import worker
from dataloader.run.sharing.bundle import Bundle

log = logging.getLogger(__name__)
# Importing it turns on a running commentary.
logging.getLogger("distributed").setLevel(logging.CRITICAL)

_PARTITIONS_PER_WORKER = 4
_AHEAD_PER_WORKER = 2
_TRIES = 3
_CONNECT_SECONDS = 10
_DESTINATION_SECRETS = ("token", "destination", "notify")


class Cluster:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._open = ExitStack()
        self.workers = setup.options.workers or 0

    def start(self, mapper: Mapper, binding: dict[str, Any], mark: Any) -> None:
        """Refuse a source that cannot be shared out, and get the workers ready."""
        options, source = self._setup.options, self._setup.source
        if options.workers and options.dask_scheduler:
            raise ConfigError("Give either --workers or --dask-scheduler, not both.")
        if options.dask_scheduler:
            self._join(options.dask_scheduler)
        # Taken first, since `getPartitions` may note this read in the store.
        stored = list(source.key_value_store.items())
        with blamed_on(type(source)):
            partitions = source.getPartitions(self.workers * _PARTITIONS_PER_WORKER)
            self._partitions = None if partitions is None else list(partitions)
        if self._partitions is None:
            raise ConfigError(
                "This source cannot be shared out: that takes files, a database table with a "
                "whole-number key, or a source module with getPartitions. "
                "Leave out --workers and --dask-scheduler."
            )
        args = dict(vars(source.args))
        args.update(
            {
                name: None
                for name in _DESTINATION_SECRETS
                if name not in self._setup.source_arguments
            }
        )
        mapping = {one.name: getattr(options, one.name) for one in fields(MappingOptions)}
        self._order = worker.Order(
            run=uuid.uuid4().hex,
            source_class=None if options.source_script else type(source),
            args=args,
            secrets=secrets.known_in(repr(args)),
            stored=stored,
            mark=mark,
            mapping=MappingOptions(**mapping),
            shape=mapper.shape,
            keeps_facets_for_good=mapper.keeps_facets_for_good,
            binding=binding,
            bundle=Bundle.of(self._setup, mapper),
        )
        if options.workers:
            self._start_local()
        self._open.callback(self._end_run)

    def read(self, conveyor: Conveyor) -> None:
        waiting = iter(self._partitions or ())
        submitted = ((partition, self._submit(partition)) for partition in waiting)
        running = deque(islice(submitted, self.workers * _AHEAD_PER_WORKER))
        while running:
            partition, future = running.popleft()
            with closing(self._result(partition, future)) as pieces:
                running.extend(islice(submitted, 1))
                for chunk, mapped, readings in map(pickle.loads, pieces):
                    if mapped is None:
                        conveyor.put(partial(_itself, chunk))
                    else:
                        conveyor.put_mapped(chunk, mapped, readings)

    def close(self) -> None:
        self._open.close()

    def _join(self, address: str) -> None:
        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._client = self._open.enter_context(closing(client))
            client.wait_for_workers(1, timeout=self._setup.options.retry_seconds)
            versions = client.run(lambda: __import__("dataloader").__version__, on_error="return")
        except (OSError, ValueError) as error:
            raise LoadError(
                f"No worker answers at the Dask scheduler {address} ({describe(error)}). "
                "Check the address, and that workers are running."
            ) from error
        for name, version in versions.items():
            if version != __version__:
                raise ConfigError(
                    f"The Dask worker {name} needs dataloader {__version__}, but has: {version}."
                )
        self.workers = len(versions)

    def _start_local(self) -> None:
        # Forked from one process that has imported Dask, the workers start several times sooner.
        with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
            cluster = LocalCluster(
                n_workers=self.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                # Otherwise any local user could run code as us.
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
        self._open.enter_context(closing(cluster))
        self._client = self._open.enter_context(closing(Client(cluster, set_as_default=False)))

    def _end_run(self) -> None:
        with suppress(Exception):  # a worker that is gone has nothing to clean up
            self._client.run(worker.end_run, self._order.run, on_error="ignore")

    def _submit(self, partition: Any) -> Future[Any]:
        future: Future[Any] = self._client.submit(
            partial(worker.read_partition, self._order, partition),
            key=f"dataloader-{uuid.uuid4().hex}",
        )
        return future

    def _result(self, partition: Any, future: Future[Any]) -> Spool[bytes]:
        """The whole partition, so that a worker's death cannot leave a part counted twice."""
        for _ in range(_TRIES):
            address, name, count = self._wait(future)
            pieces = Spool[bytes]()
            try:
                for piece in self._pieces(address, name, count):
                    pieces.append(piece)
                return pieces
            except (ConnectionError, KeyError) as error:
                pieces.close()
                log.warning("Lost the worker %s (%s); reading its part again.", address, error)
                future = self._submit(partition)
        raise LoadError("Dask workers keep dying. See their logs, then run again.")

    def _pieces(self, address: str, name: str, count: int) -> Iterator[bytes]:
        for index in range(count):
            try:
                fetched = self._client.run(
                    worker.fetch, self._order.run, name, index, workers=[address]
                )
            except OSError as error:
                raise ConnectionError(error) from error
            yield fetched[address]

    def _wait(self, future: Future[Any]) -> Any:
        """Dask itself runs a partition again if its worker dies."""
        last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if self._client.status == "running" and self._client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > self._setup.options.retry_seconds:
                    raise LoadError("No Dask worker is left. Start some, then run again.") from None
            except KilledWorker as error:
                raise LoadError(
                    "Each Dask worker that read one of the partitions died. See their logs."
                ) from error
            except CancelledError as error:
                raise LoadError("The Dask scheduler has gone. Start it, then run again.") from error


def _itself(chunk: Chunk) -> Chunk:
    return chunk
