"""Servers, accounts and tables as they are set up in practice, loaded through the command."""

import select
import socket
import socketserver
import threading
import uuid
from contextlib import contextmanager, suppress

import pytest

from tests.destinations.tables import Database
from tests.servers import mysql as mysql_server
from tests.servers import postgres as postgres_server

pytestmark = pytest.mark.usefixtures("forked")


@pytest.fixture
def pg(postgres_url):
    return Database(postgres_url)


@pytest.fixture(params=["mariadb", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def my(server):
    with server.database() as url:
        yield Database(url)


@pytest.fixture
def load(cli, write):
    """Load CSV, in which `/` stands for a line break, into the table t."""

    def load(db, text, *flags, code=0):
        file = write("in.csv", text.replace("/", "\n") + "\n")
        destination = ["--destination", db.url, "--table=t", "--json"]
        return cli("--source-file", file, *destination, *flags, code=code)

    return load


@pytest.fixture
def copy(cli):
    def copy(db, *flags, table="t", code=0):
        source = ["--source-type=database", "--db-connection", db.url, "--input-table=original"]
        return cli(*source, "--destination", db.url, "--table", table, "--json", *flags, code=code)

    return copy


def name_of(db):
    return db.url.rpartition("/")[2]


def counts(result):
    return result.json["delivered"], result.json["rejected"]


def role(postgres, db, *grants):
    """The database for a new account with just these rights."""
    name = f"role_{uuid.uuid4().hex[:8]}"
    postgres.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{postgres_server.PASSWORD}'")
    db.sql(*(f"GRANT {grant} TO {name}" for grant in grants))
    return Database(db.url.replace(f"//{postgres_server.USER}:", f"//{name}:"))


def trigger(events, body):
    return (
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;"
        f"CREATE TRIGGER f BEFORE {events} ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )


@contextmanager
def child_elsewhere(server, db, name, rule, is_visible):
    other = f"{name_of(db)}_other".replace("test", "else")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'old')")
    server.execute(
        f"CREATE DATABASE {other}",
        f"CREATE TABLE {other}.{name} (id int, FOREIGN KEY (id) "
        f"REFERENCES {name_of(db)}.t (id) ON DELETE {rule})",
        f"INSERT INTO {other}.{name} VALUES (1)",
        *[f"GRANT ALL ON {other}.* TO {mysql_server.USER}"] * is_visible,
    )
    try:
        yield
        assert server.execute(f"SELECT id FROM {other}.{name}") == ((1,),)
    finally:
        server.execute(f"DROP DATABASE {other}")


@pytest.mark.parametrize(
    ("name", "rule", "is_visible", "code"),
    [
        ("child", "CASCADE", False, 0),
        ("child", "SET NULL", False, 0),
        ("child", "RESTRICT", False, 2),
        ("t", "CASCADE", True, 2),
    ],
)
def test_a_mysql_replace_changes_no_other_table(server, my, load, name, rule, is_visible, code):
    with child_elsewhere(server, my, name, rule, is_visible):
        load(my, "id,v/1,new", "--mode=replace", code=code)
        assert my.rows() == [(1, "old" if code else "new")]


@pytest.mark.parametrize(
    "tables",
    [
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);"
        "CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1);"
        "CREATE TABLE child (id int REFERENCES part ON DELETE CASCADE)",
        "CREATE TABLE t (id int); CREATE TABLE child () INHERITS (t)",
    ],
)
def test_a_postgresql_replace_changes_no_other_table(pg, load, tables):
    pg.sql(tables, "INSERT INTO child VALUES (1)")
    assert "child" in load(pg, "id/1", "--mode=replace", code=2).err
    assert pg.rows(table="child") == [(1,)]


def test_a_partitioned_table_is_replaced(pg, load):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE) "
        "PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT",
        "INSERT INTO t VALUES (1, 1)",
    )
    load(pg, "id,up/2,2", "--mode=replace")
    assert pg.rows() == [(2, 2)]


def test_a_delete_leaves_the_tables_that_inherit_alone(pg, load):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, op text); CREATE TABLE child () INHERITS (t)")
    pg.sql("INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)")
    assert load(pg, "id,op/1,d", "--key=id", "--map-flag=op").json["deleted"] == 1
    assert pg.rows("id") == pg.rows("id", "child") == [(1,)]


