"""Many tables as one job, through the command and on real servers."""

import os
import signal
import sqlite3
import threading
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from tests.destinations.lakes import LAKES
from tests.destinations.tables import Database
from tests.sources import awkward_tables as awkward
from tests.sources.awkward_tables import comparable, postgres_columns, postgres_values

pytestmark = pytest.mark.usefixtures("forked")

MIRROR = ("--changed-only", "--delete-missing")


@pytest.fixture
def new(request):
    """Make a database of a kind."""
    with ExitStack() as stack:

        def new(kind, script=None):
            if kind == "sqlite":
                db = Database(f"sqlite:///{len(list(Path().glob('*.db')))}.db")
                db.sql("SELECT 1")
            else:
                db = Database(stack.enter_context(request.getfixturevalue(kind).database()))
            if script:
                db.sql(*script.split(";\n") if kind != "postgres" else [script])
            return db

        yield new


def command(source, destination, *flags, tables=("*",)):
    where = getattr(destination, "url", destination)
    read = ["--source-type=database", "--db-connection", source.url, "--input-table", *tables]
    return [*read, "--destination", where, "--json", *flags]


def killed_midway(cli, arguments, wait_until):
    """Kill the load once it has begun a few streams."""

    def runs():
        with closing(sqlite3.connect(next(Path("meta").glob("*.db")))) as catalog:
            return catalog.execute("SELECT count(*) FROM runs").fetchone()[0]

    before = runs()
    process = cli.start(*arguments)
    wait_until(lambda: runs() > before + 7 or process.poll() is not None)
    process.send_signal(signal.SIGKILL)
    process.communicate()


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql", "sqlite", "parquet"])
def test_awkward_tables_of_postgres_stay_equal_over_a_night(cli, new, wait_until, kind):
    source = new("postgres", awkward.POSTGRES)
    copy = "out/{stream}.parquet" if kind == "parquet" else new(kind)
    arguments = command(source, copy, *MIRROR, "--copy-indexes")

    def assert_equal():
        tables = postgres_columns(source)
        for table, columns in tables.items():
            if kind == "postgres":
                assert postgres_columns(copy)[table] == columns
                as_text = f'SELECT t::text FROM "{table}" t ORDER BY 1'
                assert copy.sql(as_text) == source.sql(as_text)
                continue
            if kind == "parquet":
                found = pl.read_parquet(f"out/{table}.parquet").rows()
            else:
                found = copy.sql(f'SELECT * FROM "{table}"')
            assert comparable(found) == comparable(postgres_values(source, table, columns)), table
        return sorted(tables)

    first = cli(*arguments).json
    assert list(first["streams"]) == assert_equal() and len(first["streams"]) == 25
    source.sql("ALTER TYPE mood ADD VALUE 'glad' BEFORE 'ok'")
    source.sql(awkward.POSTGRES_NIGHT)
    report = cli(*arguments).json if kind == "postgres" else None
    killed_midway(cli, arguments, wait_until)
    cli(*arguments)
    assert_equal()
    assert cli("verify", first["job_id"], "--db-connection", source.url, *arguments[5:8]).json
    if kind == "parquet":
        assert pl.read_parquet_schema("out/arrays.parquet")["numbers"] == pl.List(pl.Int64)
        assert pl.read_parquet_schema("out/vacant.parquet")["tags"] == pl.List(pl.String)
    if kind == "postgres":
        notes = " ".join(report["notes"])
        for told in ("'arriving'", "'leaving'", "'added'", "'old'", "'n' was smallint", "glad"):
            assert told in notes
        for query in (
            "SELECT enum_range(NULL::mood)::text",
            "SELECT indexdef FROM pg_indexes WHERE tablename IN ('bills', 'customers') ORDER BY 1",
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY 1",
        ):
            assert copy.sql(query) == source.sql(query)
        assert copy.rows(table="leaving") == [(1,)]


