"""The account of a pipeline's run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from dataloader.run.report import Report

_SUMMED = (
    *("read", "delivered", "unchanged", "dropped", "rejected", "open_rejects"),
    *("deleted", "not_deleted", "repeated", "seconds"),
)
_GRAVEST_FIRST = ("failed", "locked", "rejected", "success", "unchanged")


@dataclass
class PipelineReport(Report):
    """The counts are summed over the loads, and the status is the gravest of theirs."""

    loads: list[Report] = field(default_factory=list)
    """One report for each `load`, in order."""

    @classmethod
    def of(cls, loads: list[Report]) -> PipelineReport:
        gravest = min(loads, key=lambda report: _GRAVEST_FIRST.index(report.status))
        sums = {name: sum(getattr(report, name) for report in loads) for name in _SUMMED}
        notes = [note for report in loads for note in report.notes]
        return cls(**{**vars(gravest), **sums, "notes": notes}, loads=loads)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "loads": [report.to_dict() for report in self.loads]}

    def totals(self) -> str:
        return "\n".join(report.totals() for report in self.loads)
