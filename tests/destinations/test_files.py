"""CSV, TSV and Parquet files."""

import csv
import os
import signal
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from dataloader import ConfigError, LoadError
from dataloader.destinations.files import parquet
from dataloader.frames import chunk_from_rows
from dataloader.run import reading
from dataloader.values import to_json
from tests.destinations.tables import break_off, load

FILES = ["out.csv", "out.tsv", "out.parquet"]


def read(name):
    if name.endswith("parquet"):
        frame = pl.read_parquet(name)
        return [frame.columns, *([str(cell or "") for cell in row] for row in frame.rows())]
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith("tsv") else ","))


@pytest.mark.parametrize("name", FILES)
def test_columns_may_come_go_and_change_type(name):
    load(name, [{"^a$": 1, "*": "x"}], [{"^a$": "2b", 'q"\n,': date(2024, 1, 2)}], [{"^a$": 3}])
    assert read(name) == [
        ["^a$", "*", 'q"\n,'],
        ["1", "x", ""],
        ["2b", "", "2024-01-02"],
        ["3", "", ""],
    ]


@settings(max_examples=40)
@given(st.lists(st.text(" a,\t\"\r\n\0é='", min_size=1) | st.none(), min_size=1, max_size=5))
def test_raw_cells_come_back_as_they_were(cells):
    for name in ("out.csv", "out.tsv"):
        load(name, [{"v": cell} for cell in cells], raw_cells=True)
        assert read(name) == [["v"], *([cell or ""] for cell in cells)]


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", " =1"]
    numbers = ["-5", "-1.5e3", -7, -0.5, Decimal("-0.10")]
    load("out.csv", [{"=head": cell, "n": -1} for cell in formulas + numbers])
    assert read("out.csv") == [
        ["'=head", "n"],
        *([f"'{cell}", "-1"] for cell in formulas),
        *([str(cell), "-1"] for cell in numbers),
    ]


def test_parquet_has_the_narrowest_type_that_holds_every_value():
    noon = datetime(2024, 1, 2, 12)
    columns = {
        "int": (None, 1, pl.Int64),
        "float": (1, 0.5, pl.Float64),
        "decimal": (Decimal("1.5"), Decimal("10.125"), pl.Decimal(38, 3)),
        "huge": (1, 2**70, pl.Decimal(38, 0)),
        "instant": (noon.replace(tzinfo=UTC), None, pl.Datetime("us", "UTC")),
        "moment": (noon, noon, pl.Datetime("us")),
        "time": (time(1, 2, 3, 4), None, pl.Time),
        "length": (timedelta(hours=-100), None, pl.Duration("us")),
        "bytes": (b"\0\xff", None, pl.Binary),
        "list": (["a"], None, pl.List(pl.String)),
        "never": (None, None, pl.String),
    }
    rows = [{name: cells[n] for name, cells in columns.items()} for n in (0, 1)]
    load("out.parquet", rows[:1], rows[1:])
    frame = pl.read_parquet("out.parquet")
    assert frame.schema == {name: cells[2] for name, cells in columns.items()}
    assert frame.to_dicts() == rows


CELLS = [
    *(None, 1, 2**70, 0.5, 3.4567891234567e-05, Decimal("0.10"), "=x", "", 'a\r\n"', True),
    *(date(2024, 1, 2), [], [1], [0.5, None], [Decimal("1.50")], ["a"], [{"a": 1}], [[1]]),
]


@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from(["^a$", "*"]), st.sampled_from(CELLS)), max_size=4))
def test_a_file_begun_in_another_form_ends_the_same(rows):
    rows = [{"id": number, "n": -1} | row for number, row in enumerate([*rows, {}])]
    batches = [chunk_from_rows([row]).rows for row in rows]
    load("whole.parquet", *batches)
    load("whole.csv", rows)
    with patch.object(parquet, "_SAMPLE_BYTES", 0), patch.object(reading, "_SMALL_BYTES", 0):
        load("begun.parquet", *batches)
        load("begun.csv", *batches)
    assert_frame_equal(pl.read_parquet("begun.parquet"), pl.read_parquet("whole.parquet"))
    assert Path("begun.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_a_late_type_leaves_nothing_of_the_file_that_was_begun(monkeypatch):
    monkeypatch.setattr(parquet, "_SAMPLE_BYTES", 500_000)
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 300_000)
    numbers = pl.DataFrame({"v": range(200_000)})
    load("out.parquet", *numbers.iter_slices(50_000), [{"v": "x"}])
    assert pl.read_parquet("out.parquet")["v"].to_list() == [*map(str, range(200_000)), "x"]


@pytest.mark.parametrize(
    ("lists", "dtype"),
    [
        ([[], [1, None], None, [2]], pl.List(pl.Int64)),
        ([[1], [0.5692038748222122, 3.4567891234567891e-05, 2], [1e-07]], pl.List(pl.Float64)),
        ([[Decimal("0.10")], [], [Decimal("12.340")]], pl.List(pl.Decimal(38, 3))),
        ([[True], [None, False]], pl.List(pl.Boolean)),
        ([["a"], ['",', "", None, "null"]], pl.List(pl.String)),
        *(([[1], other], pl.String) for other in (["a"], [[1]], [{"a": 1}], 1)),
        ([[["a", "b"], None], [["c"]]], pl.String),
    ],
)
def test_lists_of_one_kind_reach_parquet_as_lists(lists, dtype):
    rows = [{"id": 1, "v": one} for one in lists]
    for batches in ([rows], [chunk_from_rows([row]).rows for row in rows]):
        load("out.parquet", *batches)
        column = pl.read_parquet("out.parquet")["v"]
        assert column.dtype == dtype
        assert column.to_list() == (list(map(to_json, lists)) if dtype == pl.String else lists)


