"""The folder that keeps a copy of each downloaded file, shared by all jobs."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from dataloader.files.locations import file_name
from dataloader.files.places.local import sha256_of
from dataloader.options.secrets import stored_name

FORMAT = 1
UNUSED_DAYS = 30
_RECORD = ".record.json"
_ABANDONED_SECONDS = 60


@dataclass(frozen=True)
class Fetched:
    """What the server said of a file that it sent."""

    version: str | None
    """Changes with the content. None where an edit would not show."""
    modified: float | None
    etag: str | None
    charset: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Copy(Fetched):
    """What is recorded about a downloaded file."""

    url: str
    credentials: str
    """A digest of the secrets that fetched it, since others may be shown other content."""
    sha256: str
    size: int
    written_ns: int
    format: int = FORMAT

    @property
    def age(self) -> float:
        return time.time() - self.written_ns / 1e9


class Slot:
    """The place of one URL's copy. Use it only while it is locked."""

    def __init__(self, folder: Path, url: str) -> None:
        self.url = stored_name(url)
        name = re.sub(r"[^\w.-]", "_", file_name(self.url), flags=re.ASCII)[-100:].lstrip(".")
        self.path = folder / (name or "download")
        self._record = folder / _RECORD

    def current(self) -> Copy | None:
        """None too if the record is of another format, or either file is damaged."""
        try:
            copy = Copy(**json.loads(self._record.read_bytes()))
            status = self.path.stat()
            os.utime(self._record)
        except (OSError, TypeError, ValueError):
            return None
        is_intact = (status.st_size, status.st_mtime_ns) == (copy.size, copy.written_ns)
        return copy if is_intact and copy.format == FORMAT else None

    def keep(self, draft: Path, fetched: Fetched, credentials: str) -> Copy:
        with open(draft, "rb") as stream:
            os.fsync(stream.fileno())
            sha256, status = sha256_of(stream), os.fstat(stream.fileno())
        copy = Copy(
            **asdict(fetched),
            url=self.url,
            credentials=credentials,
            sha256=sha256,
            size=status.st_size,
            written_ns=status.st_mtime_ns,
        )
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self._record.unlink(missing_ok=True)
        os.replace(draft, self.path)
        self._record.touch(mode=0o600)
        self._record.write_text(json.dumps(asdict(copy)))
        return copy


class DownloadCache:
    def __init__(self, folder: Path) -> None:
        self._copies, self._locks, self._runs = folder / "copies", folder / "locks", folder / "runs"
        for needed in (folder.parent, folder, self._copies, self._locks, self._runs):
            needed.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._own = Path(tempfile.mkdtemp(dir=self._runs))
        self._alive = _lock(self._own / "lock")
        self._alive.acquire()

    @contextmanager
    def slot(self, url: str, account: str) -> Iterator[Slot]:
        """Wait for any other job that is fetching this URL."""
        key = hashlib.sha256(f"{account}\n{url}".encode()).hexdigest()[:24]
        with self._lock_for(key):
            yield Slot(self._copies / key, url)

    def draft(self) -> Path:
        """An empty file that goes when the cache is closed, unless a slot keeps it."""
        descriptor, path = tempfile.mkstemp(dir=self._own)
        os.close(descriptor)
        return Path(path)

    def pin(self, slot: Slot) -> Path:
        """Another name for the copy, which keeps its content if a second job replaces it."""
        pinned = self._own / f"{slot.path.parent.name}-{slot.path.name}"
        pinned.unlink(missing_ok=True)
        os.link(slot.path, pinned)
        return pinned

    def close(self) -> None:
        """Remove this run's files, those of killed runs, and the copies that no job uses."""
        shutil.rmtree(self._own, ignore_errors=True)
        self._alive.release()
        for run in self._runs.iterdir():
            with suppress(OSError, Timeout):
                if _idle_seconds(run) > _ABANDONED_SECONDS:
                    with _lock(run / "lock").acquire(blocking=False):
                        shutil.rmtree(run)
        for copy in filter(_is_unused, self._copies.iterdir()):
            with suppress(OSError, Timeout), self._lock_for(copy.name).acquire(blocking=False):
                if _is_unused(copy):
                    shutil.rmtree(copy)

    def _lock_for(self, key: str) -> FileLock:
        # Copies share a fixed set of lock files, since removing a lock file is never safe.
        return _lock(self._locks / key[:2])


def _lock(path: Path) -> FileLock:
    return FileLock(path, mode=0o600, thread_local=False)


def _is_unused(copy: Path) -> bool:
    return min(_idle_seconds(copy), _idle_seconds(copy / _RECORD)) > UNUSED_DAYS * 86400


def _idle_seconds(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return float("inf")