SECURED = (
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
    "CREATE POLICY adds ON t FOR INSERT WITH CHECK (true);"
)
KEEPERS = {
    "no delete policy": SECURED + "CREATE POLICY reads ON t FOR SELECT USING (true);"
    "CREATE POLICY changes ON t FOR UPDATE USING (true)",
    "narrow delete policy": SECURED + "CREATE POLICY everything ON t USING (true);"
    "CREATE POLICY deletes ON t AS RESTRICTIVE FOR DELETE USING (id > 1)",
    "trigger": trigger("DELETE", "RETURN NULL"),
    "rule": "CREATE RULE r AS ON DELETE TO t DO INSTEAD UPDATE t SET op = 'x' WHERE id = old.id",
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_rows_that_a_table_keeps_are_neither_doubled_nor_counted_as_deleted(pg, load, keeper):
    pg.sql("CREATE TABLE t (id int UNIQUE, op text); INSERT INTO t VALUES (1)", KEEPERS[keeper])
    assert "from being deleted" in load(pg, "id/2", "--mode=replace", code=2).err
    report = load(pg, "id,op/1,d", "--key=id", "--map-flag=op", code=3).json
    assert (report["deleted"], report["not_deleted"]) == (0, 1)
    assert pg.rows() == [(1, None)]


def test_a_replace_is_refused_where_policies_hide_the_rows(pg, load):
    pg.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)", SECURED)
    assert "from being deleted" in load(pg, "id/1", "--mode=replace", code=2).err


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
@pytest.mark.parametrize("flag", ["--key=id", "--mode=append", "--mode=replace"])
def test_a_row_that_a_trigger_leaves_out_is_a_reject(request, load, kind, flag):
    if kind == "sqlite":
        db = Database("sqlite:///out.db")
        skip = (
            "CREATE TRIGGER f BEFORE INSERT ON t WHEN new.v = 'no' BEGIN SELECT RAISE(IGNORE); END"
        )
    else:
        db = request.getfixturevalue("pg")
        skip = trigger("INSERT", "RETURN CASE WHEN new.v <> 'no' THEN new END")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)", skip)
    result = load(db, "id,v/1,a/2,no/3,a", flag, code=3)
    assert counts(result) == (2, 1)
    assert "left the row out" in result.err
    assert db.rows() == [(1, "a"), (3, "a")]


def test_an_upsert_past_a_trigger_counts_same_changed_new_and_skipped_rows(pg, load):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text, stamp int NOT NULL)",
        "INSERT INTO t SELECT n, 'a', 0 FROM generate_series(1, 4) n",
        trigger("INSERT OR UPDATE", "new.stamp = 1; RETURN CASE WHEN new.v <> 'no' THEN new END"),
    )
    assert counts(load(pg, "id,v/1,a/2,b/3,no/4,b/04,b/+4,a/5,c", "--key=id", code=3)) == (5, 2)
    assert pg.rows() == [(1, "a", 0), (2, "b", 1), (3, "a", 0), (4, "a", 1), (5, "c", 1)]


def test_a_trigger_may_route_rows_into_a_table_that_inherits(pg, load):
    pg.sql("CREATE TABLE t (id int); CREATE TABLE part () INHERITS (t)")
    pg.sql(trigger("INSERT", "INSERT INTO part SELECT new.id WHERE new.id < 3; RETURN NULL"))
    assert counts(load(pg, "id/1/2/3", "--mode=append", code=3)) == (2, 1)
    assert pg.rows() == [(1,), (2,)]


def test_a_rule_gets_no_rows_that_are_then_counted_as_stored(pg, load):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE log (id int)")
    pg.sql("CREATE RULE also AS ON UPDATE TO t DO ALSO INSERT INTO log VALUES (new.id)")
    load(pg, "id,v/1,a", "--key=id")
    load(pg, "id,v/1,b", "--key=id")
    assert (pg.rows(), pg.rows(table="log")) == ([(1, "b")], [(1,)])
    pg.sql("CREATE RULE away AS ON INSERT TO t DO INSTEAD INSERT INTO log VALUES (new.id)")
    assert "The rule away" in load(pg, "id,v/2,a", "--key=id", code=2).err


