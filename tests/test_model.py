"""Random changes, faults and kills: after each finished run the destination equals the source.

MODEL_KILLS is the number of kills for each source, MODEL_EVENTS that of kills and other events for
each destination, and MODEL_SEED chooses another story.
"""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests import stories
from tests.destinations.lakes import LAKES
from tests.sources.databases import opened

KILLS = int(os.environ.get("MODEL_KILLS", 4))
EVENTS = int(os.environ.get("MODEL_EVENTS", 16))
SEED = os.environ.get("MODEL_SEED", "1")
REFUSED, UNTYPABLE = "refused", "many"
FINISHED = (0, 3)


@dataclass(frozen=True)
class Row:
    id: int
    a: str
    b: str
    n: str
    at: datetime | None

    @property
    def is_valid(self):
        return self.n != UNTYPABLE and self.a != REFUSED


class Model:
    """The source's rows, each id's newest last. Few values, so that earlier ones come back."""

    def __init__(self, rng):
        self.rng, self.rows, self.now = rng, [], datetime(2020, 1, 1)
        for _ in range(20):
            self.insert()

    @property
    def newest(self):
        return {str(row.id): row for row in self.rows}

    def change(self):
        steps = [self.insert, self.update, self.repeat, self.delete, self.spoil, self.mend]
        for step in self.rng.choices(steps, [5, 8, 2, 3, 1, 1], k=self.rng.randint(0, 8)):
            step() if self.rows else self.insert()

    def version(self, key):
        self.now += timedelta(minutes=self.rng.choice([1, 20, 200]))
        choose = self.rng.choice
        return Row(key, choose(["x", "y"]), choose(["p", "q"]), choose(["1", "2"]), self.now)

    def insert(self):
        free = sorted(set(range(40)) - {row.id for row in self.rows})
        if free:
            tie, row = self.now, self.version(self.rng.choice(free))
            late = tie - timedelta(minutes=90)
            self.rows.append(replace(row, at=self.rng.choice([row.at, row.at, tie, late, None])))

    def update(self, **values):
        old = self.rows.pop(self.rng.randrange(len(self.rows)))
        self.rows.append(replace(self.version(old.id), **values))

    def repeat(self):
        if (old := self.rng.choice(self.rows)).at:
            self.rows.append(self.version(old.id))

    def delete(self):
        key = self.rng.choice(self.rows).id
        self.rows = [row for row in self.rows if row.id != key]

    def spoil(self):
        self.update(**self.rng.choice([{"n": UNTYPABLE}, {"a": REFUSED, "b": REFUSED}]))

    def mend(self):
        bad = [row for row in self.rows if not row.is_valid]
        self.rows = [row for row in self.rows if row.is_valid]
        self.rows += [self.version(row.id) for row in bad]


class CsvFile:
    def __init__(self, remembering):
        self.flags = ["--source-type=csv", "--source-file=rows.csv"]
        self.remembering = remembering

    def hold(self, rows):
        with open("rows.csv", "w", newline="") as file:
            csv.writer(file).writerows([["id", "a", "b", "n", "at"], *map(astuple, rows)])


class Table:
    remembering = "--incremental-column=at"

    def __init__(self, db):
        self.db, self.flags = db, db.flags(input_query="SELECT * FROM t ORDER BY at")
        db(f"CREATE TABLE t (id int, a text, b text, n text, at {db.naive_time})")

    def hold(self, rows):
        with self.db.engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM t")
            for row in reversed(rows):
                connection.exec_driver_sql("INSERT INTO t VALUES (%s,%s,%s,%s,%s)", astuple(row))


