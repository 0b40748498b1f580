"""Runs steps one after another, and keeps the account of their rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import Chunk
from dataloader.mapping.steps.step import Chunks, Step
from dataloader.plugins.compartment import Compartment
from dataloader.plugins.discovery import blamed_on


class Steps:
    """The plain steps, which run before the ledger, and then the costly ones."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.plain = [step for step in steps if not step.costly]
        self.costly = [step for step in steps if step.costly]
        self._all = [*self.plain, *self.costly]
        if self._all != list(steps):
            raise ConfigError("A costly step runs after the ledger, so put it after the others.")
        self._digests = [""]
        if steps:
            from dataloader.mapping.steps.fingerprint import fingerprint

            definitions = [step.definition for step in steps]
            self._digests += [fingerprint(definitions[: end + 1]) for end in range(len(steps))]
        self.digest = self._digests[-1]
        self.given = self
        """Without the step that the options have added."""
        self.need_every_input = any(step.needs_every_input for step in self.plain)
        self.memory: MutableMapping[Any, Any] = {}
        """What lasts between runs, of whichever load is running."""

    def with_first_costly(self, step: Step) -> Steps:
        steps = Steps([*self.plain, step, *self.costly])
        steps.given = self
        return steps

    def announce(self, chunk: Chunk, filtered_out: Callable[[Chunk, list[str]], list[int]]) -> None:
        step, is_due = self.costly[0], self._reached(chunk) <= len(self.plain)
        if step.chunks_ahead and is_due and chunk.rows.height and not chunk.deletes:
            is_last = len(self.costly) == 1  # a later step may change what the filter sees
            step.announce(chunk, set(filtered_out(chunk, self.added_columns) if is_last else ()))

    @property
    def added_columns(self) -> list[str]:
        return [name for step in self.costly for name in step.adds]

    def use_memory(self, values: MutableMapping[Any, Any]) -> None:
        self.memory = values
        for number, step in enumerate(self._all):
            step.memory = Compartment(lambda: values, f"step {number}")

    def can_resume(self, passed: str) -> bool:
        """Whether a row that has passed these steps can pass the rest by itself."""
        if passed not in self._digests:
            return False
        return not any(step.needs_every_input for step in self._all[self._digests.index(passed) :])

    def is_halfway(self, chunk: Chunk) -> bool:
        """Whether the chunk left before the last plain step, which may change its ids."""
        return self._reached(chunk) < len(self.plain)

    def through_plain(self, chunks: Chunks) -> Chunks:
        for number in range(len(self.plain)):
            chunks = self._through(number, chunks)
        return chunks

    def through_costly(self, chunk: Chunk) -> Chunks:
        chunks = (one for one in [chunk])
        for number in range(len(self.plain), len(self._all)) if not chunk.deletes else ():
            chunks = self._through(number, chunks)
        return chunks

    def _reached(self, chunk: Chunk) -> int:
        """How many steps the chunk has passed. A replay from the command knows none of them."""
        return self._digests.index(chunk.passed) if chunk.passed in self._digests else 0

    def _through(self, number: int, chunks: Chunks) -> Chunks:
        """The step sees only rows. Earlier rejects and counts go around it."""
        step, around, owed, last = self._all[number], deque[Chunk](), 0, Chunk(pl.DataFrame())

        def entering() -> Chunks:
            nonlocal owed, last
            for chunk in chunks:
                around.extend(_account(chunk))
                if self._reached(chunk) > number and chunk.rows.height:  # replayed
                    around.append(chunk.with_rows(chunk.rows))
                elif chunk.rows.height or chunk.rows.width:
                    owed, last = owed + chunk.rows.height, chunk
                    yield replace(chunk, unreadable=[], dropped=0)

        with closing(chunks), blamed_on(type(step), subject="step"):
            for chunk in step.apply(entering()):
                owed -= len(chunk)
                if chunk.rows.height or chunk.rows.width:
                    passed = self._digests[number + 1]
                    yield replace(chunk, unreadable=[], dropped=0, passed=passed)
                around.extend(_account(replace(chunk, passed=self._digests[number])))
                while around:
                    yield around.popleft()
        yield from around
        if owed > 0:
            yield from _account(replace(last, unreadable=[], dropped=owed))


def _account(chunk: Chunk) -> Iterator[Chunk]:
    """The chunk's rejects and its count of dropped rows, if it has any."""
    if chunk.unreadable or chunk.dropped:
        nothing = chunk.with_rows(pl.DataFrame(), [])
        yield replace(nothing, unreadable=chunk.unreadable, dropped=chunk.dropped)


def limited(chunks: Chunks, limit: int | None) -> Chunks:
    with closing(chunks):
        for chunk in chunks:
            yield chunk if limit is None or len(chunk) <= limit else chunk.head(limit)
            if limit is not None and (limit := limit - len(chunk)) <= 0:
                return