@pytest.mark.parametrize(
    ("declared", "flag"),
    [
        ("serial", "--key=id"),
        ("bigint GENERATED ALWAYS AS IDENTITY", "--mode=replace"),
        ("int GENERATED BY DEFAULT AS IDENTITY", "--mode=append"),
    ],
)
def test_a_sequence_moves_past_loaded_ids_and_never_back(pg, load, declared, flag):
    pg.sql(f"CREATE TABLE t (id {declared} PRIMARY KEY, v text)")
    insert = "INSERT INTO t (v) VALUES ('app') RETURNING id"
    load(pg, "id,v/1,a/7,a", flag)
    assert pg.sql(insert) == [(8,)]
    pg.sql("ALTER SEQUENCE t_id_seq RESTART 100")
    load(pg, "id,v/20,a", flag)
    assert pg.sql(insert)[0][0] >= 100


def test_a_sequence_that_may_not_be_moved_names_the_grant(postgres, pg, load):
    pg.sql("CREATE TABLE t (id serial PRIMARY KEY, v text); INSERT INTO t (v) VALUES ('a')")
    limited = role(postgres, pg, "ALL ON t", "USAGE ON t_id_seq")
    load(limited, "id,v/1,b", "--key=id")
    assert "UPDATE ON t_id_seq" in load(limited, "id,v/9,b", "--key=id", code=2).err
    assert pg.rows() == [(1, "b")]


def test_an_identity_beside_the_key_is_kept(pg, load):
    pg.sql("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, name text UNIQUE, v text)")
    load(pg, "id,name,v/5,a,1/6,b,1", "--key=name")
    result = load(pg, "id,name,v/5,a,2/9,b,2/7,c,2", "--key=name", code=3)
    assert "GENERATED ALWAYS" in result.err
    assert pg.rows() == [(5, "a", "2"), (6, "b", "1"), (7, "c", "2")]


def test_a_published_table_without_a_key_is_replaced(postgres, pg, load):
    postgres.execute("CREATE PUBLICATION everything FOR ALL TABLES", database=name_of(pg))
    for number in (1, 2, 3):
        load(pg, f"id/{number}")
    assert pg.rows() == [("3",)]
    pg.sql("DROP TABLE t; CREATE TABLE t (id int)")
    pg.sql(load(pg, "id/1", "--mode=replace", code=2).err.rpartition("run: ")[2])
    load(pg, "id/1", "--mode=replace")


def test_a_deferred_foreign_key_waits_for_the_end_of_a_replace(pg, load):
    deferred = "DEFERRABLE INITIALLY DEFERRED"
    pg.sql(
        "CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1)",
        f"CREATE TABLE t (id int PRIMARY KEY, kind int REFERENCES kinds {deferred})",
        f"CREATE TABLE child (id int REFERENCES t {deferred})",
        "INSERT INTO t VALUES (1, 1); INSERT INTO child VALUES (1)",
    )
    assert counts(load(pg, "id,kind/1,1/2,1/3,9", "--mode=replace", code=3)) == (2, 1)
    assert "child" in load(pg, "id,kind/2,1", "--mode=replace", code=1).err
    assert "--mode upsert" in load(pg, "id,kind,new/1,1,x", "--mode=replace", code=2).err
    assert pg.rows() == [(1, 1), (2, 1)]


def test_an_account_that_may_only_insert_appends_or_is_told_what_it_lacks(postgres, pg, load):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY)")
    limited = role(postgres, pg, "INSERT ON t")
    assert "GRANT" in load(limited, "id/1", "--key=id", code=2).err
    told = load(limited, "id/1", "--mode=append", code=2).err
    pg.sql(told.partition("Have it made: ")[2].partition(", and GRANT")[0])
    pg.sql("GRANT SELECT, INSERT, UPDATE ON dataloader_v1_appends TO PUBLIC")
    for number in (1, 2):
        load(limited, f"id/{number}", "--mode=append")
    assert pg.rows() == [(1,), (2,)]


SLOW_SOURCE = """
import os, time
from dataloader import DataSource

class Slow(DataSource):
    def getSchema(self):
        return ["id"]

    def getDataBatch(self, batch_size):
        for number in range(2):
            yield [{"id": number * 30_000 + n} for n in range(30_000)]
            time.sleep(1.3)
"""


