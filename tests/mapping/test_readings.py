import polars as pl
import pytest

from dataloader.frames import Chunk

DATES = {"v": {"data_type": "datetime"}}
FLOATS = {"v": {"data_type": "float"}}
APRIL_3, MARCH_4 = ["2024-04-03T00:00:00"], ["2024-03-04T00:00:00"]


def chunk(*cells, **keys):
    return Chunk(pl.DataFrame({"v": cells}, schema={"v": pl.String}), **keys)


@pytest.mark.parametrize(("evidence", "first"), [("25/04/2024", APRIL_3), ("4/25/24", MARCH_4)])
def test_a_later_chunk_decides_and_the_order_is_kept(load, evidence, first):
    chunks = chunk("03/04/2024"), chunk(), chunk("2020-01-01"), chunk(evidence), chunk("3/4/2024")
    assert load(*chunks, facets=DATES).keywords("v") == [
        first,
        ["2020-01-01T00:00:00"],
        ["2024-04-25T00:00:00"],
        first,
    ]


def test_without_evidence_the_run_stops_and_names_the_setting(refusal):
    message = refusal("v\n01/01/2024\n03/04/2024\n", facets=DATES)
    assert all(part in message for part in ("line 3", "'03/04/2024'", "'v'", "--date-order"))
    assert "--decimal-mark" in refusal('v\n"1,234"\n', facets=FLOATS)


def test_settings_decide(load):
    assert load("v\n03/04/2024\n", facets=DATES, date_order="month-first").keywords("v") == [
        MARCH_4
    ]
    assert load("v\n1.234\n", facets=FLOATS, decimal_mark="comma").keywords("v") == [[1234]]
    facets = {"v": {"data_type": "float", "decimal_mark": "point"}}
    assert load("v\n1.234\n", facets=facets, decimal_mark="comma").keywords("v") == [[1.234]]


def test_the_job_remembers_but_todays_evidence_comes_first(load):
    load("v\n25/04/2024\n", facets=DATES)
    assert load("v\n03/04/2024\n", facets=DATES).keywords("v") == [APRIL_3]
    assert load("v\n03/04/2024\n04/25/2024\n", facets=DATES).keywords("v")[0] == MARCH_4


def test_each_input_is_settled_on_its_own(load):
    silent = chunk("03/04/2024", origin="a.csv")
    european = chunk("03/04/2024", "25/04/2024", origin="b.csv")
    american = chunk("03/04/2024", origin="c.csv"), chunk("04/25/2024", origin="c.csv")
    values = load(silent, european, *american, facets=DATES).keywords("v")
    assert [values[0], values[1], values[3]] == [APRIL_3, APRIL_3, MARCH_4]


def test_one_slip_is_rejected(load):
    loaded = load(chunk("04/25/2024", *["25/04/2024"] * 20, "03/04/2024"), facets=DATES)
    assert loaded.keywords("v")[-1] == APRIL_3
    assert loaded.reasons == [
        "'04/25/2024' can only be read month first, but the column is read day first"
    ]


def test_a_column_written_both_ways_gives_no_guess(load):
    loaded = load(chunk("25/04/2024"), chunk("04/25/2024", "03/04/2024"), facets=DATES)
    assert loaded.keywords("v") == [["2024-04-25T00:00:00"]]
    assert "two readings" in loaded.reasons[1]


def test_conventions(load):
    assert load(chunk("03.04.2024"), facets=DATES).keywords("v") == [APRIL_3]
    assert load(chunk("1.234"), facets=FLOATS).keywords("v") == [[1.234]]
    assert load(chunk("1,234"), facets={"v": {"data_type": "int"}}).keywords("v") == [[1234]]


def test_no_convention_where_the_input_speaks_against_it(refusal):
    assert "'1.234'" in refusal(chunk("1.234", decimal_comma_likely=True), facets=FLOATS)
    assert "'1.234'" in refusal([{"v": "1.234", "w": "2,5"}], facets={"?": FLOATS["v"]})
    assert "'1,000'" in refusal(chunk("1,000"), facets={"v": {"data_type": "int"}})


def test_a_limited_run_looks_past_its_limit(load):
    assert load("v\n03/04/2024\n25/04/2024\n", facets=DATES, limit=1).keywords("v") == [APRIL_3]


@pytest.mark.parametrize(
    ("files", "days"),
    [
        (["25/04/2024", "26/04/2024\nsoon"], ["04-25", "04-26"]),
        (["25/04/2024", "04/26/2024"], ["04-25", "04-26"]),
        (["3/4/2024\n25/4/2024", "3/4/2024\n4/26/2024"], ["04-03", "04-25", "03-04", "04-26"]),
        (["3/4/2024", "25/4/2024"], ["04-03", "04-25"]),
    ],
)
def test_files_gathered_into_one_chunk_are_still_settled_alone(load, files, days):
    rows = [(f"{n}.csv", cell) for n, text in enumerate(files) for cell in text.split("\n")]
    origins, cells = zip(*rows, strict=True)
    loaded = load(chunk(*cells, origins=origins, places=origins), facets=DATES)
    assert loaded.keywords("v") == [[f"2024-{day}T00:00:00"] for day in days]
