"""What we write in binary, the server holds as if it had read the text itself."""

import random
import struct
import uuid
from datetime import datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import dataloader
from dataloader.sql.postgresql.table import PostgresqlTable
from tests.destinations.tables import Database

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'très bien');
    CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'no');
    CREATE DOMAIN inner_code AS code;
    CREATE DOMAIN amount AS numeric(9,2)
"""


def whole(bits):
    most = 2 ** (bits - 1)
    return lambda rng: rng.choice([-most, most - 1, 0, rng.randrange(-most, most)])


def decimal(before, after):
    def make(rng):
        fraction = "".join(rng.choices("0009157", k=rng.randint(0, after)))
        number = rng.randrange(10 ** rng.randint(0, before))
        return f"{rng.choice(['', '-', '+'])}{number}.{fraction}".rstrip(".")

    return make


def moment(rng):
    late = timedelta(days=rng.randrange(3_652_058), seconds=rng.randrange(86_400))
    return datetime.min + late + timedelta(microseconds=rng.choice([0, 1, 120_000, 999_999]))


def words(rng):
    return "".join(rng.choices("aé\"'\\\n\t.N ,", k=rng.choice([1, 3, 12, 13, 300])))


# Each type's ordinary values, and those that only the server can read.
COLUMNS = {
    "smallint": (whole(16), []),
    "integer": (whole(32), []),
    "bigint": (whole(64), []),
    "boolean": (lambda rng: rng.choice(["true", "false"]), []),
    "real": (
        lambda rng: f"{rng.uniform(-9, 9):.4f}e{rng.randint(-30, 30)}",
        ["NaN", "-Infinity", "7.038531e-26"],
    ),
    "float8": (lambda rng: struct.unpack("d", rng.randbytes(8))[0], ["Infinity", "-0.0", "5e-324"]),
    "numeric": (decimal(19, 16), ["NaN", "-Infinity", "9" * 60, f"0.{'0' * 50}1", ".5", "5."]),
    "numeric(14,4)": (decimal(10, 4), ["NaN"]),
    "numeric(4,4)": (decimal(0, 4), []),
    "numeric(16,0)": (decimal(15, 0), ["9" * 16]),
    "amount": (decimal(7, 2), []),
    "date": (lambda rng: moment(rng).date(), ["infinity", "0044-03-15 BC", "12345-01-01"]),
    "timestamp": (moment, ["-infinity", "0044-03-15 12:00:00 BC", "12345-01-01 00:00:00.5"]),
    "timestamptz": (moment, ["infinity", "0044-03-15 12:00:00.25+00 BC"]),
    "time": (lambda rng: moment(rng).time(), ["24:00:00", "7:05"]),
    "uuid": (lambda rng: uuid.UUID(bytes=rng.randbytes(16)), ["AB" * 16]),
    "text": (words, []),
    "char(300)": (words, []),
    "inner_code": (lambda rng: rng.choice(["a", "éé"]), []),
    "mood": (lambda rng: rng.choice(["sad", "très bien"]), []),
    "json": (lambda rng: f'{{"é":  [{rng.random()}]}}', []),
    "jsonb": (lambda rng: f'{{"é":  [{rng.random()}]}}', []),
}


@pytest.mark.parametrize(("seed", "encoding"), [(1, "UTF8"), (2, "LATIN1")])
def test_binary_values_equal_the_servers_own_reading(postgres, postgres_url, seed, encoding):
    name = postgres_url.rpartition("/")[2]
    create = f"CREATE DATABASE {name} OWNER loader ENCODING {encoding} TEMPLATE template0"
    postgres.execute(f"DROP DATABASE {name}", create)
    pg, rng = Database(postgres_url), random.Random(seed)

    def batch(start, count, are_odd):
        cells = {"id": list(range(start, start + count))}
        for at, (make, odd) in enumerate(COLUMNS.values()):
            values = [None if rng.random() < 0.2 else str(make(rng)) for _ in range(count)]
            cells[f"c{at}"] = [*odd * are_odd, *values][:count]
        return pl.DataFrame(cells, schema_overrides=dict.fromkeys(list(cells)[1:], pl.String))

    typed = ", ".join(f"c{at} {declared}" for at, declared in enumerate(COLUMNS))
    pg.sql(
        TYPES,
        f"CREATE TABLE t (id int PRIMARY KEY, {typed})",
        "CREATE TABLE expected (LIKE t)",
    )
    for rows in (batch(0, 700, False), batch(700, 1, False), batch(800, 64, True)):
        assert pg.load(rows, mode="append").delivered == rows.height
        with postgres.connect(name) as connection, connection.cursor() as cursor:
            connection.set_client_encoding("UTF8")
            marks = ", ".join(["%s"] * rows.width)
            cursor.executemany(f"INSERT INTO expected VALUES ({marks})", rows.rows())
    assert pg.rows("id, t::text") == pg.rows("id, expected::text", "expected")
    # And back: the reader parses the same values.
    source = {"source_type": "database", "db_connection": postgres_url, "input_table": "t"}
    assert dataloader.load(**source, destination=postgres_url, table="back").delivered == 765
    assert pg.rows("id, back::text", "back") == pg.rows("id, t::text")


def test_more_rows_than_one_arrow_batch_holds(postgres_url):
    pg, rows = Database(postgres_url), pl.DataFrame({"n": pl.int_range(70_001, eager=True)})
    pg.load(rows)
    assert pg.sql("SELECT count(DISTINCT n), min(n), max(n) FROM t") == [(70_001, 0, 70_000)]


@pytest.mark.parametrize(
    ("declared", "fitting", "too_long"),
    [("bit(3)", "101", "1011"), ("varchar(2)[]", "{ab}", "{abc}"), ("bits", "10", "101")],
)
def test_the_servers_cast_cuts_no_value(postgres_url, declared, fitting, too_long):
    pg = Database(postgres_url)
    pg.sql("CREATE DOMAIN bits AS varbit(2)", f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    for _ in range(2):  # into an empty table, then as an upsert
        report = pg.load([{"id": 1, "v": fitting}, {"id": 2, "v": too_long}], key=["id"])
        assert (report.rejected, pg.rows("id, v::text")) == (1, [(1, fitting)])


def test_a_column_that_is_retyped_meanwhile_gets_the_value_not_the_bytes(postgres_url, monkeypatch):
    pg, copy = Database(postgres_url), PostgresqlTable._copy
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v bigint)")

    def retyped_first(table, into, batch):
        table.run("ALTER TABLE t ALTER v TYPE float8")
        return copy(table, into, batch)

    monkeypatch.setattr(PostgresqlTable, "_copy", retyped_first)
    pg.load([{"id": 1, "v": 7}], key=["id"])
    assert pg.rows() == [(1, 7.0)]


def test_an_account_without_temporary_tables_is_told_the_grant(postgres, postgres_url):
    pg = Database(postgres_url)
    pg.sql("CREATE TABLE t (v inet)")
    postgres.execute(f"REVOKE TEMP ON DATABASE {pg.url.rpartition('/')[2]} FROM PUBLIC, loader")
    with pytest.raises(dataloader.ConfigError, match="GRANT TEMPORARY"):
        pg.load([{"v": "127.0.0.1"}], mode="append")


def test_appends_need_only_the_right_to_insert_their_columns(postgres, postgres_url):
    pg = Database(postgres_url)
    pg.sql("CREATE TABLE t (id int, v numeric, other text)")
    pg.sql("REVOKE ALL ON t FROM loader", "GRANT SELECT, INSERT (id, v) ON t TO loader")
    postgres.execute(f"REVOKE TEMP ON DATABASE {pg.url.rpartition('/')[2]} FROM PUBLIC, loader")
    for row in ({"id": 1, "v": 2}, {"id": 2, "v": None}):
        pg.load([row], mode="append")
    assert pg.rows("id, v") == [(1, 2), (2, None)]


@pytest.mark.parametrize(
    ("declared", "fitting", "rounded"),
    [("numeric(5,-2)", "-1234500", "150"), ("numeric(3,5)", "0.00123", "0.001234")],
)
def test_a_scale_may_lie_outside_the_precision(postgres_url, declared, fitting, rounded):
    pg = Database(postgres_url)
    pg.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    rows = [{"id": 1, "v": fitting}, {"id": 2, "v": rounded}, {"id": 3, "v": "0"}]
    assert pg.load(rows, key=["id"]).rejected == 1
    dataloader.load(
        source_type="database", db_connection=pg.url, input_table="t", destination=pg.url, table="u"
    )
    assert pg.rows("id, v", "u") == pg.rows("id, v") == [(1, Decimal(fitting)), (3, 0)]


def test_a_date_column_takes_the_last_date(postgres_url):
    pg = Database(postgres_url)
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v date)")
    pg.load([{"id": 1, "v": "5874897-12-31"}], key=["id"])
    assert pg.rows("v::text") == [("5874897-12-31",)]