@pytest.mark.parametrize("flag", ["--mode=replace", "--key=id"])
def test_a_slow_source_trips_no_time_out(database_url, cli, write, flag):
    limits = "options=-cidle_in_transaction_session_timeout%3D700%20-cidle_session_timeout%3D700"
    limits = limits if "postgres" in database_url else "init_command=SET%20wait_timeout%3D1"
    flags = ["--destination", f"{database_url}?{limits}", "--table=t", flag]
    cli("--source-script", write("slow.py", SLOW_SOURCE), *flags)
    assert Database(database_url).rows("count(*)") == [(60_000,)]


def test_a_generated_column_names_the_option_that_leaves_it_out(db, load):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)")
    assert "--drop-columns twice" in load(db, "id,twice/1,2", "--key=id", code=2).err
    for _ in range(2):
        load(db, "id,twice/1,2", "--key=id", "--drop-columns", "twice")
    assert db.rows() == [(1, 2)]


def test_postgresql_values_reach_a_table_of_the_same_definition(postgres, pg, copy, cli):
    columns = {
        "jsonb[]": r"""ARRAY['[1, [2]]', '"{\"a\": 1}"', '{"b": 1.10}', '"x"', NULL]::jsonb[]""",
        "bytea[]": r"ARRAY['\x00ff'::bytea, '', NULL]",
        "money[]": "ARRAY['1234.56', '-0.01']::money[]",
        "hstore": r"""hstore(ARRAY['a "b"', 'c\', 'n', NULL, 'NULL', ''])""",
        "hstore[]": "ARRAY['a=>1', '']::hstore[]",
        "thing": r"""ROW('a,"(b)\', '\x00', '{1,NULL}', '{"k": 1}', 1.5, 'infinity', (1, ''))""",
        "pair[]": "ARRAY[ROW(1, 'x y'), ROW(NULL, NULL), NULL]::pair[]",
        "codes": "'{1,2}'",
        "number[]": "'{one}'",
        "box[]": "ARRAY[box '(1,1),(0,0)', box '(2,2),(1,1)']",
        "timestamptz": "'infinity'",
        "timestamp": "'0044-03-15 12:00 BC'",
        "date": "'-infinity'",
        "date[]": "'{infinity,2024-01-02,20245-01-01}'",
        "timestamptz[]": "'{-infinity,2024-01-02 03:04:05.6+02}'",
        "time": "'24:00:00'",
        "numeric(5,2)": "'NaN'",
    }
    postgres.execute("CREATE EXTENSION hstore", database=name_of(pg))
    definitions = ", ".join(f"c{n} {declared}" for n, declared in enumerate(columns))
    pg.sql(
        "CREATE TYPE pair AS (n int, s text); CREATE TYPE number AS ENUM ('one')",
        "CREATE DOMAIN codes AS int[]",
        "CREATE TYPE thing AS (s text, b bytea, a int[], j jsonb, m money, t timestamptz, p pair)",
        f"CREATE TABLE original (id int PRIMARY KEY, {definitions})",
        f"INSERT INTO original VALUES (1, {', '.join(columns.values())})",
        "INSERT INTO original (id, c10, c11, c12) VALUES (2, now(), now(), now())",
        "CREATE TABLE t (LIKE original INCLUDING ALL)",
    )
    for _ in ("into an empty table", "over its rows"):
        job = copy(pg).json["job_id"]
        assert pg.rows("t::text") == pg.rows("original::text", "original")
    cli("verify", job, "--db-connection", pg.url, "--destination", pg.url)


def test_sixteen_bytes_are_a_uuid(pg, copy):
    pg.sql("CREATE TABLE original (id bytea PRIMARY KEY); CREATE TABLE t (id uuid PRIMARY KEY)")
    pg.sql("INSERT INTO original SELECT decode(md5(n::text), 'hex') FROM generate_series(1, 2) n")
    for _ in range(2):
        copy(pg, "--delete-missing", "--max-deletes=1")
        assert pg.rows("id::text") == pg.rows("encode(id, 'hex')::uuid::text", "original")
        pg.sql("DELETE FROM original WHERE id = decode(md5('1'), 'hex')")


