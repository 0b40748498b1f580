import csv
import os
import pty
import signal
import stat
import subprocess
import sys
import termios
from argparse import Namespace
from pathlib import Path

import pytest

import dataloader
from dataloader_sources.csv import CsvSource

MATCHES = (
    "Date,Team1,Team2,FT,HT\n2012-08-18,Arsenal,Sunderland,0-0,0-0\n2012-08-18,Fulham,,5-0,2-0\n"
)
MAPPED = ["--map-id", "id", "--map-title", "title"]
WAITING_PLUGIN = """
import os, time
from squirro.dataloader.data_source import DataSource

class Waiting(DataSource):
    def getJobId(self): return "waiting"
    def getSchema(self): return ["id", "title"]
    def disconnect(self): open("disconnected", "w").close()
    def getDataBatch(self, size):
        yield [{"id": 1, "title": "first"}]
        open("reading", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.02)
"""


def rows(count):
    return "id,title\n" + "".join(f"{n},Title {n}\n" for n in range(1, count + 1))


def test_piped_csv_loads_with_no_other_option_and_is_found(cli):
    result = cli("--source-type", "csv", "--source-batch-size", 500, stdin=MATCHES)
    assert "2 read, 2 delivered" in result.err
    found = cli("search", "Arsenal", "--json").json
    assert found["total"] == 1
    assert found["items"][0]["keywords"]["Team2"] == ["Sunderland"]


def test_a_second_run_adds_no_copies_and_identical_rows_stay_apart(cli, write):
    write("payments.csv", "who,amount\nrent,5\nrent,5\n")
    for _ in range(2):
        dataloader.load(source_file="payments.csv")
    assert cli("search", "rent", "--json").json["total"] == 2


def test_files_of_one_name_do_not_overwrite_each_other(cli, write):
    reports = [
        dataloader.load(source_file=write(f"{shop}/orders.csv", rows(1)), map_id="id")
        for shop in ("north", "south", "north")
    ]
    names = [report.source_name for report in reports]
    assert names[0] == names[2] == "orders.csv" != names[1]
    assert cli("search", "--json").json["total"] == 2


def test_the_report_adds_up_and_rejects_exit_3(cli, write):
    write("in.csv", "id,title\n1,a\n2,b,extra\n,c\n4,d\n")
    result = cli("--source-file", "in.csv", *MAPPED, "--json", code=3)
    report = result.json
    assert (report["status"], report["read"], report["delivered"]) == ("rejected", 4, 2)
    assert report["rejected"] == report["open_rejects"] == 2
    assert "line 3" in result.err and "line 4" in result.err


def test_a_run_where_most_rows_fail_stops_early(write):
    write("in.csv", "id,title\n" + ",no id\n" * 2000)
    with pytest.raises(dataloader.LoadError, match="--max-rejects") as failure:
        dataloader.load(source_file="in.csv", map_id="id")
    assert failure.value.report.exit_code == 1
    assert dataloader.load(source_file="in.csv", map_id="id", max_rejects=2000).rejected == 2000


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--source-file", "absent.csv"], ["absent.csv"]),
        (["--source-file", "in.csv", "--map-id", "idd"], ["--map-id", "Did you mean 'id'"]),
        (["--source-file", "in.csv", "--facets-file", "broken.json"], ["broken.json", "line 3"]),
        (["--source-file", "in.csv", "--mapid", "id"], ["Did you mean '--map-id'"]),
        (["--source-type", "cvs"], ["Did you mean 'csv'"]),
        (["--source-file", "in.csv", "--batch-size", "0"], ["--batch-size", "at least 1"]),
        (["--source-file", "in.csv", "--destination", "out.txt"], ["out.txt", ".jsonl"]),
        (["--source-file", "in.csv", "--destination", "in.csv"], ["both input and destination"]),
        (["--source-file", "in.csv", "--cluster", ""], ["--cluster"]),
        (["--source-file", "in.csv", "--meta-db-dir", "in.csv/state"], ["--meta-db-dir"]),
    ],
)
def test_wrong_options_exit_2_with_a_report(cli, write, flags, words):
    write("in.csv", rows(2))
    write("broken.json", "{\n  title: {}\n  id: {name: ]\n}")
    result = cli(*flags, "--json", code=2)
    assert all(word in result.err for word in words), result.err
    assert result.json["status"] == "failed"
    assert not Path("meta/store.db").exists()


def test_a_dry_run_writes_nothing(write, squirro):
    write("in.csv", rows(3))
    report = dataloader.load(source_file="in.csv", map_id="id", dry_run=True, **squirro.options)
    assert (report.read, report.dry_run) == (3, True)
    assert not (squirro.sources or squirro.pushes or Path("meta").exists())


def test_limit_counts_unreadable_rows_too(cli, write):
    write("in.csv", "id,title\n1,a\n2,b,x\n3,c\n4,d\n")
    result = cli("--source-file", "in.csv", *MAPPED, "--limit", 3, "--destination", "-", code=3)
    assert [item["id"] for item in result.items] == ["1", "3"]


