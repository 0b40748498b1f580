import sqlite3
from contextlib import closing

import polars as pl
import pytest
from sqlalchemy.dialects import registry

import dataloader
from dataloader import ConfigError
from tests.sources.databases import opened, titles


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def db(request):
    is_file = request.param == "sqlite"
    url = "sqlite:///a.db" if is_file else request.getfixturevalue(f"{request.param}_url")
    with opened(url) as db:
        db("CREATE TABLE t (id int PRIMARY KEY, v varchar(50))")
        db("INSERT INTO t VALUES (1, '5% :a; --b'), (2, 'Zürich')")
        yield db


def rows(db, **options):
    dataloader.load(**db.options(**options), destination="rows.parquet")
    return pl.read_parquet("rows.parquet").to_dicts()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT *\xa0FROM t WHERE v = '5% :a; --b' AND '\xa0' <> ' ' OR id\u2003= 1;",
        "-- it's; first\n/* a; 'b */ select id, v from t where v like '%:a%' -- last;",
        "WITH w AS (SELECT * FROM t WHERE id % 2 = 1) SELECT * FROM w ORDER BY id ;; -- %s\n\n",
        "SELECT id, v FROM t WHERE v <> '%(start)s :start ?' ORDER BY id LIMIT 1",
        "WITH w AS (SELECT * FROM t) SELECT * FROM w ORDER BY id LIMIT 1",
        "SELECT id, v FROM t WHERE id = 1 UNION ALL SELECT id, v FROM t WHERE id = 9",
    ],
)
def test_queries_as_people_write_them(db, squirro, query):
    options = {"input_query": query, "map_id": "id", "incremental_column": "id"}
    assert [db.load(squirro, **options).read for _ in range(2)] == [1, 1]
    assert titles(squirro) == {"1": "5% :a; --b"}


def test_each_dialects_own_quotes_and_comments(postgres_url, mariadb_url):
    postgres = r"""SELECT $q$;'$q$::text || E'\';' || '\' AS ";" /* a /* b */ ; */ ;"""
    mariadb = r"""SELECT CONCAT(";'", '\';\\') AS `;` # it's; over"""
    for url, query in ((postgres_url, postgres), (mariadb_url, mariadb)):
        with opened(url) as db:
            assert rows(db, input_query=query) == [{";": ";'';\\"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_query_file_as_editors_save_it(write, encoding, newline):
    text = newline.join(["-- cities", "SELECT 'Zürich' AS v", ";", ""])
    sqlite3.connect("a.db").close()
    with opened("sqlite:///a.db") as db:
        assert rows(db, input_file=write("q.sql", text.encode(encoding))) == [{"v": "Zürich"}]


@pytest.mark.parametrize("limit", ["", " LIMIT 5"])
def test_repeated_column_names_are_numbered(db, squirro, limit):
    query = f"SELECT a.id, b.id, b.v FROM t a JOIN t b ON b.id = a.id + 1{limit}"
    for _ in range(2):
        db.load(squirro, input_query=query, map_id="id", incremental_column="id_2")
    assert titles(squirro) == {"1": "Zürich"}


def test_the_order_of_a_query_is_kept(db):
    db("ALTER TABLE t ADD f float")
    assert [row["id"] for row in rows(db, input_query="SELECT * FROM t ORDER BY id DESC")] == [2, 1]


def test_names_stay_names(db, squirro):
    quote = db.engine.dialect.identifier_preparer.quote_identifier
    table, column = 'My `t"; 5% :x.y', '^a" %s :b$'
    declared = f"{quote(table)} ({quote(column)} int PRIMARY KEY, v text)".replace("%%", "%")
    db(f"CREATE TABLE {declared}", f"INSERT INTO {quote(table).replace('%%', '%')} SELECT * FROM t")
    for _ in range(2):
        assert db.load(squirro, input_table=table, incremental_column=column).read == 2
    assert set(squirro.items) == {"1", "2"}


def test_a_table_is_found_by_schema_in_quotes_or_in_another_case(db):
    schema = {"postgresql": "public", "sqlite": "main"}.get(db.engine.name, db.engine.url.database)
    db("CREATE VIEW w AS SELECT * FROM t")
    for name in ("T", "w", f"{schema}.t", f'"{schema.upper()}"."t"'):
        assert len(rows(db, input_table=name)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_table": "tt"}, "Did you mean 't'"),
        ({"input_query": "SELECT nope FROM t"}, "nope"),
        ({"input_query": "SELECT * FROM nope"}, "nope"),
        ({"input_query": "SELECT * FROM t WHERE"}, "Cannot read the query"),
        ({"input_query": "-- nothing\n;"}, "holds no query"),
        ({"input_query": "SELECT 1;\nDELETE FROM t"}, "several statements"),
        ({"input_query": "DELETE FROM t RETURNING id"}, "only reads"),
        ({"input_query": "SELECT * INTO u FROM t"}, "only reads"),
        ({"input_query": "WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d"}, "Cannot read"),
        ({"input_query": "SELECT 1", "input_table": "t"}, "Give one of"),
        ({"input_file": "nope.sql"}, "nope.sql"),
    ],
)
def test_a_wrong_query_is_refused_and_changes_nothing(db, options, message):
    with pytest.raises(ConfigError, match=message):
        rows(db, **options)
    assert len(db("SELECT * FROM t")) == 2


def test_a_function_that_writes_is_refused(database_url):
    with opened(database_url) as db:
        db("CREATE SEQUENCE s")
        with pytest.raises(ConfigError, match=r"(?i)read.only"):
            rows(db, input_query="SELECT nextval('s')" if db.is_postgres else "SELECT nextval(s)")


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(ConfigError, match="no SQLite database at"):
        dataloader.load(source_type="database", db_connection="sqlite:///no.db", input_table="t")
    assert not (tmp_path / "no.db").exists()


def test_a_table_can_be_copied_within_its_database(db):
    dataloader.load(**db.options(destination=db.url, table="copy"))
    assert db("SELECT id, v FROM copy ORDER BY id") == db("SELECT * FROM t ORDER BY id")


def test_a_dialect_that_has_no_reader_of_its_own(squirro):
    registry.register("other", "sqlalchemy.dialects.sqlite.pysqlite", "SQLiteDialect_pysqlite")
    with closing(sqlite3.connect("a.db")) as file:
        file.executescript("CREATE TABLE t (id PRIMARY KEY, v); INSERT INTO t VALUES (1, 'a')")
    with opened("other:///a.db") as db:
        db.load(squirro, incremental_column="id")
        db("INSERT INTO t VALUES (2, 'b')")
        assert db.load(squirro, incremental_column="id").delivered == 1
    assert titles(squirro) == {"1": "a", "2": "b"}