def test_some_columns_of_a_row_are_updated_though_another_needs_a_value(db, load):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, name text NOT NULL)")
    db.sql("INSERT INTO t VALUES (1, 'a', 'Ann'), (3, 'b', 'Bo')")
    result = load(db, "id,v/1,it's/2,b/3,b", "--key=id", code=3)
    assert counts(result) == (2, 1)
    assert "name" in result.err
    assert db.rows() == [(1, "it's", "Ann"), (3, "b", "Bo")]


@pytest.mark.parametrize(
    ("kind", "declared", "old", "new"),
    [
        ("postgres", "uuid", "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        ("postgres", "int", "1.0", "1"),
        ("postgres", "numeric", "1.50", "+15e-1"),
        ("postgres", "timestamptz", "2024-01-02T14:00+02:00", "2024-01-02 12:00"),
        ("postgres", "time", "9:05", "09:05:00.0"),
        ("postgres", "char(5)", "a", "a "),
        ("postgres", "text", "abc", "ABC"),
        ("mysql", "decimal(4,2)", "1.5", "1.50"),
        ("sqlite", "text COLLATE NOCASE", "abc", "ABC"),
    ],
)
def test_a_key_that_is_spelled_anew_keeps_one_row(request, load, kind, declared, old, new):
    db = Database("sqlite:///o.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url"))
    db.sql(f"CREATE TABLE t (id {declared} PRIMARY KEY, v text)")
    for text in (f"id,v/{old},old", f"id,v/{new},new"):
        load(db, text, "--key=id", "--changed-only", "--delete-missing", "--max-deletes=1")
        assert db.rows("v") == [(text[-3:],)]


def test_keys_that_share_their_first_part_are_no_respelling(load):
    db = Database("sqlite:///o.db")
    db.sql("CREATE TABLE t (id int, day date, PRIMARY KEY (id, day))")
    flags = ["--key", "id", "day", "--delete-missing", "--max-deletes=1"]
    for day in ("2019-01-01", "2022-02-02"):
        load(db, f"id,day/1,{day}", *flags)
        assert db.rows() == [(1, day)]


def test_a_key_that_a_mysql_collation_confuses_is_respelled_in_one_run(my, load):
    my.sql("CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v text)")
    flags = ["--key=id", "--changed-only", "--delete-missing", "--max-deletes=1"]
    load(my, "id,v/abc,old", *flags)
    load(my, "id,v/ABC,new", *flags)
    assert my.rows() == [("ABC", "new")]
    assert "letter case" in load(my, "id,v/abc,other/ABC,new", *flags, code=3).err
    assert my.rows() == [("ABC", "new")]


def test_a_unique_value_passes_from_a_deleted_row_to_a_new_one_in_one_run(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(9) UNIQUE)")

    def load(*batches):
        rows = [[{"id": id_, "v": v} for id_, v in batch] for batch in batches]
        rows[1:] = [
            [dict(reversed(row.items())) for row in batch] for batch in rows[1:]
        ]  # unmerged
        report = db.load(*rows, key=["id"], delete_missing=True, max_deletes=2)
        return report.delivered + report.unchanged, report.rejected

    load([(1, "a"), (2, "b")])
    assert load([(2, "b"), (3, "a"), (4, "b")]) == (2, 1)
    assert db.rows() == [(2, "b"), (3, "a")]
    # A row that waited must not overwrite a later one of its key.
    assert load([(2, "b"), (6, "a")], [(6, "c"), (7, "d")])[0] == 3
    assert db.rows() == [(2, "b"), (6, "c"), (7, "d")]


def test_an_upsert_empties_the_columns_that_the_job_no_longer_brings(db, cli, write):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, own text)", "INSERT INTO t VALUES (1, 'kept')")
    for row, flags, expected in [
        ('"owner": {"name": "Ann"}, "mail": "a"', [], ("Ann", "a")),
        ('"owner": null, "mail": "b"', [], (None, "b")),
        ('"mail": "c"', ["--drop-columns", "mail"], (None, None)),
    ]:
        file = write("in.jsonl", f'{{"id": 1, {row}}}')
        cli("--source-file", file, "--destination", db.url, "--table=t", "--key=id", *flags)
        assert db.rows()[0][:4] == (1, "kept", *expected)


