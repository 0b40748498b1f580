"""Tells people how a run went, through apprise: mail, chat and webhooks."""

from __future__ import annotations

import html
import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from dataloader.errors import ConfigError, needs_extra
from dataloader.options import secrets

if TYPE_CHECKING:
    from apprise import NotifyBase

    from dataloader.run.report import Report

log = logging.getLogger(__name__)

Kind = Literal["info", "success", "warning", "failure"]
Table = Sequence[Mapping[str, Any]]

MAX_ROWS = 100
_MAX_CELL = 600
_MAX_TITLE = 200
# Services that take this much HTML are mail. Chat takes a few tags, and no table.
_MAIL_LENGTH = 30_000
# What chat services turn into an alert for a person or a whole channel, even in plain text.
_MENTION = re.compile(r"@(?=everyone|here|channel|all|room)|<(?=[!@#])")
_STATUSES = {"failure": ("failed",), "problem": ("failed", "rejected", "tolerated")}
_OUTCOMES: dict[str, tuple[Kind, str]] = {
    "failed": ("failure", "failed"),
    "rejected": ("warning", "finished with rejected rows"),
    "tolerated": ("warning", "finished with a failed step"),
    "locked": ("info", "is running already"),
}


def check_urls(urls: Sequence[str]) -> None:
    """Refuse an address that could never be told, before any work is done."""
    for number, url in enumerate(urls, 1):
        if _service(url) is None:
            raise ConfigError(
                f"Notification URL {number} of {len(urls)} is not one that apprise can use. "
                "Check its scheme and its parts; docs/running/notifications.md has examples."
            )


def notify(
    urls: Sequence[str],
    title: str,
    body: str,
    *,
    kind: Kind = "info",
    table: Table = (),
    attachment: str = "",
) -> bool:
    """Send plain text to each URL, and say whether all took it. A failure is only logged.

    `table` has a flat dict per row. `attachment` goes along as details.txt in mail.
    """
    results = []
    for url in dict.fromkeys(urls):
        name = "an address that cannot be used"
        try:
            service = _service(url)
            name = str(service.service_name) if service else name
            is_sent = service is not None and _send(service, title, body, kind, table, attachment)
        except Exception as error:  # its text may quote the URL
            log.debug("Notifying raised %s.", type(error).__name__)
            is_sent = False
        if not is_sent:
            log.warning("Cannot notify by %s. Check the URL and the server.", name)
        results.append(is_sent)
    return all(results)


def notify_of_load(report: Report, urls: Sequence[str], when: str) -> None:
    lines = [report.source_name and report.totals(), *report.details.get("rejects", ())]
    lines.append(report.job_id and f"Job: {report.job_id}")
    notify_of_run(report, urls, when, report.source_name or report.job_id or "a load", lines)


def notify_of_run(
    report: Report, urls: Sequence[str], when: str, name: str, lines: Sequence[str | None]
) -> bool:
    """`when` is failure, problem or always. `lines` stand between the error and the notes.

    Returns whether the result is one to tell.
    """
    if is_told := when == "always" or report.outcome in _STATUSES[when]:
        kind, outcome = _OUTCOMES.get(report.outcome, ("success", "succeeded"))
        body = "\n".join(filter(None, [report.error, *lines, *report.notes]))
        notify(urls, f"dataloader: {name} {outcome}", body, kind=kind)
    return is_told


def one_line(text: str) -> str:
    """Spell out line breaks and whatever else cannot be seen."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _service(url: str) -> NotifyBase | None:
    secrets.remember(url)
    with needs_extra("notify", "Sending a notification"):
        import apprise
    # Its messages quote URLs and replies, with only some of their secrets masked.
    logging.getLogger("apprise").disabled = True
    try:
        return apprise.Apprise.instantiate(url, apprise.AppriseAsset(app_id="dataloader"))
    except ValueError:
        return None


def _send(
    service: NotifyBase, title: str, body: str, kind: Kind, table: Table, attachment: str
) -> bool:
    import apprise
    from apprise.attachment.memory import AttachMemory

    lines = [one_line(line) for line in secrets.redact(body).split("\n")]
    rows = [[_cell(value) for value in row.values()] for row in table[:MAX_ROWS]]
    if len(table) > MAX_ROWS:
        lines.append(f"The first {MAX_ROWS} of {len(table):,} follow.")
    title = _unmentioned(one_line(secrets.redact(title)))[:_MAX_TITLE]
    is_mail = service.resolve_format() == "html" and service.body_maxlen >= _MAIL_LENGTH
    attached = None
    if is_mail:
        content = _as_html(lines, list(table[0]) if table else [], rows)
        if attachment:
            details = secrets.redact(attachment).encode(errors="backslashreplace")
            attached = AttachMemory(details, name="details.txt", mimetype="text/plain")
    else:
        content = _unmentioned("\n".join([*lines, *(" | ".join(filter(None, r)) for r in rows)]))
        if service.body_maxlen > 0:  # a chat service refuses a longer message
            content = content[: max(service.body_maxlen - len(title) - 2, service.body_maxlen // 2)]
    sender = apprise.Apprise(service)
    body_format = "html" if is_mail else "text"
    return bool(sender.notify(content, title, kind, body_format=body_format, attach=attached))


def _cell(value: Any) -> str:
    text = one_line(secrets.redact("" if value is None else str(value)))
    return text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}…"


def _unmentioned(text: str) -> str:
    return _MENTION.sub("\\g<0>\u200b", text)


def _as_html(lines: Sequence[str], headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    parts = [f"<p>{html.escape(line)}</p>" for line in lines]
    if rows:
        parts += ['<table border="1" cellpadding="4" style="border-collapse: collapse">']
        parts += [row("th", [name.replace("_", " ").capitalize() for name in headers])]
        parts += [*(row("td", cells) for cells in rows), "</table>"]
    return "\n".join(parts)
