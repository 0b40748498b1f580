"""--child-tables: linked tables of nested lists."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import Checkpoint, ConfigError, DataSource, LoadError, Stream

DB = {"destination": "sqlite:///out.db", "table": "orders", "key": "id", "child_tables": "lines"}


def query(statement):
    with closing(sqlite3.connect("out.db")) as db, db:
        return db.execute(statement).fetchall()


def lines():
    return query("SELECT orders_id, list_position, sku FROM orders_lines ORDER BY 1, 2")


def order(number, *skus, **more):
    return {"id": number, "lines": [{"sku": sku} for sku in skus], **more}


def file_of(*orders, name="orders.jsonl"):
    Path(name).write_text("".join(json.dumps(one) + "\n" for one in orders))
    return name


class Orders(DataSource):
    """Reads from the mark on, and lists its ids."""

    def __init__(self, rows):
        self.rows = rows

    def connect(self, column=None, mark=None):
        self.mark = mark or 0

    def getSchema(self):
        return ["id", "at", "lines"]

    def getDataBatch(self, batch_size):
        yield [row for row in self.rows.values() if row["at"] >= self.mark]

    def getIds(self, columns):
        yield pl.DataFrame({name: [row[name] for row in self.rows.values()] for name in columns})


def test_a_list_becomes_a_linked_table_and_follows_its_parent(cli):
    load = ("--source-file", "orders.jsonl", "--destination", "sqlite:///out.db", "--json")
    load += ("--table", "orders", "--key", "id", "--child-tables", "lines", "--delete-missing")
    file_of(order(1, "a", "b"), order(2, "c"), order(3), {"id": 4}, order(5, "d"))
    report = cli(*load).json
    assert {name: one["delivered"] for name, one in report["streams"].items()} == {
        "orders": 5,
        "orders_lines": 4,
    }
    assert report["delivered"] == 9
    assert query("SELECT * FROM orders") == [(1,), (2,), (3,), (4,), (5,)]
    assert lines() == [(1, 1, "a"), (1, 2, "b"), (2, 1, "c"), (5, 1, "d")]
    file_of(order(1, "b"), order(3, "e"), {"id": 4}, order(5, "d"))
    assert cli(*load).json["streams"]["orders_lines"]["deleted"] == 2
    assert lines() == [(1, 1, "b"), (3, 1, "e"), (5, 1, "d")]
    query("UPDATE orders_lines SET sku = 'x' WHERE orders_id = 3")
    assert cli("verify", "orders.jsonl", "--repair", "--json").json["different"] == 1
    assert lines()[1] == (3, 1, "e")


def test_a_plain_upsert_drops_old_children_and_the_last_version_wins():
    dataloader.load(source_file=file_of(order(1, "a", "b"), order(2, "c")), **DB)
    dataloader.load(source_file=file_of(order(1, "x", "y", "z"), order(1, "d")), **DB)
    assert lines() == [(1, 1, "d"), (2, 1, "c")]
    dataloader.load(source_file=file_of({"id": 1}), **DB)
    assert lines() == [(2, 1, "c")]


def test_a_child_table_waits_for_its_first_row_and_has_its_parents_types(postgres_url):
    options = DB | {"destination": postgres_url, "changed_only": True}
    dataloader.load(source_file=file_of(order(1)), **options)
    assert dataloader.load(source_file="orders.jsonl", **options).status == "unchanged"
    for skus in ("ab", "c"):
        dataloader.load(source_file=file_of(order(1, *skus)), **options)
    joined = "SELECT sku FROM orders JOIN orders_lines ON id = orders_id"
    source = {"source_type": "database", "db_connection": postgres_url, "input_query": joined}
    dataloader.load(**source, destination="joined.csv")
    assert Path("joined.csv").read_text().split() == ["sku", "c"]


def test_incremental_runs_with_failures_keep_both_tables_equal_to_the_source():
    chance, rows = random.Random(3), {}
    options = {"incremental_column": "at", "delete_missing": True, "max_deletes": 99, **DB}
    for at in range(1, 13):
        for number in chance.sample(range(8), 3):
            rows[number] = order(number, *chance.sample("abcdef", chance.randrange(4)), at=at)
        rows.pop(chance.randrange(8), None)
        rows[9] = order(9, f"new {at}", at=at)
        if at % 3 == 0:
            query(
                "CREATE TRIGGER no BEFORE INSERT ON orders_lines BEGIN SELECT * FROM nowhere; END"
            )
            with pytest.raises(LoadError):
                dataloader.load(Orders(rows), **options)
            query("DROP TRIGGER no")
            continue
        if at == 8:
            query("DROP TABLE orders_lines")
        dataloader.load(Orders(rows), **options)
        assert lines() == [
            (number, position, line["sku"])
            for number in sorted(rows)
            for position, line in enumerate(rows[number]["lines"], 1)
        ]


def test_unread_files_keep_their_children():
    options = {"source_file": "*.jsonl", "changed_only": True, **DB}
    file_of(order(1, "a"), order(2, "b"), name="1.jsonl")
    file_of(order(1, "later"), order(3, "c"), name="2.jsonl")
    dataloader.load(**options)
    assert dataloader.load(**options).status == "unchanged"
    file_of(order(1, "early", "too"), order(2), name="1.jsonl")
    dataloader.load(**options)
    assert lines() == [(1, 1, "later"), (3, 1, "c")]


def test_lists_in_lists_with_a_key_and_a_mapping_of_their_own():
    def load(*tags):
        line = {"sku": "a", "Size": {"cm": 2}, "tags": tags, "orders_id": "own"}
        file = file_of({"id": "007", "lines": [line]})
        entry = {"key": "sku", "child_tables": "tags"}
        typed = {"facets": {"id": {"data_type": "int"}}, "lower_snake": True}
        dataloader.load(source_file=file, streams={"orders_lines": entry}, **DB, **typed)

    load("x", "y")
    load("z")
    assert query("SELECT * FROM orders_lines") == [(7, 1, "a", 2, "own")]
    tags = "SELECT orders_id, orders_lines_sku, value FROM orders_lines_tags"
    assert query(tags) == [(7, "a", "z")]


def test_json_in_a_csv_cell_into_files(write):
    write("o.csv", 'id,lines\n1,"[{""sku"": ""a""}]"\n2,oops\n3,\n')
    report = dataloader.load(
        source_file="o.csv", destination="o.parquet", key="id", child_tables="lines"
    )
    assert report.streams["o_lines"].rejected == 1
    assert pl.read_parquet("o_lines.parquet").rows() == [("1", 1, "a")]
    assert pl.read_parquet("o.parquet").columns == ["id"]


def test_parquet_lists_and_added_columns_on_a_worker():
    pl.DataFrame([order(1, "a", "b"), order(2)]).write_parquet("o.parquet")
    dataloader.load(source_file="o.parquet", workers=1, add_column="at=_loaded_at", **DB)
    assert lines() == [(1, 1, "a"), (1, 2, "b")]
    assert query("SELECT count(at) FROM orders") == [(2,)]


def test_children_as_items_of_the_store(cli):
    options = {"map_id": "id", "map_title": "id", "child_tables": "lines"}
    dataloader.load(source_file=file_of(order(1, "apple", "pear")), **options)
    dataloader.load(source_file=file_of(order(1, "pear")), **options)
    assert [cli("search", word, "--json").json["total"] for word in ("apple", "pear")] == [0, 1]


def test_a_replayed_parent_brings_its_children(cli, write):
    file = file_of(order(1, "a", n="1"), order(2, "b", n="x"))
    entries = {"orders_lines": {"add_column": "mark='m'"}}
    typed = {"n": {"data_type": "int"}}
    report = dataloader.load(source_file=file, facets=typed, streams=entries, **DB)
    assert lines() == [(1, 1, "a")]
    write("mended.csv", cli("rejects", report.job_id).out.replace(",x", ",2"))
    cli("replay", report.job_id, "mended.csv")
    assert query("SELECT sku, mark FROM orders_lines ORDER BY 1") == [("a", "m"), ("b", "m")]
    dataloader.load(source_file=file_of(order(2, n="2")), facets=typed, streams=entries, **DB)
    assert lines() == [(1, 1, "a")]


def test_a_change_logs_deletes_take_the_children_along():
    stream = Stream("orders", ["id", "lines"], key=["id"], deletes=True)

    class Log(DataSource):
        def getStreams(self):
            return [stream]

        def resumeFrom(self, position):
            self.position = position

        def getDataBatch(self, batch_size):
            if self.position is None:
                yield stream.batch([order(1, "a"), order(2, "b", "c")])
            else:
                yield stream.batch([{"id": 1}], deletes=True)
                yield stream.batch([order(2, "d")])
            yield Checkpoint(1)

    for _ in range(2):
        dataloader.load(Log(), destination="sqlite:///out.db", child_tables="lines")
    assert lines() == [(2, 1, "d")]


def test_a_dry_run_and_a_limit_delete_nothing():
    dataloader.load(source_file=file_of(order(1, "a", "b")), **DB)
    assert dataloader.load(source_file=file_of(order(1, "a")), dry_run=True, **DB).deleted == 1
    dataloader.load(source_file="orders.jsonl", limit=1, **DB)
    assert len(lines()) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "give 'orders' a --key"),
        ({"child_tables": "line"}, "--child-tables names .*Did you mean 'lines'"),
        ({"streams": {"order_lines": {"key": "sku"}}}, "Did you mean 'orders_lines'"),
        ({"streams": {"orders_lines": {"table": "orders"}}}, "would both go into"),
    ],
)
def test_mistakes_are_refused_before_any_write(options, message):
    with pytest.raises(ConfigError, match=message):
        dataloader.load(source_file=file_of(order(1, "a")), **DB | options)
    assert not Path("out.db").exists() or not query("SELECT name FROM sqlite_master")


def test_a_whole_database_with_a_json_column_apart(cli, postgres_url):
    def change(script):
        with closing(sqlite3.connect("in.db")) as db:
            db.executescript(script)

    change("""
        CREATE TABLE orders (id INTEGER PRIMARY KEY, lines TEXT NOT NULL);
        CREATE TABLE people (name TEXT PRIMARY KEY);
        INSERT INTO orders VALUES (1, '[{"sku": "a"}]'), (2, '[{"sku": "b"}]');
        INSERT INTO people VALUES ('Ann');
    """)
    source = {"source_type": "database", "db_connection": "sqlite:///in.db", "input_table": "*"}
    flags = [word for name in source for word in (f"--{name.replace('_', '-')}", source[name])]
    found = cli("inspect", *flags, "--destination", "sqlite:///out.db", "--json").json
    assert {name: one["key"] for name, one in found["streams"].items()} == {
        "orders": ["id"],
        "people": ["name"],
    }
    assert "facets" not in Path(found["config_file"]).read_text()
    options = {"destination": postgres_url, "delete_missing": True, "add_column": "of=_stream"}
    options["streams"] = {"orders": {"child_tables": "lines"}}
    assert dataloader.load(**source, **options).delivered == 5
    change("DELETE FROM orders WHERE id = 1")
    report = dataloader.load(**source, **options)
    assert (report.streams["orders_lines"].deleted, report.unchanged, report.notes) == (1, 3, [])


@pytest.mark.parametrize(("choice", "left"), [(None, [3]), ("delete", [])])
def test_old_children_go_after_the_state_is_lost(choice, left):
    dataloader.load(source_file=file_of(order(1, "a", "b"), order(2, "c"), order(3, "d")), **DB)
    anew = {"meta_db_dir": "anew", "unknown_rows": choice, "delete_missing": bool(choice)}
    dataloader.load(source_file=file_of(order(1, "a"), order(2)), **anew, **DB)
    assert [parent for parent, *_ in lines()] == [1, *left]
    assert query("SELECT id FROM orders") == [(one,) for one in [1, 2, *left]]


@pytest.mark.parametrize("given", [{"Lines": [{"sku": "c"}]}, {"lines": {"sku": "c"}}])
def test_a_list_may_be_spelled_otherwise_or_be_one_object(given):
    dataloader.load(source_file=file_of(order(1, "a", "b"), {"id": 2, **given}), **DB)
    assert lines() == [(1, 1, "a"), (1, 2, "b"), (2, 1, "c")]


def test_a_column_beside_the_list_stays_with_the_parent(write):
    source = write("in.csv", 'id,lines,lines.count\n1,"[{""sku"": ""a""}, {""sku"": ""b""}]",2\n')
    dataloader.load(source_file=source, **DB)
    assert (query("SELECT * FROM orders"), lines()) == (
        [("1", "2")],
        [("1", 1, "a"), ("1", 2, "b")],
    )


def test_repeated_elements_of_xml_are_children(write):
    first = '<o id="1"><lines><sku>a</sku></lines><lines><sku>b</sku></lines></o>'
    source = write("in.xml", f'<r>{first}<o id="2"><lines><sku>c</sku></lines></o><o id="3"/></r>')
    dataloader.load(source_file=source, **DB)
    assert lines() == [("1", 1, "a"), ("1", 2, "b"), ("2", 1, "c")]


def test_a_parent_that_the_table_refuses_keeps_the_children_that_it_had():
    query("CREATE TABLE orders (id integer PRIMARY KEY, n integer CHECK (n > 0))")
    dataloader.load(source_file=file_of(order(1, "a", n=1)), **DB)
    orders = order(1, "b", n=0), order(2, "c", n=1), order(3, "d", n=0)
    assert dataloader.load(source_file=file_of(*orders), **DB).rejected == 2
    assert lines() == [(1, 1, "a"), (2, 1, "c")]


@pytest.mark.parametrize("changed_only", [False, True])
def test_a_later_files_parent_replaces_the_children_from_an_earlier_one(changed_only):
    def load(name):
        dataloader.load(source_file=name, changed_only=changed_only, **DB)
        return "".join(sku for *_, sku in lines())

    monday = file_of(order(1, "a", "b", "c"), order(2, "x"), name="mon.jsonl")
    tuesday = file_of(order(1, "c"), name="tue.jsonl")
    assert [load(monday), load(tuesday)] == ["abcx", "cx"]
    if not changed_only:
        assert [load(monday), load(tuesday)] == ["abcx", "cx"]


def test_another_jobs_partial_row_leaves_the_children():
    dataloader.load(source_file=file_of(order(1, "a")), **DB)
    paid = file_of({"id": 1, "paid": True}, order(2, "b"), name="paid.jsonl")
    dataloader.load(source_file=paid, partial_rows=True, **DB)
    assert lines() == [(1, 1, "a"), (2, 1, "b")]


def test_a_child_that_a_later_file_drops_takes_its_own_children_along():
    def load(name, *lines):
        file = file_of({"id": 1, "lines": lines}, name=name)
        dataloader.load(source_file=file, streams={"orders_lines": {"child_tables": "tags"}}, **DB)

    load("mon.jsonl", {"sku": "a", "tags": ["x", "y"]}, {"sku": "b", "tags": ["z"]})
    load("tue.jsonl", {"sku": "c", "tags": ["w"]})
    assert query("SELECT value FROM orders_lines_tags") == [("w",)]


@pytest.mark.parametrize("table", ["orders", "orders_lines"])
def test_a_refused_delete_is_tried_again_though_the_file_is_unchanged(table):
    options = {**DB, "map_flag": "op", "changed_only": True}
    dataloader.load(source_file=file_of(order(1, "a", op="i"), order(2, "b", op="i")), **options)
    query(f"CREATE TRIGGER no BEFORE DELETE ON {table} BEGIN SELECT raise(abort, 'in use'); END")
    file = file_of(order(1, op="d"))
    assert dataloader.load(source_file=file, **options).open_rejects == 1
    query("DROP TRIGGER no")
    assert dataloader.load(source_file=file, **options).open_rejects == 0
    assert (query("SELECT id FROM orders"), lines()) == ([(2,)], [(2, 1, "b")])
