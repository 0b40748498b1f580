"""--change-log on real servers: what holds for every kind of database."""

import json
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import ConfigError, LoadError
from dataloader_sources.database import change_log
from tests.destinations.tables import Database
from tests.sources.mirrors import KINDS, mirror_of

only = pytest.mark.parametrize("mirror", ["postgres"], indirect=True)

SPLIT = """
from squirro.sdk import PipeletV1

class Split(PipeletV1):
    def consume(self, item):
        for word in item["title"].split():
            yield {**item, "id": word}
"""


@pytest.fixture(params=KINDS)
def mirror(request):
    with mirror_of(request.param, request.getfixturevalue(request.param)) as mirror:
        yield mirror


def test_a_run_reads_only_what_changed(mirror, cli):
    mirror.table()
    mirror.table("other")
    assert cli(*mirror.flags(), "--json").json["read"] == 20
    assert mirror.reads() == {}
    large = "".join(f"{number:x}" for number in range(10**6, 10**6 + 9000))
    mirror.sql(f"UPDATE t SET v = '{large}' WHERE id = 1", "INSERT INTO t VALUES (10, 'new')")
    assert mirror.reads() == {"t": 2}
    mirror.sql("UPDATE t SET id = 11 WHERE id = 1", "DELETE FROM t WHERE id BETWEEN 2 AND 8")
    mirror.sql("INSERT INTO t VALUES (20, 'brief')", "DELETE FROM t WHERE id = 20")
    with mirror.session() as run:
        for statement in ("BEGIN", "DELETE FROM other", "ROLLBACK"):
            run(statement)
    report = cli(*mirror.flags(), "--json").json
    assert (report["read"], report["deleted"]) == (1, 8)
    assert mirror.reads() == {}


def test_a_transaction_that_is_open_arrives_with_the_next_run(mirror):
    mirror.table()
    mirror.run()
    with mirror.session() as run:
        run("BEGIN")
        run("UPDATE t SET v = 'late' WHERE id = 1")
        mirror.sql("UPDATE t SET v = 'early' WHERE id = 2")
        assert mirror.reads() == {"t": 1}
        run("COMMIT")
    assert mirror.reads() == {"t": 1}


def test_what_the_log_does_not_show_has_that_table_read_again(mirror):
    for name in ("t", "other"):
        mirror.table(name)
    mirror.table("keyless", 2, key="")
    mirror.run()
    mirror.sql("UPDATE keyless SET v = 'its writes still work'")
    mirror.sql("ALTER TABLE t ADD COLUMN n int DEFAULT 7")
    assert mirror.reads() == {"t": 10, "keyless": 2}
    mirror.sql("DROP TABLE keyless", "ALTER TABLE t DROP n", "ALTER TABLE t ADD n int DEFAULT 8")
    mirror.table("new", 3)
    assert mirror.reads() == {"t": 10, "new": 3}
    mirror.sql("UPDATE new SET v = 'unseen'")
    assert mirror.reads(exclude_tables="new") == {}
    mirror.sql("UPDATE t SET v = 'moves the log on' WHERE id = 1")
    assert mirror.reads(exclude_tables="new") == {"t": 1}
    assert mirror.reads() == {"new": 3}
    mirror.copy.sql("DELETE FROM t WHERE id = 3")
    assert mirror.reads() == {"t": 10}


def test_a_truncate_empties_the_copy_within_the_limit_on_deletes(mirror):
    mirror.table()
    mirror.run()
    mirror.sql("TRUNCATE t", "INSERT INTO t VALUES (1, 'again')")
    for _ in range(2):
        with pytest.raises(LoadError, match="--max-deletes 9"):
            mirror.run()
    assert mirror.reads(max_deletes=9) == {"t": 1}
    assert mirror.reads() == {}


