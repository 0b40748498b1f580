import hashlib
import hmac
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import polars as pl
import pytest

from dataloader.frames import Chunk

ORDERS = "Order ID,Unit Price,status,eMail\n1,5,open,a@x\n2,20,open,\n3,100,done,b@x\n4,,,c@x\n"
PRICE = {"Unit Price": {"data_type": "int"}}


@pytest.fixture
def table(load):
    return partial(load, destination="out.parquet")


def test_every_column_is_kept_and_typed(table):
    facets = {
        "n": {"data_type": "int", "name": "count"},
        "ok": {"data_type": "bool"},
        "day": {"data_type": "date"},
        "at": {"data_type": "datetime"},
        "sum": {"data_type": "decimal", "scale": 2},
        "tags": {"delimiter": "|"},
        "note": {"default_value": "none"},
    }
    text = (
        "zip,n,ok,day,at,sum,tags,note\n 00420,1,yes,5.3.2024,2024-03-05 10:00:00.5+01,0.1,a| b,x\n"
    )
    at = datetime(2024, 3, 5, 9, 0, 0, 500_000, UTC)
    result = table(text + "NA,,,,,,,\n", facets=facets).table
    assert result.columns == ["zip", "count", "ok", "day", "at", "sum", "tags", "note"]
    assert result.rows() == [
        (" 00420", 1, True, date(2024, 3, 5), at, Decimal("0.10"), ["a", "b"], "x"),
        ("NA", *[None] * 6, "none"),
    ]


def test_an_empty_cell_is_null_unless_the_source_has_nulls_of_its_own(table):
    frame = pl.DataFrame({"t": ["", None, " "], "n": pl.Series([1, 2, None], dtype=pl.Int8)})
    assert table(frame).table["t"].to_list() == [None, None, " "]
    assert table(Chunk(frame, has_nulls=True)).table.rows() == frame.rows()


def test_keys_are_typed_and_flagged_rows_deleted(load):
    facets = {"Id": {"data_type": "int", "name": "k"}, "n": {"data_type": "int", "required": True}}
    options = {"destination": "sqlite:///t.db", "table": "t", "key": ["id"], "facets": facets}
    load("Id,n,op\n7,1,\n8,2,\n", map_flag="op", **options)
    loaded = load("Id,n,op\n007,3,u\n8.0,,d\n,4,\n", map_flag="op", **options)
    with closing(sqlite3.connect("t.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(7, 3)]
    assert loaded.reasons == ["the key is empty"]


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"lower_snake": True}, ["order_id", "unit_price", "status", "e_mail"]),
        ({"keep_columns": ["STATUS", "*price"]}, ["status", "Unit Price"]),
        ({"drop_columns": ["* *"]}, ["status", "eMail"]),
        ({"rename_columns": ["status=eMail", "email=s"], "drop_columns": ["* *"]}, ["eMail", "s"]),
        (
            {"rename_columns": {"status": "S"}, "keep_columns": ["status"], "lower_snake": True},
            ["S"],
        ),
    ],
)
def test_shaping_works_for_rows_and_items(load, table, options, columns):
    assert table(ORDERS, **options).table.columns == columns
    assert set(load(ORDERS, **options).items[0]["keywords"]) == set(columns)


def test_names_that_would_coincide_are_numbered(table):
    result = table("cost $,cost %,cost,%\n1,2,3,4\n", lower_snake=True).table
    assert result.to_dicts() == [{"cost_2": "1", "cost_3": "2", "cost": "3", "column": "4"}]


def test_hashed_and_dropped_values_appear_nowhere(load, table, write):
    digest = hashlib.sha256(b"a@x").hexdigest()
    assert table(ORDERS, hash_columns=["email"]).table["eMail"].to_list()[:2] == [digest, None]
    keyed = table(ORDERS, hash_columns=["email"], hash_key="pepper").table["eMail"][0]
    assert keyed == hmac.new(b"pepper", b"a@x", "sha256").hexdigest()

    options = {"hash_columns": ["email"], "drop_columns": ["status"], "map_id": "eMail"}
    for more in ({}, {"body_template_file": write("all.j2", "{{ row }}")}):
        loaded = load(ORDERS, **options, **more)
        assert loaded.items[0]["id"] == digest
        assert not any(word in loaded.path.read_text() for word in ("@x", "open"))


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("\"unit price\" > 10 AND status = 'open'", ["2"]),
        ("unit_price BETWEEN 20 AND 100", ["2", "3"]),
        ("status <> 'open'", ["3"]),
        ("status IS NULL OR email LIKE 'a%'", ["1", "4"]),
        ("TRY_CAST(order_id AS INT) >= 4 -- the last", ["4"]),
        ("status <> 'select max(x)'", ["1", "2", "3"]),
        ("true", ["1", "2", "3", "4"]),
    ],
)
def test_filter(load, table, condition, ids):
    options = {"filter": condition, "lower_snake": True, "facets": PRICE | {"Order ID": {}}}
    loaded = table(ORDERS, **options)
    assert (loaded.table["order_id"].to_list(), loaded.report.dropped) == (ids, 4 - len(ids))
    assert [item["id"] for item in load(ORDERS, map_id="Order ID", **options).items] == ids


