"""The base of files of rows, whose columns are not all known until the last row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Load, Refusal
from dataloader.destinations.output_file import OutputFile
from dataloader.destinations.tabular.matching import columns_named
from dataloader.errors import ConfigError
from dataloader.mapping.records import CELLS, Facet


class TableFile(OutputFile):
    """Holds the rows on disk, and writes the file when the run commits."""

    takes = "rows"
    upserts = False
    facets: Sequence[Facet] = ()

    @cached_property
    def _held(self) -> frames.Spool[pl.DataFrame]:
        return frames.Spool()

    def check(self, load: Load) -> str | None:
        if self.options.mode == "upsert" or (self.options.mode == "append" and not self.can_append):
            raise ConfigError(
                f"--mode {self.options.mode} does not work on {self.path}. "
                "Leave it out, or load into a table, such as sqlite:///FILE with --table."
            )
        is_partial = load.extent in ("incremental", "replay") and self.options.mode is None
        self.can_append = self.can_append and (is_partial or self.options.mode == "append")
        incarnation = super().check(load)
        self.replaces = not self.can_append
        return incarnation

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self.facets = facets

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        self._held.append(records[CELLS].struct.unnest())
        self.written += records.height
        return ()

    def commit(self) -> None:
        with self.writing():
            self.write_draft()
        super().commit()

    def close(self) -> None:
        self._held.close()
        super().close()

    @abstractmethod
    def write_draft(self) -> None:
        """Write the held rows to `draft`."""

    def held_columns(self, names: Sequence[str]) -> Iterator[list[pl.Series]]:
        """These columns of each batch, with nulls where it lacks one."""
        return (columns_named(cells, names) for cells in self._held)
