from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from dataloader import ConfigError, LoadError, load, read


def test_text_stays_text_and_no_state_is_kept(write):
    (frame,) = read(source_file=write("a.csv", "zip,region\n00420,NA\n,x\n"))
    assert frame.rows() == [("00420", "NA"), (None, "x")]
    assert not Path("meta").exists()


def test_an_unreadable_row_is_raised_or_handed_over(write):
    write("a.csv", "a,b\n1,2\n3,4,5\n6,7\n")
    with pytest.raises(LoadError, match=r"a\.csv, line 3.*on_reject"):
        list(read("a.csv"))
    rejects = []
    assert pl.concat(read("a.csv", on_reject=rejects.append)).height == 2
    assert [reject.text.strip() for reject in rejects] == ["3,4,5"]


def test_a_row_that_a_plugin_rejects_last_is_not_lost(rows_source):
    class Picky(rows_source):
        def getDataBatch(self, batch_size):
            yield self.rows
            self.rejectRow({"n": 2}, "too big")

    with pytest.raises(LoadError, match="too big"):
        list(read(Picky([{"n": 1}])))


def test_rows_are_typed_shaped_and_limited(write):
    write("a.csv", "n,x\n1.50,a\n2,b\n3,c\n4,d\n")
    facets = {"n": {"data_type": "decimal"}}
    frames = read("a.csv", facets=facets, filter="x <> 'b'", drop_columns="x", limit=3)
    assert pl.concat(frames).rows() == [(Decimal("1.50"),), (Decimal(3),)]


def test_loose_values_get_ordinary_types(rows_source):
    (frame,) = read(rows_source([{"a": 1, "b": 1}, {"a": 2.5, "b": "1b"}]))
    assert frame.rows() == [(1.0, "1"), (2.5, "1b")]


def test_a_source_without_rows_gives_its_columns(write):
    assert [frame.columns for frame in read(write("a.csv", "a,b\n"))] == [["a", "b"]]


def test_stopping_early_disconnects(rows_source):
    source = rows_source([{"n": 1}] * 3000)
    for _ in read(source):
        assert source.is_open
        break
    assert not source.is_open


def test_options_of_a_destination_are_refused():
    with pytest.raises(ConfigError, match="takes no `destination`"):
        read("a.csv", destination="b.csv")


def test_paths_may_come_from_glob():
    Path("a.csv").write_text("a\n1\n")
    assert pl.concat(read(Path().glob("*.csv"))).rows() == [("1",)]


def test_rows_in_place_of_a_source_are_refused_by_name():
    with pytest.raises(ConfigError, match="not a list"):
        load([{"a": 1}], destination="o.csv")
