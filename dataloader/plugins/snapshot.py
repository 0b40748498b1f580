"""Copies what a user's code yields, since it may fill the same objects again."""

from __future__ import annotations

from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from io import IOBase
from itertools import chain
from types import NoneType
from typing import Any

# Only the common ones, to pass them by quickly.
_IMMUTABLE = frozenset({str, int, float, bool, NoneType, bytes, datetime, date, Decimal})
# Their text would be `<map object at 0x7f…>` or the like, and not their values.
_LISTED = (list, Iterator, KeysView, ValuesView, ItemsView, range, deque)


def detached(value: Any) -> Any:
    """A copy that shares nothing changeable with the value. Lazy sequences become lists."""
    if type(value) is list or (isinstance(value, _LISTED) and not isinstance(value, IOBase)):
        return [one if type(one) in _IMMUTABLE else detached(one) for one in value]
    if isinstance(value, Mapping):
        return {
            key: one if type(one) in _IMMUTABLE else detached(one) for key, one in value.items()
        }
    if isinstance(value, tuple):
        is_flat = _IMMUTABLE.issuperset(map(type, value))
        return value if is_flat else getattr(value, "_make", tuple)(map(detached, value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, set):
        return set(value)
    return value.tolist() if getattr(value, "ndim", 0) and hasattr(value, "tolist") else value


def detached_rows(given: Iterable[dict[Any, Any]]) -> list[dict[Any, Any]]:
    rows = list(map(dict.copy, given))
    if _IMMUTABLE.issuperset(map(type, chain.from_iterable(map(dict.values, rows)))):
        return rows
    for row in rows:
        for key, value in row.items():
            if type(value) not in _IMMUTABLE:
                with suppress(RecursionError):  # it stays, and makes its row a reject
                    row[key] = detached(value)
    return rows
