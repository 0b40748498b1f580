import gzip
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import dataloader
from tests.files.loading import chunks, failure, ids, rows
from tests.sources.command import loaded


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


@pytest.mark.parametrize("count", [0, 1000, 40_000, 45_678])
def test_rows_come_in_small_numbered_chunks(count):
    pl.select(id=pl.int_range(1, count + 1)).write_parquet("a.parquet", row_group_size=27_000)
    found = chunks("a.parquet")
    assert found[0].rows.columns == ["id"]
    assert max(map(len, found)) <= 20_000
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


ID = "550e8400-e29b-41d4-a716-446655440000"


def from_duckdb(query, options=""):
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.sql(f"COPY ({query}) TO 'a.parquet' (FORMAT parquet {options})")
    return "--source-file", "a.parquet"


def test_the_types_of_duckdb(cli):
    cells = {
        f"'{ID}'::UUID": ID,
        f"[MAP {{'k': '{ID}'::UUID}}]": f'[{{"k":"{ID}"}}]',
        "INTERVAL '14 months 2 days 3.5 seconds'": "P14M2DT3.5S",
        "[INTERVAL 1 DAY]": '["P0M1DT0S"]',
        "{a: 1, b: ['x']}::VARIANT": '{"a":1,"b":["x"]}',
        "'POINT(1 2)'::GEOMETRY": "AQEAAAAAAAAAAADwPwAAAAAAAABA",
        "'infinity'::TIMESTAMPTZ": "infinity",
        "['-infinity'::DATE, DATE '2024-01-02']": '["-infinity","2024-01-02"]',
        "[TIMESTAMP '290000-01-02 03:04:05']": '["+290000-01-02T03:04:05"]',
    }
    columns = ", ".join(f"{cell} AS c{number}" for number, cell in enumerate(cells))
    [row] = loaded(cli, *from_duckdb(f"SELECT {columns}", ", GEOPARQUET_VERSION 'V2'"))
    assert list(row.values()) == list(cells.values())


def test_the_end_of_a_day_is_a_time():
    from_duckdb("FROM (VALUES (TIME '24:00', [TIME '24:00']), (TIME '01:02', NULL)) t(a, b)")
    found = [list(row.values()) for row in rows("a.parquet")]
    assert found == [["24:00:00", ["24:00:00"]], [time(1, 2), None]]


def test_the_end_of_a_day_within_a_map():
    end = "TIME '24:00'"
    from_duckdb(f"SELECT MAP {{'a': {end}}}, [MAP {{{end}: [1.5]}}], MAP {{'b': 1}}")
    [found] = rows("a.parquet")
    assert list(found.values()) == [{"a": "24:00:00"}, [{"24:00:00": [1.5]}], {"b": 1}]


def test_null_arrays_of_duckdb():
    pair = "IF(i = 25000, NULL, [i, 0])::INT[2]"
    from_duckdb(f"SELECT {pair} AS pair FROM range(30000) t(i)", ", ROW_GROUP_SIZE 8192")
    found = pl.concat(dataloader.read("a.parquet"))["pair"].to_list()
    assert found == [None if i == 25000 else [i, 0] for i in range(30000)]


@pytest.mark.parametrize(("place", "byte"), [(5, 2), (47, 0), (66, 3)])
def test_pages_on_which_the_library_panics_fail_plainly(write, capfd, place, byte):
    table = pa.table({"id": [1, None, 2, 3] * 3})
    pq.write_table(table, "a.parquet", compression="none", write_statistics=False)
    content = bytearray(Path("a.parquet").read_bytes())
    content[place] = byte
    with pytest.raises(dataloader.LoadError, match="damaged"):
        list(dataloader.read(write("a.parquet", bytes(content))))
    assert not capfd.readouterr().err


def test_variants_of_mixed_kinds():
    cells = {
        "true": True,
        "-70000": -70000,
        "1.50": Decimal("1.50"),
        "0.5::DOUBLE": 0.5,
        "repeat('é', 70)": "é" * 70,
        "DATE '2024-01-02'": date(2024, 1, 2),
        "TIMESTAMPTZ '2024-01-02 03:04:05+00'": datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
        f"'{ID}'::UUID": ID,
        "'ab'::BLOB": b"ab",
        "range(300)": list(range(300)),
        "{b: {c: NULL}, a: ['x']}": {"a": ["x"], "b": {"c": None}},
        "NULL": None,
    }
    from_duckdb(f"FROM (VALUES {', '.join(f'(({cell})::VARIANT)' for cell in cells)}) t(v)")
    assert [row["v"] for row in rows("a.parquet")] == list(cells.values())


def test_the_row_groups_count_and_not_the_footer(cli, write):
    pq.write_table(pa.table({"id": range(1, 7)}), "a.parquet")
    content = Path("a.parquet").read_bytes()
    six_rows_then_one_group = b"\x16\x0c\x19\x1c"
    write("a.parquet", content.replace(six_rows_then_one_group, b"\x16\x00\x19\x1c", 1))
    assert pq.read_metadata("a.parquet").num_rows == 0
    assert len(loaded(cli, "--source-file", "a.parquet")) == 6


def written(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)
    return path


def test_spark_s_own_files_are_left_out(write):
    written("sales/part-0.parquet", id=[1]), written("sales/_extra.parquet", id=[2])
    written("sales/_temporary/0/part-1.parquet", id=[3]), write("sales/_SUCCESS", "")
    assert ids("sales/**", source_type="parquet") == ["2", "1"]


def test_a_folder_s_value_may_have_a_question_mark():
    written("topic=why?/year=2024/a.parquet", id=[1])
    assert rows("topic=why?/year=2024/a.parquet") == [{"id": 1, "topic": "why?", "year": "2024"}]


def test_the_same_bytes_in_another_partition_are_other_rows():
    for day in (1, 2):
        file = written(f"day={day}/a.parquet", sku=[7])
        report = dataloader.load(
            source_file=file, job_id="a", key=["day", "sku"], changed_only=True
        )
        assert report.delivered == 1


def test_pandas_keeps_its_index_and_periods():
    import pandas as pd

    height = 30_000
    periods = {unit: pd.period_range("1969-11-30", periods=4, freq=unit) for unit in "YQMD"}
    frame = pd.DataFrame({"no": range(1001, 1001 + 2 * height, 2), "n": 1}).set_index("no")
    frame.to_parquet("a.parquet")
    assert [row["no"] for row in rows("a.parquet")] == list(frame.index)

    frame = pd.DataFrame(periods).shift()
    frame.to_parquet("b.parquet")
    texts = frame[1:].astype(str).to_dict("records")
    assert rows("b.parquet") == [dict.fromkeys(periods), *texts]
