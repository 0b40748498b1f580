"""The base of every source that reads files, wherever they lie."""

from __future__ import annotations

import os
import posixpath
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cached_property
from glob import has_magic
from itertools import chain, compress, islice, repeat
from operator import not_
from typing import TYPE_CHECKING, Any

from dataloader.errors import ConfigError
from dataloader.files.access import Access
from dataloader.files.datafile import DataFile
from dataloader.files.gathering import Gathered, gather
from dataloader.files.listing import Listed, Listing, Partition, check_same, each_once, share_out
from dataloader.files.locations import STANDARD_INPUT, file_name, local_path, public_name, scheme_of
from dataloader.files.packing.unpacking import data_files
from dataloader.files.places.local import LocalFile, Pipe, find_local, is_pipe
from dataloader.options.declaring import SOURCE_FILE, Argument, arguments_of
from dataloader.plugins.source import DataSource, Input, job_id
from dataloader.threads import prefetch

if TYPE_CHECKING:
    from dataloader.files.downloads import Downloads
    from dataloader.frames import Chunk
    from dataloader.frames.spool import Lookahead

# Enough to keep every download busy, and few enough for a run with --limit.
_FETCH_AHEAD = 32
_LOADER_OPTIONS = ("meta_db_dir", "retry_seconds", "dry_run")
_ARCHIVE_ARGUMENTS: list[dict[str, Any]] = [
    {
        "name": "member",
        "help": "glob for the archive members to read (default: those of the source's format)",
        "metavar": "PATTERN",
    },
    {
        "name": "max_unpacked_gb",
        "help": "the most that one file may unpack to (default: 200 times its size, or 1 GB)",
        "type": "float",
        "minimum": 0.000001,
        "metavar": "N",
        "affects_rows": False,
    },
]