@pytest.mark.parametrize(
    ("kind", "into"), [("mariadb", "postgres"), ("mysql", "postgres"), ("mariadb", "mariadb")]
)
def test_tables_of_mysql_stay_equal_over_a_night(cli, new, wait_until, kind, into):
    source, copy = new(kind, awkward.MYSQL), new(into)
    arguments = command(source, copy, *MIRROR, "--copy-indexes")
    for is_morning in (False, True):
        if is_morning:
            source.sql(*awkward.MYSQL_NIGHT.split(";\n"))
            killed_midway(cli, arguments, wait_until)
        cli(*arguments)
        tables = source.sql("SHOW FULL TABLES WHERE table_type = 'BASE TABLE'")
        assert len(tables) == 25
        for table, _ in tables:
            everything = f'SELECT * FROM "{table}"'
            assert comparable(copy.sql(everything)) == comparable(source.sql(everything))
            if kind == into:
                columns = (
                    "SELECT column_name, column_type, is_nullable FROM information_schema.columns "
                    f"WHERE table_schema = DATABASE() AND table_name = '{table}' ORDER BY 1"
                )
                assert copy.sql(columns) == source.sql(columns)
    if into == "postgres":
        assert postgres_columns(copy)["vacant"] == [
            ("id", "integer", True, True),
            ("price", "numeric(7,3)", True, False),
        ]


@pytest.mark.parametrize(
    ("kind", "flags"), [("postgres", []), ("mariadb", []), ("postgres", ["--workers=2"])]
)
def test_the_copy_balances_while_money_moves(cli, new, kind, flags):
    source, copy = new(kind), new("postgres")
    for table in "abcdef":
        source.sql(
            f"CREATE TABLE {table} (id int PRIMARY KEY, money int)",
            f"INSERT INTO {table} VALUES (1, 0)",
        )
    stop = threading.Event()

    def move():
        while not stop.is_set():
            source.sql("UPDATE a SET money = money - 1", "UPDATE f SET money = money + 1")

    mover = threading.Thread(target=move)
    mover.start()
    try:
        moved = []
        for _ in range(2):
            cli(*command(source, copy, *flags))
            [(first, last)] = copy.sql("SELECT a.money, f.money FROM a, f")
            assert first + last == 0
            moved.append(last)
    finally:
        stop.set()
        mover.join()
    assert moved[0] < moved[1]


