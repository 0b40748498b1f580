"""`dataloader plugin`, and the contract check."""

import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from dataloader.plugins.discovery import GROUP, installed
from dataloader.testing import assert_source, check_source
from dataloader.testing.new_source import write_source

ROWS = [{"id": n, "name": f"name {n}", "updated": f"2024-01-0{n // 2 + 1}"} for n in range(1, 8)]


def test_a_new_source_passes_loads_and_installs(cli):
    assert "help-desk/help_desk_source.py" in cli("plugin", "new", "help-desk").out
    script = "help-desk/help_desk_source.py"
    findings = cli("plugin", "check", script, "--account", "mine", "--json").json
    assert [finding["status"] for finding in findings] == ["passed"] * 6
    assert not Path("meta").exists()
    subprocess.run([sys.executable, "-m", "pytest", "-q", "help-desk"], check=True)
    assert cli("--source-script", script, "--json").json["delivered"] == 3
    assert "exists already" in cli("plugin", "new", "help-desk", code=2).err

    uv = Path(sys.executable).with_name("uv")
    install = [uv, "pip", "install", "--python", sys.executable, "--target", "site", "./help-desk"]
    subprocess.run(install, check=True)
    env = {"PYTHONPATH": "site"}
    listed = cli("plugin", "list", "--json", env=env).json
    packages = {(entry["kind"], entry["name"]): entry["package"] for entry in listed}
    assert packages["source", "help-desk"] == "dataloader-source-help-desk"
    assert packages["source", "csv"] == packages["destination", "sql"] == "dataloader"
    items = cli("--source-type", "help-desk", "--destination", "-", env=env).items
    assert [item["title"] for item in items] == ["First", "Second", "Third"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "list, new or check"),
        (["new", "2 words"], "cannot name a source"),
        (["new", "CSV"], "installed already"),
        (["check"], "Name the source"),
        (["check", "none.py"], "There is no file"),
        (["check", "csv"], "--source-file"),
    ],
)
def test_wrong_use_is_explained(cli, words, expected):
    assert expected in cli("plugin", *words, code=2).err


def spoiled(old, new):
    """The source of `plugin new`, with one change."""
    path = write_source("desk")[0]
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


JOB_ID = 'job_id("desk", self.args.account)'


@pytest.mark.parametrize(
    ("old", "new", "check", "expected"),
    [
        (JOB_ID, "str(hash(self.args.account))", "job id", "in another process"),
        (JOB_ID, "__import__('time').strftime('%F')", "job id", "in another process"),
        (JOB_ID, "'desk-' + self.args.api_key", "job id", "'desk-***' holds a secret"),
        (JOB_ID, "None", "job id", "must return text"),
        ("        if batch:\n            yield batch\n", "", "batches", "short batch"),
        ("batch.append(row)", "batch.append(row['id'])", "batches", "a dict for each row"),
        ('"title", "body", ', '"title", ', "schema", "Rows have 'body'"),
        ('"] >= self.since', '"] > self.since', "incremental", "Filter with >=, not >"),
        ('"] >= self.since', '"] >= int(self.since)', "incremental", "line 65: ValueError"),
        (
            "self.since = max",
            "self.file = open(__file__); self.since = max",
            "disconnect",
            "'file'",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_check_finds(old, new, check, expected):
    findings = check_source(source_script=spoiled(old, new), api_key="s3cr3t-key")
    (failure,) = [finding for finding in findings if finding.status == "failed"]
    assert failure.check == check and expected in failure.detail


def test_a_failure_fails_the_command_and_the_test(cli, squirro):
    script = spoiled('"] >= self.since', '"] > self.since')
    result = cli("plugin", "check", "--source-script", script, *squirro.flags, code=1)
    assert "failed   incremental" in result.out and "passed   load" in result.out
    assert not (squirro.sources or squirro.items)
    with pytest.raises(AssertionError, match="incremental: Given the mark"):
        assert_source(source_script=script)


def test_an_endless_source_is_checked_up_to_the_limit(plugin):
    script = plugin("""
        def connect(self, inc_column=None, max_inc_value=None):
            self.start = max_inc_value or 0

        def getDataBatch(self, batch_size):
            for number in range(self.start, 10**12):
                yield [{"id": number, "title": "x"}]
        """)
    findings = check_source(source_script=script, limit=20, incremental_column="id")
    assert {finding.status for finding in findings} == {"passed"}


def csv_options(request):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS)])
    return {"source_file": "in.csv"}


def excel_options(request):
    book = openpyxl.Workbook()
    for row in [ROWS[0], *(row.values() for row in ROWS)]:
        book.active.append(list(row))
    book.save("in.xlsx")
    return {"source_file": "in.xlsx"}


def json_options(request):
    Path("in.json").write_text(json.dumps(ROWS))
    return {"source_file": "in.json"}


def parquet_options(request):
    pl.DataFrame(ROWS).write_parquet("in.parquet")
    return {"source_file": "in.parquet"}


def filesystem_options(request):
    for row in ROWS:
        request.getfixturevalue("write")(f"docs/{row['id']}.txt", row["name"])
    return {"source_file": "docs", "incremental_column": "modified_at"}


def database_options(request):
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, updated TEXT)")
        database.executemany("INSERT INTO t VALUES (:id, :name, :updated)", ROWS)
    return {"db_connection": "sqlite:///in.db", "input_table": "t"}


def http_options(request):
    api = request.getfixturevalue("api")
    api.records = ROWS
    return {"source_url": f"{api.url}/link", "json_record_path": "objects", "map_id": "id"}


def xml_options(request):
    rows = "".join(f'<row name="{row["name"]}" updated="{row["updated"]}"/>' for row in ROWS)
    Path("in.xml").write_text(f"<rows>{rows}</rows>")
    return {"source_file": "in.xml", "xml_record_path": "rows/row"}


def feed_options(request):
    entries = "".join(
        f"<item><title>{row['name']}</title><pubDate>{row['updated']}</pubDate></item>"
        for row in ROWS
    )
    Path("in.rss").write_text(f'<rss version="2.0"><channel>{entries}</channel></rss>')
    return {"source_file": "in.rss", "incremental_column": "created_at"}


def squirro_options(request):
    mock = request.getfixturevalue("squirro")
    mock.held = {row["id"]: {"id": str(row["id"]), "created_at": row["updated"]} for row in ROWS}
    options = {f"source_{name}": value for name, value in mock.options.items()}
    return {**options, "incremental_column": "created_at"}


# The Singer source is checked beside its scripted tap, in tests/sources/test_singer.py.
@pytest.mark.parametrize("name", sorted(installed(GROUP).keys() - {"singer"}))
def test_every_built_in_source_keeps_the_contract(request, name):
    options = {"incremental_column": "updated", **globals()[f"{name}_options"](request)}
    findings = check_source(source_type=name, **options)
    assert [finding for finding in findings if finding.status != "passed"] == []
