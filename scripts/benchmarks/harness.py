"""Times whole processes side by side.

A module in `cases/` declares each comparison as a generator that sets up, yields, and cleans up:

    @case("csv-squirro", "CSV to Squirro", must=7, goal=10)
    def csv_to_squirro(bench: Bench) -> Iterator[Race]:
        with MockSquirro(store=False) as mock:
            yield Race(ours=dataloader(...), peer=peer("itemuploader", ...), peer_name="...")
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.benchmarks import articles

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "bench"
PROGRAMS = Path(sys.executable).parent
PEER_SECONDS = 300
_REPEATED_BELOW_SECONDS = 8
# Taken before a case imports polars, which sets variables for its own allocator.
ENVIRONMENT = dict(os.environ)

Command = Sequence[str | Path]


def dataloader(*arguments: object) -> Command:
    return [PROGRAMS / "dataloader", *map(str, arguments)]


def peer(script: str, *arguments: object) -> Command:
    """A script in `peers/`."""
    return [sys.executable, HERE / "peers" / f"{script}.py", *map(str, arguments)]


@dataclass(frozen=True)
class Race:
    ours: Command
    peer: Command
    peer_name: str
    before: Callable[[str], object] = lambda side: None
    """Called with "ours" or "peer" before each timed run, once our state folder is emptied."""
    outcome: Callable[[str], object] | None = None
    """Called likewise after the run. Both sides must give the same."""
    exit_code: int = 0
    """What our command must exit with."""


@dataclass(frozen=True)
class Bench:
    rows: int
    folder: Path
    """Empty, and removed afterwards. Commands run in it, with our state in `meta`."""
    seed: int = 1
    """Picks the mix of types in the typed inputs."""
    has_peer: bool = True
    programs: Path = PROGRAMS
    """The `bin` folder of the install that is timed."""

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """An input file that is made once and kept between benchmark runs."""
        path = CACHE / name
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            draft = CACHE / f"{os.getpid()}-{name}"
            make(draft)
            draft.rename(path)
        return path

    def articles(self, rows: int | None = None) -> Path:
        """The standard CSV file of ten columns; `articles.MAPPING` maps it."""
        count = rows or self.rows
        return self.cached(f"articles-{count}.csv", lambda path: articles.write(path, count))

    def run(self, command: Command, exit_code: int = 0, limit: float = 3600) -> Timing:
        """Time one process. Also for untimed preparation, such as a first load."""
        variables = {
            "DATALOADER_META_DB_DIR": str(self.folder / "meta"),
            "PYTHONDONTWRITEBYTECODE": "",  # an installed package is compiled
            "RUNTIME__DLTHUB_TELEMETRY": "false",
        }
        peak = self.folder / "peak"
        if Path(command[0]).parent == PROGRAMS:
            command = [self.programs / Path(command[0]).name, *command[1:]]
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-SE", HERE / "peak_memory.py", peak, *command],
                cwd=self.folder,
                env={**ENVIRONMENT, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
            watchdog = threading.Timer(limit, os.killpg, [process.pid, 9])
            watchdog.start()
            process.wait()
            watchdog.cancel()
            if time.perf_counter() - start >= limit:
                return Timing(limit, 0, 0, finished=False)
            if process.returncode != exit_code:
                log.seek(0)
                raise RuntimeError(f"{command} exited {process.returncode}:\n{log.read().decode()}")
        return Timing(*map(float, peak.read_text().split()))


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float
    finished: bool = True


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    must: float
    goal: float
    set_up: Callable[[Bench], AbstractContextManager[Race]]


CASES: dict[str, Case] = {}


def case(name: str, title: str, must: float = 1, goal: float = 2) -> Callable[[Any], Any]:
    """`must` and `goal` are ratios of the peer's time to ours."""

    def register(set_up: Callable[[Bench], Iterator[Race]]) -> Any:
        CASES[name] = Case(name, title, must, goal, contextmanager(set_up))
        return set_up

    return register


@contextmanager
def _prepared(case: Case, rows: int, **settings: Any) -> Iterator[tuple[Bench, Race]]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(rows, Path(folder), **settings)
        with case.set_up(bench) as race:
            yield bench, race


def measure(
    case: Case, rows: int, seed: int, repeat: int, *, has_peer: bool, against: Path | None = None
) -> tuple[str, list[Timing]]:
    """The peer's name, and the best run of ours and of the peer or the install `against`.

    The sides take turns; a long run is made once.
    """
    with ExitStack() as stack:
        bench, race = stack.enter_context(_prepared(case, rows, seed=seed, has_peer=has_peer))
        sides = [("ours", bench, race), *[("peer", bench, race)] * has_peer]
        if against:  # prepared apart, since one version may not read the other's state
            other = _prepared(case, rows, seed=seed, has_peer=False, programs=against)
            sides.append(("ours", *stack.enter_context(other)))
        timings: list[list[Timing]] = [[] for _ in sides]
        outcomes = {}
        for made, (side, bench, race) in list(zip(timings, sides, strict=True)) * repeat:
            if made and made[0].seconds > _REPEATED_BELOW_SECONDS:
                continue
            shutil.rmtree(bench.folder / "meta", ignore_errors=True)
            race.before(side)
            if side == "ours":
                made.append(bench.run(race.ours, race.exit_code))
            else:
                made.append(bench.run(race.peer, limit=PEER_SECONDS))
            # Only after the first turn: a source may change before each, and a slow side has one.
            if has_peer and race.outcome and len(made) == 1 and made[0].finished:
                outcomes[side] = race.outcome(side)
        if len(outcomes) > 1 and outcomes["ours"] != outcomes["peer"]:
            raise RuntimeError(f"{case.name}: the results differ: {outcomes}"[:2000])
    return race.peer_name, [min(made) for made in timings]
