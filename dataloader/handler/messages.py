"""Who hears about a run, and what they are told."""

from __future__ import annotations

from typing import Any

from dataloader.errors import counted
from dataloader.handler.collection import BadDataError
from dataloader.handler.options import Parameters
from dataloader.notify import Kind, notify, one_line
from dataloader.run.launch import current_launch
from dataloader.run.report import Report

_LINES_IN_BODY = 12


def tell(
    parameters: Parameters, name: str, report: Report, error: BaseException | None, trace: str
) -> None:
    """Senders hear of their own files only. The system's faults and notes are for the owner."""
    launch = current_launch()
    launch.has_told |= launch.kind == "handler"
    if report.dry_run or report.status in ("locked", "unchanged"):
        return
    files = sorted(report.details.get("files", ()), key=lambda row: row["check"] != "failed")
    columns = ("file", "check", "reason") if error else ("file", "check", "action", "dest_path")
    table = [{column: row[column] for column in columns} for row in files]
    lines = (report.error or totals(name, report)).split("\n")
    lines += () if error else report.details.get("rejects", ())
    body = "\n".join(lines[:_LINES_IN_BODY])
    details = "\n".join(lines) if error else ""
    if error is None:
        senders, tells_owner = parameters.notify_success, parameters.notify_owner_success
        title = f"Published: {name}"
    elif isinstance(error, BadDataError):
        senders, tells_owner = parameters.notify_error, parameters.notify_owner_error
        title = f"Refused: {name}"
    else:
        senders, tells_owner, title, details = (), True, f"System fault: {name}", trace
    kind: Kind = "failure" if error else "success"
    owners = parameters.notify_owner if tells_owner else ()
    for urls, text in (
        ([url for url in senders if url not in owners], body),
        (owners, "\n".join([body, *report.notes[:_LINES_IN_BODY]])),
    ):
        untold = launch.untold("handler", urls) if error else urls
        notify(untold, title, text, kind=kind, table=table, attachment=details)


def report_dict(report: Report) -> dict[str, Any]:
    """What --json prints."""
    return {**report.to_dict(), "files": report.details.get("files", [])}


def totals(name: str, report: Report) -> str:
    """The line that ends a run."""
    if report.status == "unchanged":
        return f"{one_line(name)}: unchanged since it was last published"
    counts = [f"{report.read:,} found", f"{report.delivered:,} published"]
    others = {"deleted": report.deleted, "left out": report.dropped, "failed": report.rejected}
    counts += [f"{count:,} {label}" for label, count in others.items() if count]
    line = f"{one_line(name)}: {', '.join(counts)} in {report.seconds:.1f} s"
    if report.open_rejects:
        line += f"; its harvests rejected {counted(report.open_rejects, 'row')}"
    return f"{line} (dry run: nothing was written)" if report.dry_run else line
