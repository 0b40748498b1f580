"""A replay, or a run that reads only some files, reads values as the load did."""

import sqlite3
from contextlib import closing
from pathlib import Path

import openpyxl
import pytest

TABLE = ("--destination", "sqlite:///out.db", "--table", "t", "--key", "id", "--job-id", "job")


def values():
    with closing(sqlite3.connect("out.db")) as db:
        return dict(db.execute("SELECT CAST(id AS int), v FROM t"))


def facets(data_type):
    return "--facets", f'{{v: {{data_type: "{data_type}"}}, n: {{data_type: "int"}}}}'


def mend(cli, *pairs, code=0):
    cli("rejects", "job", "--export", "bad.csv")
    text = Path("bad.csv").read_text()
    for old, new in pairs:
        text = text.replace(old, new)
    Path("bad.csv").write_text(text)
    cli("replay", "job", "bad.csv", code=code)


def test_a_reject_keeps_the_date_order_of_its_own_file(cli, write):
    write("in/a.csv", "id,v,n\n1,25/04/2024,1\n2,03/04/2024,two\n")
    write("in/b.csv", "id,v,n\n3,04/25/2024,1\n4,03/04/2024,two\n")
    cli("--source-file", "in/*.csv", *TABLE, *facets("date"), code=3)
    mend(cli, (",two,", ",2,"))
    assert (values()[2], values()[4]) == ("2024-04-03", "2024-03-04")


def test_a_slip_among_the_rejects_does_not_outvote_their_file(cli, write):
    good = "".join(f'{n},"1,0{n}.50",1\n' for n in range(10, 40))
    source = write("in.csv", f'id,v,n\n{good}1,"1,250",two\n2,"12,5",1\n')
    cli("--source-file", source, *TABLE, *facets("float"), code=3)
    mend(cli, (",two,", ",2,"))
    assert (values()[1], values()[2]) == (1250, 12.5)


def test_a_value_with_two_readings_in_a_mixed_file_stays_a_reject(cli, write):
    source = write(
        "in.csv", "id,v,n\n1,25/04/2024,1\n2,26/04/2024,1\n3,03/04/2024,1\n4,04/27/2024,1"
    )
    cli("--source-file", source, *TABLE, *facets("date"), code=3)
    cli("replay", "job", code=3)
    assert values() == {1: "2024-04-25", 2: "2024-04-26", 4: "2024-04-27"}


def test_a_column_keeps_its_currency_while_older_rows_stay(cli, write):
    load = ("--source-file", "in/*.csv", *TABLE, *facets("float"), "--changed-only")
    write("in/a.csv", "id,v,n\n1,€10,1\n")
    cli(*load)
    write("in/b.csv", "id,v,n\n2,¥5000,1\n3,€30,1\n")
    cli(*load, code=3)
    cli("replay", "job", code=3)
    assert values() == {1: 10, 3: 30}


def test_a_mended_list_stays_a_list(cli, write):
    source = write("in.jsonl", '{"id": 0, "v": [], "n": 1}\n{"id": 1, "v": ["bleu"], "n": "two"}\n')
    items = ("--destination", "out.jsonl", "--map-id", "id", "--job-id", "job")
    cli("--source-file", source, *items, "--facets", '{v: {}, n: {data_type: "int"}}', code=3)
    mend(cli, ("bleu", "blue"), (",two,", ",2,"))
    assert '"v":["blue"]' in Path("out.jsonl").read_text()


@pytest.mark.parametrize(("start", "code"), [("y", 2), ("x", 0)])
def test_a_cell_that_a_sheet_has_cut_cannot_be_mended_there(cli, write, start, code):
    source = write("in.csv", f"id,v,n\n0,a,1\n1,{'x' * 40_000},two\n")
    cli("--source-file", source, *TABLE, *facets("string"), code=3)
    cli("rejects", "job", "--export", "bad.xlsx")
    book = openpyxl.load_workbook("bad.xlsx")
    book.active["B2"], book.active["C2"] = start + book.active["B2"].value[1:], "2"
    book.save("bad.xlsx")
    cli("replay", "job", "bad.xlsx", code=code)
    assert values().get(1) == (None if code else "x" * 40_000)