def test_mysql_settings_do_not_stop_a_load(server, my, load, copy):
    modes = "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT"
    with server.configured(sql_mode=modes, sql_safe_updates=1, sql_select_limit=1):
        for text in ("id,v/1,a/2,b", "id,v/3,c\\/4,d"):
            load(my, text, "--table=original")
        copy(my, "--key=id", "--delete-missing")
        my.sql("DELETE FROM original WHERE id = 4 LIMIT 1")
        copy(my, "--key=id", "--delete-missing", "--max-deletes=1")
    assert my.rows() == [("3", "c\\")]


def test_a_server_that_requires_a_primary_key_is_given_one(server, my, load, mariadb):
    setting = "innodb_force_primary_key" if server is mariadb else "sql_require_primary_key"
    with server.configured(**{setting: 1}):
        assert "--key" in load(my, "id/1", code=2).err
        load(my, "id/1", "--key=id")
        load(my, "id/2", "--mode=append")
    assert my.rows() == [("1",), ("2",)]


def test_a_table_of_250_text_columns(server, my, load, mariadb):
    text = ",".join(f"c{n}" for n in range(250)) + "/" + ",".join(["cell"] * 250)
    if server is not mariadb:
        assert "SESSION_VARIABLES_ADMIN" in load(my, text, code=2).err
        server.execute(f"GRANT SESSION_VARIABLES_ADMIN ON *.* TO {mysql_server.USER}")
    try:
        load(my, text)
    finally:
        if server is not mariadb:
            server.execute(f"REVOKE SESSION_VARIABLES_ADMIN ON *.* FROM {mysql_server.USER}")
    assert my.rows() == [("cell",) * 250]


def test_an_odd_value_in_one_column_leaves_the_like_columns_whole(pg, copy):
    usual = {"date": "2024-03-04", "timestamptz": "2024-03-04 10:00:00.5+02", "float8": "0.1"}
    usual |= {"numeric": "1.50", "text": "a", "int[]": "{1}", "bytea": r"\x00", "time": "10:00"}
    odd = {"date": "infinity", "timestamptz": "0044-03-15 00:00+00 BC", "float8": "NaN"}
    odd |= {"numeric": "1e50", "text": "a\\b\t", "int[]": "[0:0]={1}", "bytea": "", "time": "24:00"}
    columns = ", ".join(f"c{at}_{n} {kind}" for at, kind in enumerate(usual) for n in range(4))
    first = ", ".join(f"'{usual[kind]}'" for kind in usual for _ in range(4))
    second = ", ".join(f"'{usual[one]}', '{odd[one]}', NULL, '{usual[one]}'" for one in usual)
    pg.sql(
        f"CREATE TABLE original (id int PRIMARY KEY, {columns})",
        f"INSERT INTO original VALUES (1, {first}), (2, {second})",
    )
    assert counts(copy(pg)) == (2, 0)
    assert pg.rows("t::text") == pg.rows("original::text", table="original")


def test_mysql_gets_each_type_exactly(my, copy):
    my.sql(
        "CREATE TABLE original (id int PRIMARY KEY, a double, b double, c decimal(40,10), "
        "d datetime(6), e date, f bigint unsigned, g boolean, h float, i time(3))",
        "INSERT INTO original VALUES "
        "(1, 1e300, 0.1e0 + 0.2e0, -0.5, '1000-01-01 00:00:00.000001', '9999-12-31', "
        "18446744073709551615, true, 1.1, '-100:00:00.5'), "
        "(2, -5e-324, 1e16, 123456789012345678901234567890.1234567891, '2024-03-04', NULL, 0, "
        "false, NULL, NULL)",
    )
    assert counts(copy(my)) == (2, 0)
    assert my.rows() == my.rows(table="original")


