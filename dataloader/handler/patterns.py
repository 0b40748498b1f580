"""The regexes by which options choose files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from dataloader.errors import ConfigError


def compiled(pattern: str, where: str) -> re.Pattern[str]:
    if re.fullmatch(r"\\\.[\w(|)]+\$", pattern):
        raise ConfigError(
            f"{where} '{pattern}' is matched from the start of a name. For that ending, write "
            f"'.*{pattern}'; for that whole name, '^{pattern}'."
        )
    try:
        # A name may hold a line break.
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        hint = " For the wildcard *, write .*" if pattern.startswith("*") else ""
        raise ConfigError(f"{where} '{pattern}' is no regular expression: {error}.{hint}") from None


def matches(patterns: Sequence[str], *texts: str) -> bool:
    """Whether one of the patterns matches the start of one of the texts."""
    return any(re.match(pattern, text, re.DOTALL) for pattern in patterns for text in texts)


def spellings(path: str) -> tuple[str, ...]:
    """What a regex for files is tried on. `A.CSV` is as much a CSV file as `a.csv`."""
    stem, extension = posixpath.splitext(path)
    paths = dict.fromkeys((path, stem + extension.lower()))
    return (*paths, *map(posixpath.basename, paths))
