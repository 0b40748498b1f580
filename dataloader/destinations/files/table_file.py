"""The base of files of rows, whose columns are not all known until the last row."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Load, Refusal
from dataloader.destinations.options import MODE, DestinationOptions
from dataloader.destinations.output_file import OutputFile
from dataloader.errors import ConfigError
from dataloader.mapping.records import CELLS, Facet
from dataloader.threads import start_thread

Form = TypeVar("Form")


class TableFile(OutputFile, Generic[Form]):
    """The rows wait on disk, while a thread writes them in the form that the first ones ask for.

    If later rows need another form, the file is written again when the run commits.
    """

    arguments = (*OutputFile.arguments, MODE)
    takes = "rows"
    upserts = False
    facets: Sequence[Facet] = ()

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._held: frames.Spool[pl.DataFrame] | None = None
        self._newest: dict[int, pl.DataFrame] = {}
        """The last batch by its index, so that a thread that keeps up reads nothing back."""
        self._changed = threading.Condition()
        self._is_complete = False
        self._early: threading.Thread | None = None  # noqa: TID251
        self._early_form: Form | None = None
        """None once that thread's work is of no use."""

    @abstractmethod
    def form(self) -> Form:
        """What decides how each row is written, as far as the rows so far tell."""

    @abstractmethod
    def write_draft(self, form: Form, batches: Iterator[pl.DataFrame]) -> None: ...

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

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        with self.writing(), self._changed:
            form = self.form()
            if self._held is None:
                self._held, self._early_form = frames.Spool(), form
                self._early = start_thread(partial(self._write_early, form), "write")
            elif form != self._early_form:
                self._early_form = None
            cells = records[CELLS].struct.unnest()
            self._newest = {len(self._held): cells}
            self._held.append(cells)
            self._changed.notify_all()
        self.written += records.height
        return ()

    def commit(self) -> None:
        self._await_early()
        with self.writing():
            if (form := self.form()) != self._early_form:
                self.draft.seek(0)
                self.draft.truncate()
                self.write_draft(form, iter(self._held or ()))
        super().commit()

    def close(self) -> None:
        self._early_form = None
        self._await_early()
        if self._held is not None:
            self._held.close()
        super().close()

    def _write_early(self, form: Form) -> None:
        try:
            self.write_draft(form, self._arrivals())
        except BaseException:  # `commit` meets the fault again, unless a later form avoids it
            self._early_form = None

    def _arrivals(self) -> Iterator[pl.DataFrame]:
        assert self._held is not None
        for index in count():
            with self._changed:
                while index == len(self._held) and not self._is_complete:
                    self._changed.wait()
                if index == len(self._held) or self._early_form is None:
                    return
                cells = self._newest.pop(index) if index in self._newest else self._held[index]
            yield cells

    def _await_early(self) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()
        if self._early:
            self._early.join()
