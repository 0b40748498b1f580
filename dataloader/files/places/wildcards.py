"""Expands a glob, here or on a server.

`glob` and fsspec both pass over a folder that they cannot list, which would lose its files.
"""

from __future__ import annotations

import fnmatch
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from glob import has_magic
from typing import Literal

from dataloader.files.locations import is_unfinished, printable

log = logging.getLogger(__name__)

Kind = Literal["file", "folder", "linked folder", "other"]
ListFolder = Callable[[str], Mapping[str, Kind]]
Steps = tuple[str, ...]

# Spark and Hadoop keep unfinished work and their own records among the data.
_HIDDEN = re.compile(r"\.|_(temporary|SUCCESS|(common_)?metadata|(started|committed)_\w+)/?\Z")


def matching_files(pattern: str, entries: ListFolder) -> Iterator[str]:
    """The paths that match, sorted. `entries` lists a folder, and a missing one as empty."""
    steps = tuple(pattern.removeprefix("/").split("/"))
    if steps[-1:] == ("**",):
        steps += ("*",)
    return _walk("/", {steps}, entries)


def _walk(folder: str, patterns: set[Steps], entries: ListFolder) -> Iterator[str]:
    """Walk depth first, so that memory holds one folder's names for each level."""
    found: set[str] = set()
    # With its slash, a folder's name sorts as the paths below it do.
    below: defaultdict[str, set[Steps]] = defaultdict(set)
    listing = None
    for steps in _with_no_depth(patterns):
        step, rest = steps[0], steps[1:]
        if rest and not has_magic(step):
            below[f"{step}/"].add(rest)
            continue
        listing = entries(folder) if listing is None else listing
        for name in _matching(listing, step):
            kind, name = listing[name], name.removesuffix("/")
            if step == "**":
                if kind == "folder":
                    below[f"{name}/"].add(steps)
                elif kind == "linked folder":  # it could lead in a circle
                    log.warning("Not reading %s: it links to a folder.", printable(folder + name))
            elif rest:
                if kind.endswith("folder"):
                    below[f"{name}/"].add(rest)
            elif kind == "file" and is_unfinished(name, step):
                path = printable(folder + name)
                log.warning("Not reading %s: its name marks it as unfinished.", path)
            elif kind == "file":
                found.add(name)
    for name in sorted([*found, *below]):
        if name in found:
            yield folder + name
        else:
            yield from _walk(folder + name, below[name], entries)


def _with_no_depth(patterns: Collection[Steps]) -> set[Steps]:
    """Also each pattern without its leading `**`, which may stand for no folder at all."""
    shorter = [steps[1:] for steps in patterns if steps[0] == "**"]
    return {*patterns, *(_with_no_depth(shorter) if shorter else ())}


def _matching(names: Collection[str], step: str) -> list[str]:
    fits = re.compile(f"{fnmatch.translate(step)}|{re.escape(step)}\\Z").match
    shown = (name for name in names if not _HIDDEN.match(name) or name[:1] == step[:1])
    return [name for name in shown if fits(name.removesuffix("/"))]
