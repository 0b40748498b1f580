"""Notices rows that an incremental read cannot see, such as one restored with its old time."""

from __future__ import annotations

from dataloader.run.report import Report
from dataloader.state.job import JobState


def catch_up(state: JobState, report: Report, undelivered: list[str], *, read_all: bool) -> None:
    """Have the next run read everything if listed ids stay undelivered for no known reason."""
    drops_rows = bool(report.dropped or (state.fact("drops_rows") and not read_all))
    # One run proves nothing: a row may arrive between the read and the listing.
    lasting = set(undelivered) & set(state.fact("undelivered", ()))
    state.record(drops_rows=drops_rows, undelivered=None if drops_rows else undelivered)
    if drops_rows or lasting <= set(state.fact("read_again_for", ())):
        return
    state.record(read_again_for=sorted(lasting))
    state.rewind()
    report.note(
        f"The source lists ids that were never delivered, such as {min(lasting)}: their rows lie "
        "behind the mark. The next run reads every row."
    )
