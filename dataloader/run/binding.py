"""Fits the mapping and the incremental column to the source's columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from dataloader.errors import MissingColumnError
from dataloader.frames import find_column
from dataloader.mapping.mapper import Mapper
from dataloader.plugins.discovery import blamed_on
from dataloader.run.batches import Batches


class Binding:
    def __init__(
        self,
        mapper: Mapper,
        batches: Batches,
        incremental_column: str | None,
        earlier_columns: Collection[str],
        **keywords: Any,
    ) -> None:
        """The `keywords` are those of `Mapper.bind` that the source's schema does not give."""
        source = batches.source
        with blamed_on(type(source)):
            self.columns = [str(name) for name in source.getSchema() or ()]
        self._declared = set(self.columns)
        self.cursor: str | None = None
        """The incremental column as the source spells it."""
        while True:
            with blamed_on(type(source)):
                cursors = source.getIncrementalColumns() if incremental_column else None
                self.keywords = {
                    **keywords,
                    "columns": self.columns,
                    "declared": source.getFacets(),
                }
            try:
                mapper.bind(**self.keywords)
                if incremental_column:
                    allowed = names_in(cursors) or self.columns or [incremental_column]
                    self.cursor = find_column(incremental_column, allowed, "--incremental-column")
                return
            except MissingColumnError as error:  # a JSON field may first occur late
                found = batches.find_columns(error.column, earlier_columns)
                if len(found) <= len(self.columns):
                    raise
                self.columns = found

    @property
    def undeclared(self) -> list[str]:
        """The columns that only the rows have shown. A run without rows may still name them."""
        return [name for name in self.columns if name not in self._declared]


def names_in(answer: Iterable[str] | None) -> list[str]:
    """A plugin may answer with one name in place of a list."""
    return [answer] if isinstance(answer, str) else list(answer or ())
