"""Makes local files and folders survive a power cut."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

_IN_FLIGHT = 32
# For more, flushing their whole file system is quicker.
_MOST_ONE_BY_ONE = 500


def flush(paths: Sequence[str]) -> None:
    sync: Callable[[int], None] = os.fsync
    if len(paths) > _MOST_ONE_BY_ONE and sys.platform == "linux":
        folders = filter(os.path.isdir, {path.rpartition("/")[0] or "/" for path in paths})
        sync, paths = _sync_file_system, list({os.stat(f).st_dev: f for f in folders}.values())
    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        list(pool.map(partial(_flush_one, sync), paths))


def _flush_one(sync: Callable[[int], None], path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
                raise
        finally:
            os.close(descriptor)


def _sync_file_system(descriptor: int) -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
