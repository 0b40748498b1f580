"""A digest of a user's functions and schemas, which changes when what they do may change."""

from __future__ import annotations

import dis
import functools
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import polars as pl

from dataloader.frames import row_texts
from dataloader.mapping.imports import own_imports

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OF_NO_EFFECT = frozenset(
    ("__doc__", "__module__", "__firstlineno__", "__dict__", "__weakref__", "_abc_impl")
)


def fingerprint(value: Any) -> str:
    """Covers code, and the values and the user's own functions and modules that it names."""
    digest = hashlib.sha256()
    for piece in _pieces(value, {}):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def _pieces(value: Any, met: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """Each object is described once, and then numbered. Keeping it reserves its id."""
    if value is None or type(value) in (str, bytes, int, float, bool):
        yield repr(value)
    elif id(value) in met:
        yield f"#{met[id(value)][0]}"
    else:
        if not isinstance(value, tuple | frozenset):
            met[id(value)] = (len(met), value)
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _pieces(part, met)
        yield ")"


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod | property):
        return [getattr(value, "fget", None), getattr(value, "__func__", None)]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, ModuleType):
        file = Path(getattr(value, "__file__", None) or "")
        if not (_is_own(value.__name__) and file.is_file()):
            return [value.__name__]
        return [one.read_bytes() for one in (file, *own_imports(file))]
    if isinstance(value, type):
        return (
            _attributes(value) + list(value.__bases__)
            if _is_own(value.__module__)
            else [value.__qualname__]
        )
    return _of_instance(value)


def _of_function(function: FunctionType) -> list[Any]:
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    if function.__code__.co_filename.startswith(_INSTALLED):
        return [function.__qualname__, function.__code__, held]
    code, names = function.__code__, list(_names(function.__code__))
    named = [function.__globals__.get(name) for name in names]
    for one in named:  # grows as it goes, for `package.inner.module`
        if isinstance(one, ModuleType) and hasattr(one, "__path__") and _is_own(one.__name__):
            named += filter(None, (sys.modules.get(f"{one.__name__}.{name}") for name in names))
    lines = set(_lines_of_imports(code))
    files = own_imports(Path(code.co_filename), lines) if lines else ()
    imported = [one.read_bytes() for one in files]
    return [code, function.__defaults__, function.__kwdefaults__, held, named, *imported]


def _of_instance(value: Any) -> list[Any]:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if isinstance(value, pl.Series):
        value = value.to_frame()
    if isinstance(value, pl.DataFrame):
        return [row_texts(value).str.join("\n").item()]
    if isinstance(value, pl.Expr | pl.LazyFrame):
        with suppress(Exception):  # one that holds a Python function may need cloudpickle
            return [(value.meta if isinstance(value, pl.Expr) else value).serialize()]
    if package == "pandas" and hasattr(value, "to_csv"):
        return [value.to_csv()]
    if package in ("numpy", "pandas", "pyarrow"):  # their `repr` leaves out the middle
        for method in filter(None, (getattr(value, one, None) for one in ("tolist", "to_pylist"))):
            return [method()]
    if isinstance(value, BuiltinMethodType):
        return [value.__name__, value.__self__]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    is_marshmallows = any(base.__module__.startswith("marshmallow.") for base in kind.__mro__)
    is_open = is_marshmallows or kind is SimpleNamespace or _is_own(kind.__module__)
    if is_open and hasattr(value, "__dict__"):
        return [kind, *_attributes(value)]
    return [re.sub(r" at 0x\w+", "", repr(value)), getattr(value, "__wrapped__", None)]


def _attributes(holder: Any) -> list[Any]:
    return [pair for pair in vars(holder).items() if pair[0] not in _OF_NO_EFFECT]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _lines_of_imports(code: CodeType) -> Iterator[int]:
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.positions:
            yield step.positions.lineno or 0
        elif isinstance(step.argval, CodeType):
            yield from _lines_of_imports(step.argval)


def _is_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] not in sys.stdlib_module_names
    return not file.startswith(_INSTALLED)
