"""The tap runs once for its full-table streams, without a state, and once for the others.

So a full-table stream is whole whatever the tap would remember, and loads as a table does.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dataloader.errors import ConfigError, LoadError
from dataloader.options import secrets
from dataloader.options.streams import options_of
from dataloader.plugins.source import DataSource, job_id
from dataloader.plugins.streams import Checkpoint, Complete, Stream
from dataloader.values import from_json

from .tap import Tap, read_object, shown

if TYPE_CHECKING:
    from dataloader.frames import Chunk, Spool

    from .catalog import Entry
    from .messages import Sync

log = logging.getLogger(__name__)

_POSITION_FORMAT = 1
# Beside a new token, some taps write into their config when it runs out.
_RENEWED = re.compile("token|expir(?!ed)", re.IGNORECASE)


class SingerSource(DataSource):
    job_id_covers_options = True

    def getArguments(self) -> list[dict[str, Any]]:
        return [
            {
                "name": "tap",
                "help": "the command that runs the tap; no shell reads it",
                "required": True,
                "metavar": "COMMAND",
            },
            {
                "name": "tap_config",
                "help": "the tap's settings, as JSON",
                "type": "path",
                "metavar": "FILE",
            },
            {
                "name": "tap_streams",
                "help": "names or quoted globs of the streams to load (default: all)",
                "nargs": "+",
                "action": "extend",
                "metavar": "NAME",
            },
            {
                "name": "tap_catalog",
                "help": "a catalog of your own, in place of the one that the tap discovers",
                "type": "path",
                "metavar": "FILE",
            },
            {
                "name": "tap_properties",
                "help": "hand the tap its catalog as --properties, as older taps want it",
                "action": "store_true",
            },
        ]

    def getJobId(self) -> str:
        args = self.args
        files = [one and os.path.abspath(one) for one in (args.tap_config, args.tap_catalog)]
        command = secrets.masked_command(args.tap)
        return job_id(self._tap.name, command, files, sorted(args.tap_streams or ()))

    def getSourceName(self) -> str:
        return self._tap.name

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        from .catalog import Catalog

        self._resources = ExitStack()
        self._whole: dict[str, _WholeStream] = {}
        self._position: dict[str, Any] = {}
        self._settings = self._tap.read_settings()
        if own := self.args.tap_catalog:
            self._catalog = Catalog(read_object(own, "--tap-catalog"), own)
        else:
            self._catalog = Catalog(self._discover(), f"What {self._tap.name} discovers")
        chosen = self._catalog.choose(self.args.tap_streams or (), keeps_selection=bool(own))
        self._entries = {entry.name: entry for entry in chosen}
        for entry in chosen:
            options = vars(self.args) | self._options_of(entry)
            entry.has_given_key = bool(options.get("key") or options.get("map_id"))
        self._choose_cursors()

    def disconnect(self) -> None:
        if resources := vars(self).pop("_resources", None):
            resources.close()

    def getStreams(self) -> list[Stream]:
        return [entry.stream for entry in self._entries.values()]

    def openStream(self, stream: Stream) -> DataSource | None:
        entry = self._entries[stream.name]
        if not entry.is_whole:
            return None
        if entry.name not in self._whole:
            limit = getattr(self.args, "limit", None)
            together = [one for one in self._entries.values() if one.is_whole]
            self._hold(together if limit is None else [entry], limit)
        return self._whole[entry.name].opened()

    def resumeFrom(self, position: Any) -> None:
        if position and position["format"] > _POSITION_FORMAT:
            raise LoadError("The tap's state was saved by a newer dataloader. Upgrade.")
        self._position = position or {}
        if abandoned := self.abandoned_position:
            log.warning("A stream is new or starts over, so the tap starts over for all.")
            # The log's deletes since then are lost, so a new version must replace the rows.
            logged = {name for name, one in self._entries.items() if one.method == "LOG_BASED"}
            versions = abandoned.get("versions", {})
            self._position = {
                "versions": {name: versions[name] for name in logged & versions.keys()}
            }

    def getDataBatch(self, batch_size: int) -> Iterator[Chunk | Checkpoint | Complete]:
        entries = [entry for entry in self._entries.values() if not entry.is_whole]
        if not entries:
            return
        sync, reading = self._sync(entries), self._digest(entries)
        state, known = self._position.get("state"), self._position.get("versions", {})
        if state and self._position["reading"] != reading:
            log.warning("The tap's config or a replication key has changed, so it starts over.")
            state = None

        def checkpoint() -> Checkpoint:
            now = {"state": sync.state or state, "versions": known | sync.versions}
            return Checkpoint({"format": _POSITION_FORMAT, "reading": reading, **now})

        def renewed() -> list[str]:
            """The streams that this run may be sending anew. One by cursor begins in parts."""
            return [
                name
                for name in sync.announced
                if sync.versions.get(name) != known.get(name)
                and (name in known or not (state or self._entries[name].method))
            ]

        in_parts: set[str] = set()
        for message in self._read(sync, state):
            if not isinstance(message, str):
                yield message
            elif sync.announced and not renewed():
                in_parts |= sync.announced
                yield checkpoint()
        silent = [one for one in entries if not (one.name in sync.announced or one.has_parent)]
        if silent and not (sync.announced or (state and sync.state)):
            raise sync.silence(silent)
        for entry in silent:
            log.warning("The tap sent nothing of the stream %r, not even a schema.", entry.name)
        # ACTIVATE_VERSION may come before the records, so only the tap's success tells.
        for name in sync.versions.keys() & renewed():
            if sync.activated.get(name) == sync.versions[name] and name not in in_parts:
                yield Complete(name)
            elif name in known:
                log.warning(
                    "The new version of the stream %r comes in parts, so the rows of the old one "
                    "stay. `dataloader verify --repair` deletes them.",
                    name,
                )
        yield checkpoint()

    @cached_property
    def _tap(self) -> Tap:
        flag = "properties" if self.args.tap_properties else "catalog"
        return Tap(self.args.tap, self.args.tap_config, flag)

    def _discover(self) -> Any:
        printed = b"".join(self._tap.output("--discover"))
        try:
            return from_json(printed.decode())
        except (ValueError, RecursionError):
            raise self._tap.failure(
                f"printed no catalog for --discover, but {shown(printed)[:80]!r}",
                "If it cannot discover, give --tap-catalog.",
            ) from None

    def _options_of(self, entry: Entry) -> dict[str, Any]:
        return options_of(entry.name, getattr(self.args, "streams", None))

    def _choose_cursors(self) -> None:
        """The job's --incremental-column is for streams with a key, and no way of their own."""
        from dataloader.frames import find_column, match_column

        entries, of_job = self._entries.values(), getattr(self.args, "incremental_column", None)
        if of_job and not any(match_column(of_job, entry.types) for entry in entries):
            columns = dict.fromkeys(name for entry in entries for name in entry.types)
            find_column(of_job, columns, "--incremental-column")
        for entry in entries:
            if own := self._options_of(entry).get("incremental_column"):
                entry.read_by(find_column(own, entry.types, f"incremental_column of {entry.name}"))
            elif of_job and not entry.has_own_method:
                column = match_column(of_job, entry.types)
                if column and (entry.key or entry.has_given_key):
                    entry.read_by(column)

    def _digest(self, entries: Sequence[Entry]) -> str:
        """A state says nothing of another account, a wider range of dates or another cursor."""
        ways = sorted([entry.name, entry.method, entry.cursor] for entry in entries)
        return job_id("", _without_credentials(self._settings), ways)

    def _sync(self, entries: Sequence[Entry]) -> Sync:
        from .messages import Sync

        return Sync(self._tap, self._catalog, entries)

    def _read(self, sync: Sync, state: str | None = None) -> Generator[Chunk | str, None, None]:
        with closing(sync.read(state)) as messages:
            for message in messages:
                while sync.keys:
                    self._check_key(*sync.keys.popitem())
                yield message

    def _check_key(self, name: str, sent: Sequence[str]) -> None:
        entry = self._entries[name]
        if sent and set(sent) != set(entry.key) and not entry.has_given_key:
            raise ConfigError(
                f"The tap gives '{name}' the key {', '.join(sent)}, but its catalog has "
                f"{', '.join(entry.key) or 'none'}. Choose with --key, or `key` in `streams`."
            )

    def _hold(self, entries: Sequence[Entry], limit: int | None) -> None:
        """Read these streams to disk. Only the tap's success shows that any of them is whole."""
        from dataloader.frames import Spool

        spool: Spool[Chunk] = self._resources.enter_context(closing(Spool()))
        sync, rows = self._sync(entries), 0
        held = {entry.name: _WholeStream(entry.stream, spool) for entry in entries}
        self._whole |= held
        try:
            with closing(self._read(sync)) as messages:
                for chunk in (one for one in messages if not isinstance(one, str)):
                    held[chunk.stream].add(chunk)
                    if limit is not None and (rows := rows + len(chunk)) >= limit:
                        return
        except LoadError as error:
            for stream in held.values():
                stream.failure = error
            return
        for entry in entries:
            held[entry.name].deletes_missing = entry.name in sync.activated
            # A child stream has no schema where its parent has no rows.
            if not (entry.name in sync.announced or (entry.has_parent and sync.state)):
                held[entry.name].failure = sync.silence([entry])


class _WholeStream(DataSource):
    filters_by_mark = False
    failure: LoadError | None = None

    def __init__(self, stream: Stream, spool: Spool[Chunk]) -> None:
        self._spool = spool
        self._columns: dict[str, Any] = dict(stream.types)
        self._indexes: list[int] = []

    def add(self, chunk: Chunk) -> None:
        self._columns |= {name: None for name in chunk.rows.columns if name not in self._columns}
        self._indexes.append(len(self._spool))
        self._spool.append(chunk)

    def opened(self) -> DataSource:
        if self.failure:
            raise self.failure
        return self

    def getSchema(self) -> dict[str, Any]:
        return self._columns

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        return map(self._spool.__getitem__, self._indexes)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _without_credentials(value[name])
            for name in sorted(value)
            if not (secrets.is_secret_name(name) or _RENEWED.search(name))
        }
    if isinstance(value, list):
        return list(map(_without_credentials, value))
    return secrets.without_credentials(value) if isinstance(value, str) else value
