"""A random workload beside runs that are killed: after a finished run the copy equals the source.

LOG_KILLS is the number of kills for each pair of source and destination, and MODEL_SEED chooses
another workload.
"""

import json
import os
import random
import signal
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from tests.destinations.tables import Database
from tests.sources.mirrors import mirror_of
from tests.test_model import SEED, killer  # noqa: F401

KILLS = int(os.environ.get("LOG_KILLS", 4))
# A table that is truncated or altered while a run is under way fails, and comes with the next.
OVERTAKEN = ("after the run began", "Table definition has changed")


class Workload:
    """One session writes short transactions, and one long ones to rows of its own."""

    def __init__(self, rng, short, long):
        self.rng, self.short, self.long = rng, short, long
        self.is_long_open, self.columns = False, 0
        for table in "ab":
            short(f"CREATE TABLE {table} (id int PRIMARY KEY, v text, large text)")

    def change(self, run, keys):
        rng = self.rng
        table, key, other = rng.choice("ab"), *rng.sample(keys, 2)
        value, large = rng.choice("xyz"), rng.randbytes(6000).hex()
        insert = f"INSERT INTO {table} (id, v) VALUES ({key}, '{value}')"
        delete, update = f"DELETE FROM {table} WHERE id =", f"UPDATE {table} SET"
        choices = [
            *[[f"{delete} {key}", insert]] * 3,
            [f"{delete} {key}"],
            [f"{update} v = '{value}' WHERE id = {key}"],
            [f"{update} large = '{large}' WHERE id = {key}"],
            [f"{delete} {other}", f"{update} id = {other} WHERE id = {key}"],
        ]
        for statement in rng.choice(choices):
            run(statement)

    def step(self):
        rng, chance = self.rng, self.rng.random()
        if chance < 0.01:
            self.end_long()
            self.short(f"TRUNCATE {rng.choice('ab')}")
        elif chance < 0.016 and self.columns < 30:
            self.end_long()
            self.columns += 1
            self.short(f"ALTER TABLE {rng.choice('ab')} ADD c{self.columns} int DEFAULT 7")
        elif chance < 0.05:
            self.end_long()
        elif chance < 0.25:
            if not self.is_long_open:
                self.long("BEGIN")
            self.is_long_open = True
            self.change(self.long, range(100, 120))
        else:
            self.short("BEGIN")
            for _ in range(rng.randint(1, 4)):
                self.change(self.short, range(40))
            self.short("ROLLBACK" if rng.random() < 0.15 else "COMMIT")

    def end_long(self):
        self.long("ROLLBACK" if self.rng.random() < 0.2 else "COMMIT")
        self.is_long_open = False

    @contextmanager
    def running(self):
        stop, failures = threading.Event(), []

        def write():
            try:
                while not stop.wait(0.03):
                    self.step()
            except Exception as error:
                failures.append(error)

        (thread := threading.Thread(target=write)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert not failures


class Tables:
    def __init__(self, url):
        self.db, self.flags = Database(url), [f"--destination={url}"]

    def differs(self, source):
        return [t for t in "ab" if self.db.rows(table=t) != source.rows(table=t)]


class Items:
    """One table, as the items that `held` gives by id."""

    def __init__(self, flags, held):
        self.flags, self.held = [*flags, "--exclude-tables=b", "--map-title=v"], held

    def differs(self, source):
        return self.held().items() ^ {(str(id), v) for id, v in source.rows("id, v", "a")}


def stored_titles():
    with closing(sqlite3.connect("meta/store.db")) as store:
        return dict(store.execute("SELECT id, json ->> 'title' FROM items"))


def destination_of(kind, request):
    if kind == "squirro":
        mock = request.getfixturevalue(kind)
        return Items(mock.flags, lambda: {id: one["title"] for id, one in mock.items.items()})
    if kind == "store":
        return Items([], stored_titles)
    return Tables("sqlite:///copy.db" if kind == "sqlite" else request.getfixturevalue(kind))


@pytest.mark.parametrize(
    ("kind", "into"),
    [
        ("postgres", "postgres_url"),
        ("postgres", "squirro"),
        ("mariadb", "sqlite"),
        ("mariadb", "store"),
        ("mysql", "mariadb_url"),
    ],
)
def test_the_copy_follows_a_busy_source_through_kills(request, killer, wait_until, kind, into):  # noqa: F811
    rng, destination = random.Random(f"{SEED} {kind} {into}"), destination_of(into, request)
    told, kills = [], 0

    def run(seconds=300, is_quiet=False):
        flags = [*mirror.flags(destination=None), *destination.flags, "--max-deletes=100%"]
        print(json.dumps([flags, seconds]), file=killer.stdin, flush=True)
        code, output = int(killer.stdout.readline()), Path("run.log").read_text()
        if into == "squirro":  # what a killed run had sent may still arrive
            wait_until(lambda: not request.getfixturevalue(into)._sockets)
        told.append(f"exit {code}: {output}")
        is_overtaken = not is_quiet and any(reason in output for reason in OVERTAKEN)
        assert code in (0, -signal.SIGKILL) or is_overtaken, output
        return code

    def check():
        start = time.monotonic()
        run(is_quiet=True)
        usual_seconds = time.monotonic() - start
        assert not destination.differs(mirror.source), "\n".join(told[-8:])
        return usual_seconds

    with mirror_of(kind, request.getfixturevalue(kind)) as mirror, ExitStack() as stack:
        sessions = [stack.enter_context(mirror.session()) for _ in range(2)]
        for session in sessions:
            if kind == "postgres":
                session("SET ROLE loader")
            else:  # or the long transaction's gap locks would stop the short ones
                session("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        workload = Workload(random.Random(rng.random()), *sessions)
        for _ in range(40):
            workload.step()
        workload.end_long()
        seconds, is_first = 1.0, True
        while kills < KILLS:
            with workload.running():
                for _ in range(5):
                    kills += run(rng.uniform(0.2, 1.1) * seconds) == -signal.SIGKILL
            if is_first:  # a new slot waits for open transactions
                workload.end_long()
            seconds, is_first = check(), False
        workload.end_long()
        check()
