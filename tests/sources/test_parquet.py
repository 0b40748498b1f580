import gzip
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import dataloader
from dataloader_sources import parquet
from tests.files.loading import chunks, failure, ids, rows


def test_values_keep_their_types(write):
    frame = pl.DataFrame(
        {
            "id": pl.Series([2**64 - 1, 1], dtype=pl.UInt64),
            "price": [Decimal("0.12345678901234567890"), None],
            "at": [datetime(2024, 1, 2, 3, 4, 5, 6, UTC), None],
            "day": [date(2024, 1, 2), None],
            "tags": [["a", "b"], []],
            "^.*$": ["", None],
            "raw": [b"\0\xff", None],
        }
    )
    frame.write_parquet("a[1].parquet")
    assert rows("a[1].parquet") == frame.to_dicts()
    dataloader.load(source_file="a[1].parquet", destination="copy.parquet")
    assert_frame_equal(pl.read_parquet("copy.parquet"), frame)


def test_structs_get_dotted_names():
    kind = pl.Series(["x", "y"], dtype=pl.Categorical)
    frame = pl.DataFrame({"a.b": [0, 0], "a": [{"b": 1, "c": {"d": 2}}, None], "kind": kind})
    frame.write_parquet("a.parquet")
    assert rows("a.parquet") == [
        {"a.b": 0, "a.b_2": 1, "a.c.d": 2, "kind": "x"},
        {"a.b": 0, "a.b_2": None, "a.c.d": None, "kind": "y"},
    ]


def test_types_that_polars_lacks_keep_their_values():
    moment, id = datetime(2024, 1, 2, 3, 4, tzinfo=UTC), uuid.UUID(int=12345)
    columns = {
        "zoned": pa.array([moment], pa.timestamp("us", "+05:30")),
        "wide": pa.array([Decimal("1" * 45 + ".50")], pa.decimal256(50, 2)),
        "id": pa.array([id.bytes], pa.uuid()),
        "json": pa.array(["{}"], pa.json_()),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    expected = {"zoned": moment, "wide": "1" * 45 + ".50", "id": str(id), "json": "{}"}
    assert rows("a.parquet") == [expected]


def test_far_times_from_spark():
    times = [
        datetime.min,
        datetime(1816, 1, 2),
        datetime(2024, 1, 2, 3, 4, 5, 6),
        datetime.max,
        None,
    ]
    table = pa.table({"at": times})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter("a.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    assert [row["at"] for row in rows("a.parquet")] == times


def test_names_are_never_patterns():
    pl.DataFrame([{"^a$": {"^b$": {"*": 1}}}]).write_parquet("a.parquet")
    assert rows("a.parquet") == [{"^a$.^b$.*": 1}]


def test_partition_folders_become_columns():
    for id, folder in enumerate(("city=New%20York", "city=__HIVE_DEFAULT_PARTITION__")):
        pl.DataFrame({"id": [id]}).write_parquet(f"t/zip=00420/{folder}/a=b.parquet", mkdir=True)
    assert rows("t/**/*.parquet") == [
        {"id": 0, "zip": "00420", "city": "New York"},
        {"id": 1, "zip": "00420", "city": None},
    ]


def test_a_file_without_rows_keeps_its_columns():
    schema = {
        "a": pl.Decimal(9, 2),
        "b": pl.List(pl.String),
        "c": pl.Datetime("us", "UTC"),
        "d": pl.Null,
    }
    pl.DataFrame(schema={**schema, "e": pl.Struct({"f": pl.Categorical})}).write_parquet(
        "a.parquet"
    )
    assert chunks("a.parquet")[0].rows.schema == {**schema, "e.f": pl.String}


@pytest.mark.parametrize("count", [0, 1000, 1150, 2345])
def test_rows_come_in_small_numbered_chunks(monkeypatch, count):
    monkeypatch.setattr(parquet, "_MOST_ROWS", 50)
    pl.select(id=pl.int_range(1, count + 1)).write_parquet("a.parquet", row_group_size=700)
    found = chunks("a.parquet")
    assert found[0].rows.columns == ["id"]
    assert max(map(len, found)) <= 50
    assert [id for chunk in found for id in chunk.rows["id"]] == list(range(1, count + 1))
    assert all(list(chunk.numbers) == chunk.rows["id"].to_list() for chunk in found)


def test_a_compressed_or_piped_file(write, cli):
    pl.DataFrame({"id": [1]}).write_parquet("a.parquet")
    content = Path("a.parquet").read_bytes()
    assert ids(write("b.parquet.gz", gzip.compress(content))) == ["1"]
    assert cli("--source-type", "parquet", "--json", stdin=content).json["delivered"] == 1


@pytest.mark.parametrize("kept", [0, 3, 50, -1])
def test_a_truncated_file_is_a_failure(write, kept):
    pl.DataFrame({"id": range(100)}).write_parquet("a.parquet")
    assert "truncated" in failure(write("a.parquet", Path("a.parquet").read_bytes()[:kept]))
