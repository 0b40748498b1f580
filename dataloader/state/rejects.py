"""The rows that a job could not deliver, kept until they are replayed, cleared or outdated."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dataloader.secrets import redact
from dataloader.state.job import JobState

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
    """A delete is an id that --delete-missing could not remove; it has no row."""
    position: int = 0
    """Orders the rows of one run."""
    run: int = 0
    number: int = 0
    """Given when it is saved, and never used again."""

    def __str__(self) -> str:
        column = f", column '{self.column}'" if self.column else ""
        return f"{self.place}{column}: {self.reason}"


class Rejects:
    def __init__(self, state: JobState) -> None:
        self._state = state

    def __len__(self) -> int:
        return self._state.count("rejects")

    def __iter__(self) -> Iterator[Reject]:
        """Oldest first. Those saved meanwhile are left out."""
        (newest,) = self._state.sql("SELECT coalesce(max(number), 0) FROM rejects")[0]
        after = 0
        while page := [reject for reject in self.page(after, _PAGE) if reject.number <= newest]:
            yield from page
            after = page[-1].number

    def page(self, after: int, limit: int) -> list[Reject]:
        """Up to `limit` rejects whose number is above `after`."""
        return self._select("number > ? ORDER BY number LIMIT ?", [after, limit])

    def numbered(self, numbers: Iterable[int]) -> dict[int, Reject]:
        found = self._select("number IN (SELECT value FROM json_each(?))", [_array(numbers)])
        return {reject.number: reject for reject in found}

    def save(self, rejects: Iterable[Reject], run: int) -> None:
        """A reject takes the place of an earlier one with its id, or for the very same row."""
        from dataloader.values import encode

        with self._state.transaction(durable=False):
            for reject in rejects:
                cells = reject.row and json.dumps(
                    {str(k): encode(v) for k, v in reject.row.items()}
                )
                content = ascii((reject.origin, reject.place, cells, reject.text)).encode()
                identity = f"id {reject.id}" if reject.id else hashlib.sha256(content).hexdigest()
                self._state.sql(
                    "REPLACE INTO rejects VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    [
                        *(identity, run, reject.position, reject.action, reject.id),
                        *map(_storable, (reject.origin, reject.place)),
                        *(reject.column, _storable(redact(reject.reason))),
                        *(cells or None, _storable(reject.text)),
                    ],
                )

    def outdated_by(self, positions: Mapping[str, int], run: int) -> list[int]:
        """The numbers of the rejects that have a later version among these ids."""
        rows = self._state.sql(
            "SELECT number FROM json_each(?) AS later CROSS JOIN rejects ON rejects.id = later.key "
            "WHERE run != ? OR position < later.value",
            [json.dumps(positions), run],
        )
        return [number for (number,) in rows]

    def any_has_id(self) -> bool:
        return bool(self._state.sql("SELECT 1 FROM rejects WHERE id IS NOT NULL LIMIT 1"))

    def retire(self, numbers: Iterable[int]) -> None:
        self._state.sql(
            "DELETE FROM rejects WHERE number IN (SELECT value FROM json_each(?))",
            [_array(numbers)],
        )

    def retire_read_again(self, origins: Iterable[str], run: int) -> None:
        """After `run` read these inputs whole, only its own rejects from them are current."""
        self._state.sql(
            "DELETE FROM rejects WHERE run != ? AND action = 'load' "
            "AND origin IN (SELECT value FROM json_each(?))",
            [run, _array(map(_storable, origins))],
        )

    def clear(self) -> None:
        self._state.sql("DELETE FROM rejects")

    def _select(self, condition: str, parameters: list[Any]) -> list[Reject]:
        from dataloader.values import decode

        names = ("number", "run", "position", "action", "id", "origin", "place", "column", "reason")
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


def _array(values: Iterable[int | str]) -> str:
    return json.dumps(list(values))


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
