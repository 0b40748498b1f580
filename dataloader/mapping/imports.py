"""Finds the modules that a user's code imports, since an edit to one changes what it does."""

from __future__ import annotations

import ast
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_NOT_THE_USERS = sys.stdlib_module_names | {"dataloader", "dataloader_sources", "squirro"}


def own_imports(
    script: Path, lines: Container[int] | None = None, vendored: Sequence[Path] = ()
) -> list[Path]:
    """The user's own modules that a script, or these lines of it, imports, directly or not.

    None of them is run.
    """
    files = [script.resolve()]
    for file in files:
        for module in _imported(file, lines if file is files[0] else None):
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(module.parts)
            is_own = not is_installed and not any(map(module.is_relative_to, vendored))
            if is_own and module not in files and module.is_file():
                files.append(module)
    return files[1:]


def _imported(file: Path, lines: Container[int] | None) -> Iterator[Path]:
    """Every file that the import statements may stand for."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError):  # it is reported if the import is ever run
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and (not lines or node.lineno in lines):
            package = getattr(node, "module", None)
            level = getattr(node, "level", 0)
            for alias in node.names:
                names = (f"{package}.{alias.name}" if package else alias.name).split(".")
                for path in file.parents[level - 1 : level] if level else _folders(names[0]):
                    for name in names:
                        path /= name
                        yield from (path.with_name(f"{name}.py"), path / "__init__.py")


def _folders(name: str) -> list[Path]:
    """Where Python finds this top-level module or package."""
    with suppress(ValueError):  # a module without a spec has the name
        if name not in _NOT_THE_USERS and (spec := find_spec(name)):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return [Path(place).parent for place in places if place]
    return []
