"""Items as JSON Lines, in a file or on standard output."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from dataloader.destinations.base import Destination, Load, Refusal, Scope
from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.output_file import BLOCK_BYTES, OutputFile
from dataloader.errors import ConfigError, LoadError, PipeClosedError
from dataloader.mapping.records import ID, JSON, Facet


class JsonLinesDestination(OutputFile):
    """A complete run replaces the file; any other adds its items at the end."""

    can_append = True

    def check(self, load: Load) -> str | None:
        incarnation = super().check(load)
        self.upserts = load.extent not in ("complete", "limited")
        return incarnation

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        pass

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        with self.writing():
            self.draft.write(_lines(records))
        self.written += records.height
        return ()

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        with self.content() as content:
            file = io.TextIOWrapper(content, encoding="utf-8", errors="replace", newline="\n")
            while lines := file.readlines(BLOCK_BYTES):
                items = pl.Series(JSON, lines).str.strip_chars_end("\r\n")
                ids = items.str.json_path_match("$.id").fill_null(items).alias(ID)
                yield pl.DataFrame([ids, items]).filter(items != "")


class StandardOutput(Destination):
    identity = "standard output"

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        # Taken now, as the run sends whatever a plugin prints to standard error.
        self._stream = sys.stdout

    def check(self, load: Load) -> str | None:
        if load.deletes:
            raise ConfigError(
                "Nothing can be deleted from standard output. Leave out --map-flag and "
                "--delete-missing, or choose another --destination."
            )
        self.upserts = load.extent not in ("complete", "limited")
        return self.incarnation()

    def incarnation(self) -> str | None:
        return "stream"

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self._stream.flush()

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        try:
            unwritten = memoryview(_lines(records))
            while unwritten:  # under PYTHONUNBUFFERED, a write may take only a part
                unwritten = unwritten[self._stream.buffer.write(unwritten) :]
            self._stream.buffer.flush()
        except BrokenPipeError:
            raise PipeClosedError("Standard output was closed before the last item.") from None
        except OSError as error:
            raise LoadError(f"Cannot write to standard output: {error.strerror}.") from None
        return ()


def _lines(records: pl.DataFrame) -> bytes:
    joined: bytes = records[JSON].str.join("\n").cast(pl.Binary).item()
    return joined + b"\n"
