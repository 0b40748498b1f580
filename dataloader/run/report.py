"""The account of a run."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from dataloader.errors import JobLockedError, LoadError, describe
from dataloader.options.secrets import redact
from dataloader.run.stopping import stop_message

log = logging.getLogger(__name__)

REJECTS_EXIT_CODE = 3
COUNTS = ("read", "delivered", "unchanged", "dropped", "rejected", "deleted", "not_deleted")
_SUMMED = (*COUNTS, "open_rejects", "repeated", "without_text")


@dataclass
class Differences:
    """Between the source, as the job maps it, and the destination."""

    missing: int = 0
    different: int = 0
    extra: int = 0
    left: int = 0
    """Those of the extra rows that a repair does not delete."""
    others: int = 0
    """Rows that are no concern of the job's, such as another job's."""
    examples: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Report:
    """After a finished run, read = delivered + unchanged + dropped + rejected, in source rows."""

    job_id: str | None = None
    status: str = "running"
    """success, unchanged (no input was read), rejected (some rows were), failed or locked."""
    read: int = 0
    delivered: int = 0
    unchanged: int = 0
    dropped: int = 0
    rejected: int = 0
    open_rejects: int = 0
    deleted: int = 0
    mark: Any = None
    seconds: float = 0.0
    error: str | None = None

    not_deleted: int = 0
    """Deletes that the destination did not carry out."""
    repeated: int = 0
    """Rows noticed to have the id of an earlier row of this run."""
    without_text: int = 0
    """Files that were read for their text and gave none. They are delivered all the same."""
    source_name: str | None = None
    destination: str | None = None
    checksum: str | None = None
    dry_run: bool = False
    notes: list[str] = field(default_factory=list)
    exit_code: int = 0
    streams: dict[str, Report] = field(default_factory=dict, repr=False)
    """By name, where the source has several. The counts here are their sums."""
    stream: str | None = field(default=None, repr=False)
    """The name of this one among its job's `streams`."""
    loads: list[Report] = field(default_factory=list, repr=False)
    """Likewise for the loads of a pipeline, in order."""
    differences: Differences | None = field(default=None, repr=False)
    """What `dataloader verify` has found."""
    tolerated: int = field(default=0, repr=False)
    """A flow's steps that failed under `continue_on_error`."""
    reached_source: bool = field(default=False, repr=False)
    """The options and the destination were accepted."""
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    """Kept in the history, not printed: see `state.catalog.Run`."""

    def to_dict(self) -> dict[str, Any]:
        result = {one.name: getattr(self, one.name) for one in fields(self) if one.repr}
        if self.tolerated:
            result["tolerated"] = self.tolerated
        if self.streams:
            result["streams"] = {name: one.to_dict() for name, one in self.streams.items()}
        if self.loads:
            result["loads"] = [one.to_dict() for one in self.loads]
        return result

    def to_json(self) -> str:
        from dataloader.values import to_json

        return to_json(self.to_dict())

    @property
    def outcome(self) -> str:
        """The status, or "tolerated" for a flow that finished after a failed step."""
        return "tolerated" if self.tolerated and self.status == "success" else self.status

    def counts(self) -> str:
        """As in "15 read, 15 unchanged". Empty if all are zero."""
        counts = {name.replace("_", " "): getattr(self, name) for name in COUNTS}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    def totals(self, label: str | None = None) -> str:
        """The line that ends a run. It starts with `label`, or else the source name."""
        if self.loads:
            return "\n".join(one.totals() for one in self.loads)
        counts = [f"{self.read:,} read", f"{self.delivered:,} delivered"]
        for name in ("unchanged", "dropped", "rejected", "deleted", "not_deleted", "without_text"):
            if count := getattr(self, name):
                counts.append(f"{count:,} {name.replace('_', ' ')}")
        if self.repeated:
            counts.append(f"{self.repeated:,} with a repeated id")
        outcome = {"unchanged": "unchanged, ", "failed": "failed after "}.get(self.status, "")
        line = f"{label or self.source_name} -> {self.destination}: {outcome}{', '.join(counts)}"
        line += f" in {self.seconds:.1f} s"
        if self.dry_run:
            return f"{line} (dry run: nothing was written)"
        if self.open_rejects:
            import shlex

            command = f"dataloader rejects {shlex.quote(self.job_id or '')}"
            line += f"; open rejects: {self.open_rejects:,} ({command})"
        return line

    def note(self, text: str) -> None:
        """Tell, once, what the run leaves undone on purpose."""
        if text not in self.notes:
            self.log(logging.WARNING, text)
            self.notes.append(text)

    def log(self, level: int, text: str) -> None:
        log.log(level, "%s", self._labelled(text))

    def _labelled(self, text: str) -> str:
        return f"{self.stream}: {text}" if self.stream else text

    def add_up(self, parts: Sequence[Report]) -> None:
        for name in _SUMMED:
            setattr(self, name, sum(getattr(part, name) for part in parts))
        notes = [
            note if part.stream == self.stream else part._labelled(note)
            for part in (self, *parts)
            for note in part.notes
        ]
        self.notes = list(dict.fromkeys(notes))
        if self.status == "running" and parts:
            statuses = {part.status for part in parts}
            if "rejected" in statuses or statuses == {"unchanged"}:
                self.status = min(statuses & {"rejected", "unchanged"})

    def include(self, earlier: Report) -> None:
        """Add an earlier load of the same stream in this run."""
        self.add_up([replace(earlier, open_rejects=0), replace(self)])
        if earlier.status == "rejected" and self.status == "success":
            self.conclude()

    def conclude(self) -> None:
        """Set the status of a run that came to its end."""
        if self.rejected or self.status == "rejected":
            self.status, self.exit_code = "rejected", REJECTS_EXIT_CODE
        elif self.status == "running":
            self.status = "success"

    def fail(self, error: BaseException) -> None:
        self.status = "locked" if isinstance(error, JobLockedError) else "failed"
        self.exit_code = error.exit_code if isinstance(error, LoadError) else 1
        self.error = message_of(error)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            timings = self.details.setdefault("timings", {})
            timings[stage] = round(timings.get(stage, 0) + time.perf_counter() - start, 4)


def message_of(error: BaseException) -> str:
    """What to tell the user about any exception, without secrets."""
    if isinstance(error, LoadError):
        text = str(error)
    elif isinstance(error, KeyboardInterrupt):
        text = stop_message(str(error))
    elif isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        text = f"{place}{error.strerror or error}."
    else:
        text = f"Unexpected {describe(error)}. Run with -vv to see where."
    return redact(text).encode(errors="backslashreplace").decode()
