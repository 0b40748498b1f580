"""The value of --mark-param: somewhat before the mark, for ties and late records."""

from __future__ import annotations

import logging
import math
import re
from argparse import Namespace
from collections.abc import MutableMapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from email.utils import format_datetime
from typing import Any
from zoneinfo import ZoneInfo

from dataloader.mapping.typing.times import format_of, parse_time
from dataloader.options.declaring import seconds

from ..lookback import LookBack

log = logging.getLogger(__name__)

_PER_SECOND = {"%s": 1, "ms": 1000}
_SAYS_UTC = re.compile(r"Z\b|UTC|GMT|\+00:?00")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:(.)\d\d:\d\d(?::\d\d([.,]\d+)?)?(.*))?")


def look_back_from(mark: Any, args: Namespace, store: MutableMapping[Any, Any]) -> LookBack:
    """Also notes the read in `store`."""
    zone = ZoneInfo(getattr(args, "timezone", "UTC"))
    value = _read(mark, args.mark_format)
    if value is None and mark is not None:
        log.warning(
            "The mark '%.40s' is neither a time nor a number, so all records are read, and those "
            "that changed are sent. If it is a time, give its --mark-format.",
            mark,
        )
    # UTC is also the default, so it does not prove that the API gives no local times.
    known_zone = None if zone.key == "UTC" else zone
    look_back = LookBack(store, value, seconds(args.incremental_lookback), known_zone)
    look_back.record_read({})
    return look_back


def start_of_read(start: Any, mark: Any, args: Namespace) -> Any:
    """The look-back's `start` as the API takes it, or None for the very beginning."""
    zone, value = ZoneInfo(getattr(args, "timezone", "UTC")), _read(mark, args.mark_format)
    if start is None:
        return None
    # One step lower still, since an API may take "since" to mean "after".
    if not isinstance(start, date):
        number = math.floor(start) - 1
        return None if number < 0 <= value else str(number) if isinstance(mark, str) else number
    if start == value:
        start -= timedelta(seconds=1) if isinstance(start, datetime) else timedelta(days=1)
    if isinstance(start, datetime) and start.tzinfo:
        start = start.astimezone(value.tzinfo)
    return _spelled(start, mark, args.mark_format, zone)


def _read(mark: Any, time_format: str | None) -> Any:
    """The mark as a number, date or datetime, or None."""
    if mark is None or isinstance(mark, date):
        return mark
    text = str(mark).strip()
    if not re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        # Another spelling can be sent back only in a format that is given or known.
        can_spell = time_format or format_of(text, None) or re.match(r"\d{4}-|\w{3}, \d", text)
        return parse_time(text, time_format) if can_spell else None
    if not time_format:
        return Decimal(text)
    with suppress(ValueError, OverflowError, OSError):
        if time_format not in _PER_SECOND and (moment := parse_time(text, time_format)):
            return moment
        return datetime.fromtimestamp(float(text) / _PER_SECOND.get(time_format, 1), UTC)
    return None


def _spelled(start: date, mark: Any, time_format: str | None, zone: ZoneInfo) -> Any:
    moment = start if isinstance(start, datetime) else datetime.combine(start, time())
    if time_format in _PER_SECOND:
        zoned = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        return math.floor(zoned.timestamp()) * _PER_SECOND[time_format]
    if time_format:
        in_utc = moment.tzinfo and _SAYS_UTC.search(time_format)
        return (moment.astimezone(UTC) if in_utc else moment).strftime(time_format)
    spelling = _ISO.fullmatch(mark.isoformat() if isinstance(mark, date) else mark.strip())
    if not spelling:
        if own_format := format_of(mark.strip(), None):
            return moment.strftime(own_format)
        return format_datetime(moment, usegmt=mark.endswith("GMT"))
    separator, fraction, offset = spelling.groups("")
    if not separator:
        return start.isoformat()
    zeros = re.sub(r"\d", "0", fraction)
    return moment.replace(tzinfo=None).isoformat(separator, "seconds") + zeros + offset
