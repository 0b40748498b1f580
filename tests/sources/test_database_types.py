from argparse import Namespace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader.frames import MIXED, to_values
from dataloader_sources.database import DatabaseSource
from tests.sources.databases import opened, titles

AN_ID = "123e4567-e89b-12d3-a456-426614174000"
LONG_NUMBER = "0.12345678901234567890"
NOON = datetime(2024, 2, 29, 12, 0, 0, 123456)
NAIVE, ZONED = pl.Datetime("us"), pl.Datetime("us", "UTC")

# The declared type, a literal, and the type and value that must arrive.
COMMON = [
    ("bigint", "-9223372036854775808", pl.Int64, -(2**63)),
    ("smallint", "0", pl.Int64, 0),
    ("decimal(30,20)", LONG_NUMBER, pl.Decimal(30, 20), Decimal(LONG_NUMBER)),
    ("decimal(5,2)", "-999.90", pl.Decimal(5, 2), Decimal("-999.90")),
    ("decimal(60,0)", "9" * 60, MIXED, Decimal("9" * 60)),
    ("double precision", "0.30000000000000004", pl.Float64, 0.1 + 0.2),
    ("float(24)", "1234567.9", pl.Float64, 1234567.9),
    ("varchar(9)", "'00420'", pl.String, "00420"),
    ("text", "''", pl.String, ""),
    ("text", "'📦 \"é\"'", pl.String, '📦 "é"'),
    ("date", "'0001-01-01'", pl.Date, date(1, 1, 1)),
    ("uuid", f"'{AN_ID}'", MIXED, UUID(AN_ID)),
    ("json", f"""'{{"n":{LONG_NUMBER}}}'""", MIXED, {"n": Decimal(LONG_NUMBER)}),
]
POSTGRES = [
    ("boolean", "false", pl.Boolean, False),
    ("numeric", LONG_NUMBER, MIXED, Decimal(LONG_NUMBER)),
    ("numeric(3,-2)", "12300", MIXED, Decimal(12300)),
    ("money", "1234.56", MIXED, Decimal("1234.56")),
    ("float8", "'-Infinity'", pl.Float64, float("-inf")),
    ("timestamp", f"'{NOON}'", NAIVE, NOON),
    ("timestamp", "'9999-12-31 23:59:59.9'", NAIVE, datetime(9999, 12, 31, 23, 59, 59, 900000)),
    ("timestamptz", "'2024-02-29 14:00:00.123456+02'", ZONED, NOON.replace(tzinfo=UTC)),
    ("time", "'09:05:00.5'", pl.Time, time(9, 5, 0, 500000)),
    ("interval", "'1 year 2 days'", pl.String, "1 year 2 days"),
    ("inet", "'127.0.0.1'", pl.String, "127.0.0.1"),
    ("bytea", r"'\x00ff'", pl.Binary, b"\0\xff"),
    ("bytea", "''", pl.Binary, b""),
    ("bytea[]", r"ARRAY['\x00ff'::bytea, NULL, '']", MIXED, ["AP8=", None, ""]),
    ("jsonb[]", """ARRAY['{"a":"\\n"}'::jsonb, NULL]""", MIXED, [{"a": "\n"}, None]),
    ("text[]", """'{{"a,b",NULL},{"NULL",""}}'""", MIXED, [["a,b", None], ["NULL", ""]]),
    ("numeric[]", f"'{{{LONG_NUMBER}}}'", MIXED, [Decimal(LONG_NUMBER)]),
    ("pair", "ROW(1, 'x')", MIXED, {"n": 1, "s": "x"}),
    ("mood", "'glad'", pl.String, "glad"),
    ("price", "1.50", pl.Decimal(4, 2), Decimal("1.50")),
]
MARIADB = [
    ("int unsigned", "4294967295", pl.Int64, 2**32 - 1),
    ("bigint unsigned", "18446744073709551615", pl.UInt64, 2**64 - 1),
    ("int(5) zerofill", "42", pl.Int64, 42),
    ("decimal(4,2) unsigned", "99.99", pl.Decimal(4, 2), Decimal("99.99")),
    ("time", "'09:05:00'", pl.String, "09:05:00"),
    ("time", "'-00:30:00'", pl.String, "-00:30:00"),
    ("time(3)", "'100:00:00'", pl.String, "100:00:00"),
    ("bit(1)", "0", pl.Int64, 0),
    ("bit(8)", "5", pl.Int64, 5),
    ("bit(64)", "18446744073709551615", pl.UInt64, 2**64 - 1),
    ("tinyint(1)", "3", pl.Int64, 3),
    ("year", "2024", pl.Int64, 2024),
    ("datetime(6)", f"'{NOON}'", NAIVE, NOON),
    ("timestamp(6) null", f"'{NOON}'", ZONED, NOON.replace(tzinfo=UTC)),
    ("blob", "x'00ff'", pl.Binary, b"\0\xff"),
    ("varchar(5) character set latin1", "'€é'", pl.String, "€é"),
    ("varchar(5) collate utf8mb4_bin", "'é'", pl.String, "é"),
    ("enum('a','b')", "'b'", pl.String, "b"),
    ("set('a','b')", "'a,b'", pl.String, "a,b"),
]
SQLITE = [
    ("integer", "-9223372036854775808", pl.Int64, -(2**63)),
    ("real", "0.30000000000000004", pl.Float64, 0.1 + 0.2),
    ("text", "'00420'", pl.String, "00420"),
    ("boolean", "0", pl.Boolean, False),
    ("date", "'2024-02-29'", pl.Date, date(2024, 2, 29)),
    ("datetime", f"'{NOON}'", NAIVE, NOON),
    ("decimal(5,2)", "1.1", MIXED, Decimal("1.1")),
    ("json", "'[1, null]'", MIXED, [1, None]),
]


