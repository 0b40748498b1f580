"""Several sheets in one job."""

import shlex
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import ConfigError
from tests.sources.http_loading import table
from tests.sources.test_excel import xlsx

ORDERS = [["id", "total"], [1, 2.5], [2, 4.5]]
PEOPLE = [["id", "name"], [1, "Ann"]]
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%dataloader%'"
DB = {"destination": "sqlite:///out.db"}


@pytest.mark.parametrize(
    ("sheets", "loaded"),
    [
        ("*", ["Orders", "Old orders", "People"]),
        ("*ORDERS", ["Orders", "Old orders"]),
        (["hidden", "1"], ["Hidden", "Orders"]),
    ],
)
def test_each_sheet_becomes_a_table(sheets, loaded):
    file = xlsx(Orders=ORDERS, **{"Old orders": ORDERS}, People=PEOPLE, Hidden=PEOPLE, Blank=[])
    dataloader.load(source_file=file, excel_sheet=sheets, key="id", **DB)
    assert sorted(name for (name,) in table(TABLES)) == sorted(loaded)
    assert table("SELECT * FROM Orders") == [(1, 2.5), (2, 4.5)]


def test_sheets_of_several_workbooks_with_options_of_their_own(cli):
    Path(xlsx(Orders=ORDERS)).rename("a.xlsx")
    Path(xlsx(orders=[ORDERS[0], [3, 1.5]], People=[*PEOPLE, [2, "Bo"]], Blank=[])).rename("b.xlsx")
    entries = '{"People": {"excel_boundaries": ":1"}}'
    load = ("--source-file", "*.xlsx", "--excel-sheet", "*", "--streams", entries, "--json")
    load += ("--destination", "{stream}.parquet", "--changed-only")
    cli(*load)
    assert pl.read_parquet("Orders.parquet")["id"].to_list() == [1, 2, 3]
    assert pl.read_parquet("People.parquet").rows() == [(1, "Ann")]
    assert cli(*load).json["status"] == "unchanged"


@pytest.mark.parametrize("sheets", ["x*", ["Orders", "Peple"]])
def test_a_name_that_fits_no_sheet_is_refused(sheets):
    with pytest.raises(ConfigError, match="Its sheets are: 'Orders', 'People'"):
        dataloader.load(source_file=xlsx(Orders=ORDERS, People=PEOPLE), excel_sheet=sheets, **DB)


def test_inspect_surveys_each_sheet_and_prints_a_command_that_loads_them(cli):
    source = ("--source-file", xlsx(Orders=ORDERS, People=PEOPLE, Blank=[]), "--excel-sheet", "*")
    source += ("--destination", "sqlite:///out.db")
    shown = cli("inspect", *source).out
    assert "People: 1 row, 2 columns" in shown
    cli(*shlex.split(shown.partition("To load:")[2].replace("\\\n", ""))[1:])
    assert table("SELECT name FROM pragma_table_info('Orders') WHERE pk") == [("id",)]
    assert list(cli("inspect", *source, "--stream", "People", "--json").json["streams"]) == [
        "People"
    ]
    assert "Did you mean 'People'" in cli("inspect", *source, "--stream", "Peple", code=2).err
