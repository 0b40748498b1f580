"""Collects the rows of a batch that cannot be sent, each with its first reason."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Refusal, bisect_refused
from dataloader.destinations.tabular.fitting import misfits
from dataloader.frames.schema import NUMBERS, ColumnType, unnamed
from dataloader.frames.series import all_codes, stacks, where

Send = Callable[[pl.DataFrame], str | None]
"""Returns None if the server took all the rows, and its reason if it took none."""

_SHOWN_CHARACTERS = 60


class Refusals:
    def __init__(self) -> None:
        self.by_index: dict[int, Refusal] = {}

    def add(self, indexes: Iterable[int], reason: str, column: str | None = None) -> None:
        for index in indexes:
            self.by_index.setdefault(index, Refusal(index, reason, column))

    def add_misfits(
        self, column: pl.Series, fitted: pl.Series, target: ColumnType, type_name: str
    ) -> None:
        indexes = misfits(column, fitted)
        if not indexes:
            return
        hint = ""
        if column.dtype == pl.String and target.kind in (*NUMBERS, "date", "datetime", "instant"):
            hint = "; for text in another notation, set the column's data_type in the facets file"
        self._add_values(column, indexes, f"does not fit the type {type_name}{hint}")

    def add_lookalikes(self, key: pl.Series, indexes: list[int], type_name: str) -> None:
        """For a key that cannot become text, where the text 1.10 would replace the row 1.1."""
        if indexes:
            fix = "give the key a data_type in the facets file; for string, drop the table too"
            self._add_values(key, indexes, f"could pass for another key in a {type_name}; {fix}")

    def _add_values(self, column: pl.Series, indexes: list[int], fault: str) -> None:
        for index, text in zip(indexes, frames.to_text(unnamed(column)[indexes]), strict=True):
            shown = text[:_SHOWN_CHARACTERS] + ("..." if len(text) > _SHOWN_CHARACTERS else "")
            self.add([index], f"{shown!r} {fault}", column.name)

    def add_empty(self, fitted: pl.Series) -> None:
        if fitted.has_nulls():
            self.add(
                unnamed(fitted).is_null().arg_true(), "the table needs a value here", fitted.name
            )

    def add_nul_characters(self, columns: Iterable[pl.Series]) -> None:
        texts = [column for column in columns if column.dtype == pl.String]
        for stack, parts, _ in stacks(texts):
            if all_codes(stack).min() != 0:
                continue
            has_nul = stack.str.contains("\0", literal=True)
            for place, rows in parts.items():
                reason = "the table cannot hold a NUL character (U+0000)"
                self.add(where(has_nul[rows]).to_list(), reason, texts[place].name)

    def send(self, rows: pl.DataFrame, indexes: Sequence[int], send: Send) -> None:
        """Send rows that stand at `indexes` in the batch, and add those that the server refuses."""
        if rows.is_empty():
            return
        for refusal in bisect_refused(lambda start, stop: send(rows[start:stop]), 0, rows.height):
            self.add([indexes[refusal.index]], refusal.reason)

    def others(self, count: int) -> Sequence[int]:
        """The positions, out of `count`, that are not refused."""
        if not self.by_index:
            return range(count)
        return [index for index in range(count) if index not in self.by_index]

    def in_order(self) -> list[Refusal]:
        return [self.by_index[index] for index in sorted(self.by_index)]