def chunks(url, query="SELECT * FROM t"):
    source = DatabaseSource()
    source.args = Namespace(db_connection=url, input_query=query, input_table=None, input_file=None)
    try:
        source.connect()
        return list(source.getFrames(1000))
    finally:
        source.disconnect()


def first_column(url, query="SELECT * FROM t"):
    return [value for chunk in chunks(url, query) for value in to_values(chunk.rows.to_series())]


def check_types(db, cases):
    db(f"CREATE TABLE t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})")
    schema = {f"c{n}": case[2] for n, case in enumerate(cases)}
    assert [dict(chunk.rows.schema) for chunk in chunks(db.url)] == [schema]
    db(f"INSERT INTO t VALUES ({', '.join(['NULL'] * len(cases))})")
    assert [dict(chunk.rows.schema) for chunk in chunks(db.url)] == [schema]
    db(f"INSERT INTO t VALUES ({', '.join(case[1] for case in cases)})")
    [chunk] = chunks(db.url)
    assert dict(chunk.rows.schema) == schema
    assert [to_values(column) for column in chunk.rows] == [[None, case[3]] for case in cases]


def test_postgres_types_are_exact_and_known_without_values(postgres_url):
    with opened(postgres_url) as db:
        db("CREATE TYPE pair AS (n int, s text)", "CREATE TYPE mood AS ENUM ('glad')")
        db("CREATE DOMAIN price AS numeric(4,2)")
        name = db.engine.url.database
        for setting in ("DateStyle='German'", "bytea_output='escape'", "TimeZone='Asia/Tokyo'"):
            db(f"ALTER DATABASE {name} SET {setting}")
        db(f"ALTER DATABASE {name} SET extra_float_digits = -3")
        check_types(db, COMMON + POSTGRES)


def test_mariadb_types_are_exact_and_known_without_values(mariadb_url):
    with opened(mariadb_url) as db:
        check_types(db, COMMON + MARIADB)


def test_a_table_tells_its_schema(database_url):
    source = DatabaseSource()
    source.args = Namespace(
        db_connection=database_url, input_table="t", input_query=None, input_file=None
    )
    with opened(database_url) as db:
        db("CREATE TABLE t (id smallint PRIMARY KEY, price decimal(5,2))")
    key, price = source.getSchema().values()
    source.disconnect()
    assert (key.kind, key.bounds, key.nullable) == ("int", (-32768, 32767), False)
    assert (price.kind, price.size, price.scale, price.nullable) == ("decimal", 3, 2, True)
    assert (price.dialect, price.native) in [
        ("postgresql", "numeric(5,2)"),
        ("mysql", "decimal(5,2)"),
    ]


def test_sqlite_types_follow_the_declared_ones():
    with opened("sqlite:///a.db") as db:
        check_types(db, SQLITE)


@pytest.mark.parametrize(
    ("reads", "empty"),
    [
        ({"input_table": "t"}, "bytes"),
        ({"input_table": "v"}, "any"),
        ({"input_query": "SELECT * FROM t"}, "any"),
    ],
)
def test_a_sqlite_column_without_a_type_is_no_blob(reads, empty):
    with opened("sqlite:///a.db") as db:
        db("CREATE TABLE t (plain, filled blob, empty blob)", "CREATE VIEW v AS SELECT * FROM t")
        db("INSERT INTO t VALUES ('Oslo', x'00ff', NULL)")
    source = DatabaseSource()
    unset = dict.fromkeys(("input_table", "input_query", "input_file"))
    source.args = Namespace(db_connection=db.url, **unset | reads)
    assert [one.kind for one in source.getSchema().values()] == ["text", "bytes", empty]
    source.disconnect()


def test_sqlite_values_that_ignore_their_declared_type_are_kept():
    with opened("sqlite:///a.db") as db:
        db("CREATE TABLE t (a datetime)")
        db(f"INSERT INTO t VALUES ('{NOON}'), ('{NOON}789'), ('soon'), (7), ('2024-02-30')")
    assert first_column(db.url) == [NOON, f"{NOON}789", "soon", 7, "2024-02-30"]


