"""The base of files of rows, whose columns are not all known until the last row."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from dataloader.destinations.base import Load
from dataloader.destinations.options import MODE
from dataloader.destinations.output_file import BLOCK_BYTES, OutputFile
from dataloader.errors import ConfigError
from dataloader.mapping.records import Facet


class TableFile(OutputFile):
    """Rows are written as they come, in the form that the first ones ask for.

    If later rows need another form, the file is written again when the run commits.
    """

    arguments = (*OutputFile.arguments, MODE)
    takes = "rows"
    upserts = False
    facets: Sequence[Facet] = ()

    def check(self, load: Load) -> str | None:
        if self.options.mode == "upsert" or (self.options.mode == "append" and not self.can_append):
            raise ConfigError(
                f"--mode {self.options.mode} does not work on {self.identity}. "
                "Leave it out, or load into a table, such as sqlite:///FILE with --table."
            )
        is_partial = load.extent in ("incremental", "replay") and self.options.mode is None
        self.can_append = self.can_append and (is_partial or self.options.mode == "append")
        incarnation = super().check(load)
        self.replaces = not self.can_append
        return incarnation

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self.facets = facets

    @contextmanager
    def set_aside(self) -> Iterator[BinaryIO]:
        """Empty the draft, and give what it held."""
        with self.writing(), tempfile.TemporaryFile() as earlier:
            self.draft.seek(0)
            shutil.copyfileobj(self.draft, earlier, BLOCK_BYTES)
            earlier.seek(0)
            self.draft.seek(0)
            self.draft.truncate()
            yield earlier
