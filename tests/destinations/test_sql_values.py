"""Every value reaches a table as it is, or its row is rejected; every name stays a name."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.dialects import registry

import dataloader
from dataloader import ConfigError, frames, values
from dataloader.destinations.tabular.fitting import fit
from dataloader.frames.schema import TEXT, type_of
from tests.destinations.tables import Database, break_off, rejects


def numbered(cells):
    return [{"id": number, "v": cell} for number, cell in enumerate(cells)]


def test_every_common_type_survives_four_hops(postgres_url, mariadb_url, tmp_path):
    first = Database(postgres_url)
    columns = {
        "id": ("bigint PRIMARY KEY", "1", "9223372036854775807"),
        "small": ("smallint", "-32768", "0"),
        "exact": ("numeric(12,2)", "-1234567890.10", "0"),
        "long": ("numeric", "123456789012345678901234567890.123456789012345", "0.1"),
        "double": ("float8", "0.30000000000000004", "-1.5e300"),
        "single": ("real", "0.1", "16777216"),
        "yes": ("boolean", "true", "false"),
        "words": ("text", "E'📦 \"é\"\\n\\\\N\\t%s, '", "'00420'"),
        "day": ("date", "'0001-01-01'", "'9999-12-31'"),
        "moment": ("timestamp", "'2024-02-29 23:59:59.999999'", "'1969-12-31 00:00'"),
        "instant": ("timestamptz", "'2024-06-01 12:00:00.000001+05:30'", "'2040-01-01 00:00Z'"),
        "clock": ("time", "'23:59:59.123456'", "'00:00'"),
        "length": ("interval", "'1000:00:00.5'", "'-00:30:00'"),
        "token": ("uuid", f"'{UUID(int=1)}'", f"'{UUID(int=2**127)}'"),
        "raw": ("bytea", r"'\x00ff5c'", r"'\x27'"),
        "document": ("jsonb", """'{"n": 0.12345678901234567890, "a": [null]}'""", "'[]'"),
        "list": ("text[]", """ARRAY['a,"b"', NULL]""", "'{}'"),
    }
    definitions = ", ".join(f'"{name}" {cells[0]}' for name, cells in columns.items())
    first.sql(
        f"CREATE TABLE t ({definitions})",
        *(f"INSERT INTO t VALUES ({', '.join(c[n] for c in columns.values())})" for n in (1, 2)),
        "INSERT INTO t (id) VALUES (0)",
        "CREATE TABLE typed (LIKE t INCLUDING ALL)",
    )
    hops = [postgres_url, mariadb_url, f"sqlite:///{tmp_path}/hop.db", "hop.parquet"]
    for here, there in zip(hops, hops[1:]):  # noqa: B905, RUF007
        source = {"source_type": "database", "db_connection": here, "input_table": "t"}
        table = {"table": "t"} if "://" in there else {}
        assert dataloader.load(**source, destination=there, **table).delivered == 3
    source = {"source_type": "parquet", "source_file": "hop.parquet", "key": ["id"]}
    for table in ("typed", "made"):
        assert dataloader.load(**source, destination=postgres_url, table=table).delivered == 3

    def as_text(table):
        def cast(name, declared):
            if name == "list" and table == "made":
                listed = "ARRAY(SELECT jsonb_array_elements_text(list::jsonb))"
                return f"CASE WHEN list IS NOT NULL THEN {listed}::text END"
            typed = f'"{name}"::text::{declared.split()[0]}'
            return f"trim_scale({typed})::text" if name == "long" else f"{typed}::text"

        return first.rows(", ".join(cast(name, c[0]) for name, c in columns.items()), table)

    assert as_text("t") == as_text("typed") == as_text("made")


def test_python_values_get_postgresql_types(postgres_url):
    row = {
        "bigint": 1,
        "numeric": Decimal("1.50"),
        "double precision": 0.1,
        "boolean": True,
        "text": "007",
        "date": date(2024, 1, 2),
        "timestamp without time zone": datetime(2024, 1, 2, 3),
        "timestamp with time zone": datetime(2024, 1, 2, 3, tzinfo=UTC),
        "time without time zone": time(1, 2),
        "interval": timedelta(hours=-100),
        "uuid": UUID(int=1),
        "jsonb": {"a": [1]},
    }
    db = Database(postgres_url)
    db.load([row])
    types = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't'"
    assert dict(db.sql(types)) == {name: name for name in row}
    assert db.rows() == [tuple(row.values())]


def test_unsigned_numbers_are_exact(db, mariadb):
    with mariadb.database() as url:
        Database(url).sql(
            "CREATE TABLE u (a INT UNSIGNED, b BIGINT UNSIGNED PRIMARY KEY)",
            "INSERT INTO u VALUES (4294967295, 18446744073709551615), (0, 18446744073709551614)",
        )
        source = {"source_type": "database", "db_connection": url, "input_table": "u"}
        dataloader.load(**source, destination=db.url, table="t")
    assert [(a, str(b)) for a, b in db.rows()] == [
        (0, "18446744073709551614"),
        (4294967295, "18446744073709551615"),
    ]


def test_a_nul_is_kept_or_rejects_only_its_row(db, cli):
    report = db.load(numbered(["a", "b\0c", "d"]), key=["id"])
    if db.kind == "postgresql":
        assert db.rows("v") == [("a",), ("d",)]
        assert "NUL" in rejects(cli, report)
    else:
        assert db.rows("v") == [("a",), ("b\0c",), ("d",)]


def test_nan_is_no_value_where_the_database_has_none(db):
    assert db.load(numbered([math.nan, 1.5])).delivered == 2
    (_, nan), (_, other) = db.rows()
    assert other == 1.5
    assert math.isnan(nan) if db.kind == "postgresql" else nan is None


def test_text_that_copy_could_misread(postgres_url):
    cells = ["\\.", "\\N", "a\r\n\\.\nb", '"', "NULL", None]
    db = Database(postgres_url)
    db.load([{"v": cell} for cell in cells])
    assert db.sql("SELECT v FROM t") == list(zip(cells))


def test_text_that_could_end_a_mariadb_literal(mariadb_url):
    cells = ["\\", "\\'); DROP TABLE t; --", "''", '"', "a\0\r\n\x1a", "\\n", "\\%", "%s", "é'"]
    db = Database(mariadb_url)
    db.load(numbered(cells), key=["id"])
    assert db.rows() == list(enumerate(cells))


def test_a_late_field_and_a_late_type_both_load(db):
    db.load([{"code": 12}] * 2000, [{"code": "12B", "note": "x"}])
    assert db.sql("SELECT code, note, count(*) FROM t GROUP BY 1, 2 ORDER BY 1") == [
        ("12", None, 2000),
        ("12B", "x", 1),
    ]


NOON = datetime(2024, 1, 2, 12)
DRIFTS = {
    "fraction": (1, 1.5),
    "long_then_fraction": (2**53 + 1, 0.5),
    "past_64_bits": (1, 2**70),
    "more_places": (Decimal("1.5"), Decimal("1.23456")),
    "float_then_long": (0.1 + 0.2, Decimal("0.12345678901234567890")),
    "float_then_text": (0.1 + 0.2, "n/b"),
    "code": (7, "007"),
    "time_of_day": (date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 6)),
    "first_empty": (None, 5),
    "truth_then_number": (None, 1),
}


def test_own_columns_widen_and_keep_every_value(db):
    before, after = ({name: pair[n] for name, pair in DRIFTS.items()} for n in (0, 1))
    db.load([{"id": 1, **before}], key=["id"])
    db.sql("CREATE INDEX by_fraction ON t (fraction)")
    assert db.load([{"id": 2, **after}], key=["id"]).delivered == 1

    def like(found, wanted):
        if isinstance(wanted, date):
            return datetime.fromisoformat(str(found)) == datetime.fromisoformat(str(wanted))
        if wanted is None or isinstance(wanted, str):
            return found == wanted
        return Decimal(str(found)) == Decimal(str(wanted))

    for found, wanted in zip(db.rows(), (before, after), strict=True):
        assert not [
            (a, b) for a, b in zip(found[1:], wanted.values(), strict=True) if not like(a, b)
        ]
    assert db.rows("id, first_empty")[1] == (2, 5)
    db.sql("DROP INDEX by_fraction" + (" ON t" if db.kind == "mysql" else ""))


@pytest.mark.parametrize(
    "value", [True, False, NOON, NOON.replace(microsecond=123456), NOON.replace(tzinfo=UTC)]
)
def test_a_column_that_becomes_text_has_one_spelling(db, value):
    db.load(numbered([value, None]), [{"id": 2, "v": value}, {"id": 3, "v": "never"}], key=["id"])
    first, nothing, second, text = (row[1] for row in db.rows())
    assert (nothing, text) == (None, "never")
    assert second in (first, f"{first}:00")  # PostgreSQL leaves out an offset's minutes


@pytest.mark.parametrize(
    ("early", "late"),
    [(7, "+7"), (12000, "12e3"), (7, " 7"), (1.1, "1.10"), (Decimal("7.5"), "+7.5"), (True, "x")],
)
def test_late_text_is_not_read_as_the_number_or_truth_that_it_resembles(db, early, late):
    db.load(numbered([early]), [{"id": 1, "v": late}], key=["id"])
    assert db.rows() == [(0, str(early).lower()), (1, late)]


def test_late_keys_that_resemble_numbers_replace_no_row(db):
    db.load([{"id": 7}, {"id": 12000}], [{"id": "+7"}, {"id": "12e3"}], key=["id"])
    assert set(db.rows()) == {("7",), ("12000",), ("+7",), ("12e3",)}


@pytest.mark.parametrize("early", [7.5, Decimal("7.5")])
def test_a_key_that_cannot_become_text_rejects_what_resembles_it(db, early):
    late = [{"id": "+7.5", "v": "b"}, {"id": "75e-1", "v": "c"}, {"id": "2.5", "v": "d"}]
    report = db.load([{"id": early, "v": "a"}], late, key=["id"])
    kept = {value for _, value in db.rows()}
    assert {"a", "d"} <= kept
    assert len(kept) + report.rejected == 4


def test_late_text_in_a_number_s_own_spelling_is_that_number(db):
    db.load([{"id": 1, "n": 1, "x": 0.5}], [{"id": 2, "n": "-20", "x": "2.25"}], key=["id"])
    assert db.rows() == [(1, 1, 0.5), (2, -20, 2.25)]


def test_a_decimal_key_gains_places(db):
    keys = [Decimal("1"), Decimal("2.5"), Decimal("2.75")]
    for count in (1, 2, 3):
        db.load([{"id": key} for key in keys[:count]], key=["id"], delete_missing=True)
    assert db.load([{"id": key} for key in keys[1:]], key=["id"], delete_missing=True).deleted == 1
    assert [Decimal(key) for (key,) in db.rows()] == keys[1:]


def test_a_replay_keeps_truths_and_numbers_apart(cli, write):
    source = write("in.jsonl", '{"id": 1, "v": 5, "w": "1"}\n{"id": 2, "v": true, "w": "x"}\n')
    db, facets = Database("sqlite:///o.db"), '--facets={w: {data_type: "%s"}}'
    into = ("--destination", db.url, "--table=t", "--key=id", "--job-id=j")
    cli("--source-file", source, *into, facets % "int", code=3)
    cli("replay", "j", facets % "string")
    assert db.rows("id, v") == [(1, "5"), (2, "true")]


@pytest.mark.parametrize(
    ("declared", "given", "stored"),
    [
        ("float8[]", "[-0, 1e-7, null]", "{-0,1e-07,NULL}"),
        ("int[]", "[[1, 2], [3, null]]", "{{1,2},{3,NULL}}"),
        ("real[]", "[NaN, -Infinity]", "{NaN,-Infinity}"),
        ("text[]", '["a NaN", NaN]', '{"a NaN",NaN}'),
        ("int[]", "[ ]", "{}"),
        ("text[]", r'["a\"b", "NULL", "", "\u00e9\\", 1]', r'{"a\"b","NULL","","é\\",1}'),
        ("jsonb[]", '[[1], {"a": 1}, "x"]', r'{[1],"{\"a\": 1}","\"x\""}'),
        ("int[]", "[1, 2.5]", None),
        ("int[]", "[[1], [2.5]]", None),
        ("text[]", '["a", ', None),
        ("text[]", r'["\ud800"]', None),
    ],
)
def test_json_fills_an_array_or_is_rejected(postgres_url, declared, given, stored):
    db = Database(postgres_url)
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    db.load(numbered([None, "{}", "[]", given]), key=["id"])
    assert [v for _, v in db.rows("id, v::text")] == [None, "{}", "{}", *filter(None, [stored])]


def test_columns_widen_while_other_batches_are_on_their_way(db):
    cells = [1, 2**53 + 1, 0.5, 3, "x", 4] * 3
    batches = [[{"id": n, f"c{n // 6}": cell}] for n, cell in enumerate(cells)]
    db.load(*batches, key=["id"])
    found = [str(row[1 + row[0] // 6]).removesuffix(".0") for row in db.rows()]
    assert found == list(map(str, cells))


def test_a_value_has_one_spelling_however_its_column_widened(db):
    day, noon = date(2024, 1, 2), datetime(2024, 1, 2, 12)
    batches = [[(7, day)], [(1.5, noon)], [(7, day), ("x", day)]]
    ids = iter(range(4))
    db.load(*([{"id": next(ids), "n": n, "d": d} for n, d in one] for one in batches), key=["id"])
    _, numbers, days = zip(*db.rows(), strict=True)
    assert numbers == ("7", "1.5", "7", "x")
    assert days[0] == days[2]


def test_a_widened_sqlite_table_keeps_its_views_and_triggers(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/out.db")
    db.load(numbered([1]), mode="append")
    db.sql(
        "CREATE VIEW seen AS SELECT v FROM t",
        "CREATE TABLE log (v)",
        "CREATE TRIGGER logs AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.v); END",
    )
    db.load(numbered(["x"]), mode="append")
    assert (db.rows(table="seen"), db.rows(table="log")) == ([("1",), ("x",)], [("x",)])


def test_a_key_that_widens_still_finds_its_rows(db):
    db.load([{"id": 1, "v": "a"}], [{"id": "1b", "v": "a"}, {"id": 1, "v": "b"}], key=["id"])
    assert db.rows() == [("1", "b"), ("1b", "a")]


def test_a_column_that_a_view_uses_rejects_what_it_cannot_hold(postgres_url):
    db = Database(postgres_url)
    db.load(numbered([1]), key=["id"])
    db.sql("CREATE VIEW seen AS SELECT v FROM t")
    assert db.load(numbered([2, "x"]), key=["id"]).rejected == 1
    assert db.rows() == [(0, 2)]


def test_a_replace_takes_up_types_from_a_new_facets_file(db, write):
    db.load(numbered(["12"]))
    db.load(numbered(["12"]), facets_file=write("facets.json", '{"v": {"data_type": "int"}}'))
    assert db.rows("v") == [(12,)]


def test_mysql_retypes_only_once_a_replace_has_succeeded(mariadb_url):
    db = Database(mariadb_url)
    types = {"id": "int", "at": "datetime", "yes": "bool", "exact": "decimal"}
    options = {"key": ["id"], "mode": "replace"}
    db.load([dict.fromkeys(types, "old")], **options)
    options["facets"] = {name: {"data_type": kind} for name, kind in types.items()}
    new = [
        [{"id": str(n), "at": "2024-01-02T14:00+02:00", "yes": "true", "exact": exact}]
        for n, exact in enumerate(["1.5", "0.125"])
    ]
    with pytest.raises(dataloader.LoadError, match="broke off"):
        db.load(*new, break_off, **options)
    assert db.rows() == [("old",) * 4]
    db.load(*new, **options)
    assert db.rows() == [(0, NOON, 1, Decimal("1.5")), (1, NOON, 1, Decimal("0.125"))]


SERVERS = ("postgresql", "mysql")
ALL = (*SERVERS, "sqlite")
FITS = [
    (SERVERS, "smallint", {"7": 7, " -7.0 ": -7, 1e2: 100}, [32768, 1.5, "1,000", "007", "x"]),
    (ALL, "bigint", {"9223372036854775807": 2**63 - 1}, [2**63, "1.5", "1e-1", "١"]),
    (SERVERS, "decimal(4,2)", {"1.500": Decimal("1.5"), ".5": Decimal(".5")}, ["1.005", 100]),
    (ALL, "double precision", {"0.1": 0.1, "1e-300": 1e-300}, [2**53 + 1, "1e999", "1e-999"]),
    (["postgresql"], "real", {"0.1": 0.1}, [0.1 + 0.2, 16777217]),
    (["mysql"], "float", {"0.5": 0.5}, [0.1 + 0.2, math.inf]),
    (SERVERS, "varchar(3)", {"📦📦📦": "📦📦📦", 12: "12"}, ["abcd", "abc "]),
    (
        SERVERS,
        "date",
        {"2024-01-02": NOON.date(), datetime(2024, 1, 2): NOON.date()},
        ["01/02/2024", "2024-02-30", "today", NOON, 20240102],
    ),
    (
        SERVERS,
        "timestamp(0)",
        {"2024-01-02 12:00": NOON, "2024-01-02T14:00:00.000+02:00": NOON},
        ["2024-01-02T12:00:00.5", "2024-01-02T23:59:60"],
    ),
    (["postgresql"], "time(0)", {"9:05": time(9, 5)}, ["09:05:00.5", "25:00", "09:05:00+02:00"]),
    (["postgresql"], "boolean", {"Yes": True, 0: False}, [2, "tr"]),
    (["postgresql"], "int[]", {"[1, null]": [1, None], "{2}": [2]}, ["[1.5]"]),
    (["postgresql"], "numeric(4,2)[]", {"[[1.5]]": [[Decimal("1.5")]], "[]": []}, ["[1, 1.005]"]),
    (["postgresql"], "timestamp[]", {'["2024-01-02T14:00+02:00"]': [NOON]}, ['["01/02/2024"]']),
    (["postgresql"], "jsonb[]", {'["12", 12, {"a": [1]}]': ["12", 12, {"a": [1]}]}, []),
    (["postgresql"], "text[]", {'["", "NULL", "\\\\"]': ["", "NULL", "\\"]}, ["[" * 5000, "[x"]),
    (["postgresql"], "float8[]", {"[1e300, 0.1]": [1e300, 0.1]}, [r'["\ud800"]']),
    (["postgresql"], "bytea[]", {"[null]": [None]}, ['["?"]']),
    (["sqlite"], "json", {12: 12}, [Decimal("0.12345678901234567890")]),
    (["sqlite"], "uuid", {"a" * 32: "a" * 32}, ["1" * 32]),
    (["postgresql"], "json", {'{"a": 1}': {"a": 1}, "12": "12", 12: 12}, []),
    (["postgresql"], "inet", {"10.0.0.1": "10.0.0.1"}, ["nowhere"]),
    (["mysql"], "tinyint(1)", {3: 3, "true": 1}, [128]),
    (["mysql"], "enum('a','it''s')", {"it's": "it's"}, ["A", 1]),
    (["mysql"], r"enum('a)','b\\n','c\n')", {"a)": "a)", r"b\n": r"b\n", "c\n": "c\n"}, [1]),
    (["mysql"], "year", {"2024": 2024}, [24]),
    (["mysql"], "bit(8)", {"5": b"\5"}, [256]),
    (["mysql"], "time", {"-100:00:00": timedelta(hours=-100)}, ["900:00:00", "12"]),
    (["mysql"], "text CHARACTER SET latin1", {"é": "é"}, ["📦"]),
    (["sqlite"], "decimal(30,2)", {"1.5": 1.5}, ["12345678901234567890.12"]),
    (["sqlite"], "string", {"a1": "a1", "12": 12}, ["007", "1.50", "1e3", " 1"]),
    (["sqlite"], "", {"007": "007"}, []),
    (ALL, "int NOT NULL CHECK (v < 5)", {1: 1}, [None, 7]),
]


def test_in_a_table_of_others_a_value_fits_or_is_rejected(db):
    for number, (kinds, declared, fitting, refused) in enumerate(FITS):
        if db.kind in kinds:
            db.sql(f"CREATE TABLE t{number} (id int PRIMARY KEY, v {declared})")
            cells = numbered([*fitting, *refused])
            report = db.load(cells, key=["id"], table=f"t{number}")
            assert db.rows("id, v", f"t{number}") == list(enumerate(fitting.values())), declared
            assert report.rejected == len(refused)


def test_a_truth_is_read_alike_by_every_way_in(db, cli, write):
    words = {"on": True, "OFF": False, "Yes": True, "nein": False, "1.0": True, "0": False}
    rows = "".join(f"{number},{word}\n" for number, word in enumerate([*words, "maybe"]))
    flags = ["--source-type=csv", "--source-file", write("in.csv", f"id,v\n{rows}"), "--key=id"]
    facets = write("facets.json", '{"v": {"data_type": "bool"}}')
    ways = {
        "column": lambda **to: cli(*flags, *(f"--{k}={v}" for k, v in to.items()), code=3),
        "facet": lambda **to: cli(
            *flags, "--facets-file", facets, *(f"--{k}={v}" for k, v in to.items()), code=3
        ),
        "python": lambda **to: db.load(numbered([*words, "maybe"]), key=["id"], table=to["table"]),
    }
    for way, load in ways.items():
        db.sql(f"CREATE TABLE by_{way} (id int PRIMARY KEY, v BOOLEAN)")
        load(destination=db.url, table=f"by_{way}")
        assert db.rows(table=f"by_{way}") == list(enumerate(words.values())), way


def test_a_reject_names_column_value_and_type(postgres_url, cli):
    db = Database(postgres_url)
    db.sql("CREATE TABLE t (id int, v numeric(4,2))")
    told = rejects(cli, db.load(numbered(["1", "1.005"]), mode="append"))
    assert "'1.005' does not fit the type numeric(4,2)" in told


def test_text_without_a_zone_is_in_the_timezone(postgres_url):
    db = Database(postgres_url)
    db.sql("CREATE TABLE t (id int, v timestamptz)")
    db.load(numbered(["2024-01-02 13:00"]), mode="append", timezone="Europe/Berlin")
    assert db.rows("v") == [(NOON.replace(tzinfo=UTC),)]


def test_a_row_past_mysqls_packet_limit_is_rejected(mariadb_url):
    db = Database(mariadb_url)
    assert db.load(numbered(["a", "x" * 17_000_000])).rejected == 1
    assert db.rows() == [(0, "a")]
    large = numbered(["x" * 16_000_000, "'" * 9_000_000, "'" * 8_000_000])
    assert db.load(large).rejected == 1
    assert db.rows("id, length(v)") == [(0, 16_000_000), (2, 8_000_000)]


@pytest.mark.parametrize("options", [{"mode": "append"}, {"mode": "replace"}, {"mode": "upsert"}])
def test_names_stay_names(db, options):
    names = ['a"b', "c`d", "e'f", "g h", "50%", "%(x)s", "%s", ":y", "?", "^x$", "*", "select", "é"]
    names += ["x); DROP TABLE t; --", "\\", ") VALUES ("]
    table = "a\"b`c'd; %s :e.f"
    for cell in (1, "x"):
        row = {name: f"{position}" for position, name in enumerate(names)} | {"%s": cell}
        db.load([row], table=table, key=["50%", 'a"b'], **options)
    quoted = ['"' + name.replace('"', '""') + '"' for name in (table, *names)]
    assert tuple(row.values()) in db.rows(", ".join(quoted[1:]), quoted[0])


def test_names_that_the_database_would_merge_are_refused_or_kept_apart(db):
    for number, names in enumerate([("a", "A"), ("é" * 32 + "x" * 33, "é" * 32 + "x" * 32 + "y")]):
        row, table = dict(zip(names, (1, 2), strict=True)), f"t{number}"
        if (db.kind, number) in (("postgresql", 0), ("sqlite", 1)):
            db.load([row], table=table)
            assert db.rows(f'"{names[0]}", "{names[1]}"', table) == [(1, 2)]
        elif number == 0:
            db.load([row], table=table)
            assert db.rows("a, A_2", table) == [(1, 2)]
        else:
            with pytest.raises(ConfigError, match="--rename-columns"):
                db.load([row], table=table)


def test_columns_are_found_whatever_their_case_and_others_are_left_alone(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, own text)")
    db.sql("INSERT INTO t VALUES (1, 'a', 'kept')")
    db.load([{"ID": "1", "V": "b", "new": 2}], key=["id"])
    assert db.rows() == [(1, "b", "kept", 2)]


def test_a_schema_may_lead_the_table_name(postgres_url):
    db = Database(postgres_url)
    db.sql("CREATE SCHEMA staging")
    db.load(numbered(["a"]), table="staging.t", mode="append")
    assert db.rows(table="staging.t") == [(0, "a")]


def test_a_database_without_its_own_class_gets_standard_sql(database_url):
    kind, _, address = database_url.partition(":")
    driver = {"postgresql": "psycopg2", "mysql": "pymysql"}[kind]
    registry.register(f"like{kind}", f"sqlalchemy.dialects.{kind}.{driver}", "dialect")
    db = Database(f"like{kind}:{address}")
    options = {"key": ["id"], "delete_missing": True, "max_deletes": 9}
    db.load(numbered([Decimal("1.5"), None, None]), **options)
    report = db.load([{"id": 0, "v": Decimal("2.5"), "new": "é"}, {"id": 1, "v": "x"}], **options)
    assert (report.delivered, report.rejected, report.deleted) == (1, 1, 1)
    assert db.rows() == [(0, Decimal("2.5"), "é"), (1, None, None)]
    for mode in ("replace", "append"):
        db.load([{"id": len(mode)}], mode=mode)
    assert db.rows("id") == [(6,), (7,)]


numbers = st.integers(-(10**30), 10**30) | st.floats(allow_nan=False) | st.decimals(places=3)
anything = numbers | st.booleans() | st.text() | st.dates() | st.datetimes() | st.binary()


@given(st.lists(numbers, min_size=1, max_size=4) | st.lists(anything, min_size=1, max_size=3))
def test_the_type_chosen_for_values_holds_them(cells):
    cells = [cell for cell in cells if not (isinstance(cell, Decimal) and cell.is_nan())]
    column = frames.to_column("v", cells)
    wanted = type_of(column) or TEXT
    for cell, held in zip(cells, fit(column, wanted), strict=True):
        if wanted.kind in ("int", "float", "decimal"):
            assert Decimal(str(held)) == Decimal(str(cell))
        elif wanted.kind == "datetime":
            assert held == datetime.fromisoformat(str(cell))
        else:
            assert held == (values.encode(cell)[1] if wanted == TEXT else cell)


def test_every_polars_type_reaches_a_table(db):
    columns = {
        "u64": (pl.Series([2**64 - 1], dtype=pl.UInt64), "18446744073709551615"),
        "i128": (pl.Series([-(2**100)], dtype=pl.Int128), str(-(2**100))),
        "f32": (pl.Series([0.1], dtype=pl.Float32), "0.1"),
        "nanos": (pl.Series([1], dtype=pl.Datetime("ns")), "1970-01-01T00:00:00.000000001"),
        "category": (pl.Series(["a"], dtype=pl.Categorical), "a"),
        "nothing": (pl.Series([None]), "None"),
    }
    db.load(pl.DataFrame({name: column for name, (column, _) in columns.items()}))
    assert list(map(str, db.rows()[0])) == [text for _, text in columns.values()]


def test_a_type_that_comes_too_late_says_what_to_do(db, caplog):
    typed = {"v": {"data_type": "int"}, "exact": {"data_type": "decimal"}}
    db.load([{"id": 1, "v": "1", "exact": "1.5"}], key=["id"], facets={"exact": typed["exact"]})
    db.load([{"id": 2, "v": "2", "exact": "2.5"}], key=["id"], facets=typed)
    (warning,) = [line for line in caplog.messages if "drop the table and load again" in line]
    assert "'v'" in warning


@pytest.mark.parametrize("policy", ["", "ON CONFLICT IGNORE", "on conflict rollback"])
@pytest.mark.parametrize("options", [{"key": ["id"]}, {"mode": "append"}])
def test_sqlite_leaves_no_row_out_uncounted(tmp_path, policy, options):
    db = Database(f"sqlite:///{tmp_path}/out.db")
    db.sql(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER UNIQUE {policy})")
    rows = [{"id": number, "v": 5 if number == 1400 else number} for number in range(1500)]
    report = db.load(rows, **options)
    assert (report.delivered, report.rejected) == (1499, 1)
    assert db.rows() == [(number, number) for number in range(1500) if number != 1400]


def test_a_sqlite_trigger_keeps_its_own_way_with_conflicts(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/out.db")
    db.sql(
        "CREATE TABLE t (v TEXT)",
        "CREATE TABLE seen (v TEXT PRIMARY KEY)",
        "CREATE TRIGGER n AFTER INSERT ON t BEGIN INSERT OR IGNORE INTO seen VALUES (new.v); END",
    )
    assert db.load([{"v": "a"}, {"v": "a"}], mode="append").delivered == 2
    assert db.rows(table="seen") == [("a",)]


def test_a_sqlite_trigger_may_have_the_name_of_a_new_table(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/out.db")
    db.sql("CREATE TABLE other (v)", "CREATE TRIGGER t AFTER INSERT ON other BEGIN SELECT 1; END")
    db.load([{"v": "a"}])
    assert db.rows() == [("a",)]


def test_sqlite_fills_its_own_columns(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/out.db")
    db.sql("CREATE TABLE t (id integer PRIMARY KEY NOT NULL, v TEXT, w TEXT NOT NULL AS (v || v))")
    db.load([{"v": "a"}], mode="append")
    assert db.rows() == [(1, "a", "aa")]
    with pytest.raises(ConfigError, match="--drop-columns w"):
        db.load([{"v": "b", "w": "bb"}], mode="append")


def test_a_batch_of_several_copy_blocks_arrives_whole(postgres_url):
    db = Database(postgres_url)
    rows = pl.DataFrame({"id": range(7), "v": [f'{n}"\n' * 300_000 for n in range(7)]})
    for _ in ("into an empty table", "by way of the stage"):
        db.load(rows, key=["id"])
        assert db.rows() == rows.rows()


def test_postgresql_finds_a_table_that_was_named_without_quotes(postgres_url, caplog):
    db = Database(postgres_url)
    db.sql("CREATE SCHEMA Shop", "CREATE TABLE Shop.Orders (id int PRIMARY KEY)")
    db.load([{"id": 1}], table="Shop.Orders", key=["id"])
    assert db.rows(table="Shop.Orders") == [(1,)]
    db.load([{"id": 1}], table="shopp.orders")
    assert "There is no schema 'shopp'" in caplog.text


@pytest.mark.parametrize("options", [{"key": ["id"]}, {"mode": "append"}, {"mode": "replace"}])
def test_a_table_with_row_security_takes_rows(postgres_url, options):
    db = Database(postgres_url)
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "CREATE POLICY everyone ON t USING (true)",
    )
    db.load([{"id": 1}], [{"id": 2}], **options)
    assert db.rows() == [(1,), (2,)]
