import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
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

    forks = None

    def __call__(self, *args, code=0, timeout=120, **keywords):
        """Run to the end, expecting exit `code` (None for any) and no traceback."""
        result = self.forks.run(args, timeout) if self.forks and not keywords else None
        result = result or self._run(args, timeout, **keywords)
        assert code is None or result.code == code, result.err
        assert "-vv" in args or "Traceback" not in result.err, result.err
        return result

    def _run(self, args, timeout, stdin=None, **keywords):
        piped = subprocess.DEVNULL if stdin is None else subprocess.PIPE
        process = self.start(*args, stdin=piped, **keywords)
        try:
            data = stdin.encode() if isinstance(stdin, str) else stdin
            out, err = process.communicate(data, timeout)
        finally:
            process.kill()
        return Result(process.returncode, out.decode(), err.decode())

    def start(self, *args, program="dataloader", env=None, stdin=subprocess.DEVNULL):
        return subprocess.Popen(
            [Path(sys.executable).with_name(program), *map(str, args)],
            env={**os.environ, **(env or {})},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )


class Forks:
    """Runs commands in forks of `killer.py`. Two take turns, so that hash seeds still differ."""

    def __init__(self, folder, processes):
        self._outputs = [folder / "out", folder / "err"]
        self._variables = _variables(own=False)
        command = [sys.executable, "-P", Path(__file__).with_name("killer.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        killers = [subprocess.Popen(command, env=self._variables, **pipes) for _ in range(2)]
        self._killers = itertools.cycle(list(map(processes.enter_context, killers)))

    def run(self, args, timeout):
        """None if the test has set a variable that Python or a library may read at its start."""
        if _variables(own=False) != self._variables:
            return None
        killer = next(self._killers)
        order = [list(map(str, args)), timeout, os.getcwd(), _variables(own=True), *self._outputs]
        print(json.dumps(order, default=str), file=killer.stdin, flush=True)
        code = int(killer.stdout.readline())
        return Result(code, *(path.read_bytes().decode() for path in self._outputs))


def _variables(own):
    ignored = ("PYTEST_CURRENT_TEST", "PYTHONDONTWRITEBYTECODE")
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("DATALOADER_") == own and name not in ignored
    }


@pytest.fixture(scope="session")
def _forks(tmp_path_factory):
    with ExitStack() as processes:
        yield Forks(tmp_path_factory.mktemp("forks"), processes)


@pytest.fixture
def forked(cli, _forks):
    """Spares `cli` its imports. For tests of many runs that are not about the process itself."""
    cli.forks = _forks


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
