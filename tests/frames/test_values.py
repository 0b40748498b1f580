import math
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing.parametric import series

from dataloader.formats.spreadsheet import as_text, from_text
from dataloader.frames import (
    chunk_from_rows,
    distinct_names,
    row_texts,
    to_column,
    to_rows,
    to_text,
)
from dataloader.values import encode

SCALARS = [
    st.text(),
    st.integers(),
    st.floats(allow_nan=False),
    st.booleans(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.binary(),
    st.uuids(),
    st.lists(st.text()),
    st.dictionaries(st.text(), st.integers() | st.lists(st.none() | st.booleans())),
]
ANY = st.one_of(st.none(), *SCALARS)
COLUMNS = st.one_of(*(st.lists(st.none() | kind, min_size=1) for kind in [*SCALARS, ANY]))


@given(COLUMNS)
def test_a_column_gives_back_its_values_and_their_texts(values):
    back = [row["c"] for row in to_rows(chunk_from_rows([{"c": one} for one in values]).rows)]
    assert back == values
    assert list(map(type, back)) == list(map(type, values))
    assert to_text(to_column("c", values)).to_list() == [encode(one)[1] for one in values]


@given(st.lists(st.dictionaries(st.sampled_from(["a", "*", "^b$"]), ANY), min_size=1))
def test_a_row_s_text_does_not_depend_on_its_neighbours(rows):
    together = row_texts(chunk_from_rows(rows).rows).to_list()
    assert together == [row_texts(chunk_from_rows([row]).rows)[0] for row in rows]


def test_a_row_that_no_frame_can_hold_is_listed_as_unreadable():
    chunk = chunk_from_rows([{"a": "\ud800"}, {"a": math.inf}], first_number=5)
    assert [(row.number, row.column) for row in chunk.unreadable] == [(5, "a")]
    assert list(chunk.numbers) == [6]


@given(st.lists(st.sampled_from(["a", "a_2", "", " ", "column_1"])))
def test_names_become_distinct_and_the_first_keeps_its_own(names):
    distinct = distinct_names(names)
    assert len(set(distinct)) == len(names)
    assert all(distinct[names.index(name)] == name for name in names if name.strip())


@given(st.text("'=+-@\t\r 1a."))
def test_the_formula_guard_can_be_undone(text):
    guarded = pl.DataFrame({"c": [text]}).select(as_text(pl.col("c")))
    assert not guarded.item().startswith(("=", "@", "\t", "\r"))
    assert from_text(guarded.item()) == text


@pytest.mark.parametrize(
    "entries", [[chr(code) for code in (*range(0xD800), 0x1F600)], [-(2**63), 7], [True, False]]
)
def test_a_list_has_the_same_text_by_column_as_alone(entries):
    lists = [entries, None, [], [None], entries[:1]]
    column = pl.Series("^c$", lists)
    for part in (column, column[1:3], pl.concat([column, column])):
        assert to_text(part).to_list() == [encode(one)[1] for one in part.to_list()]


LEAVES = st.sampled_from(
    [
        *(pl.Int8, pl.UInt32, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Binary, pl.Null),
        *(pl.Date, pl.Time, pl.Datetime("us"), pl.Datetime("ms", "UTC"), pl.Decimal(9, 2)),
        *map(pl.Duration, ("ms", "us", "ns")),
    ]
)
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        inner.map(pl.List)
        | st.dictionaries(st.sampled_from(["a", '"', "é", "^a$"]), inner, min_size=1).map(pl.Struct)
    ),
    max_leaves=4,
)


@given(NESTED.flatmap(lambda dtype: series(dtype=pl.List(dtype), max_size=4)))
def test_a_nested_value_has_the_same_text_by_column_as_alone(column):
    for part in (column, column[1:], pl.concat([column, column])):
        assert to_text(part).to_list() == [encode(one)[1] for one in part.to_list()]


@given(st.lists(st.none() | st.timedeltas(timedelta(-9999), timedelta(9999))))
def test_a_duration_has_the_same_text_by_column_as_alone(lengths):
    column = pl.Series(lengths, dtype=pl.Duration("us"))
    assert to_text(column).to_list() == [encode(one)[1] for one in lengths]