class FileSource(DataSource):
    """Subclass this, and write `readFile`. Add options to `super().getArguments()`."""

    extensions: Sequence[str] = ()
    """The format's suffixes, such as ".csv". They choose an archive's members by default."""
    reads_documents = False
    """True to take every file below a folder, each as it is, with nothing unpacked."""
    columns_come_late = False
    """True for a format without a header, in which any row may bring a new column."""

    filters_by_mark = False
    job_id_covers_options = True

    _skipped = b""
    """Whether each input is left unread."""
    _columns: Collection[str] | None = None

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        """Yield the file's rows; for a file without rows, one chunk that has its columns."""
        raise NotImplementedError(f"{type(self).__name__} must define readFile()")

    def readTogether(self, files: Sequence[DataFile]) -> Gathered | None:
        """What `readFile` would give for these small files, from their `content`, as one chunk.

        None if that is not certain. It is then asked again with fewer files.
        """
        return None

    def splitFile(self, path: str, pieces: int) -> Sequence[range]:
        """Row ranges for workers, if `readFile` can keep to `self.partition.rows`."""
        return ()

    def identityOptions(self) -> list[Any]:
        """The option values that choose which rows of a file are read, such as a sheet."""
        return []

    def getArguments(self) -> list[dict[str, Any]]:
        return [
            asdict(replace(SOURCE_FILE, flag="--folder" if self.reads_documents else None)),
            *([] if self.reads_documents else _ARCHIVE_ARGUMENTS),
            *map(asdict, arguments_of(Access)),
        ]

    @property
    def locations(self) -> list[str]:
        """The values of `--source-file`."""
        given = self._option("source_file") or STANDARD_INPUT
        return list(map(str, [given] if isinstance(given, str | os.PathLike) else given))

    @property
    def reads_standard_input(self) -> bool:  # type: ignore[override]
        return any(map(is_pipe, self.locations))

    def getJobId(self) -> str:
        piped = self.reads_standard_input
        what = self.getSchema() if piped else list(map(public_name, self.locations))
        where = [self._option(name) for name in ("member", "s3_endpoint", "source_user")]
        return job_id(self.getSourceName(), what, where, self.identityOptions())

    def getSourceName(self) -> str:
        if self.reads_standard_input:
            return job_id("stdin", self.getSchema())
        whole, name = public_name(self.locations[0]), file_name(self.locations[0])
        if not name:
            return whole.partition("://")[2].partition("/")[0] or whole
        # `*.csv` alone would name many jobs.
        folder = posixpath.basename(posixpath.dirname(whole))
        return f"{folder}/{name}" if has_magic(name[0]) and folder else name

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        # A plugin's own tests often set only the options that they need.
        for argument in map(Argument.from_dict, self.getArguments()):
            vars(self.args).setdefault(argument.name, argument.read(argument.default))
        self.getInputs()
        if not self.reads_standard_input:
            self._columns = None

    def disconnect(self) -> None:
        self._stop_reading()
        if downloads := vars(self).pop("_downloads", None):
            downloads.close()
        vars(self).pop("_inputs", None)
        self._skipped = b""

    def getInputs(self) -> Sequence[Input]:
        return () if self._inputs.has_pipe else self._inputs

    def skipInputs(self, names: Collection[str]) -> None:
        self._skipped = bytes(one.name in names for one in self._inputs)

    def getSchema(self) -> list[str]:
        return list(self._chunks.columns if self._columns is None else self._columns)

    def findColumns(self, names: Collection[str]) -> list[str]:
        """Look for these columns in later rows, where they may come late, and in other files."""
        from dataloader.frames import match_column

        def are_missing() -> bool:
            return any(match_column(name, columns) is None for name in names)

        columns = dict.fromkeys(self.getSchema())
        if self.columns_come_late:
            self._chunks.find_columns(names)
            columns |= self._chunks.columns
        if are_missing() and len(self.getInputs()) > 1:
            self._stop_reading()
            with closing(self._files(self._inputs)) as files:
                while are_missing() and (file := next(files, None)):
                    with closing(self._read_alone(file)) as chunks:
                        for chunk in islice(chunks, 1):
                            respell(chunk, columns)
                            columns |= dict.fromkeys(chunk.rows.columns)
            self._columns = columns
        return list(columns)

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        yield from self._chunks
        self._stop_reading()

    def getPartitions(self, count: int) -> Sequence[Partition] | None:
        if self.reads_standard_input:
            return None
        files = [one for one in self._unskipped() if not isinstance(one, Pipe)]
        columns = self.getSchema()
        self._stop_reading()
        return share_out(files, columns, count, self.splitFile)

    def eachFile(self) -> Generator[DataFile, None, None]:
        """After `connect`: every file, unpacked, for a look at what it holds."""
        return self._files(self._inputs)

    def _is_empty(self, one: Any) -> bool:
        with closing(self._files([one])) as files:
            return super()._is_empty(one) or not any(file.stream.read(1) for file in files)

    def _option(self, name: str) -> Any:
        return getattr(self.args, name, None)

    def _stop_reading(self) -> None:
        if chunks := vars(self).pop("_chunks", None):
            chunks.close()

    @cached_property
    def _downloads(self) -> Downloads:
        from dataloader.files.downloads import Downloads

        names = [*_LOADER_OPTIONS, *(argument.name for argument in arguments_of(Access))]
        return Downloads(**{name: got for name in names if (got := self._option(name)) is not None})

    @cached_property
    def _inputs(self) -> Listing:
        if not self.partition:
            return Listing(each_once(list(map(self._find, self.locations))))
        inputs = Listing(
            self._downloads.add(location, listed) if scheme_of(location) else LocalFile(location)
            for location, listed in self.partition.files
        )
        for one, (_, listed) in zip(inputs, self.partition.files, strict=True):
            if isinstance(one, LocalFile):
                check_same(one, listed)
        return inputs

    def _find(self, location: str) -> Iterable[Listed]:
        if scheme_of(location):
            return self._downloads.find(location, folders=self.reads_documents)
        return find_local(local_path(location), folders=self.reads_documents)

    def _unskipped(self) -> Iterator[Listed]:
        return compress(self._inputs, chain(map(not_, self._skipped), repeat(True)))

    @cached_property
    def _chunks(self) -> Lookahead:
        from dataloader.frames.spool import Lookahead

        chunks = Lookahead(prefetch(self._read(self._unskipped())))
        chunks.find_more_columns()
        self._columns = chunks.columns
        return chunks

    def _read(self, inputs: Iterable[Listed]) -> Iterator[Chunk]:
        earlier = dict.fromkeys(self.partition.columns if self.partition else ())
        with closing(self._files(inputs)) as files:
            for piece in gather(files, self.readTogether) if self._gathers else files:
                columns: dict[str, None] = {}
                for chunk in self._read_alone(piece) if isinstance(piece, DataFile) else [piece]:
                    respell(chunk, earlier)
                    columns.update(dict.fromkeys(chunk.rows.columns))
                    yield chunk
                earlier |= columns

    @property
    def _gathers(self) -> bool:
        """Whether to call `readTogether`: not if a subclass overrides only `readFile`."""
        if getattr(self.args, "partial_rows", False):  # one frame would hide what each file lacks
            return False
        for kind in type(self).__mro__:
            if vars(kind).keys() & {"readFile", "readTogether"}:
                return "readTogether" in vars(kind)
        return False

    def _read_alone(self, file: DataFile) -> Generator[Chunk, None, None]:
        with closing(file):
            for chunk in self.readFile(file):
                chunk.origin = file.origin
                chunk.part = ", ".join(filter(None, (file.member, chunk.part)))
                yield chunk

    def _files(self, inputs: Iterable[Listed]) -> Generator[DataFile, None, None]:
        unpacks = not self.reads_documents
        member, limit = self._option("member"), self._option("max_unpacked_gb")
        for one in _fetched_ahead(inputs):
            with one.open() as file:
                if unpacks:
                    yield from data_files(file, self.extensions, member, limit)
                else:
                    yield file


def _fetched_ahead(inputs: Iterable[Listed]) -> Iterator[Listed]:
    started: deque[Listed] = deque()
    for one in inputs:
        one.start()
        started.append(one)
        if len(started) == _FETCH_AHEAD:
            yield started.popleft()
    yield from started


def respell(chunk: Chunk, earlier: Collection[str]) -> None:
    """Name each column as an earlier file did, if they differ only in case or outer spaces."""
    from dataloader.frames import match_column

    names = chunk.rows.columns
    if not earlier or all(name in earlier for name in names):
        return
    free = set(earlier).difference(names)
    for position, name in enumerate(names):
        with suppress(ConfigError):  # it fits several, so it stays a column of its own
            if name not in earlier and (match := match_column(name, free)) is not None:
                free.remove(match)
                names[position] = match
    if names != chunk.rows.columns:
        chunk.rows, chunk.originals = chunk.rows.clone(), None
        chunk.rows.columns = names
