"""Where an incremental read starts: before the mark, by what earlier reads may have missed."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, MutableMapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from dataloader.errors import LoadError

log = logging.getLogger(__name__)

_KEY = "read history"
_FORMAT = 1
_YOUNG_JOB_MARGIN = 1000
_FURTHEST_WEST = timedelta(hours=12)
_LONG_HOLD_SECONDS = 86400


class LookBack:
    """Marks are numbers, dates or datetimes. A start of None means the very beginning."""

    def __init__(
        self, store: MutableMapping[Any, Any], mark: Any, lookback: float, zone: tzinfo | None
    ) -> None:
        """`zone` is that of times which name none, or None if it is not known."""
        self._store, self._mark, self._lookback, self._zone = store, mark, lookback, zone
        saved = store.get(_KEY, {"format": _FORMAT, "reads": [], "holds": {}})
        if saved.get("format") != _FORMAT:
            raise LoadError(
                "The job's state was written by another version of dataloader. "
                "Use that version, or start again with --reset."
            )
        # When each recent read began, and the mark that it was given.
        self._reads: list[tuple[float, Any]] = saved["reads"]
        # For each transaction open at the last read: since when, and where its rows can start.
        self._holds: dict[str, tuple[float, Any]] = saved["holds"]
        if "ceiling" in saved and isinstance(mark, int | float | Decimal):
            self._mark = None if saved["ceiling"] is None else min(mark, saved["ceiling"])
        self._looked_back = self._before_mark()
        starts = [self._looked_back, *(start for _, start in self._holds.values())]
        if "paged_from" in saved and self._changed_during_last_read():
            starts.append(saved["paged_from"])
        try:
            self.start = min(starts)
        except TypeError:  # one is None, or the column's type has changed
            self.start = None

    def record_read(self, open_transactions: Mapping[str, bool]) -> None:
        """Call just before the read, with the open transactions, whose rows it cannot see.

        Each is True if it may be an older transaction under a new name, as a prepared one is.
        """
        now = time.time()
        reads = [read for read in self._reads if now - self._lookback <= read[0] <= now]
        # A new transaction does not inherit the start that older ones hold back. Otherwise a
        # chain of overlapping transactions would keep the start from ever moving.
        holds = {
            name: self._holds.get(name, (now, self.start if renamed else self._looked_back))
            for name, renamed in open_transactions.items()
        }
        self._store[_KEY] = {
            "format": _FORMAT,
            "reads": [*reads, (now, self._mark)],
            "holds": holds,
        }
        if stale := [name for name, hold in holds.items() if now - hold[0] > _LONG_HOLD_SECONDS]:
            log.warning(
                "A transaction (%s) has been open for over a day. Until it ends, each run reads "
                "again all rows written since it began. See pg_stat_activity.",
                stale[0],
            )

    def record_ceiling(self, highest: Any) -> None:
        """For a read in parts: later parts raise the mark past changes that earlier ones missed.

        `highest` is the largest number before the first part. A time is capped by the clock.
        """
        self._store[_KEY] = {**self._store[_KEY], "ceiling": highest}

    def record_pages(self) -> None:
        """For a read in pages: a row that changes meanwhile can push another into a page read."""
        self._store[_KEY] = {**self._store[_KEY], "paged_from": self._looked_back}

    def _changed_during_last_read(self) -> bool:
        if not (isinstance(self._mark, datetime) and self._reads):
            return False
        return self._mark >= self._on_its_clock(self._reads[-1][0], self._mark).replace(
            microsecond=0
        )

    def _on_its_clock(self, seconds: float, mark: datetime) -> datetime:
        moment = datetime.fromtimestamp(seconds, UTC)
        if mark.tzinfo:
            return moment
        local = moment.astimezone(self._zone) if self._zone else moment - _FURTHEST_WEST
        return local.replace(tzinfo=None)

    def _before_mark(self) -> Any:
        if self._mark is None:
            return None
        last_read = self._reads[-1][0] if self._reads else time.time()
        if isinstance(self._mark, date):
            try:
                return self._time_start(last_read)
            except OverflowError:
                return None
        if not self._lookback:
            return self._mark
        marks = [mark for began, mark in self._reads if began >= last_read - self._lookback]
        if marks and marks[0] is not None:
            return marks[0]
        return next((mark for mark in marks if mark is not None), self._mark) - _YOUNG_JOB_MARGIN

    def _time_start(self, last_read: float) -> date:
        """Look back from the last read instead if the mark is later, as a row dated ahead is."""
        mark = self._mark
        if not isinstance(mark, datetime):
            mark = datetime.combine(mark, datetime.min.time())
        start = min(mark, self._on_its_clock(last_read, mark)) - timedelta(seconds=self._lookback)
        return start if isinstance(self._mark, datetime) else start.date()