def test_a_table_truncated_during_the_run_is_not_taken_for_empty(cli, new, postgres, wait_until):
    script = "CREATE TABLE a AS SELECT 1 n; CREATE TABLE b AS SELECT 1 n"
    source, copy = new("postgres", script), new("sqlite")
    with closing(postgres.connect(source.url.rpartition("/")[2])) as other:
        other.cursor().execute("BEGIN; LOCK a")
        process = cli.start(*command(source, copy))
        wait_until(lambda: source.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        other.cursor().execute("TRUNCATE b; INSERT INTO b VALUES (2); COMMIT")
    assert b'"b" was truncated' in process.communicate()[1] and process.returncode == 1
    assert copy.rows(table="a") == [(1,)]


def test_json_arrays_keep_their_nulls_and_dimensions(cli, new):
    source = new("postgres", "CREATE TABLE t (id int PRIMARY KEY, v jsonb[], w json[])")
    arrays = ['{"null",NULL}', "{{1,2},{3,NULL}}", '{"[1, 2]",NULL}', "[0:1]={1,2}", "{}"]
    source.sql(*(f"INSERT INTO t VALUES ({n}, '{one}', NULL)" for n, one in enumerate(arrays)))
    source.sql("INSERT INTO t VALUES (9, NULL, '{{1},{2}}')")
    copy = new("postgres")
    job = cli(*command(source, copy)).json["job_id"]
    assert copy.rows("t::text") == source.rows("t::text")
    cli("verify", job, "--db-connection", source.url, "--destination", copy.url)
    assert cli(*command(source, "{stream}.parquet")).json["delivered"] == 6


def test_arrays_keep_their_lower_bounds(cli, new):
    source = new("postgres", "CREATE TABLE t (id int PRIMARY KEY, v int[], w bytea[], x money[])")
    arrays = ["[0:2]={1,NULL,3}", "[1:1][-1:0]={{1,2}}", "{{1},{2}}", "{1}", "{}"]
    rows = (f"{n}, '{one}', '{one}', '{one}'" for n, one in enumerate(arrays))
    source.sql(*(f"INSERT INTO t VALUES ({row})" for row in (*rows, "9, NULL, NULL, NULL")))
    copy = new("postgres")
    job = cli(*command(source, copy)).json["job_id"]
    assert copy.rows("t::text") == source.rows("t::text")
    cli("verify", job, "--db-connection", source.url, "--destination", copy.url)
    for other in ("{stream}.parquet", new("sqlite"), new("mariadb")):
        assert cli(*command(source, other)).json["delivered"] == 6


@pytest.mark.parametrize("declared", ["", "INTEGER", "TEXT", "NUMERIC", "BOOLEAN", "DATE", "BLOB"])
def test_a_sqlite_column_keeps_the_type_of_each_value(cli, new, declared):
    source = new("sqlite", f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    cells = ["1", "'yes'", "0.1 + 0.2", "x'00ff'", "NULL", "'7'", "'2020-01-02'", str(2**53 + 1)]
    source.sql(*(f"INSERT INTO t (v) VALUES ({cell})" for cell in cells))
    copy = new("sqlite")
    for night in ("UPDATE t SET v = x'01' WHERE id = 1", "SELECT 1"):
        job = cli(*command(source, copy, *MIRROR)).json["job_id"]
        assert copy.rows("id, v, typeof(v)") == source.rows("id, v, typeof(v)")
        assert copy.sql("PRAGMA table_info(t)")[1] == source.sql("PRAGMA table_info(t)")[1]
        cli("verify", job)
        source.sql(night)


def test_parents_are_written_first_and_deleted_last(cli, new):
    tables = (
        "CREATE TABLE z (id int PRIMARY KEY);\n"
        "CREATE TABLE m (id int PRIMARY KEY, z int REFERENCES z (id));\n"
        "CREATE TABLE a (id int PRIMARY KEY, m int REFERENCES m (id))"
    )
    source, copy = new("sqlite", tables), new("mariadb", tables)
    source.sql(
        "INSERT INTO z VALUES (1), (2)", *(f"INSERT INTO {t} VALUES (1, 1), (2, 2)" for t in "ma")
    )
    cli(*command(source, copy, *MIRROR))
    source.sql(*(f"DELETE FROM {table} WHERE id = 1" for table in "amz"))
    assert cli(*command(source, copy, *MIRROR)).json["deleted"] == 3
    assert [copy.rows("id", table) for table in "amz"] == [[(2,)]] * 3


def test_schemas_exclusions_and_a_name_that_is_missing(cli, new):
    source = new(
        "postgres",
        "CREATE SCHEMA sales; CREATE TYPE sales.state AS ENUM ('open');"
        "CREATE TABLE sales.orders AS SELECT 'open'::sales.state s;"
        "CREATE TABLE sales.tmp_1 (n int); CREATE TABLE other (n int); CREATE VIEW v AS SELECT 1 n",
    )
    copy = new("postgres")
    tables = ("sales.*", "V", "nothing")
    result = cli(*command(source, copy, "--exclude-tables", "tmp_*", tables=tables), code=1)
    assert list(result.json["streams"]) == ["sales.orders", "v", "nothing"]
    assert "--input-table names 'nothing'" in result.err
    assert copy.rows("s::text, pg_typeof(s)::text", "sales.orders") == [("open", "sales.state")]


def test_a_cursor_serves_the_tables_that_have_it_and_a_key(cli, new):
    source = new(
        "sqlite",
        "CREATE TABLE both (id int PRIMARY KEY, v int);\nINSERT INTO both VALUES (1, 5);\n"
        "CREATE TABLE no_key (v int);\nINSERT INTO no_key VALUES (1), (1);\n"
        "CREATE TABLE no_cursor (id int PRIMARY KEY);\nINSERT INTO no_cursor VALUES (1)",
    )
    copy = new("sqlite")
    assert "Did you mean" in cli(*command(source, copy, "--incremental-column=idd"), code=2).err
    for _ in range(2):
        streams = cli(*command(source, copy, "--incremental-column=v")).json["streams"]
    assert [one["mark"] for one in streams.values()] == [5, None, None]
    assert streams["no_cursor"]["unchanged"] == 1
    assert copy.rows(table="no_key") == [(1,), (1,)]


def test_a_database_that_was_emptied_does_not_empty_the_copy(cli, new):
    source, copy = new("sqlite"), new("sqlite")
    for table, key in (("a", "PRIMARY KEY"), ("b", "")):
        source.sql(f"CREATE TABLE {table} (id int {key})", f"INSERT INTO {table} VALUES (1), (2)")
    cli(*command(source, copy, *MIRROR))
    source.sql("DELETE FROM a", "DELETE FROM b")
    cli(*command(source, copy, *MIRROR), code=1)
    assert copy.rows(table="a") == copy.rows(table="b") == [(1,), (2,)]


def test_one_table_keeps_its_name_and_stops_at_a_change_if_asked(cli, new):
    script = "CREATE TABLE t (id int NOT NULL PRIMARY KEY, p DECIMAL(4,1) NOT NULL)"
    source, copy = new("sqlite", script), new("sqlite")
    source.sql("INSERT INTO t VALUES (1, 2.5)")
    arguments = command(source, copy, "--schema-changes=stop", tables=["t"])
    assert "streams" not in cli(*arguments).json
    assert copy.sql("PRAGMA table_info(t)") == source.sql("PRAGMA table_info(t)")
    source.sql("ALTER TABLE t ADD q int", "UPDATE t SET p = 3")
    assert "'q' is new" in cli(*arguments, code=2).err
    assert copy.rows() == [(1, Decimal("2.5"))]
    cli(*arguments, "--schema-changes=follow")
    cli(*arguments)
    assert copy.rows() == [(1, 3, None)]


def test_no_table_is_loaded_into_itself_or_copied_twice(cli, new):
    db = new("sqlite", "CREATE TABLE t AS SELECT 1 n")
    assert "into itself" in cli(*command(db, db), code=2).err
    for _ in range(2):
        assert list(cli(*command(db, db, "--table=copy_{stream}")).json["streams"]) == ["t"]


def test_many_tables_are_one_job_in_flat_memory(cli, new):
    def peak(count):
        script = ";\n".join(f"CREATE TABLE t{n} AS SELECT {n} n, 'x' v" for n in range(count))
        process = cli.start(*command(new("sqlite", script), new("sqlite"))[:-1])
        _, status, usage = os.wait4(process.pid, 0)
        process.communicate()
        assert status == 0
        return usage.ru_maxrss

    assert peak(200) < 1.15 * peak(20)
    assert len(cli("status", "--json").json["jobs"]) == 2


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
@pytest.mark.parametrize("flags", [MIRROR, ("--incremental-column=v", "--delete-missing")])
@pytest.mark.parametrize(
    ("declared", "keys"),
    [("float4", ["0.1", "1e-7", "0.5"]), ("varchar(9)", ["''", "' '", "'a'"])],
    ids=["real", "blank"],
)
def test_each_part_of_a_key_finds_its_row(cli, new, kind, flags, declared, keys):
    rows = ", ".join(f"({n}, {key}, {n})" for n, key in enumerate(keys * 2))
    source, copy = new(kind), new(kind)
    source.sql(
        f"CREATE TABLE t (a int, b {declared}, v int, PRIMARY KEY (a, b))",
        f"INSERT INTO t VALUES {rows}",
    )
    arguments = command(source, copy, *flags, "--max-deletes=3")
    assert cli(*arguments).json["delivered"] == 6
    source.sql("DELETE FROM t WHERE a < 2", "UPDATE t SET v = 9 WHERE a = 3")
    report = cli(*arguments).json
    assert (report["deleted"], report["notes"]) == (2, [])
    assert copy.rows() == source.rows()
    cli("verify", report["job_id"], "--db-connection", source.url, "--destination", copy.url)


def test_every_json_value_of_sqlite_stays_json(cli, new):
    texts = ["null", '"abc"', "true", '{"a": 1}', '["x"]']
    rows = ", ".join(f"({n}, '{text}')" for n, text in enumerate(texts))
    source = new("sqlite", f"CREATE TABLE t (id int, v json);\nINSERT INTO t VALUES {rows}")
    cli(*command(source, copy := new("postgres")))
    assert copy.rows("id, v::jsonb::text") == list(enumerate(texts))
    assert copy.sql("SELECT DISTINCT pg_typeof(v)::text FROM t") == [("jsonb",)]


def test_types_of_other_databases_reach_mariadb(cli, new):
    source = new(
        "postgres",
        """CREATE TABLE t (id int PRIMARY KEY, amount numeric, until timestamptz);
        INSERT INTO t SELECT n, n / 8.0, CASE WHEN n < 30000 THEN timestamptz '2024-01-01Z'
            ELSE 'infinity' END FROM generate_series(1, 30000) n""",
    )
    cli(*command(source, copy := new("mariadb")))
    times = copy.sql("SELECT DISTINCT until FROM t ORDER BY 1")
    assert times == [("2024-01-01T00:00:00+00:00",), ("infinity",)]
    assert copy.sql("SELECT max(amount) FROM t") == [(Decimal(3750),)]


def test_a_type_that_sqlalchemy_lacks_prints_no_warning(cli, new):
    source = new("mariadb", "CREATE TABLE t (id int PRIMARY KEY, address inet6)")
    assert "Warning" not in cli(*command(source, new("sqlite"))).err


REDEFINITIONS = [
    "ALTER TABLE t RENAME id TO t_id",
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (t_id, n); DELETE FROM t WHERE n = 0",
    "ALTER TABLE t ALTER b TYPE bytea USING b::bytea, ALTER f TYPE bool USING f::bool",
    "ALTER TABLE t DROP b",
]


@pytest.mark.parametrize("kind", LAKES)
def test_a_lake_follows_new_keys_types_and_dropped_columns(cli, new, kind):
    source, lake = new("postgres"), LAKES[kind]()
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, b text, f int)",
        "INSERT INTO t SELECT n, n, 'abc', n % 2 FROM generate_series(0, 9) n",
    )
    arguments = command(source, lake, *MIRROR)
    cli(*arguments)
    for statement in REDEFINITIONS:
        source.sql(statement)
        cli(*arguments)
        wanted = [[bytes(v) if type(v) is memoryview else v for v in row] for row in source.rows()]
        assert list(map(list, lake.rows())) == wanted
        assert cli(*arguments).json["delivered"] == 0


