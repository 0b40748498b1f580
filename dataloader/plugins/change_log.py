"""The contract of a log that says which rows of a source's streams have changed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

MUCH_LOG = 1 << 30
"""So many held bytes call for a warning."""


class ChangeLog(ABC):
    """A position is any value that JSON holds. In a dry run, nothing may change at the source."""

    is_held = False
    """True where the server keeps its log until it is acknowledged."""

    @abstractmethod
    def start(self, position: Any, *, dry_run: bool) -> Any:
        """Set the log up. Return this saved position, or a new one if it is None or of no use."""

    @abstractmethod
    def read(self) -> Iterator[Any]:
        """Yield a position or more. After each, `openStream` gives the changes up to it."""

    def acknowledge(self, position: Any) -> None:  # noqa: B027
        """Every stream has the changes before this position, and the position is saved."""

    def held_bytes(self) -> int | None:
        """How much log the server keeps for the job's sake, or None if nothing is set up."""
        return None

    def overdue_bytes(self) -> int:
        """The held log, less what this run has confirmed, which the server may free later."""
        return self.held_bytes() or 0

    def remove(self, *, wholly: bool) -> None:  # noqa: B027
        """Undo what `start` has set up. `wholly` is for good, so an administrator's part too."""

    def close(self) -> None:  # noqa: B027
        """Always called."""
