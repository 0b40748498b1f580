"""Many jobs on one worker with several threads."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dataloader
from tests.dask.clusters import cluster

PLUGIN = """
import logging, os, time
from dataclasses import dataclass
from dataloader import DataSource

@dataclass
class Part:
    number: int

class Parts(DataSource):
    def getArguments(self): return [{"name": "api_key", "type": "password"}]
    def getSchema(self): return ["id", "value"]
    def getPartitions(self, count): return [Part(1), Part(2)]
    def getDataBatch(self, size):
        for part in [self.partition] if self.partition else self.getPartitions(2):
            n = part.number
            %s
"""
WAITING = """open({0!r} + '/began', 'w').close()
            while not os.path.exists({0!r} + '/go'): time.sleep(0.01)
            import wording
            yield [dict(id=n, value=wording.WORD)]"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), threads=[3]) as started:
        yield started


@pytest.fixture
def both(cli, shared):
    """Load alone and shared out, expect the same output and messages, and return them."""

    def both(*args, code=0):
        load = [*args, "--destination", "-"]
        alone = cli(*load, "--meta-db-dir", "alone", code=code)
        result = cli(*load, "--dask-scheduler", shared.address, code=code)
        assert result.out == alone.out
        assert result.err.splitlines()[:-1] == alone.err.splitlines()[:-1]
        return result

    return both


@pytest.fixture
def plugin(write):
    return lambda body, path="parts.py": ["--source-script", write(path, PLUGIN % body)]


@pytest.mark.parametrize(
    ("kind", "values"), [("datetime", ["13/02/2024", "02/13/2024"]), ("float", ["$5", "€5"])]
)
def test_partitions_do_not_each_settle_how_a_column_is_read(both, plugin, write, kind, values):
    source = plugin(f"yield [dict(id=(n, i), value={values}[n - 1]) for i in range(39 - 19 * n)]")
    facets = write("facets.json", json.dumps({"value": {"data_type": kind}}))
    assert (
        "Rejected row 21 " in both(*source, "--map-id", "id", "--facets-file", facets, code=3).err
    )


def test_a_late_column_keeps_its_first_spelling(both, write):
    for number, late in enumerate([{}, {"late": 1}, {}, {"LATE": 2}]):
        write(f"in/{number}.jsonl", json.dumps({"id": number, **late}))
    assert "LATE" not in both("--source-file", "in/*.jsonl", "--map-id", "id").out


def test_identical_rows_without_an_id_stay_apart(both, plugin):
    source = plugin("yield [dict(id=None, value='same')]")
    items = both(*source, "--map-id", "id", "--derive-missing-ids").items
    assert len({item["id"] for item in items}) == 2


def test_a_failing_pipelet_names_the_row(both, plugin, write):
    code = "class P:\n def __init__(s, c): pass\n def consume(s, i): 1 / (i['id'] != '2')"
    pipelets = write("p.json", json.dumps({"P": {"file_location": write("p.py", code)}}))
    load = [*plugin("yield [dict(id=n)]"), "--map-id", "id", "--pipelets-file", pipelets]
    assert "error: row 2: the pipelet P" in both(*load, code=1).err


def test_secrets_stay_out_of_the_worker_s_log(cli, plugin, shared):
    source = plugin("logging.warning('with %s', self.args.api_key); assert 0, self.args.api_key")
    load = [*source, "--api-key", "hunter22", "--destination", "-"]
    error = cli(*load, "--dask-scheduler", shared.address, code=1).err
    log = (shared.folder / "log").read_text()
    assert "with ***" in log and "AssertionError: ***" in error and "hunter22" not in log + error


def test_a_relative_sqlite_path_is_the_coordinator_s(shared):
    with closing(sqlite3.connect("in.db")) as database:
        database.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
    source = {"source_type": "database", "db_connection": "sqlite:///in.db", "input_table": "t"}
    assert dataloader.load(**source, dask_scheduler=shared.address).delivered == 1


def test_each_job_has_its_own_modules_and_a_killed_one_leaves_nothing(
    cli, plugin, write, shared, wait_until, tmp_path
):
    def start(name):
        write(f"{name}/wording.py", f"WORD = {name!r}")
        source = plugin(WAITING.format(str(tmp_path / name)), f"{name}/parts.py")
        load = [*source, "--map-title", "value", "--job-id", name, "--destination", "-"]
        return cli.start(*load, "--dask-scheduler", shared.address)

    with start("killed") as killed:
        wait_until(Path("killed/began").exists)
        killed.kill()
    write("second/go", "")
    with start("first") as first, start("second") as second:
        write("killed/go", "")
        wait_until(Path("first/began").exists)
        write("first/go", "")
        for name, job in (("first", first), ("second", second)):
            out, err = job.communicate(timeout=60)
            assert [json.loads(line)["title"] for line in out.splitlines()] == [name, name], err
    wait_until(lambda: not list(shared.folder.glob("*/worker-*/tmp*")))


def test_threads_do_not_meet_each_other_s_half_imported_script(both, write):
    slow = "import random, time\ntime.sleep(random.random() / 2)\n"
    many = PLUGIN.replace("[Part(1), Part(2)]", "list(map(Part, range(6)))")
    script = write("slow.py", slow + many % "yield [dict(id=n)]")
    assert len(both("--source-script", script, "--map-id", "id").items) == 6


def test_a_lost_scheduler_is_one_line(cli, plugin, wait_until, tmp_path):
    with cluster(tmp_path / "cluster", threads=[1]) as doomed:
        load = [*plugin(WAITING.format(str(tmp_path))), "--dask-scheduler", doomed.address]
        with cli.start(*load) as job:
            wait_until(Path("began").exists)
            doomed.scheduler.kill()
            error = job.communicate(timeout=60)[1].decode()
    assert job.returncode == 1 and "scheduler has gone" in error and "Traceback" not in error