def test_a_lake_is_not_made_anew_from_a_part_of_its_rows(cli, new):
    source, lake = new("postgres"), LAKES["duckdb"]()
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, op text, old int)",
        "INSERT INTO t SELECT n, 'i', n FROM generate_series(1, 10) n",
    )
    mirror = command(source, lake, *MIRROR)
    feed = command(source, lake, "--map-flag", "op", "--table", "feed_{stream}", "--job-id", "feed")
    cli(*mirror), cli(*feed)
    source.sql("DELETE FROM t WHERE id > 2; ALTER TABLE t DROP old")
    cli(*feed)
    cli(*mirror, "--limit", 1)
    for _ in range(2):
        assert "--max-deletes 8" in cli(*mirror, code=1).err
    assert (len(lake.rows()), len(lake.rows(table="feed_t"))) == (10, 10)
    cli(*mirror, "--max-deletes", 8)
    assert lake.rows() == source.rows()


@pytest.mark.parametrize(("old", "new_type"), [("date", "timestamp"), ("timestamp", "date")])
def test_a_retyped_key_doubles_no_row_in_sqlite(cli, new, old, new_type):
    source, copy = new("postgres"), new("sqlite")
    source.sql(f"CREATE TABLE t (day {old} PRIMARY KEY); INSERT INTO t VALUES ('2020-01-01')")
    cli(*command(source, copy, *MIRROR))
    source.sql(f"ALTER TABLE t ALTER day TYPE {new_type}")
    cli(*command(source, copy, *MIRROR))
    assert copy.rows() == [(str(day),) for (day,) in source.rows()]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_copied_constraints_go_with_their_originals(cli, new, kind):
    source, copy = new("postgres"), new(kind)
    source.sql(
        "CREATE TABLE a (id int PRIMARY KEY, u int UNIQUE)",
        "CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a ON DELETE CASCADE)",
        "INSERT INTO a SELECT n, n FROM generate_series(1, 9) n; INSERT INTO b TABLE a",
    )
    arguments = command(source, copy, *MIRROR, "--copy-indexes")
    for statement in (
        "SELECT 1",
        "ALTER TABLE a RENAME id TO a_id",
        "ALTER TABLE a DROP CONSTRAINT a_u_key; UPDATE a SET u = 0",
        "ALTER TABLE b DROP CONSTRAINT b_a_fkey; DELETE FROM a WHERE a_id = 1",
    ):
        source.sql(statement)
        cli(*arguments)
        assert [copy.rows(table=one) for one in "ab"] == [source.rows(table=one) for one in "ab"]


