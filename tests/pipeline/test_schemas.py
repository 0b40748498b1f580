import enum
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import marshmallow
import polars as pl
import pytest
from marshmallow import Schema, fields

from dataloader import ConfigError, LoadError, Pipeline


@pytest.fixture
def run(write):
    def run(text, schema, **options):
        pipeline = Pipeline("p", **options).extract(write("a.csv", text)).schema(schema)
        return pipeline.load("o.parquet").run(), pl.read_parquet("o.parquet")

    return run


def test_field_types_follow_from_the_schema_even_without_values(write, query):
    kinds = ["String", "Integer", "Float", "Decimal", "Boolean", "Date", "DateTime"]
    schema = Schema.from_dict(
        {kind: getattr(fields, kind)() for kind in kinds} | {"Decimal": fields.Decimal(places=2)}
    )
    write("a.csv", ",".join(kinds) + "\nx,,,,,,\n")
    Pipeline("p").extract("a.csv").schema(schema).load("o.parquet").run()
    assert [dtype.base_type() for dtype in pl.read_parquet("o.parquet").dtypes] == [
        *(pl.String, pl.Int64, pl.Float64, pl.Decimal, pl.Boolean, pl.Date, pl.Datetime)
    ]


def test_fields_are_renamed_hidden_added_and_filled(run):
    class Row(Schema):
        code = fields.String(data_key="Art.-Nr", attribute="article")
        secret = fields.String(load_only=True)
        count = fields.Integer(load_default=1)
        twice = fields.Function(lambda row: row["count"] * 2)
        size = fields.Enum(enum.Enum("Size", "small large"))
        sold_at = fields.DateTime()

    text = "art.-nr,secret,count,size,Sold At,other\n007,s,,small,2024-01-01T12:00,x\n"
    _, frame = run(text, Row(), timezone="Europe/Zurich")
    time = datetime(2024, 1, 1, 11, tzinfo=UTC)
    expected = {"article": "007", "count": 1, "twice": 2, "size": "small", "sold_at": time}
    assert frame.to_dicts() == [expected]


def test_hooks_may_reject_drop_and_make_objects(run):
    @dataclass
    class Span:
        low: int
        high: int

    class Row(Schema):
        low = fields.Integer(required=True)
        high = fields.Integer(required=True)

        @marshmallow.validates_schema
        def ordered(self, row, **_):
            if row["low"] > row["high"]:
                raise marshmallow.ValidationError("low is above high")

        @marshmallow.post_load
        def make(self, row, **_):
            return Span(**row) if row["low"] else None

    report, frame = run("low,high\n1,2\n3,2\n0,1\nx,\n", Row)
    assert (frame.rows(), report.dropped) == ([(1, 2)], 1)
    assert [one.partition("a.csv, ")[2] for one in report.details["rejects"]] == [
        "line 3: low is above high",
        "line 5, column 'low': 'x': Not a valid integer. Also 'high': Field may not be null.",
    ]


def test_a_schema_may_keep_unknown_columns(run):
    schema = Schema.from_dict({"n": fields.Integer()})(unknown=marshmallow.INCLUDE)
    assert run("n,zip\n1,007\n", schema)[1].rows() == [(1, "007")]


@pytest.mark.parametrize("required", [True, False])
def test_a_missing_column_is_refused_before_any_row(run, required):
    with pytest.raises(ConfigError, match=r"column 'total'.*Did you mean 'totl'"):
        run("totl\n1\n", Schema.from_dict({"total": fields.Integer(required=required)}))


def test_a_fault_in_a_hook_names_the_row_and_the_line(run):
    schema = Schema.from_dict({"n": fields.Function(deserialize=lambda text: 1 / int(text))})
    with pytest.raises(LoadError, match=r"a.csv, line 3: .*ZeroDivisionError"):
        run("n\n1\n0\n", schema)
    assert not Path("o.parquet").exists()


def test_a_changed_schema_is_a_change(run):
    schemas = [{"n": fields.Integer()}, {"n": fields.Integer()}, {"n": fields.Float()}]
    statuses = [run("n\n1\n", Schema.from_dict(one))[0].status for one in schemas]
    assert statuses == ["success", "unchanged", "success"]


def test_something_else_is_no_schema(run):
    with pytest.raises(ConfigError, match="marshmallow schema, not list"):
        run("n\n1\n", ["n"])


def test_a_date_order_is_kept_for_a_schema_before_a_transform(write):
    pipeline = Pipeline("p").extract("a.csv").schema({"day": {"data_type": "date"}})
    pipeline.transform(lambda frame: frame.select(pl.col("day").dt.month())).load("o.csv")
    write("a.csv", "day\n01/02/2024\n")
    with pytest.raises(ConfigError, match="--date-order"):
        pipeline.run()
    write("a.csv", "day\n31/01/2024\n")
    pipeline.run()
    write("a.csv", "day\n01/02/2024\n")
    pipeline.run()
    assert Path("o.csv").read_text() == "day\n2\n"
