"""Finds the programs that tests need, and runs servers in a temporary folder.

A test whose program is missing is skipped, or fails if REQUIRE_PROGRAMS is set, as in CI.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
# Databases refuse to run as root.
ACCOUNT = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
_MISSING = " is not installed"


def require(name, installed):
    """End the test unless `installed` is true. scripts/install-servers must know of `name`."""
    if installed:
        return
    if os.environ.get("REQUIRE_PROGRAMS"):
        pytest.fail(f"{name}{_MISSING}: run scripts/install-servers", pytrace=False)
    pytest.skip(name + _MISSING)


def find_program(name, *other_names):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ.get("PATH", ""), *debian, "/usr/sbin", PROJECT / ".cache/servers/bin"]
    path = os.pathsep.join(map(str, folders))
    found = next(filter(None, (shutil.which(one, path=path) for one in (name, *other_names))), None)
    require(name, found)
    return found


def pytest_terminal_summary(terminalreporter):
    """Name the missing programs. They are read from the reports, which xdist's workers send."""
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    missing = Counter(
        reason.removeprefix("Skipped: ").removesuffix(_MISSING)
        for reason in reasons
        if reason.endswith(_MISSING)
    )
    if missing:
        names = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items()))
        advice = subprocess.check_output(
            [PROJECT / "scripts/install-servers", "--advise"], text=True
        )
        terminalreporter.line(
            f"Tests were skipped for lack of {names}. {advice.strip()}", yellow=True
        )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server_folder(name):
    """A folder that the server's account owns; pytest's own are closed to other accounts."""
    with tempfile.TemporaryDirectory(prefix=f"dataloader-{name}-") as folder:
        if ACCOUNT:
            os.chown(folder, ACCOUNT["user"], ACCOUNT["group"])
        yield Path(folder)


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **ACCOUNT)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def serving(command, folder, connect, stop_signal, account=ACCOUNT, env=None, seconds=120):
    """Run a server from the moment that `connect` works to the end of the block."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env=env, **account
        )
    try:
        deadline = time.monotonic() + seconds
        while True:
            try:
                connect().close()
                break
            except Exception:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
        yield
    finally:
        process.send_signal(stop_signal)
        process.wait(60)