def test_no_foreign_key_is_copied_that_a_replaced_parent_row_would_set_off(cli, new):
    source, copy = new("postgres"), new("postgres")
    source.sql(
        "CREATE TABLE a (id int PRIMARY KEY, u int UNIQUE)",
        "CREATE TABLE b (id int PRIMARY KEY, u int REFERENCES a (u) ON DELETE CASCADE)",
        "INSERT INTO a SELECT n, n FROM generate_series(1, 9) n; INSERT INTO b TABLE a",
    )
    arguments = command(source, copy, *MIRROR, "--copy-indexes")
    assert "b_u_fkey is not added" in str(cli(*arguments).json)
    source.sql("UPDATE a SET id = 10 WHERE id = 1")
    cli(*arguments)
    assert [copy.rows(table=one) for one in "ab"] == [source.rows(table=one) for one in "ab"]


def test_a_table_leaves_its_heirs_their_rows_only_if_they_are_read(cli, new):
    source = new("postgres")
    source.sql(
        "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE heir () INHERITS (a)",
        "INSERT INTO a VALUES (1, 'own'); INSERT INTO heir VALUES (2, 'inherited')",
    )
    for flags, count in (((), 1), (("--exclude-tables", "heir"), 2)):
        cli(*command(source, copy := new("sqlite"), *flags))
        assert len(copy.rows(table="a")) == count