def test_geometry_comes_from_a_table_or_from_text(my, load, copy, cli):
    my.sql(
        "CREATE TABLE original (id int PRIMARY KEY, p POINT)",
        "INSERT INTO original VALUES (1, ST_GeomFromText('POINT(1 2)', 3857)), (2, NULL)",
        "CREATE TABLE t LIKE original",
    )
    cli("verify", copy(my).json["job_id"], "--db-connection", my.url, "--destination", my.url)
    assert my.rows() == my.rows(table="original")
    text = 'id,p/3,POINT(3 4)/4,POINT(x)/5,nowhere/6,"LINESTRING(0 0,1 1)"'
    assert counts(load(my, text, "--key=id", code=3)) == (1, 3)
    assert my.rows("id, ST_AsText(p)")[2:] == [(3, "POINT(3 4)")]


def test_invisible_columns_are_read(my, copy):
    my.sql("CREATE TABLE original (id int PRIMARY KEY, hidden int INVISIBLE)")
    my.sql("INSERT INTO original (id, hidden) VALUES (1, 2)")
    copy(my)
    assert my.rows() == [(1, 2)]


def test_a_generated_invisible_key_is_read_and_does_not_stop_a_replace(
    mysql, mysql_url, load, copy
):
    db = Database(mysql_url)
    with mysql.configured(sql_generate_invisible_primary_key=1):
        for text in ("v/old", "v/a/a"):
            load(db, text, "--table=original")
        copy(db)
    assert db.rows("my_row_id, v") == db.rows("my_row_id, v", "original")
    assert db.rows("v") == [("a",), ("a",)]


@pytest.mark.parametrize("charset", ["latin1", "utf8mb4"])
def test_a_delete_takes_no_row_whose_key_only_looks_alike(my, load, charset):
    my.sql(f"CREATE TABLE t (id varchar(9) CHARACTER SET {charset} PRIMARY KEY, op text)")
    my.sql("INSERT INTO t (id) VALUES ('ABC'), ('é'), ('ü')")
    load(my, "id,op/abc,d/e,d/ü,d", "--key=id", "--map-flag=op")
    assert my.rows("id") == [("ABC",), ("é",)]


def test_a_mysql_password_needs_no_further_library(mysql, mysql_url, cli, write, tmp_path):
    write("hidden/cryptography.py", "raise ImportError")
    flags = ["--source-file", write("in.csv", "id\n1\n"), "--table=t", "--destination"]
    without = {"PYTHONPATH": str(tmp_path / "hidden")}
    mysql.execute("FLUSH PRIVILEGES")  # or the server remembers the password, and asks for less
    assert "TLS" in cli(*flags, f"{mysql_url}?ssl_disabled=true", env=without, code=2).err
    cli(*flags, mysql_url, env=without)


OTHER_DIALECT = """
from sqlalchemy.dialects.sqlite.base import SQLiteExecutionContext
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

class Context(SQLiteExecutionContext):
    rowcount = property(lambda self: -1)

class Dialect(SQLiteDialect_pysqlite):
    '''Counts no rows, and like Oracle takes `name` for "NAME" and has no table "name".'''

    execution_ctx_cls = Context
    requires_name_normalize = supports_statement_cache = True

    def has_table(self, connection, name, schema=None, **_):
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return bool(connection.exec_driver_sql(query, (self.denormalize_name(name),)).first())

    def _get_table_sql(self, connection, name, *others, **options):
        return super()._get_table_sql(connection, self.denormalize_name(name), *others, **options)

    def get_columns(self, *arguments, **options):
        found = super().get_columns(*arguments, **options)
        return [each | {"name": self.normalize_name(each["name"])} for each in found]

    def get_unique_constraints(self, *arguments, **options):
        return []

    def do_savepoint(self, connection, name):
        if not connection.connection.driver_connection.in_transaction:
            connection.exec_driver_sql("BEGIN")
        super().do_savepoint(connection, name)
"""


def test_a_driver_that_counts_no_rows_and_has_names_in_capitals(load, write, monkeypatch, tmp_path):
    write("site/other.py", OTHER_DIALECT)
    write("site/other-1.dist-info/METADATA", "Name: other\nVersion: 1\n")
    write("site/other-1.dist-info/entry_points.txt", "[sqlalchemy.dialects]\nother = other:Dialect")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    flags = ["--key=id", "--delete-missing", "--max-deletes=1"]
    load(Database("other:///out.db"), "id,V/1,a/2,a", *flags)
    assert load(Database("other:///out.db"), "id,v/2,b/3,b", *flags).json["deleted"] == 1
    assert Database("sqlite:///out.db").rows() == [("2", "b"), ("3", "b")]


