import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    f"tests.servers.{path.stem}" for path in sorted(Path(__file__).parent.glob("servers/*.py"))
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def items(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


class Command:
    """The installed command, run in the test's own folder."""

    def __call__(self, *args, code=0, stdin=None, timeout=120, **keywords):
        """Run to the end, expecting exit `code` (None for any) and no traceback."""
        piped = subprocess.DEVNULL if stdin is None else subprocess.PIPE
        process = self.start(*args, stdin=piped, **keywords)
        try:
            data = stdin.encode() if isinstance(stdin, str) else stdin
            out, err = process.communicate(data, timeout)
        finally:
            process.kill()
        result = Result(process.returncode, out.decode(), err.decode())
        assert code is None or result.code == code, result.err
        assert "-vv" in args or "Traceback" not in result.err, result.err
        return result

    def start(self, *args, program="dataloader", env=None, stdin=subprocess.DEVNULL):
        return subprocess.Popen(
            [Path(sys.executable).with_name(program), *map(str, args)],
            env={**os.environ, **(env or {})},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder and keeps its state in `meta` there."""
    for name in [name for name in os.environ if name.startswith("DATALOADER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DATALOADER_META_DB_DIR", str(tmp_path / "meta"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # halves each command's start
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    return Command()


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, untranslated, to a file in the test's folder; return its name."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def wait_until():
    def wait_until(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.01)

    return wait_until
