"""Where the ledger and the destination could part without a crash."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import dataloader

pytestmark = pytest.mark.usefixtures("forked")

TABLE = ("--destination", "sqlite:///o.db", "--table", "t", "--json")


def query(statement, file="o.db"):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(statement).fetchall()


def test_identical_rows_of_files_that_come_day_by_day_all_load(cli, write):
    def coffees(*more):
        report = cli("--source-file", "in/*.csv", "--changed-only", "--json", *more).json
        return report["read"], cli("search", "coffee", "--json").json["total"]

    for day in (1, 2, 3):
        write(f"in/{day}.csv", "what,n\ncoffee,3\n" + "".join(f"{day}-{n},1\n" for n in range(5)))
        assert coffees() == (6, day)
    write("in/2.csv", "what,n\n" + "".join(f"2-{n},1\n" for n in range(5)))
    assert coffees("--delete-missing")[1] == 2
    write("in/1.csv", Path("in/1.csv").read_text() + "coffee,3\n")
    assert coffees("--delete-missing")[1] == 3


def test_an_append_keeps_identical_rows_as_files_rotate_and_adds_none_for_a_rename(cli, write):
    load = ("--source-file", "in/*.csv", "--changed-only", "--mode", "append", *TABLE)
    for day in (1, 2, 3, 4):
        write(f"in/{day}.csv", f"what,n\ncoffee,3\nday,{day}\n")
        Path(f"in/{day - 2}.csv").unlink(missing_ok=True)
        cli(*load)
    Path("in/3.csv").rename("in/three.csv")
    cli(*load)
    assert query("SELECT count(*), sum(what = 'coffee') FROM t") == [(8, 4)]


def test_an_append_adds_no_copies_when_an_empty_column_comes_or_goes(cli, write):
    for text in (
        "a,b\n1,\n2,x\n",
        "a,b,c\n1,,\n2,x,\n3,y,z\n",
        "a,c,d,b\n1,,,\n2,,,x\n",
        "a,b\n1,\n",
    ):
        cli("--source-file", write("in.csv", text), "--changed-only", "--mode", "append", *TABLE)
    assert query("SELECT a FROM t") == [("1",), ("2",), ("3",)]


def test_the_report_names_a_column_that_comes_or_goes_once(cli, write):
    def notes(text):
        return cli("--source-file", write("in.csv", text), "--key", "id", *TABLE).json["notes"]

    assert notes("id,old\n1,a\n") == []
    assert notes("id,new\n1,a\n") == [
        "New in the source: the column 'new'.",
        "No longer in the source: the column 'old'.",
    ]
    assert notes("id,new\n1,a\n") == []


@pytest.mark.parametrize("more", [(), ("--changed-only",), ("--delete-missing",)])
def test_partial_rows_of_files_with_different_columns_add_up(cli, write, more):
    def load():
        return cli("--source-file", "in/*.csv", "--key", "id", "--partial-rows", *TABLE, *more)

    def rows():
        return query("SELECT id, name, price, note FROM t ORDER BY id")

    write("in/b.csv", "id,name,note\n1,Ada,b\n2,Bob,b\n")
    write("in/c.csv", "id,price,note\n1,5,c\n3,7,c\n")
    job = load().json["job_id"]
    assert rows() == [("1", "Ada", "5", "c"), ("2", "Bob", None, "b"), ("3", None, "7", "c")]
    write("in/a.csv", "id,name,note\n3,Cy,a\n")
    load()
    write("in/b.csv", "id,name,note\n1,,b\n2,Bo,b\n")
    load()
    right = [("1", None, "5", "c"), ("2", "Bo", None, "b"), ("3", "Cy", "7", "c")]
    assert rows() == right
    query("UPDATE t SET price = 'no file sets this' WHERE id = '2'")
    cli("verify", job)
    query("UPDATE t SET price = NULL, name = 'edited' WHERE id = '2' OR id = '3'")
    query("UPDATE t SET price = '7' WHERE id = '3'")
    assert cli("verify", job, "--repair", "--json").json["different"] == 2
    assert rows() == right


def test_partial_rows_in_many_small_files(cli, write):
    for n in range(30):
        write(f"in/{n:02}.json", f'[{{"id": {n // 2}, "{"ab"[n % 2]}": {n}}}]')
    cli("--source-file", "in/*.json", "--key", "id", "--partial-rows", *TABLE)
    assert query("SELECT a, b FROM t ORDER BY id") == [(n, n + 1) for n in range(0, 30, 2)]


@pytest.mark.parametrize("more", [(), ("--delete-missing",)])
@pytest.mark.parametrize(("choice", "value"), [("delete", None), ("keep", "a")])
def test_a_column_that_goes_while_the_state_is_lost_needs_a_choice(cli, write, more, choice, value):
    def load(state, *flags, code=0):
        job = ("--source-file", "in/*.csv", "--key", "id", "--meta-db-dir", state)
        return cli(*job, *TABLE, *more, *flags, code=code).json

    write("in/1.csv", "id,old,blank\n1,a,\n")
    write("in/2.csv", "id,late\n2,b\n")
    load("first")
    write("in/1.csv", "id,old\n1,a\n")
    load("second")
    write("in/1.csv", "id,new\n1,c\n")
    for _ in range(2):
        assert "values in the column 'old'" in load("third", code=2)["error"]
    load("third", "--unknown-rows", choice)
    load("third")
    assert query("SELECT old, late, new FROM t ORDER BY id") == [
        (value, None, "c"),
        (None, "b", None),
    ]


@pytest.fixture
def orders(cli):
    query("CREATE TABLE o (id INTEGER PRIMARY KEY, at TIMESTAMP, v TEXT)", "in.db")
    query(
        "INSERT INTO o VALUES (1, '2024-06-01 12:00', 'a'), (2, '2024-06-30 12:00', 'b')", "in.db"
    )
    source = ("--source-type", "database", "--db-connection", "sqlite:///in.db", "--input-table")
    return lambda *more: cli(*source, "o", "--incremental-column", "at", *TABLE, *more).json


@pytest.mark.parametrize("more", [(), ("--filter", "v != 'a'"), ("--mode", "append")])
def test_a_row_inserted_behind_the_mark_loads_in_the_next_run(orders, more):
    orders(*more)
    assert (orders(*more)["read"], orders(*more)["notes"]) == (1, [])
    query("INSERT INTO o VALUES (3, '2024-06-02 12:00', 'late')", "in.db")
    report = orders(*more)
    assert (report["delivered"], report["mark"][:10]) == (1, "2024-06-30")
    assert query("SELECT count(*) FROM t WHERE v = 'late'") == [(1,)]
    assert orders(*more)["read"] == 1


def test_rows_before_a_mark_that_was_set_by_hand_stay_out(orders, cli):
    job = orders()["job_id"]
    query("INSERT INTO o VALUES (3, '2024-07-02 12:00', 'skipped')", "in.db")
    cli("reset", job, "--mark", "2024-08-01")
    assert [orders()["delivered"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("destination", [TABLE, ("--destination", "o.csv", "--json")])
def test_mostly_rejected_rows_replace_nothing(cli, write, destination):
    load = ("--source-file", "in.csv", "--facets", "{n: {data_type: 'int'}}", *destination)
    write("in.csv", "n\n1\n2\n")
    cli(*load)
    write("in.csv", "n\n7\n" + "x\n" * 899)
    assert "899 of 900 rows were rejected" in cli(*load, code=1).json["error"]
    if destination is TABLE:
        assert query("SELECT n FROM t") == [(1,), (2,)]
    else:
        assert Path("o.csv").read_text() == "n\n1\n2\n"
    assert cli(*load, "--max-rejects", "899", code=3).json["delivered"] == 1


@pytest.mark.parametrize("rows", ["Subtotal,,3\na,A,1\nc,C,2\n", "a,A,1\nc,C,2\nSubtotal,,3\n"])
def test_a_row_without_a_key_that_the_filter_drops_cancels_no_delete(cli, write, rows):
    load = ("--key", "sku", "--filter", "sku IS NOT NULL", "--delete-missing", *TABLE)
    cli("--source-file", write("in.csv", "name,sku,n\na,A,1\nSubtotal,,3\nb,B,2\n"), *load)
    report = cli("--source-file", write("in.csv", f"name,sku,n\n{rows}"), *load).json
    assert (report["read"], report["dropped"], report["deleted"]) == (3, 1, 1)


@pytest.mark.parametrize(("most", "code"), [("49%", 1), ("50%", 0), ("5", 0), ("101%", 2)])
def test_max_deletes_takes_a_percentage(cli, write, most, code):
    load = ("--source-file", "in.csv", "--key", "id", "--delete-missing", *TABLE)
    write("in.csv", "id\n" + "".join(f"{n}\n" for n in range(10)))
    cli(*load)
    write("in.csv", "id\n" + "".join(f"{n}\n" for n in range(5)))
    cli(*load, "--max-deletes", most, code=code)
    assert query("SELECT count(*) FROM t") == [(10 if code else 5,)]


def test_a_restore_is_mended_after_a_reset_that_did_not_finish(cli, write):
    load = ("--source-file", "in.csv", "--key", "id", "--changed-only", *TABLE)
    write("in.csv", "id,v\n1,old\n2,old\n")
    cli(*load)
    backup = Path("o.db").read_bytes()
    write("in.csv", "id,v\n1,new\n")
    cli(*load, "--reset", "--delete-missing", "--max-deletes", "0", code=1)
    write("o.db", backup)
    cli(*load)
    assert query("SELECT v FROM t WHERE id = '1'") == [("new",)]


def drop(name, text, reads="in/*", **options):
    """Load after one more file has come, and return the table."""
    Path("in").mkdir(exist_ok=True)
    Path("in", name).write_text(text)
    dataloader.load(source_file=reads, destination="sqlite:///o.db", table="t", **options)
    return query("SELECT * FROM t")


def test_a_day_like_the_last_counts_where_rows_name_their_file():
    options = {"job_id": "j", "changed_only": True, "add_column": ["day=_file"], "key": "day"}
    drop("1.csv", "n\n5\n", "in/1.csv", **options)
    assert len(drop("2.csv", "n\n5\n", "in/2.csv", **options)) == 2


def test_partial_rows_empty_one_cell_after_another():
    options = {"key": "id", "changed_only": True, "partial_rows": True}
    drop("1.csv", "id,a,b\nx,1,2\n", **options)
    drop("2.csv", "id,a\nx,\n", **options)
    assert drop("3.csv", "id,b\nx,\n", **options) == [("x", None, None)]


def test_a_partial_row_after_its_delete_is_a_new_one():
    options = {"key": "id", "map_flag": "op", "partial_rows": True}
    drop("1.csv", "id,op,a,b\nx,u,old,old\n", "in/1.csv", **options)
    assert drop("2.csv", "id,op,a\nx,d,\nx,u,new\n", "in/2.csv", **options) == [("x", "new", None)]


def test_a_file_that_is_compressed_later_is_not_appended_again():
    options = {"mode": "append", "changed_only": True}
    drop("1.csv", "n,v\n1,a\n", **options), drop("2.csv", "n,v\n2,b\n", **options)
    subprocess.run(["gzip", "in/1.csv"], check=True)
    assert len(drop("3.csv", "n,v\n3,c\n", **options)) == 3


def test_rows_that_name_their_file_are_not_numbered_across_files():
    options = {"mode": "append", "changed_only": True, "add_column": ["day=_file"]}
    drop("1.csv", "n,v\n1,a\n", **options), drop("2.csv", "n,v\n1,a\n", **options)
    Path("in/1.csv").unlink()
    assert len(drop("3.csv", "n,v\n1,a\n", **options)) == 3
    Path("in/2.csv").rename("in/4.csv")
    assert len(drop("5.csv", "n,v\n1,a\n", **options)) == 5
