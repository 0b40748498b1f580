"""The user's own modules that some code imports, found without running any of them."""

from __future__ import annotations

import dis
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def imported_sources(code: CodeType, package: str | None) -> list[bytes]:
    """The text of each, and of those that they import in turn."""
    sources: dict[str, bytes] = {}
    names = list(_imports(code, package))
    for name in names:  # grows as it goes
        for spec in _own_modules(name):
            if (file := spec.origin or "").endswith(".py") and file not in sources:
                sources[file] = Path(file).read_bytes()
                names += _imports(compiled(sources[file]), spec.parent)
    return list(sources.values())


def compiled(source: bytes) -> CodeType:
    """Empty for a module that cannot run, which its import will report."""
    with suppress(SyntaxError, ValueError):
        return compile(source, "", "exec", dont_inherit=True)
    return compile("", "", "exec")


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Dotted names. `from a import b` gives `a.b`, whether or not that is a module."""
    steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                module = resolve_name("." * level.argval + step.argval, package)
                yield from [f"{module}.{name}" for name in taken.argval or ()] or [module]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant, package)


def _own_modules(name: str) -> Iterator[ModuleSpec]:
    """Each along the name. `find_spec` would run the packages on the way."""
    outer, *inner = name.split(".")
    with suppress(ImportError, ValueError, KeyError):
        spec = None if outer == "dataloader" else find_spec(outer)
        while spec and not (spec.origin or "").startswith(INSTALLED):
            yield spec
            if not (inner and (folders := spec.submodule_search_locations)):
                return
            spec = PathFinder.find_spec(f"{spec.name}.{inner.pop(0)}", list(folders))
