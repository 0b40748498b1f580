"""Takes the files that arrive in a folder, once they have stopped changing."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, LoadError
from dataloader.files.locations import is_unfinished, public_name
from dataloader.handler.base import handle, handler_class
from dataloader.handler.messages import report_dict
from dataloader.handler.options import Watching
from dataloader.run.report import Report, message_of
from dataloader.run.stopping import refuse_to_go_on

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 1.0
_NAME_BYTES_KEPT = 200

_Stamp = tuple[int, int, int, int]


class Watcher:
    """A file is handled where it lies and moved afterwards, so a kill strands nothing."""

    def __init__(self, watching: Watching, options: Mapping[str, Any]) -> None:
        self._watching, self._options = watching, options
        self._folder = Path(watching.watch).absolute()
        self._done = Path(watching.done_folder or self._folder / "done").absolute()
        self._error = Path(watching.error_folder or self._folder / "error").absolute()
        self._seen: dict[str, tuple[_Stamp, float]] = {}
        self._left: dict[str, _Stamp] = {}
        if not (self._folder.is_dir() and os.access(self._folder, os.R_OK | os.W_OK | os.X_OK)):
            raise ConfigError(f"--watch needs a folder that you may change, not {self._folder}.")
        # Wrong options stop the watch here, before they send every file to the error folder.
        parameters = handler_class(options)(self._folder, **options).parameters
        places = filter(None, (parameters.upload_to, parameters.archive_to))
        targets = [self._done, self._error, *(Path(public_name(one)) for one in places)]
        if self._folder.resolve() in map(Path.resolve, targets):
            raise ConfigError("Nothing may be published or moved into the watched folder itself.")
        if not parameters.dry_run:
            parameters.folder.prepare()
            for folder in (self._done, self._error):
                folder.mkdir(parents=True, exist_ok=True)

    def reports(self) -> Iterator[Report]:
        while True:
            refuse_to_go_on()
            settled = self._look()
            if self._watching.once and not self._seen:
                return
            for name in settled:
                if report := self._take(name):
                    yield report
            time.sleep(max(min(self._watching.settle / 2, _LONGEST_PAUSE_SECONDS), 0.05))

    def _look(self) -> list[str]:
        """The files that have been still for long enough, oldest first."""
        now, before, self._seen = time.monotonic(), self._seen, {}
        for entry in list(os.scandir(self._folder)):
            name = entry.name
            is_ignored = name.startswith(".") or is_unfinished(name, "")
            if (
                is_ignored
                or entry.is_dir(follow_symlinks=False)
                or not (stamp := _stamp(entry.path))
            ):
                continue
            if self._left.get(name) == stamp:
                continue
            if not entry.is_file(follow_symlinks=False):
                log.warning("%s is not a plain file, and is left where it is.", entry.path)
                self._left[name] = stamp
                continue
            is_same = name in before and before[name][0] == stamp
            self._seen[name] = before[name] if is_same else (stamp, now)
        settled = [
            n for n, (_, since) in self._seen.items() if now - since >= self._watching.settle
        ]
        return sorted(settled, key=lambda name: (self._seen[name][0], name))

    def _take(self, name: str) -> Report | None:
        path, (stamp, _) = self._folder / name, self._seen[name]
        if _stamp(path) != stamp:
            return None
        try:
            report = handle(path, **self._options)
        except LoadError as error:
            if not (error.report and error.report.job_id):  # the options have become wrong
                raise
            refuse_to_go_on()  # a stop is not the file's fault
            report = error.report
        if report.status == "locked":
            return None
        if report.dry_run:
            self._left[name] = stamp
        elif _stamp(path) == stamp:  # else a new version has come, and gets its own turn
            try:
                self._put_away(path, report)
            except OSError as error:
                log.warning("Cannot move %s away: %s", path, message_of(error))
                self._left[name] = stamp
        return report

    def _put_away(self, path: Path, report: Report) -> None:
        from dataloader.values import to_json

        folder = self._error if report.error else self._done
        folder.mkdir(parents=True, exist_ok=True)
        target = next(filter(_is_free, (folder / name for name in _names_for(path.name))))
        if report.error:
            with open(f"{target}.report.json", "x", encoding="utf-8") as file:
                file.write(to_json(report_dict(report)) + "\n")
        shutil.move(path, target)


def _stamp(path: str | Path) -> _Stamp | None:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
    return None


def _names_for(name: str) -> Iterator[str]:
    """Its own name first. The others keep its ending, so that it can be dropped again."""
    name = os.fsdecode(os.fsencode(name)[-_NAME_BYTES_KEPT:])
    yield name
    moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    yield from (f"{moment}-{number}-{name}" for number in count(1))


def _is_free(path: Path) -> bool:
    return not (os.path.lexists(path) or os.path.lexists(f"{path}.report.json"))
