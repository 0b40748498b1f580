"""The streams of a job's last run, and how many rows each had."""

from __future__ import annotations

import threading
from collections.abc import Collection

from dataloader.run.report import Report
from dataloader.state.job import JobState


class StreamSizes:
    def __init__(self, state: JobState) -> None:
        self._state, self._before = state, state.stream_rows
        self._now = dict(self._before)
        self._spare = sum(self._before.values()) // 5
        self._lock = threading.Lock()

    def note_changes(self, names: Collection[str], report: Report) -> list[str]:
        """Return those that are gone."""
        self._now = {name: self._before.get(name, 0) for name in names}
        if self._before and (came := [name for name in names if name not in self._before]):
            report.note(f"New in the source: {_listed(came)}.")
        if went := [name for name in self._before if name not in self._now]:
            report.note(f"No longer in the source, and left in the destination: {_listed(went)}.")
        return went

    def may_lose(self, name: str, rows: int | None) -> bool:
        """Whether a table may lose these rows, or all. Small ones often lose more than a fifth.

        Together, those that do may lose a fifth of the job's rows.
        """
        with self._lock:
            rows = self._before.get(name, 0) if rows is None else rows
            if rows > self._spare:
                return False
            self._spare -= rows
            return True

    def update(self, name: str, read: int, *, is_whole: bool) -> None:
        self._now[name] = read if is_whole else max(read, self._now[name])

    def save(self) -> None:
        self._state.stream_rows = self._now


def _listed(names: list[str]) -> str:
    return f"the stream{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