class Story:
    def __init__(self, rng, source, squirro, killer, wait_until):
        self.rng, self.source, self.squirro = rng, source, squirro
        self.killer, self.wait_until = killer, wait_until
        self.model, self.title, self.told = Model(rng), "a", []
        self.pushes_until_outage = float("inf")
        squirro.fail, squirro.latency = self.answer, 0.005

    def answer(self, number, items):
        self.pushes_until_outage -= 1
        if self.pushes_until_outage < 0:
            return 503
        return 422 if any(item["title"] == REFUSED for item in items) else None

    def run(self, *flags, seconds=120):
        """Return the exit code, and check the destination if the run finished."""
        self.source.hold(self.model.rows)
        mapping = ["--map-id=id", f"--map-title={self.title}", "--facets-file=facets.json"]
        limits = ["--batch-size=3", "--retry-seconds=0", "--max-deletes=99", "--max-rejects=999"]
        arguments = [*self.source.flags, *self.squirro.flags, *mapping, *limits, *flags, "--json"]
        print(json.dumps([arguments, seconds]), file=self.killer.stdin, flush=True)
        code = int(self.killer.stdout.readline())
        # What a killed run had sent may still arrive.
        self.wait_until(lambda: not self.squirro._sockets)
        output = Path("run.log").read_text()
        self.told.append(f"{flags} title={self.title}: exit {code} {output}")
        assert "Unexpected" not in output and "Traceback" not in output, output
        assert code in (*FINISHED, -signal.SIGKILL) or self.pushes_until_outage < 0, output
        if code in FINISHED:
            self.check(deleted="--delete-missing" in flags)
        return code

    def check(self, deleted):
        newest, items = self.model.newest, self.squirro.items
        held = {key: (item["title"], item["keywords"]["n"]) for key, item in items.items()}
        valid = {key: row for key, row in newest.items() if row.is_valid}
        wanted = {key: (getattr(row, self.title), [int(row.n)]) for key, row in valid.items()}
        lately = "\n".join(self.told[-6:])
        assert {key: held.get(key) for key in wanted} == wanted, lately
        assert not deleted or set(held) <= set(newest), lately

    def tell(self):
        rng, kills, start = self.rng, 0, time.monotonic()
        self.run(self.source.remembering)
        usual_seconds = time.monotonic() - start
        while kills < KILLS:
            self.model.change()
            if rng.random() < 0.08:
                self.title = {"a": "b", "b": "a"}[self.title]
            self.pushes_until_outage = rng.randrange(4) if rng.random() < 0.2 else float("inf")
            flags = [self.source.remembering] if rng.random() < 0.85 else []
            flags += ["--delete-missing"] if rng.random() < 0.6 else []
            moment, start = rng.uniform(0.2, 1), time.monotonic()
            seconds = moment * usual_seconds if rng.random() < 0.65 else 120
            if self.run(*flags, seconds=seconds) == -signal.SIGKILL:
                kills += 1
            else:
                usual_seconds = time.monotonic() - start


