"""The progress line, which only a terminal gets."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(name: str) -> Iterator[Callable[[int], object]]:
    """Yields the function to call with each count of rows."""
    if not sys.stderr.isatty():
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(desc=name, unit=" rows", unit_scale=True, leave=False, dynamic_ncols=True) as bar:
        yield bar.update
