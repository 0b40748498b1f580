"""How the templates write values and links."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from flask import request

from dataloader.state.overview import TONES
from dataloader.values import shown

OUTCOMES = ("delivered", "unchanged", "dropped", "rejected")
COUNTS = ("read", *OUTCOMES, "deleted")
VERDICTS = ("status", "check")
"""The keys that say how a flow's step or a handler's file fared."""
_TONE_OF = {
    **TONES,
    "passed": "good",
    **dict.fromkeys(("skipped", "withheld", "not checked"), "zero"),  # a step or a file
}


def tone(status: str) -> str:
    return _TONE_OF.get(status, "bad")


def amount(value: Any) -> str:
    return "–" if value is None else f"{value:,.0f}"


def duration(seconds: Any) -> str:
    if seconds is None:
        return "–"
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def moment(time: str) -> str:
    return f"{time[:19].replace('T', ' ')} UTC"


def ago(time: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= length * least:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def columns(entries: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys that have a value in any entry, with the verdict first: a phone shows few."""
    filled = (name for entry in entries for name, value in entry.items() if value not in (None, ""))
    return sorted(dict.fromkeys(filled), key=lambda name: name not in VERDICTS)


def link(changes: Mapping[str, Any] | None = None, *, toggle: tuple[str, str] | None = None) -> str:
    """This page with some parameters replaced or, by None, removed; or with one pair toggled."""
    changes = {"page": None, **(changes or {})}
    pairs = [pair for pair in request.args.items(multi=True) if pair[1] and pair[0] not in changes]
    pairs += [(name, value) for name, value in changes.items() if value is not None]
    if toggle:
        pairs = [pair for pair in pairs if pair != toggle] if toggle in pairs else [*pairs, toggle]
    return f"?{urlencode(pairs)}"


FILTERS: dict[str, Callable[..., Any]] = {
    "tone": tone,
    "text": shown,
    "amount": amount,
    "duration": duration,
    "moment": moment,
    "ago": ago,
    "columns": columns,
    "basename": os.path.basename,
}