def test_a_value_that_fits_only_the_final_type_is_written():
    moment = datetime(2024, 3, 31, 2, 30)  # does not exist in that zone
    first = [{"v": moment}, {"v": moment.replace(tzinfo=UTC)}]
    with pytest.raises(LoadError, match="does not fit"):
        load("out.parquet", first, timezone="Europe/Berlin")
    load("out.parquet", first, [{"v": "x"}], timezone="Europe/Berlin")
    assert pl.read_parquet("out.parquet")["v"][0] == moment.isoformat()


def test_parquet_takes_text_for_numbers_that_no_type_holds():
    load("out.parquet", [{"a": 2**53 + 1, "b": 10**40}], [{"a": 0.5, "b": 1}])
    assert pl.read_parquet("out.parquet").rows() == [(str(2**53 + 1), str(10**40)), ("0.5", "1")]


@pytest.mark.parametrize("name", FILES)
def test_only_a_complete_read_with_rows_replaces_a_file(name):
    load(name, [{"id": 1}, {"id": 2}])
    for batches, options in [
        ([[{"id": 3}], break_off], {}),
        ([[]], {}),
        ([[{"id": 3}]], {"limit": 1}),
        ([[{"id": 3}]], {"incremental_column": "id", "mode": "replace"}),
        ([[{"id": 3}]], {"key": ["id"], "mode": "upsert"}),
    ]:
        with pytest.raises(LoadError):
            load(name, *batches, **options)
        assert read(name) == [["id"], ["1"], ["2"]]
    assert sorted(os.listdir()) == ["meta", name]
    load(name, [], allow_empty=True)
    assert read(name) == [["id", "v"]]


@pytest.mark.parametrize("name", FILES)
def test_changed_only_writes_every_row(name):
    for last in "ab":
        load(name, [{"id": 1, "v": "a"}, {"id": 2, "v": last}], changed_only=True, key=["id"])
    assert read(name) == [["id", "v"], ["1", "a"], ["2", "b"]]


def test_a_full_temporary_folder_is_named_and_leaves_the_file(monkeypatch):
    name = "out.parquet"
    load(name, [{"id": 1}])
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "w+b"))
    with pytest.raises(LoadError, match=r"No space left.* TMPDIR"):
        load(name, [{"id": 2}])
    assert (read(name), sorted(os.listdir())) == ([["id"], ["1"]], ["meta", name])


def test_items_added_to_a_file_without_a_last_line_break_get_their_own_line(write):
    write("out.jsonl", '{"id": "0"}')
    load("out.jsonl", [{"id": 1}], map_id="id", incremental_column="id")
    assert pl.read_ndjson("out.jsonl")["id"].to_list() == ["0", "1"]


def test_an_incremental_load_adds_to_a_csv_file_and_is_refused_for_parquet():
    for count in (1, 2, 2):
        load("out.csv", [{"id": n, "-v": "a"} for n in range(count)], incremental_column="id")
    assert read("out.csv") == [["id", "'-v"], ["0", "a"], ["1", "a"]]
    with pytest.raises(ConfigError, match="only be replaced"):
        load("out.parquet", [{"id": 1}], incremental_column="id")


def test_append_follows_the_header_that_is_there(write):
    write("out.csv", "\ufeffb,c,a\r\n1,2,3")
    load("out.csv", [{"a": "x", "b": "y"}], mode="append")
    assert Path("out.csv").read_bytes().endswith(b"\r\n1,2,3\r\ny,,x\r\n")
    with pytest.raises(ConfigError, match="lacks 'd'"):
        load("out.csv", [{"d": 1}], mode="append")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_kill_during_a_replace_leaves_the_old_file(name, cli, write):
    plugin = """
import os
from dataloader import DataSource

class Doomed(DataSource):
    def getSchema(self):
        return ["id"]

    def getDataBatch(self, batch_size):
        yield [{"id": 7}]
        # Dies once the new file is written, just before it takes the place of the old.
        os.replace = lambda *_: os.kill(os.getpid(), 9)
"""
    load(name, [{"id": 1}])
    cli("--source-script", write("doomed.py", plugin), "--destination", name, code=-signal.SIGKILL)
    assert read(name) == [["id"], ["1"]]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("how", [{"changed_only": True}, {"incremental_column": "id"}])
def test_a_plain_job_that_turns_incremental_adds_no_copies(name, how):
    options = {"map_id": "id", **({"mode": "append"} if name == "out.csv" else {})}
    load(name, [{"id": 1}, {"id": 2}], **options)
    for _ in range(2):
        load(name, [{"id": 1}, {"id": 2}, {"id": 3}], **options, **how)
        assert len(Path(name).read_text().splitlines()) == 3 + (name == "out.csv")


def test_added_rows_end_as_the_file_s_lines_do():
    Path("out.csv").write_bytes(b"id\r\n1\r\n")
    load("out.csv", [{"id": 2}], mode="append")
    assert Path("out.csv").read_bytes() == b"id\r\n1\r\n2\r\n"


def test_a_trial_before_a_job_turns_incremental_adds_no_copies_later():
    rows, options = [{"id": 1}, {"id": 2}], {"key": "id", "mode": "append", "table": "t"}
    load("sqlite:///out.db", rows, **options)
    load("sqlite:///out.db", rows, **options, changed_only=True, limit=1)
    report = load("sqlite:///out.db", rows, **options, changed_only=True)
    assert report.delivered == 0