@pytest.fixture
def killer():
    command = [sys.executable, Path(__file__).with_name("killer.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        yield it


@pytest.fixture(params=["postgres", "mariadb", "--changed-only", "--incremental-column=at"])
def source(request):
    with ExitStack() as stack:
        if request.param.startswith("--"):
            yield CsvFile(request.param)
        else:
            url = request.getfixturevalue(f"{request.param}_url")
            yield Table(stack.enter_context(opened(url)))


def test_the_destination_follows_the_source(source, squirro, killer, write, wait_until, request):
    write("facets.json", '{"n": {"data_type": "int"}}')
    rng = random.Random(f"{SEED} {request.node.name}")
    story = Story(rng, source, squirro, killer, wait_until)
    story.tell()

    story.pushes_until_outage = float("inf")
    story.model.mend()
    clean = (source.remembering, "--delete-missing")
    assert story.run(*clean) in FINISHED
    assert set(squirro.items) == set(story.model.newest)
    sent = squirro.pushes, len(squirro.deleted)
    assert story.run(*clean) == 0
    assert (squirro.pushes, len(squirro.deleted)) == sent


class Mishaps:
    """Between runs the source changes, the destination is restored or emptied, or state is lost."""

    def __init__(self, rng, source, destination, killer, settle):
        self.rng, self.source, self.destination = rng, source, destination
        self.killer, self.settle = killer, settle
        self.counts, self.told, self.backups = Counter(), [], []
        self.is_new, self.has_lost_state = True, False
        self.seconds = 1.0

    def command(self, *arguments, seconds=300):
        print(json.dumps([arguments, seconds]), file=self.killer.stdin, flush=True)
        code = int(self.killer.stdout.readline())
        self.settle()
        output = Path("run.log").read_text()
        self.told.append(f"{arguments[:2]} {arguments[-1]}: exit {code} {output}")
        assert "Unexpected" not in output and "Traceback" not in output, self.lately
        return code

    def load(self, job, *flags, seconds=300):
        flags = ["--unknown-rows=keep"] * self.has_lost_state + list(flags)
        start, arguments = time.monotonic(), [*self.source.flags(job), *self.destination.flags]
        code = self.command(*arguments, *flags, seconds=seconds)
        assert code in (0, -signal.SIGKILL), self.lately
        self.seconds = time.monotonic() - start if code == 0 else self.seconds
        return code

    def verify(self):
        secrets = [flag for flag in self.destination.flags if flag.startswith("--destination")]
        if isinstance(self.destination, stories.Squirro):
            secrets = self.destination.mock.flags
        return {self.command("verify", job, *secrets) for job in self.source.jobs}

    @property
    def lately(self):
        return "\n".join(self.told[-40:])

    def happen(self, event):
        self.told.append(event.__name__)
        self.counts[event.__name__] += 1
        event()

    def restore(self):
        self.destination.restore(self.backups.pop(self.rng.randrange(len(self.backups))))

    def empty(self):
        self.destination.empty()

    def lose_state(self):
        stories.lose_state()
        self.is_new = self.has_lost_state = True
        self.backups.clear()  # the rows that they would bring back are nobody's now

    def kill(self):
        flags = ["--reset"] * (self.rng.random() < 0.15)
        seconds = self.rng.uniform(0.3, 1) * self.seconds
        if self.load(self.rng.choice(self.source.jobs), *flags, seconds=seconds):
            self.counts["kill"] += 1

    def kill_until(self, count):
        while self.counts["kill"] < count:
            self.rng.choice(self.source.events)()
            self.source.write(False)
            self.kill()
            self.finish()

    def finish(self):
        """Run each job to its end, as an operator would after losing the state too."""
        jobs = self.rng.sample(self.source.jobs, len(self.source.jobs))
        for job in jobs:
            self.load(job)
        if self.has_lost_state:
            self.has_lost_state = False
            self.load(jobs[0], "--unknown-rows=delete")
        self.is_new = False
        assert self.destination.held() == self.source.wanted(), self.lately
        if self.destination.back_up:
            self.backups = [*self.backups[-2:], self.destination.back_up()]

    def tell(self):
        rng, source = self.rng, self.source
        source.write(self.is_new)
        self.finish()
        while self.counts.total() < EVENTS:
            for _ in range(rng.randint(1, 3)):
                for event in rng.choices(source.events, k=rng.randint(0, 4)):
                    self.happen(event)
                mishaps = [self.empty, self.lose_state, *[self.restore] * 3 * bool(self.backups)]
                if rng.random() < 0.4:
                    self.happen(rng.choice(mishaps))
                source.write(self.is_new)
                if rng.random() < 0.6:
                    self.kill()
            if not self.is_new and len(source.jobs) == 1 and rng.random() < 0.2:
                is_equal = self.destination.held() == source.wanted()
                assert self.verify() == {0 if is_equal else 3}, self.lately
            self.finish()
            if rng.random() < 0.3:
                assert self.verify() == {0}, self.lately
        assert self.verify() == {0}, self.lately
        print(dict(self.counts))


MIRRORS = {"store": stories.store, "replaced table": stories.sqlite_file}
APPENDS = {"appended table": stories.sqlite_file, "appended file": stories.csv_file}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "squirro", *MIRRORS, *APPENDS])
def test_the_destination_is_mended_and_verify_agrees(kind, squirro, killer, wait_until, request):
    rng = random.Random(f"{SEED} {kind}")
    source = stories.DailyFiles(rng, only_grows=kind in APPENDS)
    if kind in ("sqlite", "postgres"):
        url = request.getfixturevalue("postgres_url") if kind == "postgres" else "sqlite:///out.db"
        destination = stories.Sql(url)
        source = stories.SharedTable(rng, destination)
    elif kind == "squirro":
        destination = stories.Squirro(squirro)
    else:
        destination = MIRRORS[kind]() if kind in MIRRORS else APPENDS[kind]("--mode=append")

    def settle():  # what a killed run had sent may still arrive
        wait_until(lambda: not squirro._sockets)

    Mishaps(rng, source, destination, killer, settle).tell()


@pytest.mark.parametrize("mode", ["upsert", "replace", "append"])
@pytest.mark.parametrize("kind", LAKES)
def test_a_columnar_table_is_mended_and_verify_agrees(kind, mode, killer):
    rng = random.Random(f"{SEED} {kind} {mode}")
    table = stories.Columnar(LAKES[kind](), mode)
    if mode == "upsert":
        source = stories.SharedTable(rng, table)
    else:
        source = stories.DailyFiles(rng, only_grows=mode == "append")
    mishaps = Mishaps(rng, source, table, killer, lambda: None)
    mishaps.tell()
    mishaps.kill_until(KILLS)


@pytest.mark.xdist_group("opensearch")
@pytest.mark.parametrize("mode", ["upsert", "replace"])
def test_an_index_is_mended_and_verify_agrees(mode, opensearch, killer, wait_until):
    rng = random.Random(f"{SEED} {mode}")
    source = stories.DailyFiles(rng, only_grows=False)
    index = stories.Index(opensearch, f"--mode={mode}")
    mishaps = Mishaps(rng, source, index, killer, lambda: wait_until(index.is_idle))
    mishaps.tell()
    mishaps.kill_until(KILLS)
    assert len(opensearch.indexes()) == 1
