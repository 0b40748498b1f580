"""What a released version stored opens whole. The folders here are never written again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dataloader
from tests.stored.payments import MARK, load_both


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def folder(request):
    return shutil.copytree(request.param, "meta")


def test_jobs_history_and_rejects_open(folder, cli):
    (job,) = cli("status", "payments", "--json").json["jobs"]
    assert (job["mark"], job["open_rejects"]) == (MARK.isoformat(), 1)
    assert [(run["status"], run["delivered"]) for run in job["runs"]] == [("rejected", 2)]
    (reject,) = cli("rejects", "payments", "--json").json["rejects"]
    assert (reject["column"], reject["row"]["amount"]) == ("amount", "much")
    assert cli("replay", "payments", "--facets", "{amount: {}}", "--json").json["delivered"] == 1


def test_the_store_opens(folder, cli):
    found = cli("search", "zurich", "--source-name", "Payments", "--json").json
    assert [item["keywords"] for item in found["items"]] == [
        {"amount": [1200.5], "city": ["Zürich"]}
    ]
    assert cli("search", "--json").json["facets"]["city"] == {"Zürich": 2, "北京": 2}


def test_the_jobs_go_on_where_they_were(folder, cli):
    source, (incremental, digests) = load_both(folder)
    assert source.given == (MARK, 7)
    assert (incremental.unchanged, incremental.delivered, digests.delivered) == (2, 0, 2)
    assert cli("search", "--json").json["total"] == 4


def test_a_stored_folder_ends_with_the_tables_of_a_new_one(folder):
    """If this fails, a schema has changed without a new version and its migration."""
    load_both(folder)
    load_both("new")
    for path in Path("new").rglob("*.db"):
        assert columns_in(Path(folder, path.relative_to("new"))) == columns_in(path)


def columns_in(path):
    query = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c ORDER BY 1, 2"
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize("files", ["state.db", "state.db.jobs/*.db", "store.db"])
def test_a_newer_format_is_refused(folder, files):
    for path in Path(folder).glob(files):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 999")
    with pytest.raises(dataloader.LoadError, match=r"format 999, from a newer dataloader"):
        load_both(folder)
