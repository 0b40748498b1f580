"""The base of every source that reads files, wherever they lie."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dataloader.files.datafile import DataFile
from dataloader.files.local import STANDARD_INPUT, LocalFile, Pipe, find_local, is_pipe
from dataloader.plugins.source import DataSource, Input, job_id
from dataloader.threads import prefetch

if TYPE_CHECKING:
    from dataloader.frames import Chunk


class FileSource(DataSource):
    """Subclass this, and write `readFile`. Add options to `super().getArguments()`."""

    extensions: Sequence[str] = ()
    """The format's suffixes, such as ".csv". They choose an archive's members by default."""

    filters_by_mark = False
    job_id_covers_options = True

    _skipped: Collection[str] = ()

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        """Yield the file's rows; for a file without rows, one chunk that has its columns."""
        raise NotImplementedError(f"{type(self).__name__} must define readFile()")

    def identityOptions(self) -> list[Any]:
        """The option values that choose which rows of a file are read, such as a sheet."""
        return []

    def getArguments(self) -> list[dict[str, Any]]:
        return [
            {
                "name": "source_file",
                "help": "paths, globs or URLs to read (default: standard input)",
                "type": "path",
                "nargs": "+",
                "action": "extend",
                "metavar": "FILE",
            }
        ]

    @property
    def reads_standard_input(self) -> bool:  # type: ignore[override]
        return any(map(is_pipe, self._locations))

    def getJobId(self) -> str:
        what = (
            self.getSchema() if self.reads_standard_input else map(os.path.abspath, self._locations)
        )
        return job_id(self.getSourceName(), list(what), self.identityOptions())

    def getSourceName(self) -> str:
        if self.reads_standard_input:
            return job_id("stdin", self.getSchema())
        return os.path.basename(self._locations[0])

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        self.getInputs()

    def disconnect(self) -> None:
        if "_chunks" in vars(self):
            self._chunks.close()
        for name in ("_inputs", "_chunks", "_first", "_skipped"):
            vars(self).pop(name, None)

    def getInputs(self) -> Sequence[Input]:
        files = [one for one in self._inputs if not isinstance(one, Pipe)]
        return files if len(files) == len(self._inputs) else ()

    def skipInputs(self, names: Collection[str]) -> None:
        self._skipped = frozenset(names)

    def getSchema(self) -> list[str]:
        return self._first[-1].rows.columns if self._first else []

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        yield from self._first
        yield from self._chunks

    @property
    def _locations(self) -> list[str]:
        given = getattr(self.args, "source_file", None) or STANDARD_INPUT
        return [
            os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)
        ]

    @cached_property
    def _inputs(self) -> list[LocalFile | Pipe]:
        return list({one.name: one for at in self._locations for one in find_local(at)}.values())

    @cached_property
    def _chunks(self) -> Generator[Chunk, None, None]:
        return prefetch(self._read([one for one in self._inputs if one.name not in self._skipped]))

    @cached_property
    def _first(self) -> list[Chunk]:
        first = []
        for chunk in self._chunks:
            first.append(chunk)
            if chunk.rows.width:
                break
        return first

    def _read(self, inputs: list[LocalFile | Pipe]) -> Iterator[Chunk]:
        for one in inputs:
            with one.open() as file, closing(file):
                for chunk in self.readFile(file):
                    chunk.origin = file.origin
                    yield chunk
