"""A pipelet gives a row's items other ids, and rejects and deletes still follow the row."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dataloader

BY_WORD = """
from pathlib import Path

class ByWord:
    def __init__(self, config):
        pass

    def consume(self, item):
        if item["id"] == "1" and Path("outage").exists():
            raise ValueError("no answer")
        return [{"id": word, "title": word} for word in item["title"].split()]
"""
FILE = ("--source-file", "in.csv", "--map-id", "id", "--map-title", "title", "--json")


@pytest.fixture
def pipelets(write):
    write("by_word.py", BY_WORD)
    return write("pipelets.json", '{"ByWord": {"file_location": "by_word.py"}}')


@pytest.fixture
def night(squirro, pipelets):
    """Sets the titles of these ids, and loads. Row 9 moves the mark past all the others."""
    days = (f"2024-01-{day:02} 00:00:00" for day in range(1, 32))

    def night(titles):
        with closing(sqlite3.connect("in.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, title, seq TEXT)")
            for row in [*titles.items(), (9, "last")]:
                db.execute("REPLACE INTO t VALUES (?, ?, ?)", [*row, next(days)])
            db.execute("DELETE FROM t WHERE title IS NULL")
        return dataloader.load(
            source_type="database",
            db_connection="sqlite:///in.db",
            input_table="t",
            map_id="id",
            map_title="title",
            incremental_column="seq",
            delete_missing=True,
            max_deletes=9,
            pipelets_file=pipelets,
            pipelets_error_behavior="warning",
            **squirro.options,
        )

    return night


def test_an_unchanged_item_passes_to_another_row(night, squirro):
    night({1: "a"})
    for titles in ({1: None, 2: "a"}, *[{}] * 4):
        assert night(titles).deleted == 0
    night({2: None})
    assert list(squirro.items) == ["last"]


def test_a_refused_item_keeps_its_rows_reject_open(night, squirro, cli):
    squirro.fail = lambda _, items: 400 if any(one["id"] == "b" for one in items) else None
    for titles in ({1: "a b"}, *[{}] * 4):
        report = night(titles)
    assert (report.rejected, report.open_rejects) == (0, 1)
    assert "item b: " in cli("rejects", "t").out
    squirro.fail = None
    assert cli("replay", "t", "--token", squirro.token, "--json").json["open_rejects"] == 0
    assert sorted(squirro.items) == ["a", "b", "last"]


def test_a_later_version_closes_the_rows_reject(night):
    Path("outage").touch()
    assert night({1: "old"}).open_rejects == 1
    Path("outage").unlink()
    assert night({1: "new"}).open_rejects == 0


@pytest.mark.parametrize(("flags", "extra"), [((), 2), (("--delete-missing",), 0)])
def test_a_repair_spares_the_items_of_a_rejected_row(cli, write, pipelets, flags, extra):
    write("in.csv", "id,title\n1,a b\n" + "".join(f"{n},w{n}\n" for n in range(2, 20)))
    cli(*FILE, *flags, "--pipelets-file", pipelets, "--pipelets-error-behavior", "warning")
    Path("outage").touch()
    report = cli("verify", "in.csv", "--repair", "--json", code=3).json
    assert (report["rejected"], report["extra"], report["deleted"]) == (1, extra, 0)


@pytest.mark.parametrize(("status", "counts"), [(None, (1, 0, 0)), (400, (0, 0, 1))])
def test_a_flagged_row_counts_once(cli, write, pipelets, squirro, status, counts):
    load = (*FILE, "--map-flag", "op", "--changed-only", "--pipelets-file", pipelets)
    write("in.csv", "id,title,op\n1,a b,i\n2,c,i\n")
    cli(*load, *squirro.flags)
    write("in.csv", "id,title,op\n1,,d\n")
    squirro.refuses_deletes = status
    report = cli(*load, *squirro.flags, code=None).json
    assert (report["delivered"], report["unchanged"], report["rejected"]) == counts
    squirro.refuses_deletes = None
    assert cli(*load, *squirro.flags).json["open_rejects"] == 0
    assert list(squirro.items) == ["c"]
