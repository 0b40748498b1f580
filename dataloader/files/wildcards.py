"""Expands a glob, here or on a server.

`glob` and fsspec both pass over a folder that they cannot list, which would lose its files.
"""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from glob import has_magic
from typing import Literal

from dataloader.files.locations import is_unfinished, printable

log = logging.getLogger(__name__)

Kind = Literal["file", "folder", "linked folder", "other"]
Listing = Callable[[str], Mapping[str, Kind]]


def matching_files(pattern: str, entries: Listing) -> list[str]:
    """The paths that match, sorted. `entries` lists a folder, and a missing one as empty."""
    steps = [step for step in pattern.split("/") if step]
    if steps[-1:] == ["**"]:
        steps.append("*")
    return sorted(set(_walk("/", steps, lru_cache(2)(entries)))) if steps else []


def _walk(folder: str, steps: list[str], entries: Listing) -> Iterator[str]:
    step, *rest = steps
    if rest and not has_magic(step):
        yield from _walk(posixpath.join(folder, step), rest, entries)
        return
    found = entries(folder)
    if step == "**":
        yield from _walk(folder, rest, entries)
        found = {name: kind for name, kind in found.items() if kind == "folder"}
    prefix = posixpath.join(folder, "")
    for name, kind in found.items():
        hidden = name.startswith(".") and not step.startswith(".")
        if hidden or not (name == step or fnmatchcase(name, step)):
            continue
        path = prefix + name
        if step == "**":
            yield from _walk(path, steps, entries)
        elif rest:
            yield from _walk(path, rest, entries) if kind.endswith("folder") else ()
        elif kind == "file" and is_unfinished(name, step):
            log.warning("Not reading %s: its name marks it as unfinished.", printable(path))
        elif kind == "file":
            yield path