@contextmanager
def cut_after(url, most_bytes):
    """The URL of a proxy that drops each connection once it has carried so much."""
    port = int(url.rpartition(":")[2].partition("/")[0])

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                others, left = {self.request: server, server: self.request}, most_bytes
                while left > 0:
                    ready = select.select(list(others), [], [])[0][0]
                    if not (data := ready.recv(1 << 16)):
                        return
                    others[ready].sendall(data)
                    left -= len(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield url.replace(f":{port}/", f":{proxy.server_address[1]}/")
        finally:
            proxy.shutdown()


@pytest.mark.parametrize("side", ["source", "upsert", "replace"])
def test_a_cut_connection_names_the_server(database_url, cli, side):
    Database(database_url).load([{"id": n, "v": "x" * 1000} for n in range(2000)], table="original")
    with cut_after(database_url, 300_000) as cut:
        source, destination = (cut, database_url) if side == "source" else (database_url, cut)
        flags = ["--source-type=database", "--db-connection", source, "--input-table=original"]
        flags += ["--destination", destination, "--table=t", *["--key=id"] * (side == "upsert")]
        told = cli(*flags, code=1).err
    assert f"{cut.partition('@')[2]} was lost. Running again is safe." in told


def test_a_malformed_hstore_rejects_only_its_row(pg, postgres):
    postgres.execute("CREATE EXTENSION hstore", database=name_of(pg))
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v hstore)")
    rows = [{"id": n, "v": text} for n, text in enumerate(["oops", "a=>1", "a=>1 b"])]
    assert pg.load(rows, key=["id"]).rejected == 2
    assert pg.rows("id, v::text") == [(1, '"a"=>"1"')]


def test_refused_rows_leave_no_savepoints_open(pg):
    pg.sql(
        "CREATE TABLE t (n int CHECK (n % 2 = 0), locks int)",
        "CREATE FUNCTION locks() RETURNS bigint AS $$ SELECT count(*) FROM pg_locks "
        "WHERE pid = pg_backend_pid() AND locktype = 'transactionid' $$ LANGUAGE sql",
        "ALTER TABLE t ALTER locks SET DEFAULT locks()",
    )
    assert pg.load([{"n": n} for n in range(200)], mode="append").rejected == 100
    assert pg.rows("max(locks)")[0][0] < 5


def test_a_row_that_breaks_a_policy_is_a_reject(pg):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "CREATE POLICY small ON t USING (id < 9)",
    )
    assert pg.load([{"id": 1}, {"id": 10}, {"id": 2}], key="id").rejected == 1
    assert pg.rows() == [(1,), (2,)]


def test_an_upsert_draws_numbers_only_for_new_rows(pg):
    pg.sql("CREATE TABLE t (number serial, id int PRIMARY KEY, v int)")
    for count in (1, 2, 3):
        pg.load([{"id": n, "v": count} for n in range(count)], key="id")
    assert pg.rows() == [(1, 0, 3), (2, 1, 3), (3, 2, 3)]


def test_a_check_sees_the_values_that_a_row_has_already(db):
    check = "CHECK (state <> 'paid' OR receipt IS NOT NULL)"
    db.sql(
        f"CREATE TABLE t (id int PRIMARY KEY, state text, receipt text, {check})",
        "INSERT INTO t VALUES (1, 'open', 'R1'), (2, 'open', NULL)",
    )
    assert db.load([{"id": n, "state": "paid"} for n in (1, 2)], key="id").rejected == 1
    assert db.rows() == [(1, "paid", "R1"), (2, "open", None)]


def test_an_upsert_into_sqlite_replaces_no_row_of_another_key(tmp_path):
    lite = Database(f"sqlite:///{tmp_path}/out.db")
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, mail text UNIQUE ON CONFLICT REPLACE, x)")
    assert lite.load([{"id": n, "mail": "a"} for n in (1, 2)], key="id").rejected == 1
    lite.sql("INSERT INTO t VALUES (3, 'b', 0)")
    assert lite.load([{"id": 1, "mail": "b"}], key="id").rejected == 1
    assert lite.rows() == [(1, "a", None), (3, "b", 0)]