@pytest.mark.parametrize(
    ("declared", "odd", "normal"),
    [
        ("timestamp", ["infinity", "0044-03-15 00:00:00 BC", "20245-01-01 00:00:00"], NOON),
        ("timestamptz", ["-infinity", "0044-03-15 00:00:00+00 BC"], NOON.replace(tzinfo=UTC)),
        ("date", ["infinity", "0044-03-15 BC", "20245-01-01"], NOON.date()),
        ("time", ["24:00:00"], NOON.time()),
        ("numeric(5,2)", ["NaN"], Decimal("1.50")),
    ],
)
def test_postgres_values_beyond_python_stay_text(postgres_url, declared, odd, normal):
    rows = ", ".join(f"('{value}'::{declared})" for value in [*odd, normal])
    assert first_column(postgres_url, f"VALUES {rows}") == [*odd, normal]


def test_a_zero_date_is_no_value_and_a_partly_zero_one_a_reject(mariadb_url):
    with opened(mariadb_url) as db:
        db("SET sql_mode = 'ALLOW_INVALID_DATES'", "CREATE TABLE t (d date, s datetime)")
        for day in ("0000-00-00", "2024-05-00", "2024-02-31", "2024-05-01"):
            db(f"INSERT INTO t VALUES ('{day}', '{day}')")
    [chunk] = chunks(mariadb_url)
    assert chunk.rows.rows() == [(None, None), (date(2024, 5, 1), datetime(2024, 5, 1))]
    assert list(chunk.numbers) == [1, 4]
    assert [(bad.number, bad.row["d"]) for bad in chunk.unreadable] == [
        (2, "2024-05-00"),
        (3, "2024-02-31"),
    ]


def test_text_that_is_not_utf8_is_a_reject(mariadb_url):
    half_pair = "CONVERT(x'eda0bd' USING utf8mb4)"
    [chunk] = chunks(
        mariadb_url, f"SELECT {half_pair} v UNION ALL SELECT 'é' UNION ALL SELECT NULL"
    )
    assert chunk.rows["v"].to_list() == ["é", None]
    assert [(bad.number, bad.column) for bad in chunk.unreadable] == [(1, "v")]


def test_nan_gives_no_value_in_an_item(postgres_url, squirro, write):
    facets = write("facets.json", '{"x": {"data_type": "float"}}')
    query = "SELECT * FROM (VALUES (1, 'a', 1.5::float8), (2, 'b', 'NaN')) t(id, v, x)"
    with opened(postgres_url) as db:
        db.load(squirro, input_query=query, map_id="id", facets_file=facets)
    assert titles(squirro) == {"1": "a", "2": "b"}
    assert [item.get("keywords") or None for item in squirro.items.values()] == [{"x": [1.5]}, None]


def test_any_text_arrives_unchanged(database_url):
    pieces = [*'\\\t\n\r\b\f\v"N. é📦\ufeff\x1a', r"\N", r"\.", "x^", "y" * 250]
    texts = st.lists(st.none() | st.lists(st.sampled_from(pieces), max_size=4).map("".join))

    @settings(max_examples=15)
    @given(texts.filter(bool))
    def check(values):
        values = ["", *values, *pieces, ""][values.count(None) % 2 :]
        with db.engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM t")
            connection.exec_driver_sql("INSERT INTO t VALUES (%s, %s)", list(enumerate(values)))
        assert first_column(db.url, "SELECT v FROM t ORDER BY n") == values

    with opened(database_url) as db:
        db("CREATE TABLE t (n int, v text)")
        check()


def test_cells_of_every_size_arrive_whole(database_url, mariadb, request):
    mariadb.execute("SET GLOBAL max_allowed_packet = 67108864")
    request.addfinalizer(lambda: mariadb.execute("SET GLOBAL max_allowed_packet = DEFAULT"))
    # Around each change of the length prefix, and of a row that just fills a MySQL packet.
    sizes = [0, 250, 251, 65535, 65536, 2**24 - 7, 2**24 + 1, 3]
    rows = " UNION ALL ".join(f"SELECT repeat('x', {size}) a, 7 b" for size in sizes)
    frame = pl.concat(chunk.rows for chunk in chunks(database_url, rows))
    assert frame["a"].str.count_matches("x", literal=True).to_list() == sizes
    assert frame["b"].to_list() == [7] * len(sizes)


def test_a_large_result_comes_in_numbered_chunks_of_one_schema(database_url):
    numbers = "generate_series(1, 50000) seq" if "postgres" in database_url else "seq_1_to_50000"
    late = "CASE WHEN seq = 50000 THEN DATE '2024-01-01' END"
    read = chunks(database_url, f"SELECT seq, repeat('é', 100) s, {late} d FROM {numbers}")
    assert len(read) > 2
    assert pl.concat(chunk.rows for chunk in read)["seq"].to_list() == list(range(1, 50001))
    assert [number for chunk in read for number in chunk.numbers] == list(range(1, 50001))
