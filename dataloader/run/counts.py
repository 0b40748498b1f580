"""Counts each row once, and saves the rejected ones."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from dataloader.destinations.base import Destination
from dataloader.errors import LoadError
from dataloader.mapping.records import ID, INPUT, POSITION, ROW_ID
from dataloader.options.secrets import redact
from dataloader.run.report import Report
from dataloader.state.rejects import Reject, Rejects, Version

log = logging.getLogger(__name__)

_JUDGED_AFTER_ROWS = 1000
_REJECTS_SHOWN = 10


class RowCounts:
    """Safe to use from several threads."""

    def __init__(
        self,
        report: Report,
        rejects: Rejects,
        run: int,
        max_rejects: int | None,
        concealed: Callable[[Reject], Reject],
    ) -> None:
        self._concealed = concealed
        self._report = report
        self._rejects = rejects
        self._run = run
        self._max_rejects = max_rejects
        self._lock = threading.Lock()
        self._ids_are_open = self._rejects.any_has_id()
        self._provisional: Counter[str] = Counter()
        self._provisionally_outdated: list[Version] = []
        self.last_reject: Reject | None = None

    def add(self, **counts: int) -> None:
        with self._lock:
            for name, count in counts.items():
                setattr(self._report, name, getattr(self._report, name) + count)

    def reject(self, rejects: Sequence[Reject], rows: int) -> None:
        """Save rejects, and count this many source rows as rejected."""
        if not rejects:
            return
        rejects = list(map(self._concealed, rejects))
        self._rejects.save(rejects, self._run)
        self.add(rejected=rows)
        with self._lock:
            self._ids_are_open |= any(reject.id for reject in rejects)
            self.last_reject = rejects[-1]
            for reject in rejects:
                shown = self._report.details.setdefault("rejects", [])
                is_shown = len(shown) < _REJECTS_SHOWN
                if is_shown:
                    shown.append(redact(str(reject)))
                if log.isEnabledFor(level := logging.WARNING if is_shown else logging.INFO):
                    self._report.log(level, f"Rejected {reject}")

    def accept(self, records: pl.DataFrame, *, provisional: bool = False, **counts: int) -> None:
        """The destination holds these records, or will if a `provisional` write is committed."""
        outdated = self._outdated_by(records, ID, "delete" if ROW_ID in records else None)
        if ROW_ID in records:  # a row's other items may be yet to come
            of_rows = self._outdated_by(records, ROW_ID, "load")
            with self._lock:
                self._provisionally_outdated += of_rows
        if provisional:
            with self._lock:
                self._provisional.update(counts)
                self._provisionally_outdated += outdated
            return
        self.add(**counts)
        if outdated:
            self._rejects.retire(outdated)

    def _outdated_by(self, records: pl.DataFrame, ids: str, action: str | None) -> list[Version]:
        if not (self._ids_are_open and records.height):
            return []
        known = records.select(ids, POSITION, INPUT).drop_nulls()
        versions = {one: (at, source) for one, at, source in known.iter_rows()}
        return self._rejects.outdated_by(versions, self._run, action)

    def confirm(self) -> None:
        """The destination has committed."""
        self.add(**self._provisional)
        self._rejects.retire(self._provisionally_outdated)

    def check_replace(self, place: Destination) -> None:
        """However few the rows, mostly rejected ones must not take the place of good ones."""
        rejected, wanted = self._report.rejected, self._report.read - self._report.dropped
        if self._max_rejects is None and 2 * rejected > wanted:
            outcome = "was left as it was" if place.rolls_back else "keeps its old rows too"
            raise LoadError(
                f"{rejected:,} of {wanted:,} rows were rejected, so {place.identity} {outcome} "
                f"(--max-rejects sets another limit). The last was {self.last_reject}"
            )

    def check_budget(self, read: int | None = None) -> None:
        """`read` leaves out the rows of later chunks, whose rejects are not counted yet."""
        rejected, read = self._report.rejected, self._report.read if read is None else read
        if self._max_rejects is not None:
            excess = rejected > self._max_rejects and f"more than --max-rejects {self._max_rejects}"
        else:
            mostly_bad = read >= _JUDGED_AFTER_ROWS and 2 * rejected > read
            excess = mostly_bad and "most of them; --max-rejects sets another limit"
        if excess:
            raise LoadError(
                f"Stopped after rejecting {rejected:,} of {read:,} rows ({excess}). "
                f"The last was {self.last_reject}"
            )
