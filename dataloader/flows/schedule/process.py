"""One run in a process of its own, with a time limit."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from dataloader.run.report import Report

GRACE_SECONDS = 20.0


class Process:
    """The command prints its report as JSON, on its last line."""

    def __init__(self, command: Sequence[str], folder: Path, timeout: float) -> None:
        self._timeout = timeout
        self._began = time.monotonic()
        self._kill_at: float | None = None
        self._timed_out = False
        self._last_line = b""
        # In its own session, so that a signal also reaches whatever it has started.
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def poll(self) -> Report | None:
        """Keep the time limit, and return the report once the run is over."""
        if self._process.poll() is not None:
            self._reader.join(1)
            return self._report()
        if self._kill_at is None and time.monotonic() - self._began > self._timeout:
            self._timed_out = True
            self.stop()
        elif self._kill_at is not None and time.monotonic() > self._kill_at:
            self._signal(signal.SIGKILL)
        return None

    def stop(self) -> None:
        """Ask it to end. `poll` kills it if it has not after a while."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + GRACE_SECONDS
            self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._last_line = line

    def _report(self) -> Report:
        code = self._process.returncode
        try:
            printed = json.loads(self._last_line)
            report = Report(**{one.name: printed[one.name] for one in fields(Report) if one.repr})
        except (ValueError, KeyError, TypeError):
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            report = Report(status="failed", error=f"The process ended without a report: {cause}.")
        if self._timed_out and report.status == "failed":
            report.error = (
                f"Stopped at its time limit of {self._timeout:g} s. If it needs longer, raise "
                "its 'timeout'."
            )
        return report
