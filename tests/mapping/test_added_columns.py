"""--add-column."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import ConfigError

TABLE = {"destination": "sqlite:///out.db", "table": "t"}
PRICE = {"price": {"data_type": "int"}}


def query(statement):
    with closing(sqlite3.connect("out.db")) as db:
        return db.execute(statement).fetchall()


def test_constants_computed_values_and_the_file_as_a_key(cli, write, tmp_path):
    write("in/a.csv", "id,price\n1,5\n2,x\n")
    write("in/b.csv", "id,price\n1,7\n")
    load = ("--source-file", "in/*.csv", "--destination", "sqlite:///out.db", "--table", "t")
    added = ("shop='a=b'", "double=price * 2", "more=double + 1", "file=_file", "of=_stream")
    options = ("--facets", json.dumps(PRICE), "--key", "file", "id", "--source-name", "sales")
    cli(*load, "--add-column", *added, *options, "--filter", "more > 0", code=3)
    assert query("SELECT shop, double, more, file, of FROM t ORDER BY price") == [
        ("a=b", 10, 11, str(tmp_path / "in/a.csv"), "sales"),
        ("a=b", 14, 15, str(tmp_path / "in/b.csv"), "sales"),
    ]
    write("mended.csv", cli("rejects", "sales").out.replace(",x", ",1"))
    cli("replay", "sales", "mended.csv")
    assert query("SELECT more, file FROM t WHERE id = '2'") == [(3, str(tmp_path / "in/a.csv"))]


@pytest.mark.parametrize(
    "options",
    [
        TABLE | {"key": "id"},
        TABLE | {"mode": "append"},
        {"map_id": "id", "map_title": "name", "map_created_at": "seen"},
        {"destination": "out.jsonl", "map_id": "id"},
    ],
)
def test_the_time_alone_changes_no_row(cli, write, options):
    def load(text):
        file = write("a.csv", f"id,name\n1,Ann\n2,{text}\n")
        added = {"seen": "_loaded_at", "age": "CAST(seen AS TEXT) || name"}
        report = dataloader.load(source_file=file, add_column=added, changed_only=True, **options)
        return report.delivered, report.unchanged

    assert load("Bo") == (2, 0)
    assert load("Cyril") == (1, 1)
    assert cli("verify", "a.csv", "--json").json["status"] == "equal"
    if "table" in options:
        assert query("SELECT count(DISTINCT seen) FROM t") == [(2,)]


def test_a_default_id_ignores_added_columns(write):
    def ids(**options):
        dataloader.load(source_file=write("a.csv", "a\n1\n1\n"), destination="o.jsonl", **options)
        return [json.loads(line)["id"] for line in Path("o.jsonl").read_text().splitlines()][-2:]

    assert ids() == ids(add_column=["seen=_loaded_at", "one=1"])


def test_an_incremental_load_deletes_by_a_computed_key():
    with closing(sqlite3.connect("in.db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE s (id INT, at INT); INSERT INTO s VALUES (1,1),(2,2),(3,3)")
        source = {"source_type": "database", "db_connection": "sqlite:///in.db", "input_table": "s"}
        options = {"incremental_column": "at", "delete_missing": True, "key": "code"}
        options |= {"add_column": "code='n-' || id", **source, **TABLE}
        dataloader.load(**options)
        db.execute("DELETE FROM s WHERE id = 1")
        assert dataloader.load(**options).deleted == 1
    assert query("SELECT code FROM t ORDER BY 1") == [("n-2",), ("n-3",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add_column": "shop"}, "takes NAME=SQL"),
        ({"add_column": "shop=north"}, "--add-column shop names .*'north'"),
        ({"add_column": "ID=1"}, "has a column 'ID' already"),
        ({"add_column": ["a=1", "a=2"]}, "'a' twice"),
        ({"add_column": ["a=b", "b=1"]}, "needs 'b', so add that one before it"),
        ({"add_column": "a=max(id)"}, "one row at a time"),
        ({"add_column": "a=(SELECT 1 FROM read_csv('a.csv'))"}, "one row at a time"),
        ({"add_column": "a=1 +"}, "--add-column a is not a SQL expression"),
        ({"add_column": "a=2024-03-05"}, "Write '2024-03-05'"),
        ({"add_column": "a=id * 2"}, "TRY_CAST"),
        ({"add_column": "a=_loaded_at", "key": "a"}, "cannot identify a row"),
    ],
)
def test_mistakes(write, options, message):
    with pytest.raises(ConfigError, match=message):
        dataloader.load(source_file=write("a.csv", "id\n1\n"), **TABLE, **options)


def added(source, **options):
    dataloader.load(source_file=source, destination="out.csv", raw_cells=True, **options)
    return [line.split(",")[-1] for line in Path("out.csv").read_text().split()[1:]]


def test_decimals_stay_exact(write):
    source = write("a.csv", "a,b\n0.10,0.20\n12345678901234567891,0.125\n")
    facets = {name: {"data_type": "decimal"} for name in "ab"}
    assert added(source, facets=facets, add_column="c=a + b") == ["0.3", "12345678901234567891.125"]
    assert added(source, facets=facets, filter="a + b = 0.3") == ["0.20"]


@pytest.mark.parametrize(
    ("dtype", "number"), [(pl.Int16, 600), (pl.Int32, 250_000), (pl.Int64, 2**62)]
)
def test_integers_do_not_wrap_around(dtype, number):
    pl.DataFrame({"n": [number]}, {"n": dtype}).write_parquet("a.parquet")
    assert added("a.parquet", add_column="square=n * n") == [str(number**2)]


def test_times_with_and_without_a_zone_compare_in_utc():
    clock = pl.Series([datetime(2024, 1, 1, 0, 30)])
    times = {"plain": clock, "zoned": clock.dt.replace_time_zone("Europe/Zurich")}
    pl.DataFrame(times).write_parquet("a.parquet")
    test = "zoned < plain AND plain < _loaded_at AND extract(year FROM zoned) = 2023"
    assert added("a.parquet", add_column={"test": test}) == ["true"]


def test_a_filter_sees_a_value_before_it_is_hashed_and_a_replay_still_passes(cli, write):
    source = write("a.csv", "mail,price\nno@x.example,1\na@x.example,2\nb@x.example,x\n")
    options = ("--hash-columns", "mail", "--filter", "mail LIKE '%@x.example' AND mail < 'no'")
    table = ("--destination", "sqlite:///out.db", "--table", "t", "--facets", json.dumps(PRICE))
    cli("--source-file", source, *options, *table, code=3)
    write("mended.csv", cli("rejects", "a.csv").out.replace(",x,", ",3,"))
    cli("replay", "a.csv", "mended.csv")
    assert query("SELECT length(mail), price FROM t") == [(64, 2), (64, 3)]


def test_a_row_of_an_unchanged_file_arrives_once_it_is_due(write):
    due = datetime.now(UTC) + timedelta(seconds=1)
    source = write("a.csv", f"id,due\n1,2020-01-01T00:00:00Z\n2,{due.isoformat()}\n")
    options = {"facets": {"due": {"data_type": "datetime"}}, "key": "id", "changed_only": True}
    options["filter"] = "due <= now()"
    for _ in range(2):
        dataloader.load(source_file=source, **options, **TABLE)
        time.sleep(max((due - datetime.now(UTC)).total_seconds(), 0))
    assert query("SELECT count(*) FROM t") == [(2,)]


def test_now_is_in_utc_on_any_machine(cli, write, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    added = "near=now() - _loaded_at < INTERVAL '1 hour' AND current_date > '2024-01-01'"
    cli("--source-file", write("a.csv", "id\n1\n"), "--destination", "o.csv", "--add-column", added)
    assert Path("o.csv").read_text().split()[1] == "1,true"
