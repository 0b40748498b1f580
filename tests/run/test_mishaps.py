"""Mistyped options, signals, damaged state, full disks and closed pipes."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import dataloader
from dataloader import ConfigError, DataSource, LoadError

PROGRAM = str(Path(sys.executable).with_name("dataloader"))
TYPED = "{n: {data_type: 'int'}}"

SWALLOWING_PLUGIN = """
import pathlib, time
from dataloader import DataSource

class Swallowing(DataSource):
    def getSchema(self):
        return ["id"]

    def getDataBatch(self, batch_size):
        try:
            yield [{"id": 1}]
            pathlib.Path("reading").touch()
            time.sleep(60)
        except:
            return
"""


class Counter(DataSource):
    def connect(self, inc_column=None, max_inc_value=None):
        self.given = max_inc_value, self.key_value_store.get("page")
        self.key_value_store["page"] = 2

    def getSchema(self):
        return ["id", "title"]

    def getDataBatch(self, batch_size):
        yield [{"id": 7, "title": "t"}]


def count_up(**options):
    source = Counter()
    dataloader.load(source, map_id="id", incremental_column="id", **options)
    return source.given


def job_file():
    (path,) = Path("meta").glob("*.jobs/*.db")
    return path


def shell(command):
    return subprocess.run(["bash", "-c", command, PROGRAM], capture_output=True, text=True)


@pytest.mark.parametrize("reset", [False, True])
def test_a_run_refused_for_its_options_costs_no_mark(reset):
    count_up()
    with pytest.raises(ConfigError):
        count_up(map_title="tilte", reset=reset)
    assert count_up() == (7, 2)
    assert count_up(map_title="title") == (None, None)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_mark_set_by_hand_holds_for_the_next_run(cli, damaged):
    count_up()
    if damaged:
        job_file().write_bytes(b"")
    cli("reset", "Counter", "--mark", "5")
    assert count_up(map_title="title") == (5, None)


def test_limit_drops_flagged_deletes(write, squirro):
    options = {"map_id": "id", "map_flag": "flag", "map_title": "id", **squirro.options}
    dataloader.load(source_file=write("in.csv", "id,flag\n1,i\n"), **options)
    report = dataloader.load(source_file=write("in.csv", "id,flag\n1,d\n2,i\n"), limit=2, **options)
    assert (report.delivered, report.dropped, set(squirro.items)) == (1, 1, {"1", "2"})
    assert "--limit" in report.notes[0]


def test_a_wrong_option_found_after_a_write_is_exit_1(squirro):
    class Late(Counter):
        def getDataBatch(self, batch_size):
            yield from super().getDataBatch(batch_size)
            raise ConfigError("found late")

    with pytest.raises(LoadError, match="found late") as failure:
        dataloader.load(Late(), map_title="title", **squirro.options)
    assert (failure.value.report.exit_code, len(squirro.items)) == (1, 1)


def test_a_plugin_that_swallows_a_signal_does_not_finish_the_run(cli, write, wait_until):
    script = write("swallowing.py", SWALLOWING_PLUGIN)
    with cli.start("--source-script", script, "--destination", "out.jsonl") as process:
        wait_until(Path("reading").exists)
        process.send_signal(signal.SIGTERM)
        assert b"Stopped by SIGTERM" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and not Path("out.jsonl").exists()


def test_an_export_outlives_later_runs_and_failed_replays(cli, write):
    source = write("in.csv", "id,title,n\n1,kept,one\n")
    options = {"source_file": source, "map_id": "id", "map_title": "title"}
    dataloader.load(facets_file=write("f.json", TYPED), **options)
    assert cli("rejects", "in.csv", "--json").json["rejects"][0]["number"] == 1
    dataloader.load(facets_file="f.json", **options)
    cli("replay", "in.csv", write("bad.csv", "_reject,n\n1,uno\n"), code=3)
    other = write("other.csv", "_reject,_place,n\n1,/other.csv,1\n")
    assert "not from this job" in cli("replay", "in.csv", other, code=2).err
    report = cli("replay", "in.csv", write("bad.csv", "_reject,n\n1,1\n"), "--json").json
    assert (report["delivered"], report["open_rejects"]) == (1, 0)
    assert cli("search", "kept", "--json").json["total"] == 1


@pytest.mark.parametrize("table", ["rejects", "jobs"])
def test_damage_inside_a_file_is_named_with_its_remedy(cli, table):
    count_up()
    path = job_file() if table == "rejects" else Path("meta/state.db")
    with closing(sqlite3.connect(path)) as database:
        pages = database.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = ?", [table])
        starts = [(page - 1) * 4096 for (page,) in pages]
    with open(path, "r+b") as file:
        for start in starts:
            os.pwrite(file.fileno(), b"\xff" * 4096, start)
    with pytest.raises(LoadError, match=r"is damaged.*backup"):
        count_up()
    cli("reset", "Counter") if table == "rejects" else path.unlink()
    assert count_up()


def test_a_dry_run_names_the_damaged_file():
    count_up()
    job_file().write_bytes(b"not a database" * 100)
    with pytest.raises(LoadError, match=f"{job_file()} is damaged"):
        count_up(dry_run=True)


@pytest.mark.parametrize(("kilobytes", "place"), [(0, "state.db"), (400, "out.jsonl")])
def test_a_full_disk_is_exit_1_with_the_place(write, kilobytes, place):
    write("in.csv", "title\n" + "a long enough title\n" * 10_000)
    result = shell(f'ulimit -f {kilobytes}; "$0" --source-file in.csv --destination out.jsonl')
    assert result.returncode == 1
    assert place in result.stderr and "free space" in result.stderr
    assert not list(Path().glob("*out.jsonl*"))


def test_the_exit_code_survives_closed_streams(write):
    write("in.csv", "id\n1\n")
    unread = 'set -o pipefail; "$0" --source-file absent.csv --json 2>&1 | true'
    assert shell(unread).returncode == 2
    assert shell('"$0" --source-file in.csv --json >&- 2>&-').returncode == 0


def test_a_thread_that_a_plugin_leaves_does_not_hold_up_the_exit(cli, write):
    waiting = "import threading; threading.Timer(300, print).start()"
    script = write("leaves.py", SWALLOWING_PLUGIN.replace("time.sleep(60)", waiting))
    assert cli("--source-script", script, "--destination", "-", timeout=60).items


def test_a_log_file_that_fills_up_gives_way_to_the_console(cli, write):
    result = cli("--source-file", write("in.csv", "id\n1\n"), "-v", "--log-file", "/dev/full")
    assert "Cannot write the --log-file" in result.err and "INFO Job" in result.err


def test_a_config_file_s_state_and_destination_lie_beside_it(write, monkeypatch):
    monkeypatch.delenv("DATALOADER_META_DB_DIR")
    config = write("etc/job.yaml", "meta_db_dir: state\ndestination: sqlite:///out.db\ntable: t")
    dataloader.load(Counter(), config=config)
    assert Path("etc/state/state.db").exists() and Path("etc/out.db").exists()


def test_a_job_id_does_not_depend_on_the_secrets_of_other_loads(write):
    class Named(Counter):
        def getJobId(self):
            return f"larkspur-{self.args.token}"

    def job_ids():
        file = dataloader.load(source_file=write("larkspur.csv", "id\n1\n"))
        return file.job_id, dataloader.load(Named(), token="own-token").job_id

    before = job_ids()
    dataloader.load(Counter(), token="larkspur")
    assert job_ids() == before
    assert before[1].startswith("larkspur-***")
    assert dataloader.load(Named(), token="other-account").job_id != before[1]


def test_loads_run_side_by_side_in_threads(write):
    def load(number):
        return dataloader.load(source_file=write(f"{number}.csv", "id\n1\n2\n"), changed_only=True)

    with ThreadPoolExecutor(4) as pool:
        assert [report.delivered for report in pool.map(load, range(8))] == [2] * 8


def test_a_replayed_row_is_appended_once_from_any_folder_and_after_a_typo(cli, write, monkeypatch):
    table = {"destination": "sqlite:///out.db", "table": "t", "mode": "append"}
    options = {"facets_file": write("f.json", TYPED), "changed_only": True, **table}
    dataloader.load(source_file=write("in.csv", "id,n\n1,1\n2,x\n"), **options)
    with pytest.raises(ConfigError):
        dataloader.load(source_file="in.csv", incremental_column="typo", key="typo", **options)
    write("elsewhere/bad.csv", "_reject,n\n1,2\n")
    with monkeypatch.context() as there:
        there.chdir("elsewhere")
        cli("replay", "in.csv", "bad.csv")
    dataloader.load(source_file=write("in.csv", "id,n\n1,1\n2,2\n"), **options)
    with closing(sqlite3.connect("out.db")) as database:
        assert database.execute("SELECT n FROM t").fetchall() == [(1,), (2,)]
