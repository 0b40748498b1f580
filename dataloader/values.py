"""Any Python value as a kind and an exact text, and back."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

_LONGEST_SHOWN_BYTES = 64  # enough for a binary key or a digest


def encode(value: Any) -> tuple[str, str] | tuple[None, None]:
    """Return the value's kind and text. The kinds are the keys of `DECODERS`."""
    if value is None:
        return None, None
    if known := _ENCODERS.get(type(value)):
        return known[0], known[1](value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None, None
    for base, (kind, write) in _ENCODERS.items():
        if isinstance(value, base):
            return kind, write(value)
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return encode(value.tolist())
    return "text", str(value)


def encoder_of(type_: type) -> tuple[str, Callable[[Any], str]] | None:
    """The kind that `encode` gives every value of this very type, and what writes its text."""
    return _ENCODERS.get(type_)


def shown(value: Any) -> str:
    """The value's text for a person to read. Of a file's bytes, that is only their number."""
    if isinstance(value, bytes) and len(value) > _LONGEST_SHOWN_BYTES:
        return f"[{len(value):,} bytes]"
    return encode(value)[1] or ""


def decode(kind: str | None, text: str | None) -> Any:
    return None if kind is None or text is None else DECODERS[kind](text)


def to_json(value: Any) -> str:
    """Valid JSON that keeps every digit: bytes become base64, times ISO text, NaN null."""
    return orjson.dumps(_jsonable(value)).decode()


def from_json(text: str) -> Any:
    """Parse JSON without rounding: a number that a float would change becomes a Decimal."""
    return _EXACT_JSON.decode(text)


def exact_number(text: str) -> float | Decimal:
    number = float(text)
    return number if repr(number) == text else Decimal(text)


_EXACT_JSON = json.JSONDecoder(parse_float=exact_number)  # making one costs more than most texts
_PLAIN = frozenset((str, bool, float, type(None)))


def _jsonable(value: Any) -> Any:
    if type(value) in _PLAIN or (type(value) is int and -(2**63) <= value < 2**63):
        return value
    if isinstance(value, (dict, Mapping)):
        return {
            key if type(key) is str else encode(key)[1] or "": _jsonable(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [_jsonable(inner) for inner in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_jsonable, value), key=orjson.dumps)
    kind, text = encode(value)
    if text is not None and kind in ("int", "float", "decimal", "bool", "json"):
        return None if text.lstrip("-").startswith(("N", "I", "i", "s")) else orjson.Fragment(text)
    return text


def _float_text(value: float) -> str:
    # Spelled as polars spells it, so that a value reads the same in any column.
    if math.isfinite(value):
        return orjson.dumps(float(value)).decode()
    return "NaN" if math.isnan(value) else repr(float(value))


def _decimal_text(value: Decimal) -> str:
    text = str(value)  # in a third of the time of `format`
    return format(value, "f") if "E" in text.upper() and abs(value.adjusted()) < 1000 else text


def _duration_text(value: timedelta) -> str:
    hours, rest = divmod(abs(value), timedelta(hours=1))
    clock = (datetime.min + rest).time().isoformat()
    return f"{'-' if value < timedelta() else ''}{hours:02}{clock[2:]}"


def _duration(text: str) -> timedelta:
    hours, minutes, seconds = text.lstrip("-").split(":")
    length = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return -length if text.startswith("-") else length


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


# A subclass takes the first entry that it fits, so bool precedes int and datetime precedes date.
_ENCODERS: dict[Any, tuple[str, Callable[[Any], str]]] = {
    str: ("text", str.__str__),
    bool: ("bool", lambda value: "true" if value else "false"),
    int: ("int", int.__repr__),
    float: ("float", _float_text),
    Decimal: ("decimal", _decimal_text),
    datetime: ("datetime", lambda value: value.isoformat()),
    date: ("date", date.isoformat),
    time: ("time", time.isoformat),
    timedelta: ("duration", _duration_text),
    UUID: ("uuid", str),
    orjson.Fragment: ("json", lambda value: orjson.dumps(value).decode()),
    **dict.fromkeys((bytes, bytearray, memoryview), ("bytes", _base64)),
    **dict.fromkeys((list, dict, tuple, set, frozenset, Mapping), ("json", to_json)),
}
DECODERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "bool": lambda text: text == "true",
    "int": int,
    "float": float,
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "duration": _duration,
    "uuid": UUID,
    "bytes": base64.b64decode,
    "json": from_json,
}
