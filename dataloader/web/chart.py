"""The geometry of the bar charts of runs, in percent of the drawing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dataloader.web.formats import OUTCOMES

Run = dict[str, Any]

_FEWEST_SLOTS = 20
_THINNEST = 2.5  # so that one rejected row in a million still shows


@dataclass(frozen=True)
class Bar:
    run: Run
    x: float
    parts: list[tuple[str, float, float]]
    """Each part's name, top and height."""


@dataclass(frozen=True)
class Chart:
    top: float
    slot: float
    bars: list[Bar]


def rows(runs: Sequence[Run]) -> Chart:
    return _chart(runs, OUTCOMES)


def durations(runs: Sequence[Run]) -> Chart:
    return _chart(runs, ["seconds"])


def _chart(runs: Sequence[Run], names: Sequence[str]) -> Chart:
    """`runs` come newest first, and the newest is drawn at the right."""
    amounts = [{name: float(run.get(name) or 0) for name in names} for run in runs]
    top = _round_up(max((sum(amount.values()) for amount in amounts), default=0))
    slot = 100 / max(len(runs), _FEWEST_SLOTS)
    bars = []
    for place, (run, amount) in enumerate(zip(runs, amounts, strict=True), 1):
        parts, y = [], 100.0
        for name, value in amount.items():
            if value:
                height = max(100 * value / top, _THINNEST)
                y = max(y - height, 0)
                parts.append((name, round(y, 2), round(height, 2)))
        bars.append(Bar(run, round(100 - place * slot, 2), parts))
    return Chart(top, round(slot, 2), bars)


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(value))
    return next((step * unit for step in (1, 2, 3, 4, 6, 8) if step * unit >= value), 10 * unit)
