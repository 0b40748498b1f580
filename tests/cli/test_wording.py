import csv
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import dataloader

WHOLE = {"n": {"data_type": "int"}}


def test_the_totals_start_with_a_job_id_that_was_given(cli, write):
    for month in ("january.csv", "february.csv"):
        done = cli("--source-file", write(month, "id\n1\n"), "--job-id", "prices")
        assert done.err.startswith("prices -> the local store: 1 read")
    assert cli("--source-file", "february.csv").err.startswith("february.csv -> ")


def test_an_export_is_confirmed_and_a_pipe_is_not(cli, write):
    dataloader.load(source_file=write("in.csv", "n\none\n"), facets=WHOLE)
    assert cli("rejects", "in.csv", "--export", "to do.csv").err == (
        "Wrote 1 reject to to do.csv. "
        "Mend the cells, then run: dataloader replay in.csv 'to do.csv'\n"
    )
    assert cli("rejects", "in.csv").err == ""
    assert cli("rejects", "in.csv", "--clear").err == "Closed 1 reject.\n"
    assert cli("rejects", "in.csv", "--export", "a.xlsx").err == "Wrote 0 rejects to a.xlsx.\n"


@pytest.mark.parametrize("as_base64", [False, True], ids=["today", "as 0.2.0 exported it"])
def test_an_export_gives_the_size_of_a_file_and_a_replay_keeps_its_bytes(cli, as_base64):
    rows = {"id": [b"ab"], "n": ["one"], "scan": [b"pdf" * 1000]}
    pl.DataFrame(rows).write_parquet("in.parquet")
    into = {"destination": "sqlite:///out.db", "table": "t", "mode": "append"}
    dataloader.load(source_file="in.parquet", facets=WHOLE, **into)
    export = cli("rejects", "in.parquet").out
    [line] = csv.DictReader(export.splitlines())
    assert (line["id"], line["scan"]) == ("YWI=", "[3,000 bytes]")

    if as_base64:
        export = export.replace(line["scan"], "cGRm" * 1000)
    Path("bad.csv").write_text(export.replace(",one,", ",1,"))
    cli("replay", "in.parquet", "bad.csv")
    with closing(sqlite3.connect("out.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(b"ab", 1, b"pdf" * 1000)]


def test_one_of_a_thing_is_singular(cli, write):
    shown = cli("inspect", "--source-file", write("in.csv", "name\nAda\n")).out
    assert shown.startswith("in.csv: 1 row, 1 column\n")
