"""The rows that a job could not deliver, kept until they are replayed, cleared or outdated."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dataloader.options.secrets import redact, stored_name
from dataloader.state.inputs import Inputs, input_number
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger
from dataloader.values import decode, encode

if TYPE_CHECKING:
    from dataloader.frames import Chunk, Unreadable

_PAGE = 2000


@dataclass(frozen=True, kw_only=True)
class Reject:
    place: str
    """File and line, or row number and id."""
    reason: str
    column: str | None = None
    id: str | None = None
    row: dict[str, Any] | None = None
    """The source row, or None where it could not be split into cells."""
    text: str = ""
    """In that case, the row as it stood in the input."""
    origin: str = ""
    action: Literal["load", "delete"] = "load"
    """A load has the id of its source row. A delete has the id of what stayed, and no row."""
    passed: str | None = ""
    """As in `Chunk`. None in a reject of format 1, which did not record it."""
    position: int = 0
    """Orders the rows of one run."""
    run: int = 0
    number: int = 0
    """Names this row in an export. No other row or version ever gets it."""

    @classmethod
    def of(
        cls, chunk: Chunk, row: Unreadable, item_id: str | None = None, position: int = 0
    ) -> Reject:
        return cls(
            place=chunk.place(row.number) or (f"id {item_id}" if item_id else "a row"),
            reason=row.reason,
            column=row.column,
            id=item_id,
            row=row.row,
            text=row.text,
            origin=chunk.origins[row.number - 1] if chunk.origins and row.number else chunk.origin,
            passed=chunk.passed,
            position=position,
        )

    def blames(self, column: str) -> bool:
        return column == self.column or f"; column '{column}': " in self.reason

    def __str__(self) -> str:
        column = f", column '{self.column}'" if self.column else ""
        return f"{self.place}{column}: {self.reason}"


class Version(NamedTuple):
    """A reject as it was at one time: if its row fails again later, it is no longer this one."""

    number: int
    run: int
    position: int


class _Stored(NamedTuple):
    """A row of the table `rejects`."""

    number: int | None
    identity: str
    run: int
    position: int
    action: str
    id: str | None
    input: int
    origin: str
    place: str
    column: str | None
    reason: str
    cells: str | None
    text: str
    passed: str | None

    @classmethod
    def of(cls, reject: Reject, run: int, reason: str) -> _Stored:
        content, origin = _content(reject), stored_name(reject.origin)
        place = (
            origin + redact(reject.place.removeprefix(reject.origin))
            if reject.place.startswith(reject.origin)
            else redact(reject.place)
        )
        row = ascii((origin, place, *content)).encode()
        identity = f"id {reject.id}" if reject.id else hashlib.sha256(row).hexdigest()
        head = (None, identity, run, reject.position, reject.action, reject.id)
        where = (input_number(reject.origin), _storable(origin), _storable(place), reject.column)
        return cls(*head, *where, reason, *content, reject.passed)


class Rejects:
    def __init__(self, state: JobState, inputs: Inputs | None = None) -> None:
        """A run gives its `inputs`, as a skipped one may hold a later version of an id."""
        self._state = state
        self._inputs = inputs
        self._ledger = Ledger(state)

    def __len__(self) -> int:
        return self._state.count("rejects")

    def __iter__(self) -> Iterator[Reject]:
        """Oldest first. Those saved meanwhile are left out."""
        (newest,) = self._state.sql("SELECT coalesce(max(number), 0) FROM rejects")[0]
        after = 0
        while page := [reject for reject in self.page(after, _PAGE) if reject.number <= newest]:
            yield from page
            after = page[-1].number

    def blocked(self) -> Iterator[Reject]:
        """The whole rows for which none of their own columns is to blame."""
        return (one for one in self if one.id and one.row and not one.column)

    def page(self, after: int, limit: int) -> list[Reject]:
        """Up to `limit` rejects whose number is above `after`."""
        return self._select("number > ? ORDER BY number LIMIT ?", [after, limit])

    def numbered(self, numbers: Iterable[int]) -> dict[int, Reject]:
        found = self._select("number IN (SELECT value FROM json_each(?))", [list(numbers)])
        return {reject.number: reject for reject in found}

    def save(self, rejects: Iterable[Reject], run: int) -> None:
        """A reject takes the place of an earlier one with its id, or for the very same row."""
        reasons = cache(lambda reason: _storable(redact(reason)))
        rows = [_Stored.of(reject, run, reasons(reject.reason)) for reject in rejects]
        with self._state.transaction(durable=False):
            found = self._state.sql(
                "SELECT rejects.* FROM json_each(?) CROSS JOIN rejects ON identity = value",
                [[row.identity for row in rows]],
            )
            known = {row.identity: row for row in map(_Stored._make, found)}
            owners = self._ledger.inputs_of([row.id for row in rows if row.id is not None])
            newest: dict[str, _Stored] = {}
            for row in rows:
                if earlier := known.get(row.identity):
                    is_later = earlier.run == run and earlier.position > row.position
                    if self._is_outranked(row.input, earlier.input) or is_later:
                        continue
                    # An export stays good while runs meet the same bad row again.
                    if (earlier.cells, earlier.text) == (row.cells, row.text):
                        row = row._replace(number=earlier.number)
                if not self._is_outranked(row.input, owners.get(row.id, row.input)):
                    newest.pop(row.identity, None)
                    known[row.identity] = newest[row.identity] = row
            marks = ", ".join("?" * len(_Stored._fields))
            self._state.sql_for_each(f"REPLACE INTO rejects VALUES ({marks})", newest.values())

    def conceal(self, columns: Sequence[str], concealed: Callable[[Reject], Reject]) -> None:
        """Hash these columns in the rejects that were saved before they had to be."""
        if self._state.hashed_columns == list(columns):
            return
        with self._state.transaction():
            for one in map(concealed, self):
                self._state.sql(
                    "UPDATE rejects SET reason = ?, cells = ?, text = ? WHERE number = ?",
                    [one.reason, *_content(one), one.number],
                )
        self._state.purge()
        self._state.hashed_columns = list(columns)

    def _is_outranked(self, source: int, other: int) -> bool:
        """Two inputs hold one id. Return whether the other's row comes later and is not read."""
        if self._inputs is None or source == other:
            return False
        self._inputs.note_overlap(source, [other])
        return self._inputs.outranks(other, source)

    def outdated_by(
        self, accepted: Mapping[str, tuple[int, int]], run: int, action: str | None = None
    ) -> list[Version]:
        """The rejects that have a later version among these ids, each with position and input."""
        rows = self._state.sql(
            "SELECT rejects.id, input, number, run, position "
            "FROM json_each(?) AS later CROSS JOIN rejects ON rejects.id = later.value "
            "WHERE action = coalesce(?, action)",
            [list(accepted), action],
        )
        return [
            Version(number, of_run, at)
            for item_id, other, number, of_run, at in rows
            if not self._is_outranked(accepted[item_id][1], other)
            and (of_run != run or at < accepted[item_id][0])
        ]

    def keep_readings(self, by_input: Mapping[str, dict[str, str]]) -> None:
        """For a replay, and so only of the inputs that have rejects."""
        origins = self._state.sql("SELECT DISTINCT origin FROM rejects")
        shown = {stored_name(name): ways for name, ways in by_input.items()} if origins else {}
        known = self._state.reject_readings | shown
        self._state.reject_readings = {name: known[name] for (name,) in origins if name in known}

    def any_has_id(self) -> bool:
        return bool(self._state.sql("SELECT 1 FROM rejects WHERE id IS NOT NULL LIMIT 1"))

    def retire(self, versions: Iterable[Version]) -> None:
        with self._state.transaction(durable=False):
            for version in versions:
                self._state.sql(
                    "DELETE FROM rejects WHERE number = ? AND run = ? AND position = ?", version
                )

    def renumber(self, old: int, new: int) -> None:
        """Give a reject the number of a closed one."""
        self._state.sql("UPDATE OR IGNORE rejects SET number = ? WHERE number = ?", [new, old])

    def retire_read_again(self, origins: Iterable[str], run: int) -> None:
        """After `run` read these inputs whole, only its own rejects from them are current."""
        if not self._state.sql("SELECT 1 FROM rejects LIMIT 1"):  # spares hashing every name
            return
        self._state.sql(
            "DELETE FROM rejects WHERE run != ? AND action = 'load' "
            "AND input IN (SELECT value FROM json_each(?))",
            [run, list(map(input_number, origins))],
        )

    def clear(self) -> None:
        with self._state.transaction():
            self._ledger.enter_rejects()
            self._state.sql("DELETE FROM rejects")

    def _select(self, condition: str, parameters: list[Any]) -> list[Reject]:
        names = (
            "number",
            "run",
            "position",
            "action",
            "id",
            "origin",
            "place",
            "column",
            "reason",
            "passed",
        )
        columns = ", ".join(f'"{name}"' for name in names)
        rows = self._state.sql(
            f"SELECT {columns}, text, cells FROM rejects WHERE {condition}", parameters
        )
        return [
            Reject(
                **dict(zip(names, values, strict=True)),
                text=text,
                row=cells and {name: decode(*cell) for name, cell in json.loads(cells).items()},
            )
            for *values, text, cells in rows
        ]


def _content(reject: Reject) -> tuple[str | None, str]:
    cells = reject.row and json.dumps({str(k): encode(v) for k, v in reject.row.items()})
    return cells or None, _storable(reject.text)


def _storable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