def test_a_long_run_confirms_as_it_goes_and_only_what_is_delivered(mirror, monkeypatch):
    monkeypatch.setattr(change_log, "CHANGES_PER_CHECKPOINT", 3)
    mirror.table()
    mirror.run()
    for number in range(9):
        mirror.sql(f"UPDATE t SET v = 'new' WHERE id = {number}")
    mirror.copy.sql(
        "CREATE TRIGGER s BEFORE UPDATE ON t WHEN new.id = 7 BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    with pytest.raises(LoadError) as failure:
        mirror.run(max_rejects=0)
    assert failure.value.report.delivered >= 7
    mirror.copy.sql("DROP TRIGGER s")
    assert mirror.reads()["t"] in (2, 3)


def test_a_dry_run_a_limit_and_a_check_leave_the_log_as_it_is(mirror, cli):
    mirror.table()
    assert mirror.run(dry_run=True).read == 10
    assert cli("inspect", *mirror.flags(), "--json").json["streams"]["t"]["rows"] == 10
    if mirror.kind == "postgres":
        assert not mirror.sql("SELECT FROM pg_replication_slots WHERE database = current_catalog")
    job = mirror.run().job_id
    mirror.sql("UPDATE t SET v = 'new' WHERE id > 7", "DELETE FROM t WHERE id = 5")
    report = mirror.run(dry_run=True)
    assert (report.read, report.deleted, mirror.run(limit=1).read) == (2, 1, 1)
    found = cli("verify", job, "--db-connection", mirror.url, "--json", code=3).json
    assert (found["different"], found["extra"]) == (2, 1)
    assert mirror.reads() == {"t": 2}


KEYS = {
    "bigint": ["9007199254740993", "-9007199254740992"],
    "varchar(20)": ["'O''Neil 100%'", "'żółć 😀'"],
    "char(5)": ["'ab'", "'abcde'"],
    "decimal(30,10)": ["12345678901234567890.0000000001", "-0.5"],
    "date": ["'2024-02-29'", "'0999-01-01'"],
    "timestamp(3)": ["'2024-03-04 14:06:07.12'", "'2001-01-01 00:00:00'"],
}
MYSQL_KEYS = {
    "int unsigned": ["4000000000", "1"],
    "binary(4)": ["X'ff000000'", "X'00270000'"],
    "varchar(9) character set latin1": ["'é€'", "'a\\\\b'"],
    "varchar(9) collate utf8mb4_bin": ["'Ä'", "'ä'"],
    "varchar(9) character set utf8mb3": ["'ß'", "'x '"],
    "datetime(6)": ["'2024-03-04 14:06:07.000001'", "'1900-01-01'"],
}
UUIDS = ["'123e4567-e89b-12d3-a456-426614174000'", "'f47ac10b-58cc-4372-a567-0e02b2c3d400'"]
OWN_KEYS = {
    "postgres": {
        "uuid": UUIDS,
        "bytea": [r"'\x00ff'", r"'\x5c'"],
        "timestamptz": ["'2024-03-04 14:06:07+09'", "'infinity'"],
        "float8": ["0.30000000000000004", "1e300"],
        "bool": ["true", "false"],
    },
    "mariadb": {**MYSQL_KEYS, "uuid": UUIDS},
    "mysql": MYSQL_KEYS,
}


def test_keys_of_every_usual_type_are_looked_up(mirror):
    keys = KEYS | OWN_KEYS[mirror.kind]
    names = ", ".join(f"k{at}" for at in range(len(keys)))
    columns = ", ".join(f"k{at} {type_}" for at, type_ in enumerate(keys))
    first, second = (", ".join(values) for values in zip(*keys.values(), strict=True))
    mirror.sql(
        f"CREATE TABLE t (j json, {columns}, n int, PRIMARY KEY (n, {names}))",
        "INSERT INTO t VALUES "
        + ", ".join(f"('[1]', {one}, {n})" for one in (first, second) for n in range(600)),
    )
    if mirror.kind == "postgres":
        for setting in ("datestyle = 'SQL, DMY'", "timezone = 'Japan'", "extra_float_digits = 0"):
            mirror.admin(f"ALTER ROLE {mirror.account} SET {setting}")
    with mirror.server.database() as url:
        mirror.copy = Database(url)
        mirror.run()
        mirror.sql("DELETE FROM t WHERE n = 0", "UPDATE t SET n = -1 WHERE n = 1")
        mirror.sql("UPDATE t SET j = '[2]' WHERE n > 2")
        report = mirror.run()
        assert (report.read, report.deleted, report.rejected) == (1196, 4, 0)
        query = "SELECT * FROM t ORDER BY n, k0"
        assert mirror.copy.sql(query) == mirror.sql(query)


def test_a_key_that_changes_its_case_keeps_its_row(mirror, mariadb_url):
    mirror.copy = Database(mariadb_url)
    mirror.copy.sql("CREATE TABLE t (id varchar(9) PRIMARY KEY, v text)")
    mirror.sql("CREATE TABLE t (id varchar(9) PRIMARY KEY, v text)")
    mirror.sql("INSERT INTO t VALUES ('a', 'x'), ('b', 'y')")
    mirror.run()
    mirror.sql("UPDATE t SET id = 'A' WHERE id = 'a'")
    assert mirror.reads() == {"t": 1}


@only
def test_items_follow_with_the_usual_mapping(mirror, squirro):
    mirror.table()
    options = {**squirro.options, "destination": None, "input_table": "t", "map_title": "v"}
    options |= {"filter": "v <> 'draft'"}
    mirror.run(**options)
    mirror.sql("UPDATE t SET v = 'draft' WHERE id = 1", "DELETE FROM t WHERE id > 2")
    mirror.sql("UPDATE t SET v = 'new' WHERE id = 2")
    assert mirror.run(**options).read == 2
    assert {key: item["title"] for key, item in squirro.items.items()} == {"0": "v0", "2": "new"}


@only
def test_the_items_that_a_pipelet_made_of_a_row_go_with_it(mirror, squirro, write):
    write("split.py", SPLIT)
    pipelets = write("pipelets.json", json.dumps({"Split": {"file_location": "split.py"}}))
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    mirror.sql("INSERT INTO t VALUES (1, 'a b'), (2, 'c d'), (3, 'e')")
    options = {**squirro.options, "destination": None, "map_title": "v", "pipelets_file": pipelets}
    mirror.run(**options)
    mirror.sql("UPDATE t SET v = 'a' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert mirror.run(**options).read == 1
    assert set(squirro.items) == {"a", "e"}


@only
def test_another_id_or_a_file_has_the_table_read_whole(mirror):
    mirror.table()
    for options in ({"key": "v"}, {"destination": "{stream}.parquet"}):
        mirror.run(**options)
        mirror.sql("UPDATE t SET v = v || '!' WHERE id = 1")
        assert mirror.run(**options).read == 10
    assert pl.read_parquet("t.parquet").sort("id").rows() == mirror.source.rows()
    assert (mirror.reads(key="v"), mirror.reads(key="v")) == ({"t": 10}, {})


@only
def test_a_rejected_row_is_closed_by_its_next_change(mirror, write):
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    mirror.sql("INSERT INTO t VALUES (1, '1'), (2, 'x'), (3, 'y')")
    facets = write("facets.json", json.dumps({"v": {"data_type": "int"}}))
    assert mirror.run(facets_file=facets).open_rejects == 2
    mirror.sql("UPDATE t SET v = '2' WHERE id = 2", "DELETE FROM t WHERE id = 3")
    assert mirror.run(facets_file=facets).open_rejects == 0
    assert mirror.copy.rows() == [(1, 1), (2, 2)]


@only
def test_a_row_that_a_deleted_one_kept_out_is_sent_again(mirror, postgres_url):
    mirror.copy = Database(postgres_url)
    for name in ("t", "child"):
        mirror.table(name)
    mirror.run()
    mirror.copy.sql("CREATE UNIQUE INDEX by_v ON t (v)")
    mirror.sql("UPDATE t SET id = 20 WHERE id = 1", "DELETE FROM child")
    assert mirror.reads() == {"t": 1}
    mirror.copy.sql("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES t")  # so t's deletes wait
    mirror.sql("UPDATE t SET id = 21 WHERE id = 2")
    assert (mirror.reads(), mirror.reads()) == ({"t": 1}, {})


@only
def test_many_rows_that_wait_for_deletes_do_not_stop_the_job(mirror, postgres_url, monkeypatch):
    monkeypatch.setattr("dataloader.run.counts._JUDGED_AFTER_ROWS", 20)
    mirror.copy = Database(postgres_url)
    mirror.sql(
        "CREATE TABLE a (id int PRIMARY KEY, u int UNIQUE)",
        "CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a)",
        "INSERT INTO a SELECT n, n FROM generate_series(1, 20) n",
    )
    mirror.run(copy_indexes=True)
    mirror.sql("UPDATE a SET id = -id")
    assert mirror.reads(copy_indexes=True) == {"a": 20}


@pytest.mark.parametrize("mirror", ["postgres", "mariadb"], indirect=True)
def test_a_child_follows_the_parent_that_was_kept_out(mirror):
    mirror.sql(
        "CREATE TABLE a (id int PRIMARY KEY, u int UNIQUE)",
        "CREATE TABLE b (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id)"
        " ON UPDATE CASCADE ON DELETE CASCADE)",
        "INSERT INTO a VALUES " + ", ".join(f"({n}, {n})" for n in range(20)),
        "INSERT INTO b SELECT id, id FROM a",
    )
    with mirror.server.database() as url:
        mirror.copy = Database(url)
        mirror.run(copy_indexes=True)
        mirror.sql("UPDATE a SET id = 21 WHERE id = 1", "DELETE FROM a WHERE id = 2")
        mirror.sql("INSERT INTO a VALUES (22, 2)", "INSERT INTO b VALUES (22, 22)")
        report = mirror.run(copy_indexes=True)
        assert (report.status, report.delivered, report.open_rejects) == ("success", 4, 0)
        assert mirror.reads(copy_indexes=True) == {}
        mirror.copy.sql("ALTER TABLE a ADD CONSTRAINT small CHECK (u < 99)")
        mirror.sql("INSERT INTO a VALUES (23, 99)", "INSERT INTO b VALUES (23, 23)")
        for most in (1, 0):
            report = mirror.run(copy_indexes=True, max_rejects=most)
            assert (report.read, report.rejected, report.open_rejects) == (2, 2, 2)
        mirror.sql("UPDATE a SET u = 23 WHERE id = 23")
        assert mirror.reads(copy_indexes=True) == {"a": 1, "b": 1}


@only
def test_children_go_before_their_parents_and_with_their_rows(mirror, postgres_url):
    mirror.copy = Database(postgres_url)
    mirror.table("a")
    mirror.sql(
        "CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a ON DELETE CASCADE, tags jsonb)",
        "INSERT INTO b SELECT id, id, '[1, 2]' FROM a",
    )
    options = {"copy_indexes": True, "streams": {"b": {"child_tables": ["tags"]}}}
    mirror.run(**options)
    mirror.sql("DELETE FROM a WHERE id > 0", "UPDATE b SET tags = '[3]'")
    assert mirror.run(**options).streams["a"].deleted == 9
    assert mirror.copy.rows("b_id, value", "b_tags") == [(0, 3)]
    assert mirror.run(**options).read == 0


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"db_connection": "sqlite:///shop.db"}, "--changed-only"),
        ({"input_table": None, "input_query": "SELECT 1", "table": "t"}, "--input-table"),
        ({"incremental_column": "id"}, "only one"),
    ],
)
@only
def test_options_that_cannot_go_with_it_are_refused(mirror, options, fix):
    Path("shop.db").touch()
    with pytest.raises(ConfigError, match=fix):
        dataloader.load(**mirror.options(**options))