def test_an_empty_primary_key_is_a_row_like_any_other(cli, new):
    source, copy = new("postgres"), new("postgres")
    source.sql(
        "CREATE TABLE t (k text PRIMARY KEY, wanted int)",
        "INSERT INTO t SELECT repeat(' ', n), n FROM generate_series(0, 9) n",
    )
    for statement in ("SELECT 1", "UPDATE t SET wanted = -1", "DELETE FROM t WHERE k = ''"):
        source.sql(statement)
        report = cli(*command(source, copy, *MIRROR)).json
        assert (copy.rows(), report["notes"]) == (source.rows(), [])
        cli("verify", report["job_id"], "--db-connection", source.url, "--destination", copy.url)


FAMILY = """CREATE TABLE a (id int PRIMARY KEY);
CREATE TABLE b (id int PRIMARY KEY, a int, CONSTRAINT b_a FOREIGN KEY (a) REFERENCES a (id));
INSERT INTO a VALUES (1), (2), (3);
INSERT INTO b VALUES (1, 1), (2, 2)"""


def test_a_vanished_table_blocks_no_delete_of_its_parent(cli, new):
    source, copy = new("postgres", FAMILY), new("postgres")
    cli(*(arguments := command(source, copy, *MIRROR, "--copy-indexes")))
    source.sql("DROP TABLE b", "DELETE FROM a WHERE id = 1")
    cli(*arguments)
    assert (copy.rows(table="a"), len(copy.rows(table="b"))) == ([(2,), (3,)], 2)


def test_a_key_changes_its_type_under_a_copied_foreign_key(cli, new):
    source, copy = new("mariadb", FAMILY), new("mariadb")
    cli(*(arguments := command(source, copy, *MIRROR, "--copy-indexes")))
    source.sql(
        "ALTER TABLE b DROP FOREIGN KEY b_a",
        "ALTER TABLE a MODIFY id bigint",
        "ALTER TABLE b MODIFY a bigint, ADD CONSTRAINT b_a FOREIGN KEY (a) REFERENCES a (id)",
        "INSERT INTO a VALUES (5000000000)",
    )
    cli(*arguments)
    assert copy.rows(table="a") == source.rows(table="a")
    assert "FOREIGN KEY" in copy.sql("SHOW CREATE TABLE b")[0][1]


def test_a_column_that_a_failed_run_dropped_is_filled_again(cli, new):
    table = "CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a VALUES (1, 1), (2, 2)"
    source, copy = new("postgres", table), new("postgres")
    cli(*(arguments := command(source, copy, *MIRROR)))
    copy.sql("ALTER TABLE a ADD CONSTRAINT closed CHECK (id < 0) NOT VALID")
    source.sql("ALTER TABLE a RENAME v TO w")
    cli(*arguments, "--max-rejects", "0", code=1)
    copy.sql("ALTER TABLE a DROP CONSTRAINT closed")
    source.sql("ALTER TABLE a RENAME w TO v")
    cli(*arguments)
    assert copy.rows(table="a") == [(1, 1), (2, 2)]


def test_a_users_foreign_key_stays_where_the_key_can_change_under_it(cli, new):
    source, copy = new("postgres", FAMILY), new("postgres")
    cli(*(arguments := command(source, copy, *MIRROR, "--copy-indexes")))
    copy.sql("ALTER TABLE b ADD CONSTRAINT own FOREIGN KEY (id) REFERENCES a")
    source.sql("ALTER TABLE a ALTER id TYPE bigint")
    cli(*arguments)
    assert copy.sql("SELECT count(*) FROM pg_constraint WHERE conname = 'own'") == [(1,)]
