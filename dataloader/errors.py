"""The failures that users see. Each message says what, where and the fix."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class LoadError(Exception):
    """The run failed. Nothing is lost, and running again is safe."""

    exit_code = 1
    report: Any = None
    """The `Report` of how far the run came."""


class ConfigError(LoadError):
    """The options or a configuration file are wrong."""

    exit_code = 2


class MissingColumnError(ConfigError):
    """An option or file names a column that the source does not have."""

    column: str


class UnforeseenError(LoadError):
    """A crash, or a fault of this machine, that no check foresaw."""


class PipeClosedError(LoadError):
    """Whoever read standard output has gone."""


class JobLockedError(LoadError):
    """Another process is running the job."""

    exit_code = 75


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" when none is near."""
    from difflib import get_close_matches

    spellings = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def describe(error: BaseException, file: str | None = None) -> str:
    """Name an exception and its last line in `file`, or in any module beside that file."""
    import traceback

    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    if file is None:
        return summary
    folder = os.path.dirname(os.path.abspath(file))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = os.path.abspath(frame.filename)
        if os.path.dirname(path) == folder and os.path.exists(path):
            return f"{frame.filename}, line {frame.lineno}: {summary}"
    return f"{file}: {summary}"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional library into its install command."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f"In the dataloader checkout, run: pip install '.[{extra}]'"
        ) from error
