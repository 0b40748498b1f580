"""What the column types of MySQL and MariaDB hold."""

from __future__ import annotations

import re
import sys
from dataclasses import replace

from dataloader.frames.schema import ColumnType
from dataloader.sql.type_names import read_type_name, split_type_name

_ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}


def read_mysql_type(declared: str, ours: bool) -> ColumnType:
    name, numbers = split_type_name(declared)
    found = read_type_name(declared)
    if declared == "tinyint(1)":
        return ColumnType("bool") if ours else replace(found, choices=("false", "true"))
    if declared.startswith("enum("):
        choices = re.findall(r"'((?:[^']|'')*)'", declared)
        return ColumnType("text", choices=tuple(map(_unescaped, choices)))
    if name in ("bit", "year"):
        return ColumnType("int", bounds=(0, 2 ** numbers[0] - 1) if name == "bit" else (1901, 2155))
    if found.kind == "float" and len(numbers) == 2:
        return ColumnType("decimal", numbers[0] - numbers[1], numbers[1])
    if found.kind == "float":
        finite = (-sys.float_info.max, sys.float_info.max)
        return ColumnType("float", 32 if name == "float" else None, bounds=finite)
    if found.kind in ("datetime", "time"):
        kind = {"timestamp": "instant", "time": "time" if ours else "duration"}.get(name, name)
        return ColumnType(kind, scale=found.scale or 0)
    return found


def _unescaped(choice: str) -> str:
    return re.sub(r"''|\\.", lambda found: _ESCAPES.get(found[0], found[0]), choice)