def test_a_filter_compares_dates_and_a_sources_own_numbers(load):
    rows = [{"id": 1, "n": 9, "at": "5.3.2024"}, {"id": 2, "n": 10.5, "at": "25.3.2024"}]
    for condition in ("n > 10", "at > '2024-03-10'", "at >= DATE '2024-03-10'"):
        loaded = load(rows, map_id="id", filter=condition, facets={"at": {"data_type": "datetime"}})
        assert [item["id"] for item in loaded.items] == ["2"]


def test_a_row_is_dropped_only_when_the_filter_could_judge_it(table):
    facets = {"?": {"data_type": "int"}}
    loaded = table("a,b\n1,1\n0,bad\nbad,1\n1,bad\n", filter="a = 1", facets=facets)
    assert (loaded.report.dropped, [reject.column for reject in loaded.rejects]) == (1, ["a", "b"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"map_title": "status"}, "--map-title builds items"),
        (
            {"map_flag": "status", "destination": "sqlite:///t.db", "table": "t"},
            "needs --map-id or --key",
        ),
        ({"key": ["status"], "drop_columns": ["status"]}, "is the key"),
        ({"drop_columns": ["*"]}, "Every column"),
        ({"hash_columns": ["mail"]}, "Did you mean 'eMail'?"),
        ({"hash_columns": ["mail*"]}, "--hash-columns"),
        ({"hash_columns": ["Unit Price"], "facets": PRICE}, "Remove its data_type"),
        ({"hash_key": "pepper"}, "needs --hash-columns"),
        ({"rename_columns": ["status"]}, "OLD=NEW"),
        ({"rename_columns": ["status=eMail"]}, "both be named 'eMail'"),
        ({"filter": "status = "}, "not a SQL condition"),
        ({"filter": "staus = 'a'"}, "Did you mean 'status'?"),
        ({"filter": '"Unit Price" > 1'}, "data_type"),
        ({"filter": "status"}, "true or false"),
        ({"filter": "status = max(status)"}, "one row at a time"),
        ({"filter": "status IN (SELECT status FROM read_csv('in.csv'))"}, "no subquery, file"),
    ],
)
def test_refusals(refusal, options, expected):
    assert expected in refusal(ORDERS, **{"destination": "out.parquet", **options})


def test_a_filter_copes_with_chunks_in_which_a_column_is_empty(load):
    chunks = [{"n": 11, "t": "ab"}, {"n": "", "t": "ab"}], [{"n": "", "t": None}], [{"x": 1}]
    loaded = load(*chunks, filter="n > 10 AND t LIKE 'a%'")
    assert (loaded.keywords("n"), loaded.report.dropped) == ([["11"]], 3)


@pytest.mark.parametrize(
    ("value", "default", "filled"),
    [(1, 0, 0), (1, "none", "none"), (True, False, False), (date(2024, 3, 5), date.min, date.min)],
)
def test_a_default_keeps_the_sources_type_where_it_can(load, value, default, filled):
    facets = {"v": {"default_value": default}}
    loaded = load([{"v": value}, {"v": None}], facets=facets, destination="out.parquet")
    assert loaded.table["v"][1] == filled


def test_a_decimal_without_a_scale_keeps_every_digit(table):
    result = table("v\n1.5\n0.12345678901234567890\n", facets={"v": {"data_type": "decimal"}}).table
    assert result["v"].to_list() == [Decimal("1.5"), Decimal("0.12345678901234567890")]


@pytest.mark.parametrize(
    "options",
    [
        {"lower_snake": True},
        {"rename_columns": ["Order ID=order_id"]},
        {"facets": {"Order ID": {"name": "order_id"}}},
    ],
)
def test_a_key_may_go_by_its_delivered_name(load, options):
    text = "Order ID,n\n1,a\n,b\n"
    loaded = load(text, destination="out.parquet", key=["order_id"], **options)
    assert loaded.table["order_id"].to_list() == ["1"]
    assert loaded.reasons == ["the key is empty"]