def test_a_second_process_exits_75_and_a_kill_frees_the_job(cli, write, wait_until):
    load = ["--source-script", write("waiting.py", WAITING_PLUGIN), *MAPPED]
    with cli.start(*load) as first:
        try:
            wait_until(Path("reading").exists)
            second = cli(*load, "--json", code=75)
            assert f"process {first.pid}" in second.err and "since" in second.err
            assert second.json["status"] == "locked"
            assert str(first.pid) in cli("status", "--json").json["jobs"][0]["locked_by"]
        finally:
            first.kill()
    assert cli("status", "--json").json["jobs"][0]["status"] == "killed"
    write("go", "")
    cli(*load)
    assert list(Path("meta/locks").glob("*.lock"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_cleanly(cli, write, wait_until, squirro, number):
    script = write("waiting.py", WAITING_PLUGIN)
    squirro.latency = 300
    with cli.start("--source-script", script, *MAPPED, *squirro.flags, "--json") as process:
        wait_until(lambda: squirro.pushes)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 1
    assert b"Stopped by" in out and b"Traceback" not in err
    assert Path("disconnected").exists()
    assert cli("status", "--json").json["jobs"][0]["status"] == "failed"


def test_state_is_for_the_owner_only(write):
    dataloader.load(source_file=write("in.csv", rows(1)))
    for path in [Path("meta"), *Path("meta").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_the_log_file_gets_the_log_and_the_totals(cli, write):
    result = cli("--source-file", write("in.csv", rows(2)), "-v", "--log-file", "load.log")
    assert "INFO Job in.csv-" in Path("load.log").read_text()
    assert "2 delivered" in Path("load.log").read_text()
    assert len(result.err.splitlines()) == 1


def test_progress_shows_on_a_terminal_only(cli, write):
    load = ["--source-file", write("in.csv", rows(2))]
    assert "rows/s" not in cli(*load).err
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [Path(sys.executable).with_name("dataloader"), *load]
    subprocess.run(command, stderr=theirs, check=True)
    assert b"rows/s" in os.read(ours, 65536)


def test_rejects_are_exported_mended_and_replayed(cli, write, squirro):
    write("in.csv", "id,title,n\n1,ok,1\n2,=sum,two\n3,too,many,cells\n4,stays,x\n")
    write("facets.json", "{n: {data_type: 'int'}}")
    load = ["--source-file", "in.csv", *MAPPED, "--facets-file", "facets.json", *squirro.flags]
    cli(*load, code=3)
    exported = list(csv.DictReader(cli("rejects", "in.csv").out.splitlines()))
    by_id = {row["id"]: row for row in exported}
    assert by_id["2"]["title"] == "'=sum" and by_id["2"]["_column"] == "n"
    assert by_id[""]["_text"] == "3,too,many,cells"
    by_id["2"]["n"] = "2"
    by_id[""].update(id="3", title="too", n="3")
    with open("mended.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, exported[0], delimiter=";")
        writer.writeheader()
        writer.writerows(exported)

    assert "--token" in cli("replay", "in.csv", "mended.csv", code=2).err
    replay = ["replay", "in.csv", "mended.csv", "--token", squirro.token, "--json"]
    report = cli(*replay, code=3).json
    assert (report["delivered"], report["open_rejects"]) == (2, 1)
    assert squirro.items["2"] == {"id": "2", "title": "=sum", "keywords": {"n": [2]}}
    assert "line 5" in cli("rejects", "in.csv", "--json").json["rejects"][0]["place"]

    # The old export is stale now, and must not undo a later load.
    write("in.csv", "id,title,n\n2,newer,9\n")
    assert cli(*load, "--json").json["open_rejects"] == 0
    assert cli(*replay).json["delivered"] == 0
    assert squirro.items["2"]["title"] == "newer"


def test_replay_uses_the_mended_mapping_from_any_folder(cli, write, monkeypatch):
    write("in.csv", "id,n\n1,1\n2,two\n")
    write("facets.json", "{n: {data_type: 'int'}}")
    dataloader.load(source_file="in.csv", map_id="id", facets_file="facets.json")
    write("facets.json", "{n: {}}")
    monkeypatch.chdir("meta")
    assert cli("replay", "in.csv", "--json").json["open_rejects"] == 0
    assert cli("search", "two", "--json").json["total"] == 1


def test_rejects_can_be_cleared(cli, write):
    dataloader.load(source_file=write("in.csv", "id,title\n1,a\n2,b,c\n"))
    cli("rejects", "in.csv", "--clear")
    assert cli("rejects", "in.csv", "--json").json["rejects"] == []


def test_a_source_driven_by_hand_gives_dicts_in_batches(write):
    source = CsvSource()
    source.args = Namespace(source_file=write("matches.csv", MATCHES))
    source.connect()
    _, (second,) = source.getDataBatch(1)
    source.disconnect()
    assert (second["Team1"], second["Team2"]) == ("Fulham", "")
